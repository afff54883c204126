//! MTP heads in files of their own.

use furcate_engine::{DraftHead, Engine, Speculate};
use tempfile::TempDir;

use crate::support::*;

/// The trained fixture, with its head copied to a file. `change` maps each value of the copy, and
/// also gets the name of its tensor.
fn open_with_changed_head(change: impl Fn(&str, f32) -> f32) -> Engine {
    let mut head = Tensors::new();
    for (name, mut tensor) in read_tensors(&fixture(TRAINED).join("model.safetensors")) {
        if let Some(name) = name.strip_prefix("mtp.") {
            for value in &mut tensor.values {
                *value = change(name, *value);
            }
            head.insert(name.to_owned(), tensor);
        }
    }
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("head.safetensors");
    write_tensors(&path, &head);
    open_in_f32(TRAINED, |options| {
        options.load.draft_head = DraftHead::File(path);
    })
}

/// Qwen3.5's norms scale by `1 + weight`. Some tools store the weight, and others the sum.
#[test]
fn a_head_drafts_alike_from_a_gguf_and_with_its_norms_in_either_form() {
    let from_gguf = open_in_f32("gguf/qwen3.5-mtp.gguf", |_| {});
    let unchanged = open_with_changed_head(|_, value| value);
    let with_sums = open_with_changed_head(|name, value| {
        if name.contains("norm") {
            value + 1.0
        } else {
            value
        }
    });
    for engine in [from_gguf, unchanged, with_sums] {
        assert_drafts_match(&engine, TRAINED);
    }
}

#[test]
fn norms_that_hold_the_one_are_found_even_when_they_are_small() {
    // This factor moves from the first norms to the matmul after them, so the logits stay.
    const FACTOR: f32 = 4.0;
    let expected = ExpectedDrafts::of(TRAINED);
    for offset in [0.0, 1.0] {
        let engine = open_with_changed_head(|name, value| {
            if name.starts_with("pre_fc_norm") {
                (value + 1.0) / FACTOR - 1.0 + offset
            } else if name.contains("norm") {
                value + offset
            } else if name == "fc.weight" {
                FACTOR * value
            } else {
                value
            }
        });
        let logits = draft_logits(&engine, TRAINED, SHORT_CHUNK);
        assert_close(&logits[0], &expected.logits[0], "the head");
    }
}

#[test]
fn a_head_that_gives_nan_changes_no_result() {
    let plain = generate_plainly(&open_in_f32(TRAINED, |_| {}), &sentences());
    for damaged in ["fc.weight", "norm.weight"] {
        let engine =
            open_with_changed_head(|name, value| if name == damaged { f32::NAN } else { value });
        for policy in [Speculate::Forced, Speculate::Adaptive] {
            assert_eq!(
                generate(&engine, &sentences(), &speculating(policy, 3)),
                plain
            );
        }
    }
}
