//! Checks whole models on a device against the CPU, on seeded weights.

use furcate_core::random::Stream;
use furcate_core::{Cursor, Forest, GpuUsage, Model, Read, Result, Token, Trie};
use furcate_engine::{
    Device, Engine, EngineOptions, GenerateRequest, Precision, Speculate, Strategy, Verdict,
};
use furcate_kernels::check::difference;

use crate::measure::output_bits;
use crate::mtp::{replaying, speculating};

/// Tiny models that between them have every kind of layer.
pub const FAMILIES: &[&str] = &[
    "tiny-qwen2",
    "tiny-qwen3",
    "tiny-qwen3-moe",
    "tiny-qwen3.5",
    "tiny-qwen3.5-moe",
    "tiny-qwen4-moe",
];
/// How far a device's results may be from the CPU's.
pub const TOLERANCE: f32 = 1e-3;
/// The same on tensor cores, which round to f16.
pub const FAST_TOLERANCE: f32 = 5e-2;

const TEXT_TOKENS: usize = 70;

/// How one family fared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FamilyCheck {
    /// Its log-probabilities.
    pub verdict: Verdict,
    /// What a GPU did for a pass over one branch of 5 tokens, and over 4 requests of 4 such branches.
    pub passes: Option<[GpuUsage; 2]>,
}

pub(super) fn open(device: Device, shape: &str, precision: Precision) -> Result<Engine> {
    let mut options = EngineOptions::default();
    (options.load.device, options.load.precision) = (device, precision);
    Engine::open(&format!("random:{shape}"), &options)
}

/// The same model on the CPU, at the same precision if the CPU has it.
fn on_cpu(engine: &Engine, family: &str) -> Result<Engine> {
    let own = engine.checkpoint().precision();
    open(
        Device::Cpu,
        family,
        if own == Precision::F16 {
            Precision::F32
        } else {
            own
        },
    )
}

/// The log-probabilities of `branches` continuations of one text.
fn score(engine: &Engine, branches: u64, strategy: Strategy) -> Result<Vec<f32>> {
    let mut trie = Trie::new();
    let end = trie.extend(Cursor::START, &tokens(0, TEXT_TOKENS));
    trie.mark(end);
    for seed in 1..=branches {
        let asked = trie.extend(end, &[seed as Token]);
        trie.score(asked, &tokens(seed, 3 * seed as usize));
    }
    Ok(engine.evaluate(trie, strategy)?.values)
}

fn tokens(seed: u64, count: usize) -> Vec<Token> {
    Stream::new(seed).tokens(count, 1024)
}

/// Checks one of [`FAMILIES`]. A GPU runs it in f32.
pub fn check_family(device: Device, family: &str) -> Result<FamilyCheck> {
    let is_cpu = device.find()?.device == Device::Cpu;
    check_family_at(
        device,
        family,
        if is_cpu {
            Precision::Auto
        } else {
            Precision::F32
        },
    )
}

pub(super) fn check_family_at(
    device: Device,
    family: &str,
    precision: Precision,
) -> Result<FamilyCheck> {
    let engine = open(device, family, precision)?;
    let alone = score(&engine, 2, Strategy::Serial)?;
    let mut verdict = Verdict::default();
    family.clone_into(&mut verdict.name);
    verdict.difference = difference(
        &alone,
        &score(&on_cpu(&engine, family)?, 2, Strategy::Serial)?,
    );
    verdict.exact_in_batch = score(&engine, 4, Strategy::Shared)?.starts_with(&alone);
    verdict.exact_from_cache =
        score(&engine, 2, Strategy::Shared)? == alone && engine.cache_stats().hits == 1;

    let (engine, mut request) = (
        engine.without_cache(),
        GenerateRequest::prompt(tokens(0, 5)),
    );
    (
        request.stop.max_tokens,
        request.stop.ignore_end_tokens,
        request.sampling.temperature,
    ) = (10, true, 1.0);
    let (requests, forced) = ([request], speculating(Speculate::Forced, None));
    let plain = engine
        .generate(&requests, &speculating(Speculate::Off, None))
        .remove(0)?;
    verdict.exact_in_speculation = true;
    // A hybrid's own head is random, so its drafts are rejected. The replay's are accepted.
    for mut generator in [
        engine.generator(&forced),
        replaying(&engine, &plain, true, &forced),
    ] {
        verdict.exact_in_speculation &=
            output_bits(&generator.complete(&requests).remove(0)?) == output_bits(&plain);
    }
    let passes = traffic(&engine, 1, 1, 5)?
        .zip(traffic(&engine, 4, 4, 5)?)
        .map(Into::into);
    Ok(FamilyCheck { verdict, passes })
}

/// How far the device's fastest precision moves a model's log-probabilities from the CPU's.
pub fn check_fast_matmul(device: Device) -> Result<f32> {
    let fast = open(device, "tiny-qwen3", Precision::Auto)?;
    Ok(difference(
        &score(&fast, 2, Strategy::Shared)?,
        &score(&on_cpu(&fast, "tiny-qwen3")?, 2, Strategy::Shared)?,
    ))
}

pub(super) fn traffic(
    engine: &Engine,
    requests: u64,
    branches: u64,
    len: usize,
) -> Result<Option<GpuUsage>> {
    let model = engine.model();
    let pass = || {
        let mut forest = Forest::new();
        for _ in 0..requests {
            let root = forest.root(model.empty_state());
            for seed in 0..branches {
                let end = forest.extend(root, &tokens(seed, len));
                forest.read_last(end, Read::TopK(1));
                forest.keep(end);
            }
        }
        model.forward(forest).map(|_| model.gpu_usage())
    };
    // The first pass grows the pools.
    Ok(pass()?.zip(pass()?).map(|(before, mut usage)| {
        usage.launches -= before.launches;
        usage.synchronisations -= before.synchronisations;
        usage.uploaded_bytes -= before.uploaded_bytes;
        usage.downloaded_bytes -= before.downloaded_bytes;
        usage
    }))
}
