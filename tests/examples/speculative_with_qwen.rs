//! Uses: furcate-speculative furcate-model-qwen
//!
//! The argument is a checkpoint with an MTP head.

use std::sync::Arc;

use furcate_core::{Decoding, Prompt, Result, Sampling, StopRules, run};
use furcate_model_qwen::{Checkpoint, LoadOptions};
use furcate_speculative::{HeadDrafter, Speculate, SpeculateOptions, Speculator, furcate_core};

fn main() -> Result<()> {
    let checkpoint = Checkpoint::open(
        &std::env::args().nth(1).unwrap_or_default(),
        &LoadOptions::default(),
    )?;
    let (model, tokenizer) = (Arc::new(checkpoint.load()?), checkpoint.tokenizer());
    let prompt = tokenizer.encode(&Prompt::markup("The"))?;
    let [plain, drafted] = [Speculate::Off, Speculate::Forced].map(|policy| {
        let mut options = SpeculateOptions::default();
        options.policy = policy;
        let decoding = Decoding::new(
            &model,
            tokenizer.clone(),
            prompt.clone(),
            Sampling::default(),
            StopRules::default(),
        )?;
        let mut job =
            Speculator::new(&model, HeadDrafter::new(model.clone())?, &options).job(decoding);
        run(&model, &mut job, 512)
            .map(|usage| (usage.passes, job.completion().map(|done| done.log_probs)))
    });
    let (plain, drafted) = (plain?, drafted?);
    assert!(drafted.0 < plain.0 && drafted.1 == plain.1);
    Ok(())
}
