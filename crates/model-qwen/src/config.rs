//! `config.json`, reduced to what the decoder needs. What it cannot run is refused by name.

use std::path::Path;

use furcate_checkpoint::settings::{
    end_tokens, flag, is_set, packing, positive, size, size_up_to, unsupported,
};
use furcate_checkpoint::{Packing, files};
use furcate_core::json::Json;
use furcate_core::{Error, Result, Token};
use furcate_kernels::HeadShape;

use crate::rope::Rope;

/// Only this file knows it. Everything else asks the [`Config`] what a layer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Family {
    Llama,
    /// Llama without RoPE in some layers.
    SmolLm3,
    Qwen2,
    Qwen3,
    /// Qwen3.5 and later: DeltaNet layers, gated attention, and norms that add one to the weight.
    Hybrid,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub vocab_size: usize,
    pub context_length: usize,
    pub hidden: usize,
    pub epsilon: f32,
    pub tied_embeddings: bool,
    pub heads: HeadShape,
    pub rope: Rope,
    pub query_key_value_bias: bool,
    pub attention_output_bias: bool,
    pub mlp_bias: bool,
    /// Whether each head's query and key are normed.
    pub query_key_norm: bool,
    /// Whether a sigmoid gates each head's output.
    pub gated_attention: bool,
    /// Whether norms multiply by one plus their weight.
    pub norms_add_one: bool,
    /// Whether llama.cpp's converter interleaves the two halves of each head's query and key.
    pub gguf_interleaves_rope: bool,
    /// Whether DeltaNet's value heads are in the order that llama.cpp's converter gives them.
    pub tiled_value_heads: bool,
    /// Whether a GGUF's head lies under `mtp.`, and not in a last block.
    pub head_has_own_names: bool,
    /// Whether checkpoints of this kind come with an MTP head.
    pub published_with_mtp_head: bool,
    pub has_decision_head: bool,
    /// Whether that head has replaced the projection onto the vocabulary.
    pub only_decides: bool,
    pub layers: Vec<(MixerConfig, MlpConfig)>,
    pub end_tokens: Vec<Token>,
    pub packing: Option<Packing>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MixerConfig {
    Attention { has_rope: bool },
    DeltaNet(DeltaNetConfig),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeltaNetConfig {
    pub key_heads: usize,
    pub key_size: usize,
    pub value_heads: usize,
    pub value_size: usize,
    pub taps: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MlpConfig {
    Dense { width: usize },
    Experts(ExpertsConfig),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExpertsConfig {
    pub count: usize,
    pub active: usize,
    pub width: usize,
    pub renormalise: bool,
    pub shared_width: Option<usize>,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(files::CONFIG);
        let json = files::read_json(&path)?.ok_or_else(|| files::missing(&path))?;
        Self::parse(&json).map_err(files::in_file(&path))
    }

    /// Reads settings that were put together in the form of `config.json`.
    pub fn from_value(settings: serde_json::Value) -> Result<Self> {
        let json = serde_json::from_value(settings);
        Self::parse(&json.map_err(|error| Error::input(error.to_string()))?)
    }

    fn parse(top: &Json) -> Result<Self> {
        let model_type = top.required("model_type", Json::as_str)?;
        if model_type == "jev" {
            return top.required("text_config", Self::parse);
        }
        let (family, has_experts) = family(model_type)?;
        let json = top.get("text_config").unwrap_or(top);
        refuse_unimplemented(top)?;
        refuse_unimplemented(json)?;

        let hidden = json.required("hidden_size", size)?;
        let query = json.required("num_attention_heads", size)?;
        let key_value = json.optional("num_key_value_heads", size)?.unwrap_or(query);
        divides(("num_key_value_heads", key_value), ("num_attention_heads", query))?;
        let head_size = json.optional("head_dim", size)?.unwrap_or(match family {
            Family::Qwen3 if !has_experts => 128,
            Family::Hybrid => 256,
            _ => hidden / query,
        });
        let trained_length = json.required("max_position_embeddings", size)?;
        let partial_share = (family == Family::Hybrid).then_some(0.25);
        let rope = Rope::parse(json, partial_share, head_size, trained_length)?;

        let count = json.required("num_hidden_layers", small_size)?;
        let mut mixers = mixers(json, family, count)?;
        if family == Family::SmolLm3 {
            leave_out_rope(json, &mut mixers)?;
        }
        let mlps = (0..count).map(|layer| mlp(json, family, has_experts, layer));
        let layers = mixers.into_iter().zip(mlps);
        let attention_bias = family != Family::Qwen2 && is_set(json, "attention_bias")?;
        let is_llama = matches!(family, Family::Llama | Family::SmolLm3);
        let tied = top.optional("tie_word_embeddings", flag)?;
        Ok(Self {
            query_key_norm: matches!(family, Family::Qwen3 | Family::Hybrid),
            gated_attention: family == Family::Hybrid,
            norms_add_one: family == Family::Hybrid,
            gguf_interleaves_rope: is_llama,
            tiled_value_heads: false,
            head_has_own_names: false,
            has_decision_head: false,
            only_decides: false,
            published_with_mtp_head: family == Family::Hybrid,
            vocab_size: json.required("vocab_size", size)?,
            context_length: rope.context_length(trained_length),
            hidden,
            epsilon: json.optional("rms_norm_eps", positive)?.unwrap_or(1e-6) as f32,
            tied_embeddings: tied
                .or(json.optional("tie_word_embeddings", flag)?)
                .unwrap_or(family == Family::SmolLm3),
            heads: HeadShape { query, key_value, size: head_size, half: false },
            rope,
            query_key_value_bias: attention_bias || family == Family::Qwen2,
            attention_output_bias: attention_bias,
            mlp_bias: is_llama && is_set(json, "mlp_bias")?,
            layers: layers.map(|(mixer, mlp)| Ok((mixer, mlp?))).collect::<Result<_>>()?,
            packing: packing(top)?.or(packing(json)?),
            end_tokens: [end_tokens(top)?, end_tokens(json)?].concat(),
        })
    }

    /// Leaves out norms, biases, gates and routers.
    pub fn weight_count(&self) -> usize {
        let (HeadShape { query, key_value, size, .. }, tables) =
            (self.heads, if self.tied_embeddings { 1 } else { 2 });
        let rows = self.layers.iter().map(|(mixer, mlp)| {
            let mixer = match mixer {
                MixerConfig::Attention { .. } => 2 * (query + key_value) * size,
                MixerConfig::DeltaNet(net) => net.channels() + 2 * net.value_width(),
            };
            mixer
                + 3 * match mlp {
                    MlpConfig::Dense { width } => *width,
                    MlpConfig::Experts(own) => {
                        own.count * own.width + own.shared_width.unwrap_or(0)
                    }
                }
        });
        (rows.sum::<usize>() + tables * self.vocab_size).saturating_mul(self.hidden)
    }

    /// A state's size in bytes: its fixed part, and its growth with each token.
    pub fn state_bytes(&self, has_head: bool) -> (usize, usize) {
        let (mut fixed, mut per_token) = (self.hidden, 0);
        let mixers = self.layers.iter().map(|&(mixer, _)| mixer);
        for mixer in mixers.chain(has_head.then_some(MixerConfig::ATTENTION)) {
            match mixer {
                MixerConfig::Attention { .. } => {
                    per_token += 2 * self.heads.key_value * self.heads.size
                }
                MixerConfig::DeltaNet(net) => {
                    fixed += net.value_width() * net.key_size + (net.taps - 1) * net.channels();
                }
            }
        }
        (fixed * size_of::<f32>(), per_token * if self.heads.half { 2 } else { 4 })
    }
}

impl MixerConfig {
    pub const ATTENTION: Self = Self::Attention { has_rope: true };
}

impl DeltaNetConfig {
    pub fn value_width(&self) -> usize {
        self.value_heads * self.value_size
    }

    /// The width of the queries, keys and values together.
    pub fn channels(&self) -> usize {
        2 * self.key_heads * self.key_size + self.value_width()
    }
}

/// The family of a `model_type`, and whether it is a mixture of experts.
fn family(model_type: &str) -> Result<(Family, bool)> {
    match model_type {
        "llama" => Ok((Family::Llama, false)),
        "smollm3" => Ok((Family::SmolLm3, false)),
        // On text alone, a vision model is its family's plain decoder.
        "qwen2" | "qwen2_vl" | "qwen2_vl_text" | "qwen2_5_vl" | "qwen2_5_vl_text" => {
            Ok((Family::Qwen2, false))
        }
        "qwen3" | "qwen3_vl" | "qwen3_vl_text" => Ok((Family::Qwen3, false)),
        "qwen3_moe" | "qwen3_vl_moe" | "qwen3_vl_moe_text" => Ok((Family::Qwen3, true)),
        "qwen3_5" | "qwen3_5_text" => Ok((Family::Hybrid, false)),
        "qwen3_5_moe" | "qwen3_5_moe_text" => Ok((Family::Hybrid, true)),
        other => Err(unsupported(
            format_args!("the architecture {other:?}"),
            "use a model of type qwen2, qwen3, qwen3_moe, qwen3_5, qwen3_5_moe, one of their VL forms, smollm3 or llama",
        )),
    }
}

fn refuse_unimplemented(json: &Json) -> Result<()> {
    // Only MLX writes its settings under this key.
    let mlx = json.get("quantization");
    let modes = mlx
        .into_iter()
        .chain(mlx.iter().flat_map(|all| all.as_object()).flatten().map(|(_, module)| module));
    let mode = modes
        .filter_map(|settings| settings.get("mode"))
        .find(|mode| mode.as_str() != Ok("affine"));
    if let Some(name) = mode {
        return Err(unsupported(
            format_args!("the quantization {name}"),
            "use a 16-bit checkpoint, MLX's affine one, or GGUF",
        ));
    }
    let allowed: [(&str, &[&str], &str); 7] = [
        ("is_causal", &["true"], "use a causal model"),
        ("hidden_act", &["\"silu\"", "\"swish\""], "use a model with silu"),
        ("output_gate_type", &["\"silu\"", "\"swish\""], "use a model with silu"),
        ("attn_output_gate", &["true"], "use a model with gated attention"),
        ("use_sliding_window", &["false"], "use a model with full attention"),
        ("dual_chunk_attention_config", &[], "use the model's ordinary checkpoint"),
        ("rope_interleaved", &["false"], "use a checkpoint in transformers' own layout"),
    ];
    for (key, values, remedy) in allowed {
        match json.get(key) {
            Some(Json::Object(_)) => return Err(unsupported(key, remedy)),
            Some(value) if !values.contains(&value.to_string().as_str()) => {
                return Err(unsupported(format_args!("{key} = {value}"), remedy));
            }
            _ => {}
        }
    }
    Ok(())
}

fn mixers(json: &Json, family: Family, count: usize) -> Result<Vec<MixerConfig>> {
    let listed = json.optional("layer_types", |types| {
        types.each(|kind| match kind.as_str()? {
            "full_attention" => Ok(MixerConfig::ATTENTION),
            "linear_attention" if family == Family::Hybrid => delta_net(json),
            other => Err(unsupported(format_args!("{other:?}"), "use a model with full attention")),
        })
    })?;
    let usual = if family == Family::Hybrid { 4 } else { 1 };
    let interval = json.optional("full_attention_interval", size)?.unwrap_or(usual);
    match listed {
        Some(listed) if listed.len() == count => Ok(listed),
        Some(listed) => Err(Error::input(format!(
            "layer_types has {} entries, but num_hidden_layers is {count}",
            listed.len()
        ))),
        None => {
            let mixer = |nth: usize| match nth % interval {
                0 => Ok(MixerConfig::ATTENTION),
                _ => delta_net(json),
            };
            (1..=count).map(mixer).collect()
        }
    }
}

/// Despite its name, `no_rope_layers` has 1 for a layer with RoPE.
fn leave_out_rope(json: &Json, mixers: &mut [MixerConfig]) -> Result<()> {
    let interval = json.optional("no_rope_layer_interval", size)?.unwrap_or(4);
    let listed = json.optional("no_rope_layers", |list| list.to::<Vec<u8>>("zeros and ones"))?;
    for (layer, mixer) in mixers.iter_mut().enumerate() {
        let has_rope = match listed.as_ref().map(|listed| listed.get(layer)) {
            Some(Some(&own)) => own != 0,
            Some(None) => {
                return Err(Error::input("no_rope_layers has fewer entries than there are layers"));
            }
            None => !(layer + 1).is_multiple_of(interval),
        };
        *mixer = MixerConfig::Attention { has_rope };
    }
    Ok(())
}

fn delta_net(json: &Json) -> Result<MixerConfig> {
    let net = DeltaNetConfig {
        key_heads: json.required("linear_num_key_heads", small_size)?,
        key_size: json.required("linear_key_head_dim", small_size)?,
        value_heads: json.required("linear_num_value_heads", small_size)?,
        value_size: json.required("linear_value_head_dim", small_size)?,
        taps: json.required("linear_conv_kernel_dim", small_size)?,
    };
    divides(("linear_num_key_heads", net.key_heads), ("linear_num_value_heads", net.value_heads))?;
    if net.taps < 2 {
        return Err(unsupported("linear_conv_kernel_dim = 1", "use a model with a wider one"));
    }
    Ok(MixerConfig::DeltaNet(net))
}

fn mlp(json: &Json, family: Family, has_experts: bool, layer: usize) -> Result<MlpConfig> {
    let hybrid = family == Family::Hybrid;
    let step = json.optional("decoder_sparse_step", size)?.unwrap_or(1);
    let dense = json.optional("mlp_only_layers", |list| list.to::<Vec<usize>>("layer numbers"))?;
    let sparse = (layer + 1).is_multiple_of(step) && !dense.unwrap_or_default().contains(&layer);
    if !(has_experts && (hybrid || sparse)) {
        return Ok(MlpConfig::Dense { width: json.required("intermediate_size", size)? });
    }
    // transformers 5 saves the count under its second name.
    let count = json.optional("num_local_experts", small_size)?;
    let count = count.map_or_else(|| json.required("num_experts", small_size), Ok)?;
    let active = json.required("num_experts_per_tok", size)?;
    if active > count {
        return Err(Error::input(format!("num_experts_per_tok is {active}, of {count} experts")));
    }
    let shared = hybrid.then(|| json.required("shared_expert_intermediate_size", size));
    Ok(MlpConfig::Experts(ExpertsConfig {
        count,
        active,
        width: json.required("moe_intermediate_size", size)?,
        renormalise: hybrid || is_set(json, "norm_topk_prob")?,
        shared_width: shared.transpose()?,
    }))
}

fn divides((part_name, part): (&str, usize), (whole_name, whole): (&str, usize)) -> Result<()> {
    match whole % part {
        0 => Ok(()),
        _ => Err(Error::input(format!(
            "{part_name} ({part}) does not divide {whole_name} ({whole})"
        ))),
    }
}

fn small_size(json: &Json) -> Result<usize> {
    size_up_to(json, 4096)
}
