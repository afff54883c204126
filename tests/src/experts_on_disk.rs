//! Experts that are read from disk when a token needs them.

use std::fs;

use furcate_core::{Token, conformance};
use furcate_engine::{Checkpoint, Device, ErrorKind, GenerateRequest};

use crate::support::*;

/// Compares a model that has all its experts in memory with one that has none, and with half.
pub fn assert_no_bit_changes(name: &str, device: Device) {
    let with_budget = |expert_bytes| {
        open_with(name, |options| {
            options.load.device = device;
            options.load.expert_bytes = expert_bytes;
        })
    };
    let in_memory = with_budget(None);
    let on_disk = with_budget(Some(0));
    let expert_bytes = on_disk.checkpoint().expert_bytes_on_disk();
    assert!(expert_bytes > 0, "{name}");
    assert_eq!(in_memory.checkpoint().expert_bytes_on_disk(), 0, "{name}");
    assert_eq!(
        on_disk.checkpoint().weight_bytes() + expert_bytes,
        in_memory.checkpoint().weight_bytes()
    );

    let tokens: Vec<Token> = (0..40).map(|position| position * 7).collect();
    let expected = token_log_probs(&in_memory, &tokens);
    for engine in [on_disk, with_budget(Some(expert_bytes / 2))] {
        for pass_tokens in [2, 512] {
            let engine = with_pass_tokens(&engine.without_cache(), pass_tokens);
            assert_eq!(token_log_probs(&engine, &tokens), expected, "{name}");
        }
    }
}

#[test]
fn no_bit_changes_in_any_layout() {
    let layouts = [
        "qwen3-moe",
        "qwen4-moe",
        "qwen3-next/model.gguf",
        "mlx",
        "formats/qwen3-vl-moe",
    ];
    for name in layouts {
        assert_no_bit_changes(name, Device::Cpu);
    }
    let engine = open_with("qwen3-next", |options| {
        options.load.expert_bytes = Some(20_000);
    });
    conformance::check(engine.model(), 0).unwrap();
}

#[test]
fn those_used_last_stay_in_memory_and_a_file_that_is_gone_fails_the_request() {
    let folder = copy_fixture("qwen3-moe");
    let with_budget = |bytes| open_with(&folder, |options| options.load.expert_bytes = Some(bytes));
    // This holds two of each layer's five experts, which is what one token uses.
    let half = with_budget(0).checkpoint().expert_bytes_on_disk() / 2;
    let engine = with_budget(half).without_cache();
    let next_token = |prompt: Vec<Token>| {
        let request = GenerateRequest::prompt(prompt).with_max_tokens(1);
        complete(&engine, request).map(|completion| completion.tokens)
    };

    let before = next_token(vec![9]).unwrap();
    fs::write(folder.path().join("model.safetensors"), "").unwrap();
    assert_eq!(next_token(vec![9]).unwrap(), before);
    let error = next_token((0..40).collect()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Checkpoint);
}

#[test]
fn a_mixture_that_does_not_fit_is_planned_within_the_free_memory() {
    const GB: usize = 1_000_000_000;
    let checkpoint = Checkpoint::open("random:qwen3.5-35b-a3b", &options(|_| {}).load).unwrap();
    let in_memory = checkpoint.weight_bytes();
    let on_disk = checkpoint.expert_bytes_on_disk();
    assert_eq!((in_memory + on_disk) / GB, 71);
    // "A3B" means that a token uses three billion weights, here of two bytes each.
    assert_eq!(checkpoint.active_bytes() / (2 * GB), 3);
    if let Some(free) = checkpoint.free_memory()
        && (10 * GB..60 * GB).contains(&free)
    {
        assert!(in_memory < free, "{in_memory} of {free}");
        assert!(on_disk > 0);
    }
}
