//! A read that is not finite fails its own job, and no other in its pass.

use furcate_batching::{Limits, Schedule, Scheduler};
use furcate_core::{Decoding, Model, Read, Sampling, StopRules, Token, run};
use furcate_engine::Device;

use crate::support::*;

const NAN_TOKEN: Token = 9;
const NEW_TOKENS: usize = 3;

fn assert_only_the_poisoned_job_fails(fixture: &str, device: Device) {
    // The fixture's weights must not be tied, or the NaN would be in every row's logits.
    let folder = copy_with_nan_embedding(fixture, NAN_TOKEN as usize);
    let engine = open_with(&folder, |options| options.load.device = device);
    let model = engine.model();
    let job = |prompt: &[Token]| {
        let mut sampling = Sampling::default();
        sampling.temperature = 0.0;
        let mut stop = StopRules::default();
        stop.max_tokens = NEW_TOKENS;
        let tokenizer = engine.checkpoint().tokenizer().clone();
        Decoding::new(model, tokenizer, prompt.to_vec(), sampling, stop).unwrap()
    };
    let prompts: [&[Token]; 3] = [&[1, 2, 3], &[1, NAN_TOKEN, 3], &[4, 5]];

    let mut scheduler = Scheduler::new(model.clone(), Schedule::Continuous, Limits::default());
    let ids = prompts.map(|prompt| scheduler.submit(job(prompt)).unwrap());
    let [(failed_id, failed)] = &scheduler.step()[..] else {
        panic!("{fixture}: not just one job has ended");
    };
    assert_eq!(*failed_id, ids[1]);
    let error = failed.as_ref().err().unwrap();
    assert!(error.to_string().contains("not finite"), "{error}");

    let mut ended = Vec::new();
    while !scheduler.is_idle() {
        ended.extend(scheduler.step());
    }
    assert_eq!(scheduler.usage().passes, NEW_TOKENS);
    assert_eq!(ended.len(), 2);
    for ((_, together), prompt) in ended.into_iter().zip([prompts[0], prompts[2]]) {
        let mut alone = job(prompt);
        run(model, &mut alone, 99).unwrap();
        assert_eq!(together.unwrap().completion(), alone.completion());
    }

    let (mut forest, node) = sequence(&engine, prompts[1]);
    forest.read_last(node, Read::TopK(1));
    assert_fails_with(model.forward(forest), "not finite");
}

#[test]
fn a_scheduler_fails_only_the_job_that_is_not_finite() {
    for fixture in ["llama", "qwen3.5-moe"] {
        assert_only_the_poisoned_job_fails(fixture, Device::Cpu);
    }
}

#[test]
#[cfg(feature = "wgpu")]
#[ignore = "it needs a Vulkan device"]
fn on_a_gpu_too_only_the_job_that_is_not_finite_fails() {
    assert_only_the_poisoned_job_fails("qwen3.5-moe", Device::Wgpu);
}
