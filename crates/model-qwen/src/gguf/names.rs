//! GGUF's names for tensors, and those that it joins.

use std::collections::{BTreeMap, BTreeSet};

use furcate_checkpoint::Stored;
use furcate_core::{Error, Result};

use super::Metadata;

pub(super) const NGRAM_TABLE: &str = "ple.ple_embedding.ngram_embedding.weight";

/// What follows `blk.N.`, without `.weight` or `.bias` unless the whole name differs.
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

#[rustfmt::skip]
const HEAD_MODULES: &[(&str, &str)] = &[
    ("eh_proj", "fc"),
    ("enorm", "pre_fc_norm_embedding"),
    ("hnorm", "pre_fc_norm_hidden"),
    ("shared_head_norm", "norm"),
    ("hc_head_norm", "hyper_connection_mixer.hc_norm"),
    ("hc_head_down", "hyper_connection_mixer.input_mix_weight_down"),
    ("hc_head_up", "hyper_connection_mixer.input_mix_weight_up"),
];

pub(super) fn renamed(
    metadata: &Metadata,
    tensors: Vec<(String, Stored)>,
) -> Result<BTreeMap<String, Stored>> {
    let translate = |table: &[(&str, &str)], name: &str| {
        let (module, ending) = name.rfind('.').map_or((name, ""), |dot| name.split_at(dot));
        let find = |key: &str| {
            table
                .iter()
                .find(|(own, _)| *own == key)
                .map(|(_, theirs)| (*theirs).to_owned())
        };
        find(name)
            .or_else(|| Some(find(module)? + ending))
            .unwrap_or_else(|| name.to_owned())
    };
    let (mut renamed, names) = (
        BTreeMap::new(),
        BTreeSet::from_iter(tensors.iter().map(|(name, _)| name.clone())),
    );
    let head_size = match metadata.size("attention.key_length") {
        0 => metadata.size("embedding_length") / metadata.size("attention.head_count").max(1),
        size => size,
    };
    let key_heads = metadata
        .own("attention.head_count_kv")
        .map_or("attention.head_count", |_| "attention.head_count_kv");
    let keys = head_size.saturating_mul(metadata.size(key_heads));
    let mixer_rows =
        ["hyper_connection.low_rank", "hyper_connection.count"].map(|key| metadata.size(key));
    for (name, tensor) in tensors {
        let block = name
            .strip_prefix("blk.")
            .and_then(|rest| rest.split_once('.'));
        let (prefix, rest) = match block
            .and_then(|(index, rest)| Some((index.parse::<usize>().ok()?, rest)))
        {
            Some((index, rest)) if index < metadata.layers() => (format!("layers.{index}."), rest),
            Some((index, rest)) => (format!("mtp.layers.{}.", index - metadata.layers()), rest),
            None => match name.strip_prefix("mtp.layers.0.") {
                Some(rest) => ("mtp.layers.0.".to_owned(), rest),
                // A file has n-grams in one layer, and its table does not say which.
                None => match metadata.list("ple.layers")[..] {
                    [layer] if name.starts_with("per_layer_") => {
                        (format!("layers.{layer}."), &name[..])
                    }
                    _ => (String::new(), &name[..]),
                },
            },
        };
        // Newer converters join projections that share their input.
        let rows = tensor.shape[0];
        let parts = |lengths: &[usize], names: &[&str]| {
            let ending = &rest[rest.rfind('.').unwrap_or_default()..];
            let names = names.iter().map(|name| format!("{name}{ending}"));
            tensor
                .split(lengths)
                .map(|parts| parts.into_iter().zip(names).collect())
        };
        let is_delta_net = names.contains(&name.replace(rest, "ssm_a"));
        let joined = match rest {
            "attn_qkv_gate.weight" => {
                let gates = metadata.size("ssm.inner_size");
                parts(
                    &[rows.saturating_sub(gates), gates],
                    &["attn_qkv", "attn_gate"],
                )
            }
            "ssm_beta_alpha.weight" => parts(&[rows / 2; 2], &["ssm_beta", "ssm_alpha"]),
            "hc_attn_down_inject.weight" => parts(&mixer_rows, &["hc_attn_down", "hc_attn_inject"]),
            "hc_ffn_down_inject.weight" => parts(&mixer_rows, &["hc_ffn_down", "hc_ffn_inject"]),
            "attn_qkv.weight" | "attn_qkv.bias" if !is_delta_net => {
                let queries = rows.saturating_sub(keys.saturating_mul(2));
                parts(&[queries, keys, keys], &["attn_q", "attn_k", "attn_v"])
            }
            _ => None,
        };
        for (tensor, rest) in joined.unwrap_or_else(|| vec![(tensor.clone(), rest.to_owned())]) {
            let theirs = match rest
                .strip_prefix("nextn.")
                .filter(|_| prefix == "mtp.layers.0.")
            {
                Some(rest) => format!("mtp.{}", translate(HEAD_MODULES, rest)),
                None => prefix.clone() + &translate(MODULES, &rest),
            };
            if renamed.insert(theirs, tensor).is_some() {
                return Err(Error::input(format!("{name} is stored twice")));
            }
        }
    }
    Ok(renamed)
}
