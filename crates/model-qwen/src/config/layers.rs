//! What each layer is made of: a token mixer, and an MLP or a mixture of experts.

use furcate_checkpoint::settings::{flag, size, size_up_to, unsupported};
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_kernels::Activation;

use super::checks::{check_divides, small_size};
use super::family::{Architecture, Family};
use super::qwen4::{IndexerConfig, NGramConfig, StreamsConfig};

/// In a hybrid, every fourth layer has attention unless the config says otherwise.
const HYBRID_ATTENTION_INTERVAL: usize = 4;
/// In SmolLM3, every fourth layer has no RoPE unless the config says otherwise.
const NO_ROPE_INTERVAL: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct LayerConfig {
    pub mixer: MixerConfig,
    pub mlp: MlpConfig,
    /// Without them, a layer has one residual stream and a norm before each block.
    pub streams: Option<StreamsConfig>,
    pub ngrams: Option<NGramConfig>,
}

/// The part of a layer through which a token sees earlier tokens.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MixerConfig {
    Attention(AttentionConfig),
    DeltaNet(DeltaNetConfig),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AttentionConfig {
    pub has_rope: bool,
    pub indexer: Option<IndexerConfig>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeltaNetConfig {
    pub key_heads: usize,
    pub key_size: usize,
    pub value_heads: usize,
    pub value_size: usize,
    /// The kernel size of the convolution over the queries, keys and values.
    pub taps: usize,
    pub output_gate: Activation,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MlpConfig {
    Dense { width: usize },
    Experts(ExpertsConfig),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ExpertsConfig {
    pub count: usize,
    /// How many experts each token is routed to.
    pub active: usize,
    pub width: usize,
    /// Whether the chosen experts' probabilities are scaled to sum to one.
    pub renormalise: bool,
    /// The width of the expert that every token goes through, if there is one.
    pub shared_width: Option<usize>,
}

impl LayerConfig {
    /// A layer of attention with RoPE, as an MTP head has.
    pub fn attention(
        mlp: MlpConfig,
        streams: Option<StreamsConfig>,
        indexer: Option<IndexerConfig>,
    ) -> Self {
        Self {
            mixer: MixerConfig::attention(indexer),
            mlp,
            streams,
            ngrams: None,
        }
    }

    pub fn stream_count(&self) -> usize {
        self.streams.map_or(1, |streams| streams.count)
    }
}

impl MixerConfig {
    fn attention(indexer: Option<IndexerConfig>) -> Self {
        Self::Attention(AttentionConfig {
            has_rope: true,
            indexer,
        })
    }

    /// Whether it remembers nothing of a sequence but each token's key and value.
    pub fn has_only_kv_cache(&self) -> bool {
        matches!(self, Self::Attention(attention) if attention.indexer.is_none())
    }
}

impl DeltaNetConfig {
    fn parse(json: &Json) -> Result<Self> {
        let config = Self {
            key_heads: json.required("linear_num_key_heads", small_size)?,
            key_size: json.required("linear_key_head_dim", small_size)?,
            value_heads: json.required("linear_num_value_heads", small_size)?,
            value_size: json.required("linear_value_head_dim", small_size)?,
            taps: json.required("linear_conv_kernel_dim", small_size)?,
            output_gate: match json.optional("output_gate_type", Json::as_str)? {
                Some("sigmoid") => Activation::Sigmoid,
                _ => Activation::Silu,
            },
        };
        check_divides(
            "linear_num_key_heads",
            config.key_heads,
            "linear_num_value_heads",
            config.value_heads,
        )?;
        if config.taps < 2 {
            return Err(unsupported(
                "linear_conv_kernel_dim = 1",
                "use a model with a wider one",
            ));
        }
        Ok(config)
    }

    pub fn key_width(&self) -> usize {
        self.key_heads * self.key_size
    }

    pub fn value_width(&self) -> usize {
        self.value_heads * self.value_size
    }

    /// The width of the queries, keys and values together.
    pub fn channels(&self) -> usize {
        2 * self.key_width() + self.value_width()
    }
}

/// Each layer's mixer, from the list `layer_types`, or else from `full_attention_interval`.
pub(super) fn parse_mixers(
    json: &Json,
    family: Family,
    layer_count: usize,
    indexer: Option<IndexerConfig>,
) -> Result<Vec<MixerConfig>> {
    let attention = MixerConfig::attention(indexer);
    let delta_net = || DeltaNetConfig::parse(json).map(MixerConfig::DeltaNet);
    let listed = json.optional("layer_types", |types| {
        types.each(|layer_type| match layer_type.as_str()? {
            "full_attention" => Ok(attention),
            "indexed_attention" | "qwen_sparse_attention" if indexer.is_some() => Ok(attention),
            "linear_attention" if family.is_hybrid() => delta_net(),
            other => Err(unsupported(
                format_args!("{other:?}"),
                "use a model with full attention",
            )),
        })
    })?;
    let default_interval = if family.is_hybrid() {
        HYBRID_ATTENTION_INTERVAL
    } else {
        1
    };
    let interval = json
        .optional("full_attention_interval", size)?
        .unwrap_or(default_interval);

    if let Some(listed) = listed {
        if listed.len() != layer_count {
            return Err(Error::input(format!(
                "layer_types has {} entries, but num_hidden_layers is {layer_count}",
                listed.len()
            )));
        }
        return Ok(listed);
    }
    let mut mixers = Vec::new();
    for layer_number in 1..=layer_count {
        let has_attention = layer_number.is_multiple_of(interval);
        mixers.push(if has_attention {
            attention
        } else {
            delta_net()?
        });
    }
    Ok(mixers)
}

/// Turns RoPE off in the layers where SmolLM3 has none. Despite its name, `no_rope_layers` has 1
/// for a layer with RoPE.
pub(super) fn leave_out_rope(json: &Json, mixers: &mut [MixerConfig]) -> Result<()> {
    let interval = json
        .optional("no_rope_layer_interval", size)?
        .unwrap_or(NO_ROPE_INTERVAL);
    let listed = json.optional("no_rope_layers", |list| {
        list.to::<Vec<u8>>("zeros and ones")
    })?;
    if listed
        .as_ref()
        .is_some_and(|listed| listed.len() < mixers.len())
    {
        return Err(Error::input(
            "no_rope_layers has fewer entries than there are layers",
        ));
    }
    for (layer, mixer) in mixers.iter_mut().enumerate() {
        let has_rope = match &listed {
            Some(listed) => listed[layer] != 0,
            None => !(layer + 1).is_multiple_of(interval),
        };
        *mixer = MixerConfig::Attention(AttentionConfig {
            has_rope,
            indexer: None,
        });
    }
    Ok(())
}

/// The MLP of one layer. Qwen3's and Qwen3-Next's mixtures may have dense layers among the others.
pub(super) fn parse_mlp(
    json: &Json,
    architecture: Architecture,
    layer: usize,
) -> Result<MlpConfig> {
    let family = architecture.family;
    let sparse_step = json.optional("decoder_sparse_step", size)?.unwrap_or(1);
    let dense_layers = json.optional("mlp_only_layers", |list| {
        list.to::<Vec<usize>>("layer numbers")
    })?;
    let is_sparse = matches!(family, Family::Qwen3_5 | Family::Qwen4)
        || ((layer + 1).is_multiple_of(sparse_step)
            && !dense_layers.unwrap_or_default().contains(&layer));
    if !(architecture.has_experts && is_sparse) {
        let width = json.required("intermediate_size", size)?;
        return Ok(MlpConfig::Dense { width });
    }

    // transformers 5 saves `num_experts` as `num_local_experts`.
    let count = match json.optional("num_local_experts", small_size)? {
        Some(count) => count,
        None => json.required("num_experts", small_size)?,
    };
    let active = json.required("num_experts_per_tok", size)?;
    if active > count {
        return Err(Error::input(format!(
            "num_experts_per_tok is {active}, of {count} experts"
        )));
    }
    let width = json.required("moe_intermediate_size", size)?;
    let renormalise = family == Family::Qwen3_5
        || json
            .optional("norm_topk_prob", flag)?
            .unwrap_or(family.is_hybrid());
    let shared_width = if family.is_hybrid() {
        Some(json.required("shared_expert_intermediate_size", size)?)
    } else {
        None
    };
    Ok(MlpConfig::Experts(ExpertsConfig {
        count,
        active,
        width,
        renormalise,
        shared_width,
    }))
}

/// Gives n-gram embeddings to the layers that `ple_layer_ids` lists. It counts layers from 1.
pub(super) fn add_ngrams(
    json: &Json,
    hidden_size: usize,
    layers: &mut [LayerConfig],
) -> Result<()> {
    let ids = json.optional("ple_layer_ids", |ids| {
        ids.each(|id| size_up_to(id, layers.len()))
    })?;
    let mut ids = ids.unwrap_or_default();
    ids.sort_unstable();
    ids.dedup();
    for (layers_before, id) in ids.into_iter().enumerate() {
        let layer = &mut layers[id - 1];
        if let MixerConfig::Attention(_) = layer.mixer {
            return Err(unsupported(
                format_args!("ple_layer_ids with the attention layer {id}"),
                "use a model with n-grams in DeltaNet layers",
            ));
        }
        layer.ngrams = Some(NGramConfig::parse(json, hidden_size, layers_before)?);
    }
    Ok(())
}
