//! Translates a GGUF's metadata into the settings of a `config.json`, and parses those.

use furcate_checkpoint::Tensors;
use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;
use serde_json::{Value, json};

use super::metadata::Metadata;
use super::names::NGRAM_TABLE;
use crate::config::{Config, HashSource, MAX_COUNT, NGramHash};
use crate::tensor_names::{EMBEDDING, LM_HEAD};

/// Pairs of GGUF's key and transformers' key, for the settings whose values are the same.
#[rustfmt::skip]
const SETTINGS: &[(&str, &str)] = &[
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.key_length", "head_dim"),
    ("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
    ("expert_count", "num_experts"),
    ("expert_used_count", "num_experts_per_tok"),
    ("expert_feed_forward_length", "moe_intermediate_size"),
    ("expert_shared_feed_forward_length", "shared_expert_intermediate_size"),
    ("expert_weights_norm", "norm_topk_prob"),
    ("ssm.conv_kernel", "linear_conv_kernel_dim"),
    ("ssm.state_size", "linear_key_head_dim"),
    ("ssm.group_count", "linear_num_key_heads"),
    ("ssm.time_step_rank", "linear_num_value_heads"),
    ("hyper_connection.count", "hc_count"),
    ("hyper_connection.low_rank", "hc_lowrank"),
    ("attention.indexer.head_count", "indexer_n_heads"),
    ("attention.indexer.key_length", "indexer_head_dim"),
    ("attention.indexer.top_k", "indexer_budget"),
    // Beside transformers 5.27 the converter writes only zeros here, so the default counts.
    ("attention.compress_ratios", "indexer_compress_ratio"),
    ("ple.ngram_size", "ngram_size"),
    ("ple.heads_per_ngram", "heads_per_ngram"),
    ("ple.conv_kernel", "ple_conv_kernel_size"),
    ("rope.freq_base", "rope_theta"),
    ("rope.scaling.factor", "factor"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
    ("rope.scaling.yarn_attn_factor", "attention_factor"),
    ("rope.scaling.yarn_beta_fast", "beta_fast"),
    ("rope.scaling.yarn_beta_slow", "beta_slow"),
    ("rope.scaling.yarn_truncate", "truncate"),
];

pub(super) fn config(metadata: &Metadata, tensors: &Tensors) -> Result<Config> {
    if let Some(key) = metadata.entries.keys().find(|key| key.contains("hadamard")) {
        return Err(unsupported(key, "use a file without that transform"));
    }
    let model_type = model_type(&metadata.architecture)?;
    let layer_has =
        |layer: usize, name: &str| tensors.shape(&format!("layers.{layer}.{name}")).is_some();
    let mut layer_types = Vec::new();
    for layer in 0..metadata.layer_count().min(MAX_COUNT) {
        let is_delta_net = layer_has(layer, "linear_attn.A_log");
        layer_types.push(if is_delta_net {
            "linear_attention"
        } else {
            "full_attention"
        });
    }
    let value_size = metadata
        .size("ssm.inner_size")
        .checked_div(metadata.size("ssm.time_step_rank"));
    let rope_type = metadata
        .setting("rope.scaling.type")
        .filter(|name| *name != "none");
    let mut settings = json!({
        "model_type": model_type,
        "num_hidden_layers": metadata.layer_count(),
        "vocab_size": tensors.shape(EMBEDDING).map(|shape| shape[0]),
        "tie_word_embeddings": tensors.shape(LM_HEAD).is_none(),
        "attention_bias": layer_has(0, "self_attn.q_proj.bias"),
        "mlp_bias": layer_has(0, "mlp.up_proj.bias"),
        "layer_types": layer_types,
        "norm_topk_prob": true,
        "linear_value_head_dim": value_size,
        "rope_scaling": {"rope_type": rope_type},
    });
    for &(gguf_key, config_key) in SETTINGS {
        if let Some(value) = metadata.setting(gguf_key) {
            settings[config_key] = value.clone();
        }
    }
    add_expert_widths(metadata, tensors, &mut settings);
    let rotary_dims = metadata.size("rope.dimension_count");
    let head_size = metadata.size("attention.key_length");
    if rotary_dims > 0 && head_size > 0 {
        settings["partial_rotary_factor"] = json!(rotary_dims as f64 / head_size as f64);
    }
    if let [time, rows, columns, ..] = metadata.integers("rope.dimension_sections")[..] {
        settings["mrope_section"] = json!([time, rows, columns]);
    }
    if model_type == "qwen4_exp" {
        add_qwen4_settings(metadata, tensors, &mut settings)?;
    }

    let mut config = Config::from_value(settings)?;
    for ngrams in config.layers.iter_mut().flat_map(|layer| &mut layer.ngrams) {
        ngrams.hash = HashSource::Given(NGramHash {
            multipliers: metadata.integers("ple.layer_multipliers"),
            sizes: metadata.integers("ple.head_vocab_sizes"),
            offsets: metadata.integers("ple.head_offsets"),
        });
    }
    config.tiled_value_heads = match metadata.setting("ssm.v_head_reordered") {
        Some(is_reordered) => is_reordered != false,
        None => metadata.architecture != "qwen3next",
    };
    Ok(config)
}

/// Transformers' `model_type` for llama.cpp's name of an architecture.
fn model_type(architecture: &str) -> Result<&str> {
    match architecture {
        "llama" | "qwen2" | "qwen3" | "smollm3" => Ok(architecture),
        "qwen2vl" | "qwen25vl" => Ok("qwen2"),
        "qwen3vl" => Ok("qwen3"),
        "qwen3moe" | "qwen3vlmoe" => Ok("qwen3_moe"),
        "qwen3next" => Ok("qwen3_next"),
        "qwen4exp" => Ok("qwen4_exp"),
        "qwen35" => Ok("qwen3_5"),
        "qwen35moe" => Ok("qwen3_5_moe"),
        other => Err(unsupported(
            format_args!("the architecture {other:?}"),
            "use qwen2, qwen3, qwen3moe, qwen3next, qwen35, qwen35moe, qwen4exp, \
             one of their VL forms, smollm3 or llama",
        )),
    }
}

/// Ollama's files leave these out. Each is the number of inputs of a down projection.
fn add_expert_widths(metadata: &Metadata, tensors: &Tensors, settings: &mut Value) {
    for (key, module) in [
        ("moe_intermediate_size", "switch_mlp"),
        ("shared_expert_intermediate_size", "shared_expert"),
    ] {
        let width = (0..metadata.layer_count().min(MAX_COUNT)).find_map(|layer| {
            let down_proj = format!("layers.{layer}.mlp.{module}.down_proj.weight");
            tensors.shape(&down_proj)?.last()
        });
        if settings.get(key).is_none()
            && let Some(width) = width
        {
            settings[key] = json!(width);
        }
    }
}

fn add_qwen4_settings(metadata: &Metadata, tensors: &Tensors, settings: &mut Value) -> Result<()> {
    // A file does not name the gate, and llama.cpp has no other.
    settings["output_gate_type"] = json!("sigmoid");
    let layer = match metadata.integers("ple.layers")[..] {
        [] => return Ok(()),
        [layer] => layer,
        _ => {
            return Err(unsupported(
                "a GGUF with several ple.layers",
                "use the safetensors checkpoint",
            ));
        }
    };
    let table_shape = tensors.shape(&format!("layers.{layer}.{NGRAM_TABLE}"));
    let heads = metadata.integers("ple.head_offsets").len();
    let width = table_shape.map(|shape| shape[shape.len() - 1].saturating_mul(heads));
    settings["ple_embed_dim"] = json!(width);
    settings["ple_layer_ids"] = json!([layer.saturating_add(1)]);
    settings["eos_token_id"] = json!(metadata.size("ple.eos_token_id"));
    Ok(())
}
