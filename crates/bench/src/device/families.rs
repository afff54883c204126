//! Checks whole models on a device against the CPU, on seeded weights.

use furcate_core::random::Stream;
use furcate_core::{Cursor, Result, Token, Trie};
use furcate_engine::{
    Checkpoint, Device, Engine, EngineOptions, GenerateRequest, LoadOptions, Precision, Speculate,
    Strategy, Verdict,
};
use furcate_kernels::check::difference;

use crate::drafters::{Replay, stepper_with, with_policy};
use crate::measure::output_bits;

/// Tiny models that between them have every kind of layer.
pub(super) const FAMILIES: [&str; 6] = [
    "tiny-qwen2",
    "tiny-qwen3",
    "tiny-qwen3-moe",
    "tiny-qwen3.5",
    "tiny-qwen3.5-moe",
    "tiny-qwen4-moe",
];
/// Every shape's vocabulary has these ids.
const TOKEN_IDS: usize = 1024;
const TEXT_TOKENS: usize = 70;
const FEW_BRANCHES: u64 = 2;
const MORE_BRANCHES: u64 = 4;
const PROMPT_TOKENS: usize = 5;
const OUTPUT_TOKENS: usize = 10;

/// What is checked and timed.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub device: Device,
    /// The CPU's instructions, unless they are its fastest.
    pub instruction_set: Option<&'a str>,
}

impl Target<'_> {
    /// What a target's results are compared with.
    const REFERENCE: Self = Self {
        device: Device::Cpu,
        instruction_set: None,
    };

    /// Describes a model with random weights, without making them.
    pub fn open_random(self, shape: &str) -> Result<Checkpoint> {
        Checkpoint::open(&format!("random:{shape}"), &self.load_options())
    }

    pub fn load_random(self, shape: &str, precision: Precision) -> Result<Engine> {
        let mut options = EngineOptions::default();
        options.load = self.load_options();
        options.load.precision = precision;
        Engine::open(&format!("random:{shape}"), &options)
    }

    fn load_options(self) -> LoadOptions {
        let mut options = LoadOptions::default();
        options.device = self.device;
        options.instruction_set = self.instruction_set.map(str::to_owned);
        options
    }
}

pub(super) fn random_tokens(seed: u64, count: usize) -> Vec<Token> {
    Stream::new(seed).tokens(count, TOKEN_IDS)
}

/// Checks the log-probabilities of `engine`, which has just loaded `family`.
pub(super) fn check_family(engine: &Engine, family: &str) -> Result<Verdict> {
    let cpu_precision = match engine.checkpoint().precision() {
        precision if precision.uses_tensor_cores() => Precision::F32,
        precision => precision,
    };
    let alone = score(engine, FEW_BRANCHES, Strategy::Serial)?;
    let cpu_engine = Target::REFERENCE.load_random(family, cpu_precision)?;
    let on_cpu = score(&cpu_engine, FEW_BRANCHES, Strategy::Serial)?;
    // The first of these two leaves the text in the prefix cache.
    let in_batch = score(engine, MORE_BRANCHES, Strategy::Shared)?;
    let from_cache = score(engine, FEW_BRANCHES, Strategy::Shared)?;

    let mut verdict = Verdict::default();
    verdict.name = family.to_owned();
    verdict.difference = difference(&alone, &on_cpu);
    verdict.exact_in_batch = in_batch.starts_with(&alone);
    verdict.exact_from_cache = from_cache == alone && engine.cache_stats().hits == 1;
    verdict.exact_in_speculation = is_exact_in_speculation(&engine.without_cache())?;
    Ok(verdict)
}

/// The log-probabilities of `branches` continuations of one text, which differ in length.
fn score(engine: &Engine, branches: u64, strategy: Strategy) -> Result<Vec<f32>> {
    let mut trie = Trie::new();
    let after_text = trie.extend(Cursor::START, &random_tokens(0, TEXT_TOKENS));
    trie.mark(after_text);
    for branch in 1..=branches {
        let branch_start = trie.extend(after_text, &[branch as Token]);
        trie.score(branch_start, &random_tokens(branch, 3 * branch as usize));
    }
    Ok(engine.evaluate(trie, strategy)?.values)
}

fn is_exact_in_speculation(engine: &Engine) -> Result<bool> {
    let mut request = GenerateRequest::prompt(random_tokens(0, PROMPT_TOKENS))
        .with_max_tokens(OUTPUT_TOKENS)
        .with_temperature(1.0)
        .with_seed(0);
    request.stop.ignore_end_tokens = true;
    let requests = [request];
    let plain = engine
        .generate(&requests, &with_policy(Speculate::Off))
        .remove(0)?;

    // A hybrid's own head is random, so its drafts are rejected. The replay's are accepted.
    let forced = with_policy(Speculate::Forced);
    let steppers = [
        engine.stepper(&forced),
        stepper_with(engine, Replay::always_right(&plain), &forced),
    ];
    let mut is_exact = true;
    for mut stepper in steppers {
        let speculated = stepper.run_all(requests.clone()).remove(0)?;
        is_exact &= output_bits(&speculated) == output_bits(&plain);
    }
    Ok(is_exact)
}
