//! Uses: furcate-speculative
//!
//! Speeds up a model of your own with prompt lookup, and no engine.

mod own_model;

use furcate_core::{Decoding, Result, Sampling, StopRules, Tokenizer, run};
use furcate_speculative::{LookupDrafter, Speculate, SpeculateOptions, Speculator, furcate_core};

/// The token budget of one forward pass.
const PASS_TOKENS: usize = 512;

fn main() -> Result<()> {
    let model = own_model::Counter::new();
    let mut options = SpeculateOptions::default();
    options.policy = Speculate::Forced;
    let speculator = Speculator::new(&model, LookupDrafter::default(), &options);

    let prompt = vec![8];
    let decoding = Decoding::new(
        &model,
        Tokenizer::bytes(),
        prompt,
        Sampling::default(),
        StopRules::default(),
    )?;
    let mut job = speculator.job(decoding);
    let usage = run(&model, &mut job, PASS_TOKENS)?;

    // The count comes round after eight steps, and from then on lookup is right. So 256 tokens take
    // far fewer passes.
    let completion = job.completion().expect("the job has ended");
    assert_eq!(completion.tokens[255], 8);
    assert!(usage.passes < 100);
    Ok(())
}
