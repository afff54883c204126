//! Gathers the trials of `bench mtp` that repeat the same work.

use super::{MtpReport, Scenario, Variant};
use crate::spread::Spread;
use crate::statistics::{grouped, median};

/// The trials of one variant on one prompt.
pub(super) struct VariantTrials<'a> {
    /// The runs' name, without the number of the trial.
    pub run_name: &'a str,
    /// The same without the drafter and the head's history.
    pub prompt: &'a str,
    /// False for a head that ran without its history.
    pub is_as_shipped: bool,
    pub variant_name: &'a str,
    pub trials: Vec<Trial<'a>>,
}

pub(super) struct Trial<'a> {
    pub model: &'a str,
    pub scenario: &'a Scenario,
    pub variant: &'a Variant,
}

/// The trials of one verifier at one width.
pub(super) struct WidthTrials<'a> {
    pub verifier: &'a str,
    pub width: usize,
    pub pass_seconds: Vec<f64>,
    pub is_exact: bool,
}

impl VariantTrials<'_> {
    /// Its name in tables and charts.
    pub fn arm(&self) -> String {
        let history = if self.is_as_shipped {
            ""
        } else {
            ", no history"
        };
        format!("{}{history}", self.variant_name)
    }

    pub fn spread(&self, figure: impl Fn(&Trial) -> Option<f64>) -> Spread {
        Spread::of(&Vec::from_iter(self.trials.iter().filter_map(figure)))
    }

    pub fn rate(&self) -> Spread {
        self.spread(|trial| Some(trial.variant.decode_tokens_per_second))
    }

    /// The rate of the baseline that it took turns with.
    pub fn plain_rate(&self) -> Spread {
        self.spread(|trial| Some(trial.scenario.variants[0].decode_tokens_per_second))
    }

    pub fn speedup(&self) -> Spread {
        self.spread(|trial| {
            trial
                .scenario
                .decode_speedups
                .get(self.variant_name)
                .copied()
        })
    }

    pub fn accepted_percent(&self) -> Spread {
        self.spread(|trial| Some(100.0 * trial.variant.acceleration.acceptance_rate?))
    }

    pub fn is_exact(&self) -> bool {
        self.trials
            .iter()
            .all(|trial| trial.scenario.greedy_output_parity)
    }
}

impl MtpReport {
    pub(super) fn variants(&self) -> Vec<VariantTrials<'_>> {
        let mut named_trials = Vec::new();
        for run in &self.generation_runs {
            let run_name = match run.name.rsplit_once('-') {
                Some((name, _trial)) => name,
                None => &run.name,
            };
            for scenario in &run.report.scenarios {
                for variant in &scenario.variants {
                    named_trials.push((
                        (run_name, &variant.name),
                        Trial {
                            model: &run.report.model,
                            scenario,
                            variant,
                        },
                    ));
                }
            }
        }
        let mut variants = Vec::new();
        for ((run_name, variant_name), trials) in grouped(named_trials) {
            let without_history = run_name.strip_suffix("-legacy");
            let name = without_history.or(run_name.strip_suffix("-candidate"));
            let name = name.unwrap_or(run_name);
            let drafter = format!("{}-", self.drafter);
            variants.push(VariantTrials {
                run_name,
                prompt: name.strip_prefix(&drafter).unwrap_or(name),
                is_as_shipped: without_history.is_none(),
                variant_name,
                trials,
            });
        }
        variants
    }

    pub(super) fn widths(&self) -> Vec<WidthTrials<'_>> {
        let mut widths = Vec::new();
        for (verifier, trials) in &self.verification {
            for (width, trials) in grouped(trials.iter().map(|trial| (trial.width, trial))) {
                let pass_seconds = trials
                    .iter()
                    .map(|trial| trial.verification_seconds / trial.verification_passes as f64);
                widths.push(WidthTrials {
                    verifier,
                    width,
                    pass_seconds: pass_seconds.collect(),
                    is_exact: trials.iter().all(|trial| trial.greedy_output_parity),
                });
            }
        }
        widths
    }

    /// One variant on each prompt, with the drafters as the engine runs them.
    pub(super) fn by_prompt(&self, variant_name: &str) -> Vec<VariantTrials<'_>> {
        let mut variants = self.variants();
        variants.retain(|trials| trials.variant_name == variant_name && trials.is_as_shipped);
        variants
    }

    /// `seconds` as a number of the verifier's passes of one token. NaN if those were not timed.
    pub(super) fn cost(&self, verifier: &str, seconds: Spread) -> Spread {
        let widths = self.widths();
        let single = widths
            .iter()
            .find(|trials| trials.verifier == verifier && trials.width == 1);
        seconds.scaled(single.map_or(f64::NAN, |single| median(&single.pass_seconds).recip()))
    }
}
