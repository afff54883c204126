//! An image in memory.

/// Red, green and blue.
pub const CHANNELS: usize = 3;

/// The size of an image, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    /// From left to right.
    pub width: usize,
    /// From top to bottom.
    pub height: usize,
}

impl Size {
    pub(crate) fn square(side: usize) -> Self {
        Self {
            width: side,
            height: side,
        }
    }
}

/// An image in 8-bit RGB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pixels {
    /// Its size.
    pub size: Size,
    /// Its pixels, row by row.
    pub bytes: Vec<u8>,
}

impl Pixels {
    /// The `width` pixels of row `y` from column `x` on.
    pub fn run(&self, x: usize, y: usize, width: usize) -> &[u8] {
        &self.bytes[(y * self.size.width + x) * CHANNELS..][..width * CHANNELS]
    }

    pub(crate) fn crop(&self, left: usize, top: usize, size: Size) -> Self {
        let rows = (top..top + size.height).map(|y| self.run(left, y, size.width));
        Self {
            size,
            bytes: Vec::from_iter(rows).concat(),
        }
    }
}
