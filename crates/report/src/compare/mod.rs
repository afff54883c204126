//! Compares the timings of two reports, and tells a regression from noise and from a slow machine.

mod machine;
mod noise;
mod show;
mod warnings;

use self::machine::MachineChange;
use self::noise::Noise;
use self::warnings::{run_warnings, timing_warnings};
use crate::content::Metric;
use crate::report::Report;
use crate::run::Run;
use crate::statistics::{highest, lowest, median};

/// Samples of the same work that are this far apart mean that the machine was busy or throttled.
const UNSTABLE_SWING: f64 = 2.0;

/// A new report against an old one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// Each timing that both have.
    pub changes: Vec<Change>,
    /// The median of their speed-ups, if there are several. It shows a change that all share, even
    /// if each alone is too noisy to.
    pub overall: Option<Change>,
    /// Why the ratios may mislead.
    pub warnings: Vec<String>,
    /// The results that are not exact in the new report, and were not known to be so before.
    pub lost_parity: Vec<String>,
    machine: MachineChange,
    /// The old one, and the new one.
    runs: [Run; 2],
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
    /// The number of samples in the old report, and in the new one.
    pub samples: [usize; 2],
    /// The factor by which two runs of the same code may differ. One if nothing shows any noise.
    pub noise: f64,
    /// What that amounts to.
    pub verdict: Verdict,
}

/// What a [`Change`] amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Faster by more than the tolerance and the noise, beyond what the machine gained.
    Faster,
    /// Slower by more than both, beyond what the machine lost.
    Slower,
    /// Within the tolerance.
    Same,
    /// Past the tolerance, but the noise exceeds the difference.
    Noise,
    /// Past both, but the machine's own measured speed changed enough to explain it.
    Machine,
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
        pairs.extend(old.map(|old| MetricPair { old, new }));
    }
    let machine = MachineChange::between(old.run(), new.run());
    let judge = Judge {
        tolerance,
        noise: Noise::of([&old_metrics, &new_metrics], machine.unsteadiness),
        machine,
    };
    let timed = Vec::from_iter(pairs.iter().filter(|pair| pair.speedup().is_normal()));
    let changes = Vec::from_iter(timed.iter().map(|pair| judge.change(pair)));
    if changes.is_empty() || old.run().kind != new.run().kind {
        return None;
    }

    let unpaired = old_metrics.len() + new_metrics.len() - 2 * pairs.len();
    let mut warnings = run_warnings(old.run(), new.run());
    warnings.extend(timing_warnings(&pairs, &changes, unpaired));
    Some(Comparison {
        overall: judge.overall(&timed, &changes),
        changes,
        warnings,
        lost_parity,
        machine: judge.machine,
        runs: [old.run().clone(), new.run().clone()],
    })
}

/// The same timing in both reports.
struct MetricPair<'a> {
    old: &'a Metric,
    new: &'a Metric,
}

impl MetricPair<'_> {
    fn samples(&self) -> [&[f64]; 2] {
        [&self.old.samples, &self.new.samples]
    }

    /// Not a normal number if either report has no usable time.
    fn speedup(&self) -> f64 {
        median(&self.old.samples) / median(&self.new.samples)
    }

    fn has_other_bits(&self) -> bool {
        match (&self.old.hash, &self.new.hash) {
            (Some(old), Some(new)) => old != new,
            _ => false,
        }
    }
}

/// What a difference must exceed to count.
struct Judge {
    tolerance: f64,
    noise: Noise,
    machine: MachineChange,
}

impl Judge {
    fn change(&self, pair: &MetricPair) -> Change {
        let [old, new] = pair.samples();
        let swing = f64::max(highest(old) / lowest(old), highest(new) / lowest(new));
        let noise = self.noise.of_one([old, new]);
        Change {
            name: pair.new.name.clone(),
            speedup: pair.speedup(),
            min_speedup: lowest(old) / highest(new),
            max_speedup: highest(old) / lowest(new),
            swing: (old.len() + new.len() > 2).then_some(swing),
            samples: [old.len(), new.len()],
            noise,
            verdict: self.verdict(pair.speedup(), noise),
        }
    }

    fn overall(&self, pairs: &[&MetricPair], changes: &[Change]) -> Option<Change> {
        let median_of =
            |figure: fn(&Change) -> f64| median(&Vec::from_iter(changes.iter().map(figure)));
        let speedup = median_of(|change| change.speedup);
        let noise = self
            .noise
            .of_all(&Vec::from_iter(pairs.iter().map(|pair| pair.samples())));
        (changes.len() > 1).then(|| Change {
            name: "median of all".to_owned(),
            speedup,
            min_speedup: median_of(|change| change.min_speedup),
            max_speedup: median_of(|change| change.max_speedup),
            swing: None,
            samples: [0, 1].map(|side| changes.iter().map(|change| change.samples[side]).sum()),
            noise,
            verdict: self.verdict(speedup, noise),
        })
    }

    fn verdict(&self, speedup: f64, noise: f64) -> Verdict {
        let (difference, by_machine, verdict) = if speedup > 1.0 {
            (speedup, self.machine.max_speedup(), Verdict::Faster)
        } else {
            (
                speedup.recip(),
                self.machine.max_slowdown(),
                Verdict::Slower,
            )
        };
        let same = 1.0 + self.tolerance;
        if difference <= same {
            Verdict::Same
        } else if difference / by_machine > noise.max(same) {
            verdict
        } else if difference > noise && by_machine > same {
            Verdict::Machine
        } else {
            Verdict::Noise
        }
    }
}

impl Change {
    fn is_unstable(&self) -> bool {
        self.swing.is_some_and(|swing| swing >= UNSTABLE_SWING)
    }
}

impl Comparison {
    /// Whether anything got slower, or lost parity.
    pub fn is_regression(&self) -> bool {
        let is_slower = |change: &Change| change.verdict == Verdict::Slower;
        !self.lost_parity.is_empty() || self.changes.iter().chain(&self.overall).any(is_slower)
    }
}
