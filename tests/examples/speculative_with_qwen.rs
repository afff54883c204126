//! Uses: furcate-speculative furcate-model-qwen
//!
//! Drafts with a model's MTP head, and no engine. The argument is a checkpoint that has such a head.

use std::sync::Arc;

use furcate_core::{Decoding, Prompt, Result, Sampling, StopRules, Tokenizer, run};
use furcate_model_qwen::{Checkpoint, LoadOptions, Qwen};
use furcate_speculative::{HeadDrafter, Speculate, SpeculateOptions, Speculator, furcate_core};

/// The token budget of one forward pass.
const PASS_TOKENS: usize = 512;

struct Generated {
    passes: usize,
    log_probs: Vec<f32>,
}

fn generate(model: &Arc<Qwen>, tokenizer: &Tokenizer, policy: Speculate) -> Result<Generated> {
    let mut options = SpeculateOptions::default();
    options.policy = policy;
    let speculator = Speculator::new(model, HeadDrafter::new(model.clone())?, &options);

    let prompt = tokenizer.encode(&Prompt::markup("The"))?;
    let decoding = Decoding::new(
        model,
        tokenizer.clone(),
        prompt,
        Sampling::default(),
        StopRules::default(),
    )?;
    let mut job = speculator.job(decoding);
    let usage = run(model, &mut job, PASS_TOKENS)?;
    let completion = job.completion().expect("the job has ended");
    Ok(Generated {
        passes: usage.passes,
        log_probs: completion.log_probs,
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).ok_or("name a checkpoint")?;
    let checkpoint = Checkpoint::open(&name, &LoadOptions::default())?;
    let model = Arc::new(checkpoint.load()?);

    let plain = generate(&model, checkpoint.tokenizer(), Speculate::Off)?;
    let drafted = generate(&model, checkpoint.tokenizer(), Speculate::Forced)?;
    assert!(drafted.passes < plain.passes);
    assert_eq!(drafted.log_probs, plain.log_probs);
    Ok(())
}
