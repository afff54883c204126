//! What each layer is made of.

use furcate_checkpoint::settings::{flag, size, size_up_to, unsupported};
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_kernels::Activation;

use super::family::Family;
use super::qwen4::{IndexerConfig, NGramConfig, StreamsConfig};

#[derive(Clone, Debug)]
pub(crate) struct LayerConfig {
    pub mixer: MixerConfig,
    pub mlp: MlpConfig,
    /// Without them, a layer has one residual stream and a norm before each block.
    pub streams: Option<StreamsConfig>,
    pub ngrams: Option<NGramConfig>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MixerConfig {
    Attention {
        has_rope: bool,
        indexer: Option<IndexerConfig>,
    },
    DeltaNet(DeltaNetConfig),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DeltaNetConfig {
    pub key_heads: usize,
    pub key_size: usize,
    pub value_heads: usize,
    pub value_size: usize,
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
    pub active: usize,
    pub width: usize,
    pub renormalise: bool,
    pub shared_width: Option<usize>,
}

impl LayerConfig {
    /// One block of attention, as an MTP head has.
    pub fn attention(
        mlp: MlpConfig,
        streams: Option<StreamsConfig>,
        indexer: Option<IndexerConfig>,
    ) -> Self {
        Self {
            mixer: MixerConfig::Attention {
                has_rope: true,
                indexer,
            },
            mlp,
            streams,
            ngrams: None,
        }
    }

    pub fn stream_count(&self) -> usize {
        self.streams.map_or(1, |streams| streams.count)
    }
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

pub(super) fn mixers(
    json: &Json,
    family: Family,
    count: usize,
    indexer: Option<IndexerConfig>,
) -> Result<Vec<MixerConfig>> {
    let attention = MixerConfig::Attention {
        has_rope: true,
        indexer,
    };
    let listed = json.optional("layer_types", |types| {
        types.each(|kind| match kind.as_str()? {
            "full_attention" => Ok(attention),
            "indexed_attention" | "qwen_sparse_attention" if indexer.is_some() => Ok(attention),
            "linear_attention" if family.is_hybrid() => delta_net(json),
            other => Err(unsupported(
                format_args!("{other:?}"),
                "use a model with full attention",
            )),
        })
    })?;
    let usual = if family.is_hybrid() { 4 } else { 1 };
    let interval = json
        .optional("full_attention_interval", size)?
        .unwrap_or(usual);
    match listed {
        Some(listed) if listed.len() == count => Ok(listed),
        Some(listed) => Err(Error::input(format!(
            "layer_types has {} entries, but num_hidden_layers is {count}",
            listed.len()
        ))),
        None => {
            let mixer = |nth: usize| match nth % interval {
                0 => Ok(attention),
                _ => delta_net(json),
            };
            (1..=count).map(mixer).collect()
        }
    }
}

/// Despite its name, `no_rope_layers` has 1 for a layer with RoPE.
pub(super) fn leave_out_rope(json: &Json, mixers: &mut [MixerConfig]) -> Result<()> {
    let interval = json.optional("no_rope_layer_interval", size)?.unwrap_or(4);
    let listed = json.optional("no_rope_layers", |list| {
        list.to::<Vec<u8>>("zeros and ones")
    })?;
    for (layer, mixer) in mixers.iter_mut().enumerate() {
        let has_rope = match listed.as_ref().map(|listed| listed.get(layer)) {
            Some(Some(&own)) => own != 0,
            Some(None) => {
                return Err(Error::input(
                    "no_rope_layers has fewer entries than there are layers",
                ));
            }
            None => !(layer + 1).is_multiple_of(interval),
        };
        *mixer = MixerConfig::Attention {
            has_rope,
            indexer: None,
        };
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
        output_gate: match json.optional("output_gate_type", Json::as_str)? {
            Some("sigmoid") => Activation::Sigmoid,
            _ => Activation::Silu,
        },
    };
    divides(
        ("linear_num_key_heads", net.key_heads),
        ("linear_num_value_heads", net.value_heads),
    )?;
    if net.taps < 2 {
        return Err(unsupported(
            "linear_conv_kernel_dim = 1",
            "use a model with a wider one",
        ));
    }
    Ok(MixerConfig::DeltaNet(net))
}

pub(super) fn mlp(
    json: &Json,
    family: Family,
    has_experts: bool,
    layer: usize,
) -> Result<MlpConfig> {
    let (hybrid, always_sparse) = (
        family.is_hybrid(),
        matches!(family, Family::Qwen3_5 | Family::Qwen4),
    );
    let step = json.optional("decoder_sparse_step", size)?.unwrap_or(1);
    let dense = json.optional("mlp_only_layers", |list| {
        list.to::<Vec<usize>>("layer numbers")
    })?;
    let sparse = (layer + 1).is_multiple_of(step) && !dense.unwrap_or_default().contains(&layer);
    if !(has_experts && (always_sparse || sparse)) {
        return Ok(MlpConfig::Dense {
            width: json.required("intermediate_size", size)?,
        });
    }
    // transformers 5 saves the count under its second name.
    let count = json.optional("num_local_experts", small_size)?;
    let count = count.map_or_else(|| json.required("num_experts", small_size), Ok)?;
    let active = json.required("num_experts_per_tok", size)?;
    if active > count {
        return Err(Error::input(format!(
            "num_experts_per_tok is {active}, of {count} experts"
        )));
    }
    let shared = hybrid.then(|| json.required("shared_expert_intermediate_size", size));
    Ok(MlpConfig::Experts(ExpertsConfig {
        count,
        active,
        width: json.required("moe_intermediate_size", size)?,
        renormalise: family == Family::Qwen3_5
            || json.optional("norm_topk_prob", flag)?.unwrap_or(hybrid),
        shared_width: shared.transpose()?,
    }))
}

pub(super) fn divides(
    (part_name, part): (&str, usize),
    (whole_name, whole): (&str, usize),
) -> Result<()> {
    match whole % part {
        0 => Ok(()),
        _ => Err(Error::input(format!(
            "{part_name} ({part}) does not divide {whole_name} ({whole})"
        ))),
    }
}

pub(super) fn small_size(json: &Json) -> Result<usize> {
    size_up_to(json, 4096)
}
