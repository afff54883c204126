//! The tables, charts and metrics of `bench mtp`.

use serde_json::Value;

use super::{MtpReport, Scenario, Variant};
use crate::chart::{Bar, Chart, Point};
use crate::content::{Content, Metric, value_of};
use crate::run::Run;
use crate::statistics::{grouped, median, median_of_measured};
use crate::table::{Table, cell, without_blanks};

/// The name of furcate's one verifier.
const VERIFIER: &str = "verifier";

/// The trials of one variant on one prompt.
struct VariantTrials<'a> {
    /// The runs' name, without the number of the trial.
    run_name: &'a str,
    variant_name: &'a str,
    trials: Vec<Trial<'a>>,
}

struct Trial<'a> {
    scenario: &'a Scenario,
    variant: &'a Variant,
}

/// The trials of one verifier at one width.
struct WidthTrials<'a> {
    verifier: &'a str,
    width: usize,
    pass_seconds: Vec<f64>,
    is_exact: bool,
}

impl VariantTrials<'_> {
    fn median(&self, figure: fn(&Variant) -> Option<f64>) -> Option<f64> {
        median_of_measured(&mut self.trials.iter().map(|trial| figure(trial.variant)))
    }

    fn speedup(&self) -> Option<f64> {
        let speedup = |trial: &Trial| {
            trial
                .scenario
                .decode_speedups
                .get(self.variant_name)
                .copied()
        };
        median_of_measured(&mut self.trials.iter().map(speedup))
    }

    fn accepted_percent(&self) -> Option<f64> {
        self.median(|variant| Some(100.0 * variant.acceleration.acceptance_rate?))
    }

    fn is_exact(&self) -> bool {
        self.trials
            .iter()
            .all(|trial| trial.scenario.greedy_output_parity)
    }
}

impl MtpReport {
    fn variants(&self) -> Vec<VariantTrials<'_>> {
        let mut named_trials = Vec::new();
        for run in &self.generation_runs {
            let run_name = match run.name.rsplit_once('-') {
                Some((name, _trial)) => name,
                None => &run.name,
            };
            for scenario in &run.report.scenarios {
                for variant in &scenario.variants {
                    named_trials.push(((run_name, &variant.name), Trial { scenario, variant }));
                }
            }
        }
        let mut variants = Vec::new();
        for ((run_name, variant_name), trials) in grouped(named_trials) {
            variants.push(VariantTrials {
                run_name,
                variant_name,
                trials,
            });
        }
        variants
    }

    fn widths(&self) -> Vec<WidthTrials<'_>> {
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

    /// `seconds` as a number of the verifier's passes of one token, if those were timed.
    fn cost(&self, verifier: &str, seconds: f64) -> Option<f64> {
        let widths = self.widths();
        let single = widths
            .iter()
            .find(|trials| trials.verifier == verifier && trials.width == 1)?;
        Some(seconds / median(&single.pass_seconds))
    }

    fn cost_table(&self) -> Table {
        let mut table = Table::new(["work", "width", "ms a pass", "cost", "exact"]);
        for trials in self.widths() {
            let seconds = median(&trials.pass_seconds);
            table.push([
                trials.verifier.to_owned(),
                trials.width.to_string(),
                format!("{:.1}", 1e3 * seconds),
                cell::ratio(self.cost(trials.verifier, seconds)),
                cell::check(Some(trials.is_exact)),
            ]);
        }
        if let Some(seconds) = self.draft_step_seconds {
            table.push([
                "draft step".to_owned(),
                "1".to_owned(),
                format!("{:.1}", 1e3 * seconds),
                cell::ratio(self.cost(VERIFIER, seconds)),
                cell::check(None),
            ]);
        }
        table
    }

    fn generation_table(&self) -> Table {
        let mut table = Table::new([
            "run", "policy", "tokens", "tokens/s", "speed-up", "rounds", "accepted", "exact",
        ]);
        for row in self.variants() {
            let rate = row.median(|variant| Some(variant.decode_tokens_per_second));
            let rounds = row.median(|variant| Some(variant.acceleration.rounds? as f64));
            table.push([
                row.run_name.to_owned(),
                row.variant_name.to_owned(),
                row.trials[0].variant.generated_tokens.to_string(),
                cell::number(rate, 1),
                cell::ratio(row.speedup()),
                cell::number(rounds, 0),
                cell::percent(row.accepted_percent()),
                cell::check(Some(row.is_exact())),
            ]);
        }
        table
    }

    /// A bar for each prompt, of one figure of one variant.
    fn bars(&self, variant_name: &str, figure: fn(&VariantTrials) -> Option<f64>) -> Vec<Bar> {
        let mut bars = Vec::new();
        for trials in self.variants() {
            if trials.variant_name == variant_name
                && let Some(value) = figure(&trials)
            {
                bars.push(Bar {
                    name: trials.run_name.to_owned(),
                    value,
                });
            }
        }
        bars
    }
}

impl Content for MtpReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn tables(&self) -> Vec<Table> {
        without_blanks(vec![self.cost_table(), self.generation_table()])
    }

    fn remark(&self) -> Option<String> {
        if self.drafter.is_empty() {
            return None;
        }
        let mut remark = format!("The drafter is {}.", self.drafter);
        if self
            .variants()
            .iter()
            .any(|trials| trials.variant_name == "head")
        {
            remark += " Lookup helps it in `adaptive`; `head` and `lookup` are each alone.";
        }
        if self.run.random_weights {
            remark +=
                " Random weights give costs only. For acceptance and speed-ups, name a model.";
        }
        if !self.repetitive_prompts.is_empty() {
            let names = self.repetitive_prompts.join(", ");
            remark += &format!(" Left out for only repeating itself: {names}.");
        }
        Some(remark)
    }

    fn charts(&self) -> Vec<Chart> {
        let mut costs = Vec::new();
        for trials in self.widths() {
            if let Some(cost) = self.cost(trials.verifier, median(&trials.pass_seconds)) {
                costs.push(Point {
                    series: trials.verifier.to_owned(),
                    x: trials.width,
                    y: cost,
                });
            }
        }
        let accepted = self.bars("forced", |trials| trials.accepted_percent());
        let speedups = self.bars("adaptive", |trials| trials.speedup());
        let mut charts = Chart::lines("Cost of verifying, in single tokens", "width", costs);
        charts.extend(Chart::bars("Drafts accepted when forced, %", accepted));
        charts.extend(Chart::bars("Speed-up of adaptive", speedups));
        charts
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for trials in self.widths() {
            metrics.push(Metric {
                name: format!("{}, width {}", trials.verifier, trials.width),
                samples: trials.pass_seconds,
                exact: Some(trials.is_exact),
                hash: None,
            });
        }
        for row in self.variants() {
            let rates = row
                .trials
                .iter()
                .map(|trial| trial.variant.decode_tokens_per_second);
            metrics.push(Metric {
                name: format!("{}, {}", row.run_name, row.variant_name),
                samples: rates.map(f64::recip).collect(),
                exact: Some(row.is_exact()),
                hash: Some(row.trials[0].variant.output_sha256.clone()),
            });
        }
        metrics
    }
}
