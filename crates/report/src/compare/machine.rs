//! How the machine's own speed differs between two runs, by measurements of no model's code.

use super::noise::log_deviation;
use crate::run::Run;

/// One measurement of the machine, in both runs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reading {
    pub name: &'static str,
    pub old: f64,
    pub new: f64,
    /// Below one if the machine got slower.
    pub speedup: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MachineChange {
    pub readings: Vec<Reading>,
    /// How much its speed wandered during the runs: the probe's deviation, as a logarithm.
    pub unsteadiness: f64,
}

impl MachineChange {
    pub fn between(old: &Run, new: &Run) -> Self {
        // Fewer threads or narrower instructions on one processor lower the readings too, and may
        // be the very regression that is looked for.
        let has_other_instructions = old.machine.cpu == new.machine.cpu
            && old.machine.instruction_set != new.machine.instruction_set;
        if old.threads != new.threads || old.device != new.device || has_other_instructions {
            return Self::default();
        }
        let (old, new) = (&old.machine, &new.machine);
        let rate = |name, old: Option<f64>, new: Option<f64>| {
            let (old, new) = (old?, new?);
            let speedup = new / old;
            Some(Reading {
                name,
                old,
                new,
                speedup,
            })
        };
        let probes = [&old.probe_samples_ms, &new.probe_samples_ms];
        // The mean counts the moments when the machine stalled, as a long sample does.
        let [old_ms, new_ms] = probes.map(|times| times.iter().sum::<f64>() / times.len() as f64);
        let readings = [
            rate(
                "multiply-adds, GFLOP/s",
                old.multiply_add_gflops,
                new.multiply_add_gflops,
            ),
            rate("memory, GB/s", old.memory_gb_per_s, new.memory_gb_per_s),
            Some(Reading {
                name: "probe between samples, ms",
                old: old_ms,
                new: new_ms,
                speedup: old_ms / new_ms,
            }),
        ];
        let is_usable = |reading: &Reading| reading.speedup.is_normal() && reading.speedup > 0.0;
        let deviations = probes.into_iter().filter_map(|times| log_deviation(times));
        Self {
            readings: readings.into_iter().flatten().filter(is_usable).collect(),
            unsteadiness: deviations.fold(0.0, f64::max),
        }
    }

    /// The largest factor by which any reading got slower, or one. Which of them limits a timing is
    /// not known.
    pub fn max_slowdown(&self) -> f64 {
        let slowdowns = self.readings.iter().map(|reading| reading.speedup.recip());
        slowdowns.fold(1.0, f64::max)
    }

    /// The same for getting faster.
    pub fn max_speedup(&self) -> f64 {
        let speedups = self.readings.iter().map(|reading| reading.speedup);
        speedups.fold(1.0, f64::max)
    }
}
