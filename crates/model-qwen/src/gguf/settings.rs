//! GGUF's metadata, as a config.

use furcate_checkpoint::Tensors;
use furcate_checkpoint::settings::unsupported;
use furcate_core::Result;
use serde_json::{Value, json};

use super::Metadata;
use super::names::NGRAM_TABLE;
use crate::config::{Config, HashSource};
use crate::ngram_hash::NGramHash;

/// A damaged count must not make anything loop for long.
const MOST_LAYERS: usize = 4096;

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
    if let Some(key) = metadata.all.keys().find(|key| key.contains("hadamard")) {
        return Err(unsupported(key, "use a file without that transform"));
    }
    let model_type = match &metadata.architecture[..] {
        own @ ("llama" | "qwen2" | "qwen3" | "smollm3") => own,
        "qwen2vl" | "qwen25vl" => "qwen2",
        "qwen3vl" => "qwen3",
        "qwen3moe" | "qwen3vlmoe" => "qwen3_moe",
        "qwen3next" => "qwen3_next",
        "qwen4exp" => "qwen4_exp",
        "qwen35" => "qwen3_5",
        "qwen35moe" => "qwen3_5_moe",
        other => {
            return Err(unsupported(
                format_args!("the architecture {other:?}"),
                "use qwen2, qwen3, qwen3moe, qwen3next, qwen35, qwen35moe, qwen4exp, one of their VL forms, smollm3 or llama",
            ));
        }
    };
    let has = |layer: usize, name: &str| tensors.shape(&format!("layers.{layer}.{name}")).is_some();
    let layers = 0..metadata.layers().min(MOST_LAYERS);
    let mixer = |layer| {
        if has(layer, "linear_attn.A_log") {
            "linear_attention"
        } else {
            "full_attention"
        }
    };
    let value_size = metadata
        .size("ssm.inner_size")
        .checked_div(metadata.size("ssm.time_step_rank"));
    let rope_type = metadata
        .own("rope.scaling.type")
        .filter(|kind| *kind != "none");
    let mut config = json!({
        "model_type": model_type,
        "num_hidden_layers": metadata.layers(),
        "vocab_size": tensors.shape("embed_tokens.weight").map(|shape| shape[0]),
        "tie_word_embeddings": tensors.shape("lm_head.weight").is_none(),
        "attention_bias": has(0, "self_attn.q_proj.bias"),
        "mlp_bias": has(0, "mlp.up_proj.bias"),
        "layer_types": Vec::from_iter(layers.map(mixer)),
        "norm_topk_prob": true,
        "linear_value_head_dim": value_size,
        "rope_scaling": {"rope_type": rope_type},
    });
    for &(own, theirs) in SETTINGS {
        metadata
            .own(own)
            .into_iter()
            .for_each(|value| config[theirs] = value.clone());
    }
    add_expert_widths(metadata, tensors, &mut config);
    if let (turned @ 1.., size @ 1..) = (
        metadata.size("rope.dimension_count"),
        metadata.size("attention.key_length"),
    ) {
        config["partial_rotary_factor"] = (turned as f64 / size as f64).into();
    }
    if model_type == "qwen4_exp" {
        add_qwen4(metadata, tensors, &mut config)?;
    }
    let mut config = Config::from_value(config)?;
    for ngrams in config.layers.iter_mut().flat_map(|layer| &mut layer.ngrams) {
        ngrams.hash = HashSource::Given(NGramHash {
            multipliers: metadata.list("ple.layer_multipliers"),
            sizes: metadata.list("ple.head_vocab_sizes"),
            offsets: metadata.list("ple.head_offsets"),
        });
    }
    Ok(config)
}

/// Ollama's files leave these out. Each is the number of inputs of a down projection.
fn add_expert_widths(metadata: &Metadata, tensors: &Tensors, config: &mut Value) {
    let widths = [
        ("moe_intermediate_size", "switch_mlp"),
        ("shared_expert_intermediate_size", "shared_expert"),
    ];
    for (setting, module) in widths {
        let width = (0..metadata.layers().min(MOST_LAYERS)).find_map(|layer| {
            tensors
                .shape(&format!("layers.{layer}.mlp.{module}.down_proj.weight"))?
                .last()
        });
        if let (None, Some(&width)) = (config.get(setting), width) {
            config[setting] = width.into();
        }
    }
}

fn add_qwen4(metadata: &Metadata, tensors: &Tensors, config: &mut Value) -> Result<()> {
    // A file does not say, and llama.cpp has no other.
    config["output_gate_type"] = "sigmoid".into();
    match metadata.list("ple.layers")[..] {
        [] => {}
        [layer] => {
            let table = tensors.shape(&format!("layers.{layer}.{NGRAM_TABLE}"));
            let tables = metadata.list("ple.head_offsets").len();
            config["ple_embed_dim"] = table
                .map(|shape| shape[shape.len() - 1].saturating_mul(tables))
                .into();
            config["ple_layer_ids"] = json!([layer.saturating_add(1)]);
            config["eos_token_id"] = metadata.size("ple.eos_token_id").into();
        }
        _ => {
            return Err(unsupported(
                "a GGUF with several ple.layers",
                "use the safetensors checkpoint",
            ));
        }
    }
    Ok(())
}
