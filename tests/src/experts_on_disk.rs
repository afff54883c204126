//! Experts that are read from disk when a token needs them.

use std::fs;

use furcate_core::{Token, conformance};
use furcate_engine::{Checkpoint, Device, Engine, ErrorKind, GenerateRequest};

use crate::support::*;

/// With none of them in memory, and with some.
pub fn assert_no_bit_changes(name: &str, device: Device) {
    let with = |bytes| {
        open_with(name, |options| {
            (options.load.device, options.load.expert_bytes) = (device, bytes)
        })
    };
    let tokens = Vec::<Token>::from_iter((0..40).map(|at| at * 7));
    let (whole, none) = (with(None), with(Some(0)));
    let (expected, experts) = (
        following(&whole, &tokens),
        none.checkpoint().expert_bytes_on_disk(),
    );
    assert!(
        experts > 0 && whole.checkpoint().expert_bytes_on_disk() == 0,
        "{name}"
    );
    assert_eq!(
        none.checkpoint().weight_bytes() + experts,
        whole.checkpoint().weight_bytes()
    );
    for engine in [none, with(Some(experts / 2))] {
        for pass_tokens in [2, 512] {
            let engine = engine
                .without_cache()
                .with_limits(|limits| limits.pass_tokens = pass_tokens);
            assert_eq!(following(&engine, &tokens), expected, "{name}");
        }
    }
}

#[test]
fn no_bit_changes_in_any_layout() {
    for name in [
        "qwen3-moe",
        "qwen4-moe",
        "qwen3-next/model.gguf",
        "mlx",
        "formats/qwen3-vl-moe",
    ] {
        assert_no_bit_changes(name, Device::Cpu);
    }
    let engine = open_with("qwen3-next", |options| {
        options.load.expert_bytes = Some(20_000)
    });
    conformance::check(engine.model(), 0).unwrap();
}

#[test]
fn those_used_last_stay_in_memory_and_a_file_that_is_gone_fails_the_request() {
    let folder = copy("qwen3-moe");
    let open = |bytes| {
        let options = options(|options| options.load.expert_bytes = Some(bytes));
        Engine::open(folder.path().to_str().unwrap(), &options)
            .unwrap()
            .without_cache()
    };
    // Two of each layer's five, which is what one token uses.
    let engine = open(open(0).checkpoint().expert_bytes_on_disk() / 2);
    let run = |prompt: Vec<Token>| {
        let mut request = GenerateRequest::prompt(prompt);
        request.stop.max_tokens = 1;
        engine
            .generate(&[request], &Default::default())
            .remove(0)
            .map(|done| done.tokens)
    };
    let before = run(vec![9]).unwrap();
    fs::write(folder.path().join("model.safetensors"), "").unwrap();
    assert_eq!(run(vec![9]).unwrap(), before);
    assert_eq!(
        run((0..40).collect()).unwrap_err().kind(),
        ErrorKind::Checkpoint
    );
}

#[test]
fn a_mixture_that_does_not_fit_is_planned_within_the_free_memory() {
    let checkpoint = Checkpoint::open("random:qwen3.5-35b-a3b", &options(|_| {}).load).unwrap();
    let (held, on_disk) = (checkpoint.weight_bytes(), checkpoint.expert_bytes_on_disk());
    assert_eq!((held + on_disk) / 1_000_000_000, 71);
    // "A3B": three billion weights of two bytes.
    assert_eq!(checkpoint.active_bytes() / 2_000_000_000, 3);
    if let Some(free) = checkpoint
        .free_memory()
        .filter(|free| (10e9..60e9).contains(&(*free as f64)))
    {
        assert!(held < free && on_disk > 0, "{held} of {free}");
    }
}
