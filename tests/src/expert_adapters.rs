//! A LoRA adapter on single experts, against the same update merged into the weights.

use std::fs;

use furcate_core::random::Stream;
use furcate_engine::Device;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const MODEL: &str = "qwen3-moe";
const LORA_ALPHA: usize = 2;

/// The rank of the update of the weight `name`, if the adapter has one.
fn lora_rank(name: &str) -> Option<usize> {
    let (_, expert_weight) = name.split_once("experts.")?;
    match expert_weight {
        "1.up_proj.weight" | "0.down_proj.weight" => Some(2),
        "2.up_proj.weight" => Some(3),
        _ => None,
    }
}

fn random_matrix(random: &mut Stream, rows: usize, columns: usize) -> Tensor {
    let values = (0..rows * columns).map(|_| random.below(100) as f32 / 100.0 - 0.5);
    Tensor {
        shape: vec![rows, columns],
        values: values.collect(),
    }
}

/// Adds `alpha / rank * lora_b @ lora_a` to `weight`.
fn merge(weight: &mut Tensor, lora_a: &Tensor, lora_b: &Tensor) {
    let rank = lora_a.shape[0];
    let inputs = lora_a.shape[1];
    for (output, row) in weight.values.chunks_mut(inputs).enumerate() {
        for (input, value) in row.iter_mut().enumerate() {
            let term = |r| lora_b.values[output * rank + r] * lora_a.values[r * inputs + input];
            let update: f32 = (0..rank).map(term).sum();
            *value += update * LORA_ALPHA as f32 / rank as f32;
        }
    }
}

pub fn assert_expert_updates_apply(device: Device) {
    let mut random = Stream::new(0);
    let mut weights = read_tensors(&fixture(MODEL).join("model.safetensors"));
    let mut factors = Tensors::new();
    for (name, weight) in &mut weights {
        let Some(rank) = lora_rank(name) else {
            continue;
        };
        let lora_a = random_matrix(&mut random, rank, weight.shape[1]);
        let lora_b = random_matrix(&mut random, weight.shape[0], rank);
        merge(weight, &lora_a, &lora_b);
        factors.insert(name.replace("weight", "lora_A.weight"), lora_a);
        factors.insert(name.replace("weight", "lora_B.weight"), lora_b);
    }

    let merged_model = copy_fixture(MODEL);
    write_tensors(&merged_model.path().join("model.safetensors"), &weights);
    let adapter = TempDir::new().unwrap();
    write_tensors(&adapter.path().join("adapter_model.safetensors"), &factors);
    let config = json!({
        "peft_type": "LORA", "r": 2, "lora_alpha": LORA_ALPHA,
        "rank_pattern": {"experts.2.up_proj": 3},
    });
    fs::write(
        adapter.path().join("adapter_config.json"),
        config.to_string(),
    )
    .unwrap();

    let with_adapter = open_in_f32(MODEL, |options| {
        options.load.device = device;
        options.load.adapter = Some(adapter.path().to_owned());
    });
    let tokens = random.tokens(40, 300);
    let adapted = token_log_probs(&with_adapter, &tokens);
    let merged = token_log_probs(&open_in_f32(&merged_model, |_| {}), &tokens);
    assert_close(&adapted, &merged, "the adapter");

    let plain = token_log_probs(&open(MODEL), &tokens);
    let has_effect = adapted.iter().zip(plain).any(|(a, b)| (a - b).abs() > 0.05);
    assert!(has_effect);
}

#[test]
fn updates_of_any_rank_on_some_experts_equal_merged_weights() {
    assert_expert_updates_apply(Device::Cpu);
}
