//! Uses: furcate-speculative

mod own_model;

use furcate_core::{Decoding, Result, Sampling, StopRules, Tokenizer, run};
use furcate_speculative::{LookupDrafter, Speculate, SpeculateOptions, Speculator, furcate_core};

fn main() -> Result<()> {
    let (model, mut options) = (own_model::Counter::new(), SpeculateOptions::default());
    options.policy = Speculate::Forced;
    let decoding = Decoding::new(
        &model,
        Tokenizer::bytes(),
        vec![8],
        Sampling::default(),
        StopRules::default(),
    )?;
    let mut job = Speculator::new(&model, LookupDrafter::default(), &options).job(decoding);
    // The count comes round after eight steps, and from then on lookup is right.
    assert!(run(&model, &mut job, 512)?.passes < 100);
    assert_eq!(
        job.completion().map(|completion| completion.tokens[255]),
        Some(8)
    );
    Ok(())
}
