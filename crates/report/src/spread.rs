//! A median, with the range and the number of the samples behind it.

use crate::statistics::{highest, lowest, median};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub median: f64,
    pub lowest: f64,
    pub highest: f64,
    /// Zero if a report does not have them.
    pub samples: usize,
}

impl Spread {
    /// The median is NaN without samples.
    pub fn of(samples: &[f64]) -> Self {
        Self::around(median(samples), samples)
    }

    /// For a report that states its median. A published run may have nothing else.
    pub fn around(median: f64, samples: &[f64]) -> Self {
        Self {
            median,
            lowest: lowest(samples).min(median),
            highest: highest(samples).max(median),
            samples: samples.len(),
        }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self {
            median: factor * self.median,
            lowest: factor * self.lowest,
            highest: factor * self.highest,
            samples: self.samples,
        }
    }

    /// One sample says nothing of how far the next would be.
    pub fn has_range(self) -> bool {
        self.samples > 1
    }

    /// Half of the range, in percent of the median.
    pub fn percent(self) -> Option<f64> {
        let percent = 50.0 * (self.highest - self.lowest) / self.median;
        (self.has_range() && percent.is_finite()).then_some(percent)
    }
}

impl From<f64> for Spread {
    fn from(value: f64) -> Self {
        Self::around(value, &[])
    }
}

/// The ratios of samples that were taken in the same round, or on the same prompt.
pub(crate) fn paired_ratios(numerators: &[f64], denominators: &[f64]) -> Vec<f64> {
    let pairs = numerators.iter().zip(denominators);
    pairs.map(|(above, below)| above / below).collect()
}
