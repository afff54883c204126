//! A GGUF file, translated into transformers' names for its settings and tensors.
//!
//! Its converter also changes some tensors, which the decoder undoes as it loads them: norms hold
//! the one that is otherwise added to them, decays are `-exp(A_log)`, and value heads are tiled.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use furcate_checkpoint::files::in_file;
use furcate_checkpoint::gguf::{Header, read_header, read_text};
use furcate_checkpoint::settings::unsupported;
use furcate_checkpoint::{Stored, Tensors, decision};
use furcate_core::{Error, Result};
use serde_json::{Map, Value, json};

use crate::checkpoint::Opened;
use crate::config::Config;

#[rustfmt::skip]
const SETTINGS: [(&str, &str); 23] = [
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
    ("rope.freq_base", "rope_theta"),
    ("rope.scaling.factor", "factor"),
    ("rope.scaling.original_context_length", "original_max_position_embeddings"),
    ("rope.scaling.yarn_attn_factor", "attention_factor"),
    ("rope.scaling.yarn_beta_fast", "beta_fast"),
    ("rope.scaling.yarn_beta_slow", "beta_slow"),
    ("rope.scaling.yarn_truncate", "truncate"),
];

/// What follows `blk.N.`, without `.weight` or `.bias` unless the whole name differs.
#[rustfmt::skip]
const MODULES: [(&str, &str); 35] = [
    ("attn_norm", "input_layernorm"),
    ("ffn_norm", "post_attention_layernorm"),
    ("post_attention_norm", "post_attention_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_qkv", "linear_attn.in_proj_qkv"),
    ("attn_gate", "linear_attn.in_proj_z"),
    ("ssm_alpha", "linear_attn.in_proj_a"),
    ("ssm_beta", "linear_attn.in_proj_b"),
    ("ssm_conv1d", "linear_attn.conv1d"),
    ("ssm_norm", "linear_attn.norm"),
    ("ssm_out", "linear_attn.out_proj"),
    ("ssm_a", "linear_attn.A_log"),
    ("ssm_dt", "linear_attn.dt_bias"),
    ("ssm_dt.bias", "linear_attn.dt_bias"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_exps", "mlp.switch_mlp.gate_proj"),
    ("ffn_up_exps", "mlp.switch_mlp.up_proj"),
    ("ffn_down_exps", "mlp.switch_mlp.down_proj"),
    ("ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"),
    ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("cls.output", "proj"),
];

#[rustfmt::skip]
const HEAD_MODULES: [(&str, &str); 4] = [
    ("eh_proj", "fc"),
    ("enorm", "pre_fc_norm_embedding"),
    ("hnorm", "pre_fc_norm_hidden"),
    ("shared_head_norm", "norm"),
];

struct Metadata {
    all: Map<String, Value>,
    architecture: String,
}

impl Metadata {
    /// Ollama gives some by layer, with zero where a layer has no use for it.
    fn own(&self, key: &str) -> Option<&Value> {
        let value = self.all.get(&format!("{}.{key}", self.architecture))?;
        let Some(by_layer) = value.as_array() else { return Some(value).filter(|&own| *own != 0) };
        let mut used = by_layer.iter().filter(|&own| *own != 0);
        let first = used.next()?;
        Some(if used.all(|own| own == first) { first } else { value })
    }

    fn size(&self, key: &str) -> usize {
        self.own(key).and_then(Value::as_u64).unwrap_or(0) as usize
    }

    /// The count of blocks includes the MTP head's.
    fn layers(&self) -> usize {
        self.size("block_count").saturating_sub(self.size("nextn_predict_layers"))
    }
}

pub(crate) fn open(path: &Path) -> Result<Opened> {
    let Header { metadata: all, tensors } = read_header(path)?;
    let architecture =
        all.get("general.architecture").and_then(Value::as_str).unwrap_or_default().to_owned();
    let metadata = Metadata { all, architecture };
    let translate = || {
        let decision = decision::read_gguf(&metadata.all, &metadata.architecture)?;
        let head_has_own_names = tensors.iter().any(|(name, _)| name.starts_with("mtp."));
        let tensors = Tensors::of_gguf(path, renamed(&metadata, tensors)?);
        let tiled_value_heads = metadata.own("ssm.v_head_reordered").is_none_or(|own| own != false);
        let config =
            Config { tiled_value_heads, head_has_own_names, ..config(&metadata, &tensors)? };
        let text = read_text(&metadata.all, config.vocab_size)?;
        Ok((config, tensors, text, decision))
    };
    translate().map_err(in_file(path))
}

fn renamed(
    metadata: &Metadata,
    tensors: Vec<(String, Stored)>,
) -> Result<BTreeMap<String, Stored>> {
    let translate = |table: &[(&str, &str)], name: &str| {
        let (module, ending) = name.rfind('.').map_or((name, ""), |dot| name.split_at(dot));
        let find = |key: &str| {
            table.iter().find(|(own, _)| *own == key).map(|(_, theirs)| (*theirs).to_owned())
        };
        find(name).or_else(|| Some(find(module)? + ending)).unwrap_or_else(|| name.to_owned())
    };
    let (mut renamed, names) =
        (BTreeMap::new(), BTreeSet::from_iter(tensors.iter().map(|(name, _)| name.clone())));
    let head_size = match metadata.size("attention.key_length") {
        0 => metadata.size("embedding_length") / metadata.size("attention.head_count").max(1),
        size => size,
    };
    let key_heads = metadata
        .own("attention.head_count_kv")
        .map_or("attention.head_count", |_| "attention.head_count_kv");
    let keys = head_size.saturating_mul(metadata.size(key_heads));
    for (name, tensor) in tensors {
        let block = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
        let (prefix, rest) = match block
            .and_then(|(index, rest)| Some((index.parse::<usize>().ok()?, rest)))
        {
            Some((index, rest)) if index < metadata.layers() => (format!("layers.{index}."), rest),
            Some((index, rest)) => (format!("mtp.layers.{}.", index - metadata.layers()), rest),
            None => match name.strip_prefix("mtp.layers.0.") {
                Some(rest) => ("mtp.layers.0.".to_owned(), rest),
                None => (String::new(), &name[..]),
            },
        };
        // Newer converters join projections that share their input.
        let rows = tensor.shape[0];
        let parts = |lengths: &[usize], names: &[&str]| {
            let ending = &rest[rest.rfind('.').unwrap_or_default()..];
            let names = names.iter().map(|name| format!("{name}{ending}"));
            tensor.split(lengths).map(|parts| parts.into_iter().zip(names).collect())
        };
        let is_delta_net = names.contains(&name.replace(rest, "ssm_a"));
        let joined = match rest {
            "attn_qkv_gate.weight" => {
                let gates = metadata.size("ssm.inner_size");
                parts(&[rows.saturating_sub(gates), gates], &["attn_qkv", "attn_gate"])
            }
            "ssm_beta_alpha.weight" => parts(&[rows / 2; 2], &["ssm_beta", "ssm_alpha"]),
            "attn_qkv.weight" | "attn_qkv.bias" if !is_delta_net => {
                let queries = rows.saturating_sub(keys.saturating_mul(2));
                parts(&[queries, keys, keys], &["attn_q", "attn_k", "attn_v"])
            }
            _ => None,
        };
        for (tensor, rest) in joined.unwrap_or_else(|| vec![(tensor.clone(), rest.to_owned())]) {
            let theirs = match rest.strip_prefix("nextn.").filter(|_| prefix == "mtp.layers.0.") {
                Some(rest) => format!("mtp.{}", translate(&HEAD_MODULES, rest)),
                None => prefix.clone() + &translate(&MODULES, &rest),
            };
            if renamed.insert(theirs, tensor).is_some() {
                return Err(Error::input(format!("{name} is stored twice")));
            }
        }
    }
    Ok(renamed)
}

fn config(metadata: &Metadata, tensors: &Tensors) -> Result<Config> {
    if let Some(key) = metadata.all.keys().find(|key| key.contains("hadamard")) {
        return Err(unsupported(key, "use a file without that transform"));
    }
    let model_type = match &metadata.architecture[..] {
        own @ ("llama" | "qwen2" | "qwen3" | "smollm3") => own,
        "qwen2vl" | "qwen25vl" => "qwen2",
        "qwen3vl" => "qwen3",
        "qwen3moe" | "qwen3vlmoe" => "qwen3_moe",
        "qwen35" => "qwen3_5",
        "qwen35moe" => "qwen3_5_moe",
        other => {
            return Err(unsupported(
                format_args!("the architecture {other:?}"),
                "use qwen2, qwen3, qwen3moe, qwen35, qwen35moe, one of their VL forms, smollm3 or llama",
            ));
        }
    };
    let has = |layer: usize, name: &str| tensors.shape(&format!("layers.{layer}.{name}")).is_some();
    let layers = 0..metadata.layers().min(4096);
    let mixer =
        |layer| if has(layer, "linear_attn.A_log") { "linear_attention" } else { "full_attention" };
    let value_size =
        metadata.size("ssm.inner_size").checked_div(metadata.size("ssm.time_step_rank"));
    let rope_type = metadata.own("rope.scaling.type").filter(|kind| *kind != "none");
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
    for (own, theirs) in SETTINGS {
        metadata.own(own).into_iter().for_each(|value| config[theirs] = value.clone());
    }
    if let (turned @ 1.., size @ 1..) =
        (metadata.size("rope.dimension_count"), metadata.size("attention.key_length"))
    {
        config["partial_rotary_factor"] = (turned as f64 / size as f64).into();
    }
    Config::from_value(config)
}
