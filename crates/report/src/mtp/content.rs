//! The headline, tables, charts and metrics of `bench mtp`.

use serde_json::Value;

use super::MtpReport;
use super::terms::{ARMS, COLUMNS};
use super::trials::VariantTrials;
use crate::chart::{Bar, Chart, Point};
use crate::content::{Content, Metric, value_of};
use crate::run::Run;
use crate::sheet::{Format, Row, Sheet};
use crate::spread::Spread;
use crate::statistics::{geometric_mean, grouped};
use crate::term::{Term, terms};

/// The name of furcate's one verifier.
const VERIFIER: &str = "verifier";
/// The variant that users get by default.
const ADAPTIVE: &str = "adaptive";

/// One speed-up for all of a model's prompts, and how far they are apart.
fn describe_speedup(prompts: &[VariantTrials]) -> String {
    let speedups = Vec::from_iter(prompts.iter().map(|prompt| prompt.speedup().median));
    let Spread {
        lowest, highest, ..
    } = Spread::of(&speedups);
    let mean = geometric_mean(&speedups);
    let mut text = format!("Speculation decodes at {mean:.2}x the plain rate");
    text += &match prompts.len() {
        1 => " on one prompt".to_owned(),
        count => {
            format!(" (geometric mean of {count} prompts, from {lowest:.2}x to {highest:.2}x)")
        }
    };
    if !prompts.iter().all(VariantTrials::is_exact) {
        text += ", but an output CHANGED";
    }
    text + "."
}

impl MtpReport {
    fn speedup_sheet(&self) -> Sheet {
        let row = |trials: &VariantTrials| {
            Row::default()
                .label("prompt", trials.prompt)
                .figure(
                    "plain tokens/s",
                    Some(trials.plain_rate().median),
                    Format::Digits,
                )
                .figure(
                    "adaptive tokens/s",
                    Some(trials.rate().median),
                    Format::Digits,
                )
                .sampled("speed-up", trials.speedup(), Format::Ratio)
                .check("exact", Some(trials.is_exact()))
        };
        let rows = self.by_prompt(ADAPTIVE).iter().map(row).collect();
        Sheet::new("Speed-up by prompt", rows)
    }

    fn arm_sheet(&self) -> Sheet {
        let row = |trials: &VariantTrials| {
            let rounds = trials.spread(|trial| Some(trial.variant.acceleration.rounds? as f64));
            Row::default()
                .label("prompt", trials.prompt)
                .label("arm", trials.arm())
                .count("tokens", Some(trials.trials[0].variant.generated_tokens))
                .sampled("tokens/s", trials.rate(), Format::Digits)
                .sampled("speed-up", trials.speedup(), Format::Ratio)
                .figure("rounds", Some(rounds.median), Format::Decimals(0))
                .figure(
                    "accepted",
                    Some(trials.accepted_percent().median),
                    Format::Percent,
                )
                .check("exact", Some(trials.is_exact()))
        };
        Sheet::new("Every arm", self.variants().iter().map(row).collect())
    }

    fn cost_sheet(&self) -> Sheet {
        let row = |work: &str, verifier: &str, width: usize, seconds: Spread| {
            Row::default()
                .label("work", work)
                .label("width", width)
                .sampled("ms a pass", seconds.scaled(1e3), Format::Digits)
                .figure(
                    "cost",
                    Some(self.cost(verifier, seconds).median),
                    Format::Ratio,
                )
        };
        let mut rows = Vec::new();
        for trials in self.widths() {
            let seconds = Spread::of(&trials.pass_seconds);
            let row = row(trials.verifier, trials.verifier, trials.width, seconds);
            rows.push(row.check("exact", Some(trials.is_exact)));
        }
        if let Some(seconds) = self.draft_step_seconds {
            rows.push(row("draft step", VERIFIER, 1, seconds.into()).check("exact", None));
        }
        Sheet::new("What verifying and drafting cost", rows)
    }

    /// A bar for each prompt, of one figure of one variant.
    fn bars(&self, variant_name: &str, figure: fn(&VariantTrials) -> Spread) -> Vec<Bar> {
        let bar = |trials: &VariantTrials| Bar {
            name: trials.prompt.to_owned(),
            value: figure(trials),
        };
        self.by_prompt(variant_name).iter().map(bar).collect()
    }
}

impl Content for MtpReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn headline(&self) -> Option<String> {
        if self.run.random_weights {
            let text = "Random weights give costs only. For a speed-up, name a model.";
            return Some(text.to_owned());
        }
        let prompts = self.by_prompt(ADAPTIVE).into_iter();
        let by_model = grouped(prompts.map(|prompt| (prompt.trials[0].model, prompt)));
        Some(match by_model.as_slice() {
            [] => "No prompt was timed, so there is no speed-up.".to_owned(),
            [(_, prompts)] => describe_speedup(prompts),
            // A published run may have several models.
            models => {
                let describe = |(model, prompts): &(&str, Vec<_>)| {
                    format!("{model}: {}", describe_speedup(prompts))
                };
                Vec::from_iter(models.iter().map(describe)).join(" ")
            }
        })
    }

    fn sheets(&self) -> Vec<Sheet> {
        vec![self.speedup_sheet(), self.arm_sheet(), self.cost_sheet()]
    }

    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if !self.drafter.is_empty() {
            remarks.push(format!("The drafter is {}.", self.drafter));
        }
        if !self.repetitive_prompts.is_empty() {
            let names = self.repetitive_prompts.join(", ");
            remarks.push(format!("Left out for only repeating itself: {names}."));
        }
        remarks
    }

    fn arms(&self) -> Vec<Term> {
        terms(&ARMS)
    }

    fn columns(&self) -> Vec<Term> {
        terms(&COLUMNS)
    }

    fn charts(&self) -> Vec<Chart> {
        let mut costs = Vec::new();
        for trials in self.widths() {
            costs.push(Point {
                series: trials.verifier.to_owned(),
                x: trials.width,
                y: self.cost(trials.verifier, Spread::of(&trials.pass_seconds)),
            });
        }
        let speedups = self.bars(ADAPTIVE, |trials| trials.speedup());
        let accepted = self.bars("forced", |trials| trials.accepted_percent());
        let mut charts = Vec::from_iter(Chart::bars("Speed-up of adaptive", speedups));
        charts.extend(Chart::bars("Drafts accepted when forced, %", accepted));
        charts.extend(Chart::lines(
            "Cost of verifying, in single tokens",
            "width",
            costs,
        ));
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
