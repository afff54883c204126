//! An adapter on single experts, against the same update merged into the weights.

use std::fs;

use furcate_core::random::Stream;
use furcate_engine::Device;
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

pub fn assert_expert_updates_apply(device: Device) {
    let (merged, adapter, mut random) =
        (copy("qwen3-moe"), TempDir::new().unwrap(), Stream::new(0));
    let mut weights = read_tensors(&fixture("qwen3-moe/model.safetensors"));
    let mut factors = Tensors::new();
    for (name, (shape, values)) in &mut weights {
        let ranks = [
            ("experts.1.up_proj.weight", 2),
            ("experts.2.up_proj.weight", 3),
            ("experts.0.down_proj.weight", 2),
        ];
        let Some((_, rank)) = ranks.into_iter().find(|(ending, _)| name.ends_with(ending)) else {
            continue;
        };
        let mut noise = |len| {
            (0..len)
                .map(|_| random.below(100) as f32 / 100.0 - 0.5)
                .collect::<Vec<_>>()
        };
        let (down, up) = (noise(rank * shape[1]), noise(shape[0] * rank));
        for (at, value) in values.iter_mut().enumerate() {
            let terms = (0..rank)
                .map(|r| up[at / shape[1] * rank + r] * down[r * shape[1] + at % shape[1]]);
            *value += terms.sum::<f32>() * 2.0 / rank as f32;
        }
        factors.insert(
            name.replace("weight", "lora_A.weight"),
            (vec![rank, shape[1]], down),
        );
        factors.insert(
            name.replace("weight", "lora_B.weight"),
            (vec![shape[0], rank], up),
        );
    }
    write_tensors(&merged.path().join("model.safetensors"), &weights);
    write_tensors(&adapter.path().join("adapter_model.safetensors"), &factors);
    let config = json!({"peft_type": "LORA", "r": 2, "lora_alpha": 2, "rank_pattern": {"experts.2.up_proj": 3}});
    fs::write(
        adapter.path().join("adapter_config.json"),
        config.to_string(),
    )
    .unwrap();

    let adapted = open_in_f32("qwen3-moe", |options| {
        (options.load.device, options.load.adapter) = (device, Some(adapter.path().to_owned()));
    });
    let merged = open_in_f32(merged.path().to_str().unwrap(), |_| {});
    let tokens = random.tokens(40, 300);
    let [adapted, merged, plain] =
        [adapted, merged, open("qwen3-moe")].map(|engine| following(&engine, &tokens));
    assert_close(&adapted, &merged, "the adapter");
    assert!(
        adapted
            .iter()
            .zip(plain)
            .any(|(adapted, plain)| (adapted - plain).abs() > 0.05)
    );
}

#[test]
fn updates_of_any_rank_on_some_experts_equal_merged_weights() {
    assert_expert_updates_apply(Device::Cpu);
}
