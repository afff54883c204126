//! The published shapes that `random:SHAPE` fills with seeded weights.

use furcate_core::{Error, Result};
use serde_json::json;

use crate::config::Config;

struct Shape {
    name: &'static str,
    model_type: &'static str,
    hidden: usize,
    layers: usize,
    /// Query heads, key and value heads, and their size.
    heads: [usize; 3],
    /// Of the MLP, or of one expert.
    width: usize,
    experts: usize,
    delta_value_heads: usize,
    tied: bool,
}

#[rustfmt::skip]
const SHAPES: [Shape; 14] = [
    Shape { name: "qwen2.5-0.5b", model_type: "qwen2", hidden: 896, layers: 24, heads: [14, 2, 64], width: 4864, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen2.5-1.5b", model_type: "qwen2", hidden: 1536, layers: 28, heads: [12, 2, 128], width: 8960, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen3-0.6b", model_type: "qwen3", hidden: 1024, layers: 28, heads: [16, 8, 128], width: 3072, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen3-4b", model_type: "qwen3", hidden: 2560, layers: 36, heads: [32, 8, 128], width: 9728, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen3-30b-a3b", model_type: "qwen3_moe", hidden: 2048, layers: 48, heads: [32, 4, 128], width: 768, experts: 128, delta_value_heads: 0, tied: false },
    Shape { name: "qwen3.5-0.8b", model_type: "qwen3_5", hidden: 1024, layers: 24, heads: [8, 2, 256], width: 3584, experts: 0, delta_value_heads: 16, tied: true },
    Shape { name: "qwen3.5-4b", model_type: "qwen3_5", hidden: 2560, layers: 32, heads: [16, 4, 256], width: 9216, experts: 0, delta_value_heads: 32, tied: true },
    Shape { name: "qwen3.5-35b-a3b", model_type: "qwen3_5_moe", hidden: 2048, layers: 40, heads: [16, 2, 256], width: 512, experts: 256, delta_value_heads: 32, tied: false },
    Shape { name: "qwen3.6-27b", model_type: "qwen3_5", hidden: 5120, layers: 64, heads: [24, 4, 256], width: 17408, experts: 0, delta_value_heads: 48, tied: false },
    Shape { name: "qwen3.8-27b", model_type: "qwen3_5", hidden: 5120, layers: 64, heads: [24, 4, 256], width: 17408, experts: 0, delta_value_heads: 48, tied: false },
    Shape { name: "qwen3-next-80b-a3b", model_type: "qwen3_next", hidden: 2048, layers: 48, heads: [16, 2, 256], width: 512, experts: 512, delta_value_heads: 32, tied: false },
    Shape { name: "qwen3.8-flash-next", model_type: "qwen4_exp", hidden: 2560, layers: 48, heads: [24, 2, 256], width: 640, experts: 512, delta_value_heads: 48, tied: false },
    // These two have the widths of the Qwen3.x of their size, and transformers' defaults for the rest.
    Shape { name: "qwen4-27b", model_type: "qwen4", hidden: 5120, layers: 64, heads: [24, 4, 256], width: 17408, experts: 0, delta_value_heads: 48, tied: false },
    Shape { name: "qwen4-35b-a3b", model_type: "qwen4_moe", hidden: 2048, layers: 40, heads: [16, 2, 256], width: 512, experts: 256, delta_value_heads: 32, tied: false },
];

/// Each family, small enough to check a device with in seconds.
#[rustfmt::skip]
const TINY: [Shape; 8] = [
    Shape { name: "tiny-qwen2", model_type: "qwen2", hidden: 160, layers: 2, heads: [6, 2, 64], width: 200, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "tiny-qwen3", model_type: "qwen3", hidden: 160, layers: 2, heads: [4, 1, 128], width: 200, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "tiny-qwen3-moe", model_type: "qwen3_moe", hidden: 160, layers: 2, heads: [4, 1, 128], width: 40, experts: 12, delta_value_heads: 0, tied: false },
    Shape { name: "tiny-qwen3.5", model_type: "qwen3_5", hidden: 160, layers: 2, heads: [2, 1, 256], width: 200, experts: 0, delta_value_heads: 2, tied: true },
    Shape { name: "tiny-qwen3.5-moe", model_type: "qwen3_5_moe", hidden: 160, layers: 2, heads: [2, 1, 256], width: 40, experts: 12, delta_value_heads: 2, tied: false },
    Shape { name: "tiny-qwen3-next", model_type: "qwen3_next", hidden: 160, layers: 2, heads: [2, 1, 256], width: 40, experts: 12, delta_value_heads: 2, tied: false },
    Shape { name: "tiny-qwen4", model_type: "qwen4", hidden: 160, layers: 2, heads: [2, 1, 256], width: 200, experts: 0, delta_value_heads: 2, tied: true },
    Shape { name: "tiny-qwen4-moe", model_type: "qwen4_moe", hidden: 160, layers: 2, heads: [2, 1, 256], width: 40, experts: 12, delta_value_heads: 2, tied: false },
];

/// The names that `random:SHAPE` accepts.
pub fn random_shapes() -> impl Iterator<Item = &'static str> {
    SHAPES.iter().chain(&TINY).map(|shape| shape.name)
}

pub(crate) fn config(name: &str) -> Result<Config> {
    let Some(shape) = SHAPES
        .iter()
        .chain(&TINY)
        .find(|shape| shape.name.eq_ignore_ascii_case(name))
    else {
        let known = random_shapes().collect::<Vec<_>>().join(", ");
        return Err(Error::input(format!(
            "random:{name} is not a known shape; use one of {known}"
        )));
    };
    let tiny = shape.name.starts_with("tiny");
    let (vocab_size, context_length, theta) = match shape.model_type {
        _ if tiny => (1024, 16_384, 1e4),
        "qwen2" => (151_936, 32_768, 1e6),
        "qwen3" | "qwen3_moe" => (151_936, 40_960, 1e6),
        "qwen3_next" => (151_936, 262_144, 1e7),
        _ => (248_320, 262_144, 1e7),
    };
    // Each family ignores the keys that it has no use for.
    let mut config = json!({
        "model_type": shape.model_type,
        "vocab_size": vocab_size,
        "max_position_embeddings": context_length,
        "rope_theta": theta,
        "tie_word_embeddings": shape.tied,
        "hidden_size": shape.hidden,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads[0],
        "num_key_value_heads": shape.heads[1],
        "head_dim": shape.heads[2],
        "intermediate_size": shape.width,
        "moe_intermediate_size": shape.width,
        "shared_expert_intermediate_size": shape.width,
        "num_experts": shape.experts,
        "num_experts_per_tok": if shape.experts == 512 { 10 } else { 8 },
        "norm_topk_prob": true,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": shape.delta_value_heads,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
    });
    if shape.model_type.starts_with("qwen4") {
        let is_preview = shape.model_type == "qwen4_exp";
        let mut own = json!({
            "partial_rotary_factor": 0.25,
            "output_gate_type": "sigmoid",
            "indexer_head_dim": if is_preview { 128 } else { 256 },
            "ple_layer_ids": [if tiny { 1 } else { 2 }],
            "ngram_vocab_size_base": if is_preview { 20_000_000 } else { 10_000_000 },
            "eos_token_id": 248_044,
        });
        if tiny {
            (
                own["hc_lowrank"],
                own["indexer_budget"],
                own["eos_token_id"],
            ) = (32.into(), 32.into(), 7.into());
            (own["indexer_n_heads"], own["indexer_head_dim"]) = (4.into(), 64.into());
        }
        own.as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| config[key] = value.clone());
    }
    if tiny {
        (
            config["num_experts_per_tok"],
            config["linear_num_key_heads"],
        ) = (2.into(), 1.into());
        config["full_attention_interval"] = if shape.delta_value_heads > 0 { 2 } else { 1 }.into();
    }
    Config::from_value(config)
}
