//! `bench mtp`: generation with and without speculation, and what verifying costs.

mod content;
mod terms;
mod trials;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::run::Run;

/// The report of `bench mtp`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MtpReport {
    /// What ran.
    #[serde(flatten)]
    pub run: Run,
    /// The drafter that ran: `mtp` or `lookup`.
    #[serde(default)]
    pub drafter: String,
    /// The time of one step of a head, for one sequence.
    pub draft_step_seconds: Option<f64>,
    /// Each prompt's text, by name.
    pub prompts: BTreeMap<String, String>,
    /// Those that were left out, because their output only repeats itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repetitive_prompts: Vec<String>,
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
    /// The limit on the generated tokens.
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
    /// `baseline`, `adaptive` or `forced`; or adaptive with another drafter: `useless`, whose
    /// guesses are all wrong, the `head` alone, or `lookup` alone.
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

impl Variant {
    /// Sets the times, and the rates that derive from them and the counts of tokens.
    pub fn set_times(&mut self, prefill_seconds: f64, decode_seconds: f64) {
        self.prefill_seconds = prefill_seconds;
        self.ttft_seconds = prefill_seconds;
        self.decode_seconds = decode_seconds;
        self.elapsed_seconds = prefill_seconds + decode_seconds;
        self.prefill_tokens_per_second = self.prompt_tokens as f64 / prefill_seconds;
        self.decode_tokens_per_second = self.generated_tokens as f64 / decode_seconds;
        self.end_to_end_tokens_per_second = self.generated_tokens as f64 / self.elapsed_seconds;
    }
}

impl Scenario {
    /// Sets the variants, of which the first is the baseline, and what derives from them.
    pub fn set_variants(&mut self, variants: Vec<Variant>) {
        self.decode_speedups.clear();
        self.end_to_end_speedups.clear();
        self.greedy_output_parity = true;
        for variant in variants.iter().skip(1) {
            let baseline = &variants[0];
            let decode = variant.decode_tokens_per_second / baseline.decode_tokens_per_second;
            let end_to_end =
                variant.end_to_end_tokens_per_second / baseline.end_to_end_tokens_per_second;
            self.decode_speedups.insert(variant.name.clone(), decode);
            self.end_to_end_speedups
                .insert(variant.name.clone(), end_to_end);
            self.greedy_output_parity &= variant.output_sha256 == baseline.output_sha256;
        }
        self.variants = variants;
    }
}
