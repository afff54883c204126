//! How far apart the timings of the same code may be by chance.
//!
//! Noise multiplies a time, so all deviations and errors here are of logarithms.

use crate::content::Metric;
use crate::statistics::median;

/// A difference must exceed so many standard errors of the timing's own samples.
const OWN_ERRORS: f64 = 2.0;
/// Two samples often agree by luck, so it must also exceed so many of a typical timing of its
/// report. It takes this many because a report has many timings, and any one of them fails it.
const TYPICAL_ERRORS: f64 = 4.0;
/// The median deviation of two normal samples, as a share of the true one.
const MEDIAN_DEVIATION_SHARE: f64 = 0.675;
/// A busy spell slows neighbouring timings together, so a report counts as no more than this many.
const MAX_INDEPENDENT_TIMINGS: usize = 2;

/// The standard deviation. `None` below two samples.
pub(super) fn log_deviation(samples: &[f64]) -> Option<f64> {
    let logs = Vec::from_iter(samples.iter().map(|sample| sample.ln()));
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let squares: f64 = logs.iter().map(|log| (log - mean).powi(2)).sum();
    let deviation = (squares / (count - 1.0)).sqrt();
    (logs.len() > 1 && deviation.is_finite()).then_some(deviation)
}

/// The noise of two reports.
pub(super) struct Noise {
    /// The deviation of a typical timing, in the old report and in the new one.
    typical: [f64; 2],
    /// A machine whose speed wanders moves all samples of a timing alike, which they cannot show.
    floor: f64,
}

impl Noise {
    pub fn of(reports: [&[Metric]; 2], machine_unsteadiness: f64) -> Self {
        let typical = |metrics: &[Metric]| {
            let deviations = metrics
                .iter()
                .filter_map(|metric| log_deviation(&metric.samples));
            // A report of single samples has no median, and `max` turns that NaN into zero.
            (median(&Vec::from_iter(deviations)) / MEDIAN_DEVIATION_SHARE).max(0.0)
        };
        Self {
            typical: reports.map(typical),
            floor: machine_unsteadiness,
        }
    }

    /// The factor within which one timing's old and new medians may differ by chance.
    pub fn of_one(&self, samples: [&[f64]; 2]) -> f64 {
        let own = samples.map(|samples| log_deviation(samples).unwrap_or(0.0));
        let by_own = OWN_ERRORS * standard_error(own, samples);
        let by_typical = TYPICAL_ERRORS * standard_error(self.typical, samples);
        by_own.max(by_typical).max(self.floor).exp()
    }

    /// The same for the median speed-up of all timings, in which some of their noise cancels.
    pub fn of_all(&self, timings: &[[&[f64]; 2]]) -> f64 {
        let errors = timings
            .iter()
            .map(|&samples| standard_error(self.typical, samples));
        let independent_timings = timings.len().min(MAX_INDEPENDENT_TIMINGS);
        let error = median(&Vec::from_iter(errors)) / (independent_timings as f64).sqrt();
        (TYPICAL_ERRORS * error).max(self.floor).exp()
    }
}

/// That of the difference between the old samples and the new ones.
fn standard_error(deviations: [f64; 2], samples: [&[f64]; 2]) -> f64 {
    let [old, new] = [0, 1].map(|side| deviations[side] / (samples[side].len() as f64).sqrt());
    old.hypot(new)
}
