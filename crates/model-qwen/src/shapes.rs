//! The published shapes that `random:SHAPE` fills with seeded weights.

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use serde_json::{Value, json};

use crate::config::Config;
use crate::vision::VisionFiles;

struct Shape {
    name: &'static str,
    model_type: &'static str,
    hidden: usize,
    layers: usize,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    /// The width of the MLP, or of one expert.
    width: usize,
    experts: usize,
    delta_value_heads: usize,
    tied: bool,
}

#[rustfmt::skip]
static PUBLISHED: [Shape; 14] = [
    Shape { name: "qwen2.5-0.5b", model_type: "qwen2", hidden: 896, layers: 24, heads: 14, kv_heads: 2, head_size: 64, width: 4864, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen2.5-1.5b", model_type: "qwen2", hidden: 1536, layers: 28, heads: 12, kv_heads: 2, head_size: 128, width: 8960, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen3-0.6b", model_type: "qwen3", hidden: 1024, layers: 28, heads: 16, kv_heads: 8, head_size: 128, width: 3072, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen3-4b", model_type: "qwen3", hidden: 2560, layers: 36, heads: 32, kv_heads: 8, head_size: 128, width: 9728, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "qwen3-30b-a3b", model_type: "qwen3_moe", hidden: 2048, layers: 48, heads: 32, kv_heads: 4, head_size: 128, width: 768, experts: 128, delta_value_heads: 0, tied: false },
    Shape { name: "qwen3.5-0.8b", model_type: "qwen3_5", hidden: 1024, layers: 24, heads: 8, kv_heads: 2, head_size: 256, width: 3584, experts: 0, delta_value_heads: 16, tied: true },
    Shape { name: "qwen3.5-4b", model_type: "qwen3_5", hidden: 2560, layers: 32, heads: 16, kv_heads: 4, head_size: 256, width: 9216, experts: 0, delta_value_heads: 32, tied: true },
    Shape { name: "qwen3.5-35b-a3b", model_type: "qwen3_5_moe", hidden: 2048, layers: 40, heads: 16, kv_heads: 2, head_size: 256, width: 512, experts: 256, delta_value_heads: 32, tied: false },
    Shape { name: "qwen3.6-27b", model_type: "qwen3_5", hidden: 5120, layers: 64, heads: 24, kv_heads: 4, head_size: 256, width: 17408, experts: 0, delta_value_heads: 48, tied: false },
    Shape { name: "qwen3.8-27b", model_type: "qwen3_5", hidden: 5120, layers: 64, heads: 24, kv_heads: 4, head_size: 256, width: 17408, experts: 0, delta_value_heads: 48, tied: false },
    Shape { name: "qwen3-next-80b-a3b", model_type: "qwen3_next", hidden: 2048, layers: 48, heads: 16, kv_heads: 2, head_size: 256, width: 512, experts: 512, delta_value_heads: 32, tied: false },
    Shape { name: "qwen3.8-flash-next", model_type: "qwen4_exp", hidden: 2560, layers: 48, heads: 24, kv_heads: 2, head_size: 256, width: 640, experts: 512, delta_value_heads: 48, tied: false },
    // These two have the widths of the Qwen3.x of their size, and transformers' defaults for the rest.
    Shape { name: "qwen4-27b", model_type: "qwen4", hidden: 5120, layers: 64, heads: 24, kv_heads: 4, head_size: 256, width: 17408, experts: 0, delta_value_heads: 48, tied: false },
    Shape { name: "qwen4-35b-a3b", model_type: "qwen4_moe", hidden: 2048, layers: 40, heads: 16, kv_heads: 2, head_size: 256, width: 512, experts: 256, delta_value_heads: 32, tied: false },
];

/// Each family, small enough to check a device with in seconds.
#[rustfmt::skip]
static TINY: [Shape; 8] = [
    Shape { name: "tiny-qwen2", model_type: "qwen2", hidden: 160, layers: 2, heads: 6, kv_heads: 2, head_size: 64, width: 200, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "tiny-qwen3", model_type: "qwen3", hidden: 160, layers: 2, heads: 4, kv_heads: 1, head_size: 128, width: 200, experts: 0, delta_value_heads: 0, tied: true },
    Shape { name: "tiny-qwen3-moe", model_type: "qwen3_moe", hidden: 160, layers: 2, heads: 4, kv_heads: 1, head_size: 128, width: 40, experts: 12, delta_value_heads: 0, tied: false },
    Shape { name: "tiny-qwen3.5", model_type: "qwen3_5", hidden: 160, layers: 2, heads: 2, kv_heads: 1, head_size: 256, width: 200, experts: 0, delta_value_heads: 2, tied: true },
    Shape { name: "tiny-qwen3.5-moe", model_type: "qwen3_5_moe", hidden: 160, layers: 2, heads: 2, kv_heads: 1, head_size: 256, width: 40, experts: 12, delta_value_heads: 2, tied: false },
    Shape { name: "tiny-qwen3-next", model_type: "qwen3_next", hidden: 160, layers: 2, heads: 2, kv_heads: 1, head_size: 256, width: 40, experts: 12, delta_value_heads: 2, tied: false },
    Shape { name: "tiny-qwen4", model_type: "qwen4", hidden: 160, layers: 2, heads: 2, kv_heads: 1, head_size: 256, width: 200, experts: 0, delta_value_heads: 2, tied: true },
    Shape { name: "tiny-qwen4-moe", model_type: "qwen4_moe", hidden: 160, layers: 2, heads: 2, kv_heads: 1, head_size: 256, width: 40, experts: 12, delta_value_heads: 2, tied: false },
];

/// The names that `random:SHAPE` accepts.
pub fn random_shapes() -> impl Iterator<Item = &'static str> {
    PUBLISHED.iter().chain(&TINY).map(|shape| shape.name)
}

fn find(name: &str) -> Result<&'static Shape> {
    let mut shapes = PUBLISHED.iter().chain(&TINY);
    let shape = shapes.find(|shape| shape.name.eq_ignore_ascii_case(name));
    shape.ok_or_else(|| {
        let known = random_shapes().collect::<Vec<_>>().join(", ");
        Error::input(format!(
            "random:{name} is not a known shape; use one of {known}"
        ))
    })
}

/// The vision tower of the shape with that name, if its family has one.
pub(crate) fn vision(name: &str) -> Result<Option<VisionFiles>> {
    let shape = find(name)?;
    if !shape.model_type.starts_with("qwen3_5") && !shape.model_type.starts_with("qwen4") {
        return Ok(None);
    }
    let (depth, width, heads, mlp_width) = match shape.name {
        "qwen3.5-0.8b" => (12, 768, 12, 3072),
        "qwen3.5-4b" => (24, 1024, 16, 4096),
        tiny if tiny.starts_with("tiny") => (2, 144, 2, 200),
        _ => (27, 1152, 16, 4304),
    };
    let config = json!({"model_type": shape.model_type, "vision_config": {
        "depth": depth, "hidden_size": width, "num_heads": heads, "intermediate_size": mlp_width,
    }});
    Ok(Some(VisionFiles::of_config(Json::parse(
        &config.to_string(),
    )?)))
}

/// The config of the shape with that name.
pub(crate) fn config(name: &str) -> Result<Config> {
    let shape = find(name)?;
    let mut config = common_settings(shape);
    let is_tiny = shape.name.starts_with("tiny");
    let is_qwen4 = shape.model_type.starts_with("qwen4");
    if is_qwen4 {
        add_qwen4_settings(shape, &mut config);
    }
    if is_tiny {
        shrink(shape, &mut config);
    }
    if is_tiny && is_qwen4 {
        shrink_qwen4(&mut config);
    }
    Config::from_value(config)
}

/// The shape in the form of `config.json`. Each family ignores the keys that it has no use for.
fn common_settings(shape: &Shape) -> Value {
    let vocab_size = match shape.model_type {
        "qwen2" | "qwen3" | "qwen3_moe" | "qwen3_next" => 151_936,
        _ => 248_320,
    };
    let context_length = match shape.model_type {
        "qwen2" => 32_768,
        "qwen3" | "qwen3_moe" => 40_960,
        _ => 262_144,
    };
    let theta = match shape.model_type {
        "qwen2" | "qwen3" | "qwen3_moe" => 1e6,
        _ => 1e7,
    };
    json!({
        "model_type": shape.model_type,
        "vocab_size": vocab_size,
        "max_position_embeddings": context_length,
        "rope_theta": theta,
        "tie_word_embeddings": shape.tied,
        "hidden_size": shape.hidden,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_size,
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
    })
}

fn add_qwen4_settings(shape: &Shape, config: &mut Value) {
    let is_preview = shape.model_type == "qwen4_exp";
    config["partial_rotary_factor"] = json!(0.25);
    config["output_gate_type"] = json!("sigmoid");
    config["indexer_head_dim"] = json!(if is_preview { 128 } else { 256 });
    config["ple_layer_ids"] = json!([2]);
    config["ngram_vocab_size_base"] = json!(if is_preview { 20_000_000 } else { 10_000_000 });
    config["eos_token_id"] = json!(248_044);
}

/// Makes the settings that a [`Shape`] does not list as small as a tiny shape needs them.
fn shrink(shape: &Shape, config: &mut Value) {
    let is_hybrid = shape.delta_value_heads > 0;
    config["vocab_size"] = json!(1024);
    config["max_position_embeddings"] = json!(16_384);
    config["rope_theta"] = json!(1e4);
    config["num_experts_per_tok"] = json!(2);
    config["linear_num_key_heads"] = json!(1);
    config["full_attention_interval"] = json!(if is_hybrid { 2 } else { 1 });
}

fn shrink_qwen4(config: &mut Value) {
    config["ple_layer_ids"] = json!([1]);
    config["hc_lowrank"] = json!(32);
    config["indexer_budget"] = json!(32);
    config["indexer_n_heads"] = json!(4);
    config["indexer_head_dim"] = json!(64);
    config["eos_token_id"] = json!(7);
}

#[test]
fn the_default_ngram_hash_has_the_constants_of_transformers() {
    use crate::config::{HashSource, NGramHash};

    let config = config("qwen3.8-flash-next").unwrap();
    let ngrams = config.layers[1].ngrams.as_ref().unwrap();
    let HashSource::Derived(seed) = ngrams.hash else {
        panic!("only a GGUF gives the constants")
    };
    let hash = NGramHash::derive(ngrams, config.vocab_size, seed);
    assert_eq!(
        hash.multipliers,
        [23_703_573_157_769, 20_109_073_645_365, 8_052_911_324_071]
    );
    assert_eq!(hash.sizes[..3], [20_000_003, 20_000_023, 20_000_033]);
}
