use std::fmt;

use crate::content::Metric;
use crate::table::optional;
use crate::{Report, Table, median, printable};

/// Samples of the same work that are this far apart mean that the machine was busy or throttled.
const WILD_SWING: f64 = 2.0;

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
    /// The lowest and the highest speed-up of any two samples.
    pub spread: [f64; 2],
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
    let (runs, before, after) = ([old.run(), new.run()], old.metrics(), new.metrics());
    let earlier = |new: &Metric| before.iter().find(|old| old.name == new.name);
    let pairs: Vec<_> = after
        .iter()
        .filter_map(|new| Some((earlier(new)?, new)))
        .collect();
    let changes: Vec<_> = pairs
        .iter()
        .filter_map(|(old, new)| Change::between(old, new, tolerance))
        .collect();
    if changes.is_empty() || runs[0].kind != runs[1].kind {
        return None;
    }

    let described = [
        ("machines", runs.map(|run| run.hardware())),
        ("models", runs.map(|run| run.weights())),
    ];
    let differing = described.into_iter().filter(|(_, [old, new])| old != new);
    let mut warnings: Vec<_> = differing
        .map(|(what, [old, new])| format!("The {what} differ: {old}, then {new}."))
        .collect();
    let count =
        |test: &dyn Fn(&Change) -> bool| changes.iter().filter(|change| test(change)).count();
    let worst = changes
        .iter()
        .filter_map(|change| change.swing)
        .fold(1.0, f64::max);
    let counted = [
        (
            before.len() + after.len() - 2 * pairs.len(),
            "in only one report".to_owned(),
        ),
        (
            count(&|change| change.swing.is_none()),
            "with one sample, whose noise is unknown".to_owned(),
        ),
        (
            count(&|change| change.verdict == Verdict::Noise),
            "whose noise exceeds the difference".to_owned(),
        ),
        (
            count(&|change| change.swing >= Some(WILD_SWING)),
            format!("that swing twofold or more within a report, up to {worst:.1}x"),
        ),
        (
            pairs
                .iter()
                .filter(|(old, new)| {
                    old.hash.is_some() && new.hash.is_some() && old.hash != new.hash
                })
                .count(),
            "whose results have other bits than before".to_owned(),
        ),
        (
            pairs
                .iter()
                .filter(|(old, new)| [old.exact, new.exact] == [Some(false); 2])
                .count(),
            "that lack parity in both reports".to_owned(),
        ),
    ];
    warnings.extend(
        counted
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("Timings {what}: {count}.")),
    );
    let lost = after.iter().filter(|new| {
        new.exact == Some(false) && earlier(new).is_none_or(|old| old.exact != Some(false))
    });
    Some(Comparison {
        changes,
        warnings,
        lost_parity: lost.map(|metric| metric.name.clone()).collect(),
    })
}

impl Change {
    fn between(old: &Metric, new: &Metric, tolerance: f64) -> Option<Self> {
        let ends = |metric: &Metric| {
            [f64::min, f64::max].map(|pick| metric.samples.iter().copied().fold(f64::NAN, pick))
        };
        let ([old_low, old_high], [new_low, new_high]) = (ends(old), ends(new));
        let speedup =
            Some(median(&old.samples) / median(&new.samples)).filter(|ratio| ratio.is_normal())?;
        let swing = (old.samples.len() + new.samples.len() > 2)
            .then(|| f64::max(old_high / old_low, new_high / new_low));
        let verdict = match speedup.max(1.0 / speedup) {
            difference if difference <= 1.0 + tolerance => Verdict::Same,
            difference if swing >= Some(difference) => Verdict::Noise,
            _ if speedup > 1.0 => Verdict::Faster,
            _ => Verdict::Slower,
        };
        Some(Self {
            name: new.name.clone(),
            speedup,
            spread: [old_low / new_high, old_high / new_low],
            swing,
            verdict,
        })
    }
}

impl Comparison {
    /// Whether anything got slower, or lost parity.
    pub fn is_regression(&self) -> bool {
        !self.lost_parity.is_empty()
            || self
                .changes
                .iter()
                .any(|change| change.verdict == Verdict::Slower)
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new([
            "timing", "speed-up", "lowest", "highest", "swing", "verdict",
        ]);
        for Change {
            name,
            speedup,
            spread: [low, high],
            swing,
            verdict,
        } in &self.changes
        {
            let verdict = match verdict {
                Verdict::Faster => "faster",
                Verdict::Slower => "SLOWER",
                Verdict::Same => "same",
                Verdict::Noise => "within noise",
            };
            let ratios = [Some(*speedup), Some(*low), Some(*high), *swing]
                .map(|ratio| optional(ratio, |ratio| format!("{ratio:.2}x")));
            let verdict = format!(
                "{verdict}{}",
                if *swing >= Some(WILD_SWING) {
                    ", unstable"
                } else {
                    ""
                }
            );
            table.push([name.clone()].into_iter().chain(ratios).chain([verdict]));
        }
        writeln!(f, "{table}")?;
        let lost = self
            .lost_parity
            .iter()
            .map(|name| format!("LOST PARITY: {name}"));
        self.warnings
            .iter()
            .cloned()
            .chain(lost)
            .try_for_each(|line| writeln!(f, "{}", printable(&line)))
    }
}
