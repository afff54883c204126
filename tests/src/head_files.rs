//! MTP heads in files of their own.

use std::fs;

use furcate_engine::{DraftHead, Engine, Speculate};
use furcate_kernels::WeightType;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use crate::batching::generate;
use crate::speculation::{assert_drafts_match, draft_logits, sentences, speculating};
use crate::support::*;

const MODEL: &str = "qwen3.5-mtp";

/// The model with a copy of its head, whose values `change` gets by their tensor's name.
fn with_head(change: impl Fn(&str, f32) -> f32) -> Engine {
    let bytes = fs::read(fixture(MODEL).join("model.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let head = Vec::from_iter(tensors.into_iter().filter_map(|(name, tensor)| {
        let name = name.strip_prefix("mtp.")?.to_owned();
        let stored = if tensor.dtype() == Dtype::F32 {
            WeightType::F32
        } else {
            WeightType::Bf16
        };
        let values = stored
            .widen(tensor.data(), 1)
            .into_iter()
            .map(|value| change(&name, value));
        let bytes = Vec::from_iter(values.flat_map(f32::to_le_bytes));
        Some((name, tensor.shape().to_vec(), bytes))
    }));
    let views = head.iter().map(|(name, shape, bytes)| {
        (
            name,
            TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap(),
        )
    });
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("head.safetensors");
    safetensors::serialize_to_file(views, None, &path).unwrap();
    open_in_f32(MODEL, |options| {
        options.load.draft_head = DraftHead::File(path)
    })
}

#[test]
fn a_head_drafts_alike_from_a_gguf_and_with_its_norms_in_either_form() {
    for engine in [
        open_in_f32("gguf/qwen3.5-mtp.gguf", |_| {}),
        with_head(|_, value| value),
        with_head(|name, value| value + f32::from(name.contains("norm"))),
    ] {
        assert_drafts_match(&engine, MODEL);
    }
}

#[test]
fn norms_that_hold_the_one_are_found_even_when_they_are_small() {
    let small = |added: f32| {
        let engine = with_head(|name, value| match name {
            _ if name.starts_with("pre_fc_norm") => (value + 1.0) / 4.0 - 1.0 + added,
            _ if name.contains("norm") => value + added,
            "fc.weight" => 4.0 * value,
            _ => value,
        });
        draft_logits(&engine, MODEL, 33).remove(0)
    };
    let expected = list(&read_json(fixture(MODEL).join("drafts.json"))["logits"][0]);
    for added in [0.0, 1.0] {
        assert_close(&small(added), &expected, "the head");
    }
}

#[test]
fn a_head_that_gives_nan_changes_no_result() {
    let plain = generate(
        &open_in_f32(MODEL, |_| {}),
        &sentences(),
        &speculating(Speculate::Off, 0),
    );
    for damaged in ["fc.weight", "norm.weight"] {
        let engine = with_head(|name, value| if name == damaged { f32::NAN } else { value });
        for policy in [Speculate::Forced, Speculate::Adaptive] {
            assert_eq!(
                generate(&engine, &sentences(), &speculating(policy, 3)),
                plain
            );
        }
    }
}
