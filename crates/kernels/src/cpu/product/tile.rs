//! What the products share: tiles of rows, and fetching the weights that come next.

use crate::cpu::isa::{Simd, prefetch};

/// The inputs that a product takes at a time. A chunk of a panel stays in the first-level cache.
pub const CHUNK: usize = 256;

/// Memory that is needed next, in a stream for each panel. Fetching a little of it with every step
/// keeps the memory busy while the processor computes.
#[derive(Clone, Copy)]
pub struct Ahead {
    next: *const u8,
    apart: usize,
    stride: usize,
}

impl Ahead {
    /// `bytes` of each stream.
    pub fn new(start: *const u8, apart: usize, bytes: usize) -> Self {
        Self { next: start, apart, stride: bytes }
    }

    /// Shares its bytes out over `steps`.
    #[inline(always)]
    pub fn over(self, steps: usize) -> Self {
        Self { stride: self.stride.div_ceil(steps.max(1)), ..self }
    }

    #[inline(always)]
    pub fn step<const STREAMS: usize>(&mut self) {
        for stream in 0..STREAMS {
            prefetch(self.next.wrapping_add(stream * self.apart));
        }
        self.next = self.next.wrapping_add(self.stride);
    }
}

/// The most rows whose sums fit in the registers, beside the operands.
pub const fn tile_rows<S: Simd>(panels: usize) -> usize {
    match (S::REGISTERS, panels) {
        (32, _) => 12,
        (_, 1) => 6,
        _ => 2,
    }
}

/// Whether to take two panels at once: to fill 32 registers, or to hide the latency of a few
/// rows' chains of sums.
pub fn takes_two_panels(registers: usize, rows: usize) -> bool {
    registers == 32 || rows <= 2
}

/// Cuts `rows` into tiles of at most `most`, and evaluates the body for each: with its first row,
/// and with its height as a constant.
macro_rules! each_tile {
    ($rows:expr, $most:expr, |$first:ident, $height:ident| $body:expr) => {
        each_tile!(@ $rows, $most, $first, $height, $body, 12 8 6 4 2 1)
    };
    (@ $rows:expr, $most:expr, $first:ident, $height:ident, $body:expr, $($heights:literal)*) => {{
        let mut $first = 0;
        $(if const { $heights <= $most && ($heights != 6 || $most == 6) } {
            const $height: usize = $heights;
            while $rows - $first >= $height {
                $body;
                $first += $height;
            }
        })*
    }};
}
pub(super) use each_tile;
