use serde_json::Value;

use super::{MtpReport, Scenario, Variant, Verification};
use crate::chart::Chart;
use crate::content::{Content, Metric, value_of};
use crate::statistics::{grouped, middle};
use crate::table::{optional, yes_or_no};
use crate::{Run, Table, median};

/// The trials of one prompt under one policy.
struct Trials<'a> {
    run: &'a str,
    policy: &'a str,
    all: Vec<(&'a Scenario, &'a Variant)>,
}

/// The trials of one verifier at one width.
struct Width<'a> {
    name: &'a str,
    width: usize,
    pass_seconds: Vec<f64>,
    exact: bool,
}

impl Trials<'_> {
    fn middle(&self, of: impl Fn(&Variant) -> Option<f64>) -> Option<f64> {
        middle(self.all.iter().map(|(_, variant)| of(variant)))
    }

    fn speedup(&self) -> Option<f64> {
        middle(
            self.all
                .iter()
                .map(|(scenario, _)| scenario.decode_speedups.get(self.policy).copied()),
        )
    }

    fn accepted_percent(&self) -> Option<f64> {
        self.middle(|own| Some(100.0 * own.acceleration.acceptance_rate?))
    }

    fn is_exact(&self) -> bool {
        self.all
            .iter()
            .all(|(scenario, _)| scenario.greedy_output_parity)
    }
}

impl MtpReport {
    fn trials(&self) -> Vec<Trials<'_>> {
        let all = self.generation_runs.iter().flat_map(|run| {
            let name = run
                .name
                .rsplit_once('-')
                .map_or(&run.name[..], |(name, _trial)| name);
            run.report.scenarios.iter().flat_map(move |scenario| {
                scenario
                    .variants
                    .iter()
                    .map(move |variant| ((name, &variant.name[..]), (scenario, variant)))
            })
        });
        grouped(all)
            .into_iter()
            .map(|((run, policy), all)| Trials { run, policy, all })
            .collect()
    }

    fn widths(&self) -> Vec<Width<'_>> {
        let all = self
            .verification
            .iter()
            .flat_map(|(name, runs)| runs.iter().map(move |run| ((name, run.width), run)));
        let widths =
            grouped(all)
                .into_iter()
                .map(|((name, width), runs): (_, Vec<&Verification>)| Width {
                    name,
                    width,
                    pass_seconds: runs
                        .iter()
                        .map(|run| run.verification_seconds / run.verification_passes as f64)
                        .collect(),
                    exact: runs.iter().all(|run| run.greedy_output_parity),
                });
        widths.collect()
    }

    /// `seconds` in passes of one token.
    fn cost(&self, verifier: &str, seconds: f64) -> Option<f64> {
        let single = self
            .widths()
            .into_iter()
            .find(|own| own.name == verifier && own.width == 1)?;
        Some(seconds / median(&single.pass_seconds))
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
        let times = |ratio: f64| format!("{ratio:.2}x");
        let mut costs = Table::new(["work", "width", "ms a pass", "cost", "exact"]);
        let widths = self.widths().into_iter().map(|own| {
            (
                own.name,
                own.name,
                own.width,
                median(&own.pass_seconds),
                Some(own.exact),
            )
        });
        let draft = self
            .draft_step_seconds
            .map(|seconds| ("draft step", "verifier", 1, seconds, None));
        for (work, verifier, width, seconds, exact) in widths.chain(draft) {
            let cost = optional(self.cost(verifier, seconds), times);
            costs.push([
                work.to_owned(),
                width.to_string(),
                format!("{:.1}", 1e3 * seconds),
                cost,
                yes_or_no(exact),
            ]);
        }
        let mut generation = Table::new([
            "run", "policy", "tokens", "tokens/s", "speed-up", "rounds", "accepted", "exact",
        ]);
        for trials in self.trials() {
            generation.push([
                trials.run.to_owned(),
                trials.policy.to_owned(),
                trials.all[0].1.generated_tokens.to_string(),
                optional(
                    trials.middle(|own| Some(own.decode_tokens_per_second)),
                    |rate| format!("{rate:.1}"),
                ),
                optional(trials.speedup(), times),
                optional(
                    trials.middle(|own| Some(own.acceleration.rounds? as f64)),
                    |rounds| format!("{rounds:.0}"),
                ),
                optional(trials.accepted_percent(), |percent| {
                    format!("{percent:.0}%")
                }),
                yes_or_no(Some(trials.is_exact())),
            ]);
        }
        [costs, generation]
            .into_iter()
            .filter_map(Table::measured)
            .collect()
    }

    fn remark(&self) -> Option<String> {
        let random = " Random weights give costs only. For acceptance and speed-ups, name a model.";
        let random = if self.run.random_weights { random } else { "" };
        let helped = self.trials().iter().any(|trials| trials.policy == "head");
        let helped = if helped {
            " Lookup helps it in `adaptive`; `head` and `lookup` are each alone."
        } else {
            ""
        };
        let left_out = match &self.repetitive_prompts[..] {
            [] => String::new(),
            names => format!(" Left out for only repeating itself: {}.", names.join(", ")),
        };
        (!self.drafter.is_empty())
            .then(|| format!("The drafter is {}.{helped}{random}{left_out}", self.drafter))
    }

    fn charts(&self) -> Vec<Chart> {
        let bars = |title, policy: &str, of: &dyn Fn(&Trials) -> Option<f64>| {
            let trials = self
                .trials()
                .into_iter()
                .filter(|trials| trials.policy == policy);
            Chart::bars(
                title,
                trials.filter_map(|trials| Some((trials.run.to_owned(), of(&trials)?))),
            )
        };
        let costs = self.widths().into_iter().filter_map(|own| {
            Some((
                own.name.to_owned(),
                own.width,
                self.cost(own.name, median(&own.pass_seconds))?,
            ))
        });
        let charts = [
            Chart::lines("Cost of verifying, in single tokens", "width", costs),
            bars("Drafts accepted when forced, %", "forced", &|trials| {
                trials.accepted_percent()
            }),
            bars("Speed-up of adaptive", "adaptive", &|trials| {
                trials.speedup()
            }),
        ];
        charts.into_iter().flatten().collect()
    }

    fn metrics(&self) -> Vec<Metric> {
        let widths = self.widths().into_iter().map(|own| Metric {
            name: format!("{}, width {}", own.name, own.width),
            samples: own.pass_seconds,
            exact: Some(own.exact),
            hash: None,
        });
        let trials = self.trials().into_iter().map(|trials| Metric {
            name: format!("{}, {}", trials.run, trials.policy),
            samples: trials
                .all
                .iter()
                .map(|(_, own)| 1.0 / own.decode_tokens_per_second)
                .collect(),
            exact: Some(trials.is_exact()),
            hash: Some(trials.all[0].1.output_sha256.clone()),
        });
        widths.chain(trials).collect()
    }
}
