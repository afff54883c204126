//! Learns how long a forward pass, or a drafter's step, takes for each number of rows.

use std::collections::BTreeMap;

/// A size that has not been timed for this many samples is forgotten, and so gets tried again.
const LIFETIME_SAMPLES: usize = 256;
/// Beyond the largest size that was timed, each row is assumed to add this share. The assumption
/// is optimistic, so that the policy tries larger sizes.
const ASSUMED_GROWTH_PER_ROW: f64 = 0.05;
/// Keeps ratios finite on a coarse clock.
const MIN_SECONDS: f64 = 1e-9;
/// An interruption only ever adds time, so a sample counts as at most this much over its estimate.
const MAX_SLOWDOWN: f64 = 1.25;
/// A size's first samples move its factor quickly, and later ones slowly.
const WARM_UP_SAMPLES: usize = 3;
const WARM_UP_LEARNING_RATE: f64 = 0.6;
const FACTOR_LEARNING_RATE: f64 = 0.1;
const PACE_LEARNING_RATE: f64 = 0.2;

/// How long one kind of work takes at each size.
///
/// A time is the machine's pace, which drifts, times a factor for the size, which does not. So
/// sizes that were timed at different moments can be compared.
#[derive(Debug, Default)]
pub(crate) struct Timings {
    pace: f64,
    by_rows: BTreeMap<usize, TimedSize>,
    total_samples: usize,
}

#[derive(Debug)]
struct TimedSize {
    factor: f64,
    samples: usize,
    /// What `total_samples` was when this size was last timed.
    last_sample: usize,
}

impl Timings {
    pub fn record(&mut self, rows: usize, seconds: f64) {
        let seconds = seconds.max(MIN_SECONDS);
        self.total_samples += 1;
        if self.by_rows.is_empty() {
            self.pace = seconds;
        }
        let size = self.by_rows.entry(rows).or_insert(TimedSize {
            factor: seconds / self.pace,
            samples: 0,
            last_sample: 0,
        });
        size.samples += 1;
        size.last_sample = self.total_samples;

        let slowdown = (seconds / (self.pace * size.factor)).min(MAX_SLOWDOWN);
        let learning_rate = if size.samples <= WARM_UP_SAMPLES {
            WARM_UP_LEARNING_RATE
        } else {
            FACTOR_LEARNING_RATE
        };
        size.factor *= slowdown.powf(learning_rate);
        self.pace *= slowdown.powf(PACE_LEARNING_RATE);
        self.by_rows
            .retain(|_, size| self.total_samples - size.last_sample < LIFETIME_SAMPLES);
    }

    pub fn samples(&self, rows: usize) -> usize {
        self.by_rows.get(&rows).map_or(0, |size| size.samples)
    }

    /// Interpolates between the sizes that were timed. Work that was never timed seems free.
    pub fn seconds(&self, rows: usize) -> f64 {
        let below = self.by_rows.range(..=rows).next_back();
        let above = self.by_rows.range(rows + 1..).next();
        let mut factor = match (below, above) {
            (Some((&low_rows, low)), Some((&high_rows, high))) => {
                let fraction = (rows - low_rows) as f64 / (high_rows - low_rows) as f64;
                low.factor + fraction * (high.factor - low.factor)
            }
            (Some((&low_rows, low)), None) => {
                low.factor * (1.0 + ASSUMED_GROWTH_PER_ROW * (rows - low_rows) as f64)
            }
            (None, Some((_, high))) => high.factor,
            (None, None) => 0.0,
        };
        // More rows are never faster, so a larger size bounds an unlucky sample.
        for (_, larger) in self.by_rows.range(rows..) {
            factor = factor.min(larger.factor);
        }
        self.pace * factor
    }
}
