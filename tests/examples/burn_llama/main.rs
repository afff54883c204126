//! A Llama that is written in plain Burn, and is batched, cached and speculated by furcate.
//!
//! The argument is a checkpoint's folder, such as that of SmolLM2-135M-Instruct.

mod llama;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use furcate_batching::{Limits, Schedule, Scheduler};
use furcate_core::step::{StepAdapter, StepState};
use furcate_core::{Decoding, Result, Sampling, StopRules, Token, Tokenizer, Usage, run};
use furcate_speculative::{LookupDrafter, Speculate, SpeculateOptions, Speculator};
use furcate_state_cache::StateCache;
use llama::Llama;

const TEXT: &str = "Stock: the red lamp costs 20 euros and stands on shelf one. \
    The blue vase costs 35 euros and stands on shelf two. \
    The green chair costs 80 euros and stands by the door. \
    The white clock costs 15 euros and hangs above the till.\n\nStock, again: the";
const ITEMS: [&str; 4] = [" red lamp", " blue vase", " green chair", " white clock"];
const NEW_TOKENS: usize = 24;
const PASS_TOKENS: usize = 512;

type Model = Arc<StepAdapter<Llama>>;
type Generation = Decoding<StepState<Llama>>;
/// The output for each item, and what it took.
type Outcome = (Vec<Vec<Token>>, Usage);

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(
        std::env::args()
            .nth(1)
            .ok_or("name a checkpoint's folder")?,
    );
    let tokenizer = Tokenizer::from_json(&std::fs::read_to_string(folder.join("tokenizer.json"))?)?;
    let model = Arc::new(StepAdapter::new(Llama::load(&folder)?));

    let mut plain_outputs = None;
    for (name, way) in [
        (
            "one at a time",
            one_at_a_time as fn(&Model, Vec<Generation>) -> Result<Outcome>,
        ),
        ("batched", batched),
        ("cached", cached),
        ("speculated", speculated),
    ] {
        let generations = ITEMS
            .iter()
            .map(|item| generation(&model, &tokenizer, item));
        let generations = generations.collect::<Result<_>>()?;
        let start = Instant::now();
        let (outputs, usage) = way(&model, generations)?;
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "{name:14} {seconds:6.2} s {:4} passes {:5} tokens computed",
            usage.passes, usage.tokens
        );
        if *plain_outputs.get_or_insert(outputs.clone()) != outputs {
            return Err("the outputs differ, because Burn's matmul is not batch-invariant".into());
        }
    }
    for (item, output) in ITEMS.iter().zip(plain_outputs.unwrap_or_default()) {
        println!("{item}: {:?}", tokenizer.decode(&output)?);
    }
    Ok(())
}

fn generation(model: &Model, tokenizer: &Tokenizer, item: &str) -> Result<Generation> {
    let prompt = tokenizer.encode(&tokenizer.text(&format!("{TEXT}{item}")))?;
    let mut stop = StopRules::default();
    stop.max_tokens = NEW_TOKENS;
    Decoding::new(model, tokenizer.clone(), prompt, Sampling::default(), stop)
}

fn one_at_a_time(model: &Model, generations: Vec<Generation>) -> Result<Outcome> {
    let mut outputs = Vec::new();
    let mut usage = Usage::default();
    for mut job in generations {
        usage += run(model, &mut job, PASS_TOKENS)?;
        outputs.extend(job.completion().map(|completion| completion.tokens));
    }
    Ok((outputs, usage))
}

fn batched(model: &Model, generations: Vec<Generation>) -> Result<Outcome> {
    let mut scheduler = Scheduler::new(model.clone(), Schedule::Continuous, Limits::default());
    for job in generations {
        scheduler.submit(job)?;
    }
    let mut outputs = BTreeMap::new();
    while !scheduler.is_idle() {
        for (id, job) in scheduler.step() {
            outputs.extend(job?.completion().map(|completion| (id, completion.tokens)));
        }
    }
    Ok((outputs.into_values().collect(), scheduler.usage()))
}

fn cached(model: &Model, generations: Vec<Generation>) -> Result<Outcome> {
    let cache = Arc::new(StateCache::new(1 << 30));
    let with_cache = generations
        .into_iter()
        .map(|job| job.with_store(cache.clone()));
    one_at_a_time(model, with_cache.collect())
}

fn speculated(model: &Model, generations: Vec<Generation>) -> Result<Outcome> {
    let mut options = SpeculateOptions::default();
    options.policy = Speculate::Forced;
    let speculator = Speculator::new(model, LookupDrafter::default(), &options);
    let mut outputs = Vec::new();
    let mut usage = Usage::default();
    for generation in generations {
        let mut job = speculator.job(generation);
        usage += run(model, &mut job, PASS_TOKENS)?;
        outputs.extend(job.completion().map(|completion| completion.tokens));
    }
    Ok((outputs, usage))
}
