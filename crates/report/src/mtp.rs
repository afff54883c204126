//! `bench mtp`: generation with and without speculation, and what verifying costs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::table::optional;
use crate::{Report, Run, Table, median, yes_or_no};

/// The report of `bench mtp`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MtpReport {
    /// What ran.
    #[serde(flatten)]
    pub run: Run,
    /// The drafter that ran: `mtp` or `lookup`.
    pub drafter: String,
    /// The time of one step of a head, for one sequence.
    pub draft_step_seconds: Option<f64>,
    /// Each prompt's text, by name.
    pub prompts: BTreeMap<String, String>,
    /// How generation was measured.
    pub protocol: Protocol,
    /// Random weights give none, because their acceptance would mean nothing.
    pub generation_runs: Vec<GenerationRun>,
    /// How verification was measured.
    pub verification_protocol: VerificationProtocol,
    /// Known tokens, replayed without a drafter. furcate has the one key `verifier`.
    pub verification: BTreeMap<String, Vec<Verification>>,
}

/// The settings of the generation runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Protocol {
    pub arm_order: String,
    pub decode_tokens: usize,
    pub temperature: f64,
    pub trials: usize,
}

/// The settings of the verification runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct VerificationProtocol {
    pub prompt: String,
    pub tokens: usize,
    pub trials: usize,
    pub widths: Vec<usize>,
}

/// One trial of one prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GenerationRun {
    /// `DRAFTER-PROMPT-ARM-TRIAL`. The arm is `legacy` where a head had no history, and otherwise
    /// `candidate`.
    pub name: String,
    /// Its results.
    pub report: Scenarios,
}

/// The results of one trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scenarios {
    /// The model's name.
    pub model: String,
    /// furcate has one.
    pub scenarios: Vec<Scenario>,
}

/// One prompt under each policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Scenario {
    /// The model's context length.
    pub context_size: usize,
    /// The prompt's length in characters.
    pub prompt_characters: usize,
    /// The most tokens that were generated.
    pub requested_decode_tokens: usize,
    /// Zero is greedy.
    pub temperature: f64,
    /// Whether all variants gave the same tokens, and in furcate the same log-probabilities.
    pub greedy_output_parity: bool,
    /// Each variant's rate of decoding over the baseline's.
    pub decode_speedups: BTreeMap<String, f64>,
    /// The same, with the prompt's time.
    pub end_to_end_speedups: BTreeMap<String, f64>,
    /// The baseline first.
    pub variants: Vec<Variant>,
}

/// One generation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Variant {
    /// `baseline`, `adaptive`, `forced`, or `useless`: adaptive, with guesses that are all wrong.
    pub name: String,
    /// `disabled`, `adaptive` or `forced`.
    pub policy: String,
    /// What was drafted.
    pub acceleration: Acceleration,
    /// The prompt's length.
    pub prompt_tokens: usize,
    /// The output's length.
    pub generated_tokens: usize,
    /// A hash of the tokens and of the bits of their log-probabilities.
    #[serde(rename = "outputSHA256")]
    pub output_sha256: String,
    /// The prompt's passes.
    pub prefill_seconds: f64,
    /// To the first token, which in furcate comes from the prompt's last pass.
    pub ttft_seconds: f64,
    /// The passes after the prompt's, with their drafting.
    pub decode_seconds: f64,
    /// The prompt's passes and those after.
    pub elapsed_seconds: f64,
    /// `prompt_tokens` over `prefill_seconds`.
    pub prefill_tokens_per_second: f64,
    /// `generated_tokens` over `decode_seconds`.
    pub decode_tokens_per_second: f64,
    /// `generated_tokens` over `elapsed_seconds`.
    pub end_to_end_tokens_per_second: f64,
}

/// The counters of speculation. The baseline has only a route.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Acceleration {
    /// `plain` or `speculative`.
    pub route: String,
    /// The drafter.
    pub draft_model: Option<String>,
    /// The prompt's rows in a head's history.
    pub draft_history_tokens: Option<usize>,
    /// The passes that verified drafts.
    pub rounds: Option<usize>,
    /// The tokens that they verified.
    pub drafted_tokens: Option<usize>,
    /// Those that were right.
    pub accepted_draft_tokens: Option<usize>,
    /// The share that was right.
    pub acceptance_rate: Option<f64>,
}

/// One trial of one width.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Verification {
    /// The tokens of a pass.
    pub width: usize,
    pub trial: usize,
    pub verification_passes: usize,
    pub verification_seconds: f64,
    pub verified_tokens: usize,
    pub verified_tokens_per_second: f64,
    pub greedy_output_parity: bool,
}

type Trial<'a> = (&'a Scenario, &'a Variant);

impl Variant {
    /// Sets the times, and the rates that derive from them and the counts of tokens.
    pub fn set_times(&mut self, prefill_seconds: f64, decode_seconds: f64) {
        (self.prefill_seconds, self.ttft_seconds) = (prefill_seconds, prefill_seconds);
        (self.decode_seconds, self.elapsed_seconds) =
            (decode_seconds, prefill_seconds + decode_seconds);
        self.prefill_tokens_per_second = self.prompt_tokens as f64 / prefill_seconds;
        self.decode_tokens_per_second = self.generated_tokens as f64 / decode_seconds;
        self.end_to_end_tokens_per_second = self.generated_tokens as f64 / self.elapsed_seconds;
    }
}

impl Scenario {
    /// Sets the variants, of which the first is the baseline, and what derives from them.
    pub fn set_variants(&mut self, variants: Vec<Variant>) {
        let speedups = |rate: fn(&Variant) -> f64| {
            let others = variants.iter().skip(1);
            others.map(|other| (other.name.clone(), rate(other) / rate(&variants[0]))).collect()
        };
        self.decode_speedups = speedups(|variant| variant.decode_tokens_per_second);
        self.end_to_end_speedups = speedups(|variant| variant.end_to_end_tokens_per_second);
        self.greedy_output_parity =
            variants.iter().all(|variant| variant.output_sha256 == variants[0].output_sha256);
        self.variants = variants;
    }
}

impl Verification {
    fn pass_seconds(&self) -> f64 {
        self.verification_seconds / self.verification_passes as f64
    }
}

impl MtpReport {
    /// The trials of each variant, under the name of their run without its trial.
    fn trials(&self) -> Vec<((&str, &str), Vec<Trial<'_>>)> {
        let all = self.generation_runs.iter().flat_map(|run| {
            let name = run.name.rsplit_once('-').map_or(&run.name[..], |(name, _)| name);
            let scenarios = run.report.scenarios.iter();
            scenarios.flat_map(move |scenario| {
                scenario
                    .variants
                    .iter()
                    .map(move |variant| ((name, &variant.name[..]), (scenario, variant)))
            })
        });
        crate::grouped(all)
    }

    fn generation_table(&self) -> Table {
        let header =
            ["run", "policy", "tokens", "tokens/s", "speed-up", "rounds", "accepted", "exact"];
        let mut table = Table::new(header);
        for ((run, policy), trials) in self.trials() {
            let middle = |of: &dyn Fn(&Scenario, &Variant) -> Option<f64>| {
                let samples: Vec<f64> =
                    trials.iter().filter_map(|(all, own)| of(all, own)).collect();
                (!samples.is_empty()).then(|| median(&samples))
            };
            table.push([
                run.to_owned(),
                policy.to_owned(),
                trials[0].1.generated_tokens.to_string(),
                optional(middle(&|_, own| Some(own.decode_tokens_per_second)), |rate| {
                    format!("{rate:.1}")
                }),
                optional(middle(&|all, _| all.decode_speedups.get(policy).copied()), |gain| {
                    format!("{gain:.2}x")
                }),
                optional(middle(&|_, own| Some(own.acceleration.rounds? as f64)), |rounds| {
                    format!("{rounds:.0}")
                }),
                optional(middle(&|_, own| own.acceleration.acceptance_rate), |share| {
                    format!("{:.0}%", 100.0 * share)
                }),
                yes_or_no(trials.iter().all(|(all, _)| all.greedy_output_parity)),
            ]);
        }
        table
    }

    fn verification_table(&self) -> Table {
        let mut table = Table::new(["work", "width", "ms a pass", "cost", "exact"]);
        let mut single = None;
        let row = |work: &str, width: usize, seconds: f64, single: Option<f64>, exact| {
            let cost = optional(single, |single| format!("{:.2}x", seconds / single));
            [work.to_owned(), width.to_string(), format!("{:.1}", 1e3 * seconds), cost, exact]
        };
        for (name, runs) in &self.verification {
            for (width, trials) in crate::grouped(runs.iter().map(|run| (run.width, run))) {
                let seconds =
                    median(&trials.iter().map(|run| run.pass_seconds()).collect::<Vec<_>>());
                single = if width == 1 { Some(seconds) } else { single };
                let exact = yes_or_no(trials.iter().all(|run| run.greedy_output_parity));
                table.push(row(name, width, seconds, single, exact));
            }
        }
        if let Some(seconds) = self.draft_step_seconds {
            table.push(row("draft step", 1, seconds, single, String::new()));
        }
        table
    }
}

impl Report for MtpReport {
    fn to_json(&self) -> String {
        crate::pretty(self)
    }

    fn to_text(&self) -> String {
        let generation = match self.run.random_weights {
            true => "Random weights give costs only. For acceptance and speed-ups, name a model.\n"
                .to_owned(),
            false => self.generation_table().to_string(),
        };
        let drafter = crate::printable(&self.drafter);
        format!("{}drafter: {drafter}\n\n{}\n{generation}", self.run, self.verification_table())
    }

    fn is_exact(&self) -> bool {
        let scenarios = self.generation_runs.iter().flat_map(|run| &run.report.scenarios);
        let verified = self.verification.values().flatten().map(|run| run.greedy_output_parity);
        scenarios.map(|scenario| scenario.greedy_output_parity).chain(verified).all(|same| same)
    }
}
