//! Resizes as Pillow does, in integers, so that every machine gets the pixels that the models were
//! tested with.

use std::f64::consts::PI;

use crate::pixels::{CHANNELS, Pixels, Size};

/// The bits of a weight after its point.
const PRECISION: u32 = 22;
const ONE_HALF: i32 = 1 << (PRECISION - 1);

/// How neighbouring pixels are weighted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// Pillow's `BILINEAR`.
    Bilinear,
    /// Pillow's `BICUBIC`.
    Bicubic,
    /// Pillow's `LANCZOS`.
    Lanczos,
}

impl Filter {
    /// The distance from which on the weight is zero.
    fn support(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        const A: f64 = -0.5;
        let sinc = |x: f64| match x {
            0.0 => 1.0,
            _ => libm::sin(x * PI) / (x * PI),
        };
        let x = offset.abs();
        match self {
            _ if x >= self.support() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * A,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The source pixels that make one new pixel, along one axis.
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

/// The taps of each new pixel. A filter widens when it shrinks, which prevents aliasing.
fn taps(filter: Filter, old_length: usize, new_length: usize) -> Vec<Taps> {
    let scale = old_length as f64 / new_length as f64;
    let widening = scale.max(1.0);
    let reach = filter.support() * widening;
    let taps_of = |index: usize| {
        let centre = (index as f64 + 0.5) * scale;
        let first = (centre - reach + 0.5) as usize;
        let end = ((centre + reach + 0.5) as usize).min(old_length);
        let weight_of = |source| filter.weight((source as f64 - centre + 0.5) * widening.recip());
        let weights = Vec::from_iter((first..end).map(weight_of));
        let total: f64 = weights.iter().sum();
        let to_fixed_point = |weight: &f64| (weight / total * f64::from(1 << PRECISION)).round();
        Taps {
            first,
            weights: Vec::from_iter(weights.iter().map(|weight| to_fixed_point(weight) as i32)),
        }
    };
    (0..new_length).map(taps_of).collect()
}

fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, u8::MAX.into()) as u8
}

impl Pixels {
    /// Stretched to `size`: first the width, and then the height.
    pub(crate) fn resized(&self, size: Size, filter: Filter) -> Self {
        let same_width = self.size.width == size.width;
        let same_height = self.size.height == size.height;
        match (same_width, same_height) {
            (true, true) => self.clone(),
            (true, false) => self.with_height(size.height, filter),
            (false, true) => self.with_width(size.width, filter),
            (false, false) => self
                .with_width(size.width, filter)
                .with_height(size.height, filter),
        }
    }

    fn with_width(&self, width: usize, filter: Filter) -> Self {
        let columns = taps(filter, self.size.width, width);
        let mut bytes = Vec::with_capacity(width * self.size.height * CHANNELS);
        for row in self.bytes.chunks_exact(self.size.width * CHANNELS) {
            let (row, _) = row.as_chunks::<CHANNELS>();
            for column in &columns {
                let mut sums = [ONE_HALF; CHANNELS];
                for (pixel, weight) in row[column.first..].iter().zip(&column.weights) {
                    for channel in 0..CHANNELS {
                        sums[channel] += i32::from(pixel[channel]) * weight;
                    }
                }
                bytes.extend(sums.map(to_byte));
            }
        }
        let size = Size { width, ..self.size };
        Self { size, bytes }
    }

    fn with_height(&self, height: usize, filter: Filter) -> Self {
        let width = self.size.width;
        let mut bytes = Vec::with_capacity(width * height * CHANNELS);
        let mut sums = vec![0; width * CHANNELS];
        for row in taps(filter, self.size.height, height) {
            sums.fill(ONE_HALF);
            for (y, weight) in (row.first..).zip(row.weights) {
                for (sum, &value) in sums.iter_mut().zip(self.run(0, y, width)) {
                    *sum += i32::from(value) * weight;
                }
            }
            bytes.extend(sums.iter().copied().map(to_byte));
        }
        let size = Size { width, height };
        Self { size, bytes }
    }
}
