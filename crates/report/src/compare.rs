//! Compares the timings of two reports, and tells a regression from noise.

use std::fmt;

use crate::content::{Metric, Report};
use crate::escape::printable;
use crate::run::Run;
use crate::statistics::{highest, lowest, median};
use crate::table::{Table, cell};

/// Samples of the same work that are this far apart mean that the machine was busy or throttled.
const UNSTABLE_SWING: f64 = 2.0;

/// A new report against an old one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// Each timing that both have.
    pub changes: Vec<Change>,
    /// Why the ratios may mislead.
    pub warnings: Vec<String>,
    /// The results that are not exact in the new report, and were not known to be so before.
    pub lost_parity: Vec<String>,
}

/// One timing in both reports.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// What was timed.
    pub name: String,
    /// The old median time over the new one.
    pub speedup: f64,
    /// The lowest speed-up of any two samples.
    pub min_speedup: f64,
    /// The highest.
    pub max_speedup: f64,
    /// The slowest sample over the fastest, in the noisier report. `None` with one sample in each.
    pub swing: Option<f64>,
    /// What that amounts to.
    pub verdict: Verdict,
}

/// What a [`Change`] amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Faster by more than the tolerance and the noise.
    Faster,
    /// Slower by more than both.
    Slower,
    /// Within the tolerance.
    Same,
    /// Past the tolerance, but the noise exceeds the difference.
    Noise,
}

/// Compares two reports. Times that differ by less than the share `tolerance` count as the same.
/// `None` if the reports are of different kinds, or have no timing in common.
pub fn compare(old: &dyn Report, new: &dyn Report, tolerance: f64) -> Option<Comparison> {
    let old_metrics = old.metrics();
    let new_metrics = new.metrics();
    let mut pairs = Vec::new();
    let mut lost_parity = Vec::new();
    for new in &new_metrics {
        let old = old_metrics.iter().find(|old| old.name == new.name);
        if new.lacks_parity() && !old.is_some_and(Metric::lacks_parity) {
            lost_parity.push(new.name.clone());
        }
        if let Some(old) = old {
            pairs.push(MetricPair { old, new });
        }
    }
    let changes: Vec<Change> = pairs
        .iter()
        .filter_map(|pair| pair.change(tolerance))
        .collect();
    if changes.is_empty() || old.run().kind != new.run().kind {
        return None;
    }

    let unpaired = old_metrics.len() + new_metrics.len() - 2 * pairs.len();
    let mut warnings = run_warnings(old.run(), new.run());
    warnings.extend(timing_warnings(&pairs, &changes, unpaired));
    Some(Comparison {
        changes,
        warnings,
        lost_parity,
    })
}

/// The same timing in both reports.
struct MetricPair<'a> {
    old: &'a Metric,
    new: &'a Metric,
}

impl MetricPair<'_> {
    /// `None` if either report has no usable time.
    fn change(&self, tolerance: f64) -> Option<Change> {
        let old = &self.old.samples;
        let new = &self.new.samples;
        let speedup = median(old) / median(new);
        if !speedup.is_normal() {
            return None;
        }
        let has_repeats = old.len() + new.len() > 2;
        let swing =
            has_repeats.then(|| f64::max(highest(old) / lowest(old), highest(new) / lowest(new)));
        let difference = speedup.max(1.0 / speedup);
        let verdict = if difference <= 1.0 + tolerance {
            Verdict::Same
        } else if swing.is_some_and(|swing| swing >= difference) {
            Verdict::Noise
        } else if speedup > 1.0 {
            Verdict::Faster
        } else {
            Verdict::Slower
        };
        Some(Change {
            name: self.new.name.clone(),
            speedup,
            min_speedup: lowest(old) / highest(new),
            max_speedup: highest(old) / lowest(new),
            swing,
            verdict,
        })
    }

    fn has_other_bits(&self) -> bool {
        match (&self.old.hash, &self.new.hash) {
            (Some(old), Some(new)) => old != new,
            _ => false,
        }
    }
}

fn run_warnings(old: &Run, new: &Run) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn_if_different = |what: &str, old: String, new: String| {
        if old != new {
            warnings.push(format!("The {what} differ: {old}, then {new}."));
        }
    };
    warn_if_different("machines", old.describe_hardware(), new.describe_hardware());
    warn_if_different("models", old.describe_model(), new.describe_model());
    warnings
}

fn timing_warnings(pairs: &[MetricPair], changes: &[Change], unpaired: usize) -> Vec<String> {
    let count_changes =
        |test: fn(&Change) -> bool| changes.iter().filter(|change| test(change)).count();
    let count_pairs =
        |test: fn(&MetricPair) -> bool| pairs.iter().filter(|pair| test(pair)).count();
    let max_swing = changes
        .iter()
        .filter_map(|change| change.swing)
        .fold(1.0, f64::max);

    let mut warnings = Vec::new();
    let mut warn = |what: &str, count: usize| {
        if count > 0 {
            warnings.push(format!("Timings {what}: {count}."));
        }
    };
    warn("in only one report", unpaired);
    warn(
        "with one sample, whose noise is unknown",
        count_changes(|change| change.swing.is_none()),
    );
    warn(
        "whose noise exceeds the difference",
        count_changes(|change| change.verdict == Verdict::Noise),
    );
    warn(
        &format!("that swing twofold or more within a report, up to {max_swing:.1}x"),
        count_changes(Change::is_unstable),
    );
    warn(
        "whose results have other bits than before",
        count_pairs(|pair| pair.has_other_bits()),
    );
    warn(
        "that lack parity in both reports",
        count_pairs(|pair| pair.old.lacks_parity() && pair.new.lacks_parity()),
    );
    warnings
}

impl Change {
    fn is_unstable(&self) -> bool {
        self.swing.is_some_and(|swing| swing >= UNSTABLE_SWING)
    }

    fn describe_verdict(&self) -> String {
        let verdict = match self.verdict {
            Verdict::Faster => "faster",
            Verdict::Slower => "SLOWER",
            Verdict::Same => "same",
            Verdict::Noise => "within noise",
        };
        if self.is_unstable() {
            format!("{verdict}, unstable")
        } else {
            verdict.to_owned()
        }
    }
}

impl Comparison {
    /// Whether anything got slower, or lost parity.
    pub fn is_regression(&self) -> bool {
        let is_slower = |change: &Change| change.verdict == Verdict::Slower;
        !self.lost_parity.is_empty() || self.changes.iter().any(is_slower)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([
            "timing", "speed-up", "lowest", "highest", "swing", "verdict",
        ]);
        for change in &self.changes {
            table.push([
                change.name.clone(),
                cell::ratio(Some(change.speedup)),
                cell::ratio(Some(change.min_speedup)),
                cell::ratio(Some(change.max_speedup)),
                cell::ratio(change.swing),
                change.describe_verdict(),
            ]);
        }
        writeln!(f, "{table}")?;
        for warning in &self.warnings {
            writeln!(f, "{}", printable(warning))?;
        }
        for name in &self.lost_parity {
            writeln!(f, "LOST PARITY: {}", printable(name))?;
        }
        Ok(())
    }
}
