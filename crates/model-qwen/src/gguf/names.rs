//! Renames a GGUF's tensors to transformers' names, and splits those that its converter fused.

use std::collections::{BTreeMap, BTreeSet};

use furcate_checkpoint::StoredTensor;
use furcate_core::{Error, Result};

use super::metadata::Metadata;
use crate::tensor_names::{MTP_LAYER_PREFIX, MTP_PREFIX};

pub(super) const NGRAM_TABLE: &str = "ple.ple_embedding.ngram_embedding.weight";

/// Pairs of GGUF's name and transformers' name. A name is what follows `blk.N.`, without `.weight`
/// or `.bias` unless that ending differs too.
#[rustfmt::skip]
const MODULES: &[(&str, &str)] = &[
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
    ("ssm_in", "linear_attn.in_proj_qkvz"),
    ("ssm_ba", "linear_attn.in_proj_ba"),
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
    ("hc_attn_norm", "attn_hyper_connection.hc_norm"),
    ("hc_attn_down", "attn_hyper_connection.input_mix_weight_down"),
    ("hc_attn_up", "attn_hyper_connection.input_mix_weight_up"),
    ("hc_attn_inject", "attn_hyper_connection.block_inject_weight"),
    ("hc_ffn_norm", "mlp_hyper_connection.hc_norm"),
    ("hc_ffn_down", "mlp_hyper_connection.input_mix_weight_down"),
    ("hc_ffn_up", "mlp_hyper_connection.input_mix_weight_up"),
    ("hc_ffn_inject", "mlp_hyper_connection.block_inject_weight"),
    ("indexer.q_proj", "self_attn.indexer.q_proj"),
    ("indexer.k_proj", "self_attn.indexer.k_proj"),
    ("indexer.q_norm", "self_attn.indexer.q_layernorm"),
    ("indexer.k_norm", "self_attn.indexer.k_layernorm"),
    ("ple_key", "ple.key_proj"),
    ("ple_value", "ple.value_proj"),
    ("ple_norm_key", "ple.norm_key"),
    ("ple_norm_query", "ple.norm_query"),
    ("ple_norm_conv", "ple.norm_conv"),
    ("ple_conv1d", "ple.conv1d"),
    ("per_layer_token_embd.weight", NGRAM_TABLE),
    ("output_hc_norm", "hyper_connection_mixer.hc_norm"),
    ("output_hc_down", "hyper_connection_mixer.input_mix_weight_down"),
    ("output_hc_up", "hyper_connection_mixer.input_mix_weight_up"),
    ("token_embd", "embed_tokens"),
    ("output_norm", "norm"),
    ("output", "lm_head"),
    ("cls.output", "proj"),
];

/// The same for what follows `nextn.` in an MTP head's block.
#[rustfmt::skip]
const MTP_MODULES: &[(&str, &str)] = &[
    ("eh_proj", "fc"),
    ("enorm", "pre_fc_norm_embedding"),
    ("hnorm", "pre_fc_norm_hidden"),
    ("shared_head_norm", "norm"),
    ("hc_head_norm", "hyper_connection_mixer.hc_norm"),
    ("hc_head_down", "hyper_connection_mixer.input_mix_weight_down"),
    ("hc_head_up", "hyper_connection_mixer.input_mix_weight_up"),
];

/// The tensors under transformers' names.
pub(super) fn rename_tensors(
    metadata: &Metadata,
    tensors: Vec<(String, StoredTensor)>,
) -> Result<BTreeMap<String, StoredTensor>> {
    let gguf_names: BTreeSet<String> = tensors.iter().map(|(name, _)| name.clone()).collect();
    let mut renamed = BTreeMap::new();
    for (name, tensor) in tensors {
        let (prefix, local_name) = split_layer_prefix(metadata, &name);
        let is_delta_net = gguf_names.contains(&name.replace(local_name, "ssm_a"));
        let parts = split_fused(metadata, local_name, &tensor, is_delta_net)
            .unwrap_or_else(|| vec![(local_name.to_owned(), tensor)]);
        for (part_name, part) in parts {
            let new_name = match part_name.strip_prefix("nextn.") {
                Some(rest) if prefix == MTP_LAYER_PREFIX => {
                    format!("{MTP_PREFIX}{}", translate(MTP_MODULES, rest))
                }
                _ => format!("{prefix}{}", translate(MODULES, &part_name)),
            };
            if renamed.insert(new_name, part).is_some() {
                return Err(Error::input(format!("{name} is stored twice")));
            }
        }
    }
    Ok(renamed)
}

/// Transformers' prefix for the layer that a tensor belongs to, and the rest of its GGUF name.
fn split_layer_prefix<'a>(metadata: &Metadata, name: &'a str) -> (String, &'a str) {
    if let Some(numbered) = name.strip_prefix("blk.")
        && let Some((block, rest)) = numbered.split_once('.')
        && let Ok(block) = block.parse::<usize>()
    {
        // The blocks after the model's own layers are the MTP head's.
        let prefix = match block.checked_sub(metadata.layer_count()) {
            None => format!("layers.{block}."),
            Some(mtp_layer) => format!("mtp.layers.{mtp_layer}."),
        };
        return (prefix, rest);
    }
    if let Some(rest) = name.strip_prefix(MTP_LAYER_PREFIX) {
        return (MTP_LAYER_PREFIX.to_owned(), rest);
    }
    // A file has n-grams in one layer, and the table's name does not say which.
    if name.starts_with("per_layer_")
        && let [layer] = metadata.integers("ple.layers")[..]
    {
        return (format!("layers.{layer}."), name);
    }
    (String::new(), name)
}

/// Newer converters fuse projections that share their input. This gives the parts of such a tensor
/// with their GGUF names, or `None` for any other tensor.
fn split_fused(
    metadata: &Metadata,
    name: &str,
    tensor: &StoredTensor,
    is_delta_net: bool,
) -> Option<Vec<(String, StoredTensor)>> {
    let rows = tensor.shape[0];
    let mixer_rank = metadata.size("hyper_connection.low_rank");
    let streams = metadata.size("hyper_connection.count");
    let modules_and_rows = match name {
        "attn_qkv_gate.weight" => {
            let gate_rows = metadata.size("ssm.inner_size");
            vec![
                ("attn_qkv", rows.saturating_sub(gate_rows)),
                ("attn_gate", gate_rows),
            ]
        }
        "ssm_beta_alpha.weight" => vec![("ssm_beta", rows / 2), ("ssm_alpha", rows / 2)],
        "hc_attn_down_inject.weight" => {
            vec![("hc_attn_down", mixer_rank), ("hc_attn_inject", streams)]
        }
        "hc_ffn_down_inject.weight" => {
            vec![("hc_ffn_down", mixer_rank), ("hc_ffn_inject", streams)]
        }
        "attn_qkv.weight" | "attn_qkv.bias" if !is_delta_net => {
            let key_rows = key_width(metadata);
            let query_rows = rows.saturating_sub(key_rows.saturating_mul(2));
            vec![
                ("attn_q", query_rows),
                ("attn_k", key_rows),
                ("attn_v", key_rows),
            ]
        }
        _ => return None,
    };
    let (modules, lengths): (Vec<&str>, Vec<usize>) = modules_and_rows.into_iter().unzip();
    let (_, ending) = split_ending(name);
    let names = modules
        .into_iter()
        .map(|module| format!("{module}{ending}"));
    Some(names.zip(tensor.split(&lengths)?).collect())
}

/// The width of all of attention's key heads together.
fn key_width(metadata: &Metadata) -> usize {
    let query_heads = metadata.size("attention.head_count");
    let head_size = match metadata.size("attention.key_length") {
        0 => metadata.size("embedding_length") / query_heads.max(1),
        size => size,
    };
    let key_heads = match metadata.setting("attention.head_count_kv") {
        Some(_) => metadata.size("attention.head_count_kv"),
        None => query_heads,
    };
    head_size.saturating_mul(key_heads)
}

/// Looks up a whole name, and then its module. A name that the table lacks stays as it is.
fn translate(table: &[(&str, &str)], name: &str) -> String {
    let look_up = |key: &str| {
        table
            .iter()
            .find(|(gguf_name, _)| *gguf_name == key)
            .map(|(_, new_name)| *new_name)
    };
    if let Some(new_name) = look_up(name) {
        return new_name.to_owned();
    }
    let (module, ending) = split_ending(name);
    format!("{}{ending}", look_up(module).unwrap_or(module))
}

/// Splits `attn_q.weight` into `attn_q` and `.weight`.
fn split_ending(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('.').unwrap_or(name.len()))
}
