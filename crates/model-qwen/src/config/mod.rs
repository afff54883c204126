//! `config.json`, reduced to what the decoder needs. What it cannot run is refused by name.

mod family;
mod layers;
mod qwen4;

use std::path::Path;

use furcate_checkpoint::quantization::packing;
use furcate_checkpoint::settings::{end_tokens, flag, is_set, positive, size};
use furcate_checkpoint::{Packing, files};
use furcate_core::json::Json;
use furcate_core::{Error, Result, Token};
use furcate_kernels::{HeadShape, KvFormat};

use self::family::{Family, family, refuse_unimplemented};
pub(crate) use self::layers::{DeltaNetConfig, ExpertsConfig, LayerConfig, MixerConfig, MlpConfig};
use self::layers::{divides, leave_out_rope, mixers, mlp, small_size};
pub(crate) use self::qwen4::{HashSource, IndexerConfig, NGramConfig, StreamsConfig};
use crate::rope::Rope;

/// The setting by which a user can say whether MLX norms hold the added one.
pub(crate) const SHIFTED_NORMS: &str = "preshifted_norm_weights";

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
    /// Whether MLX's converter has added that one to the weights. For Qwen4 some do and some do
    /// not, so this is `None` until the weights are looked at.
    pub mlx_adds_one: Option<bool>,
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
    pub streams: Option<StreamsConfig>,
    /// That of every attention layer.
    pub indexer: Option<IndexerConfig>,
    pub layers: Vec<LayerConfig>,
    pub end_tokens: Vec<Token>,
    pub packing: Option<Packing>,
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
        refuse_unimplemented(top, family)?;
        refuse_unimplemented(json, family)?;

        let (is_hybrid, is_qwen4) = (family.is_hybrid(), family == Family::Qwen4);
        let hidden = json.required("hidden_size", size)?;
        let query = json.required("num_attention_heads", size)?;
        let key_value = json.optional("num_key_value_heads", size)?.unwrap_or(query);
        divides(
            ("num_key_value_heads", key_value),
            ("num_attention_heads", query),
        )?;
        let head_size = json.optional("head_dim", size)?.unwrap_or(match family {
            Family::Qwen3 if !has_experts => 128,
            _ if is_hybrid => 256,
            _ => hidden / query,
        });
        let trained_length = json.required("max_position_embeddings", size)?;
        let partial_share = is_hybrid.then_some(if is_qwen4 { 1.0 } else { 0.25 });
        let rope = Rope::parse(json, partial_share, head_size, trained_length)?;

        let count = json.required("num_hidden_layers", small_size)?;
        let streams = is_qwen4.then(|| StreamsConfig::parse(json)).transpose()?;
        let indexer = is_qwen4
            .then(|| IndexerConfig::parse(json, has_experts, 2 * rope.pairs()))
            .transpose()?;
        let mut mixers = mixers(json, family, count, indexer)?;
        if family == Family::SmolLm3 {
            leave_out_rope(json, &mut mixers)?;
        }
        let layers = mixers.into_iter().enumerate().map(|(layer, mixer)| {
            Ok(LayerConfig {
                mixer,
                mlp: mlp(json, family, has_experts, layer)?,
                streams,
                ngrams: None,
            })
        });
        let mut layers = layers.collect::<Result<Vec<_>>>()?;
        if is_qwen4 && has_experts {
            NGramConfig::add_to(json, hidden, &mut layers)?;
        }
        let attention_bias = family != Family::Qwen2 && is_set(json, "attention_bias")?;
        let is_llama = matches!(family, Family::Llama | Family::SmolLm3);
        let tied = top.optional("tie_word_embeddings", flag)?;
        Ok(Self {
            query_key_norm: is_hybrid || family == Family::Qwen3,
            gated_attention: is_hybrid,
            norms_add_one: is_hybrid,
            mlx_adds_one: if is_qwen4 {
                json.optional(SHIFTED_NORMS, flag)?
            } else {
                Some(true)
            },
            gguf_interleaves_rope: is_llama,
            tiled_value_heads: false,
            head_has_own_names: false,
            has_decision_head: false,
            only_decides: false,
            published_with_mtp_head: is_hybrid,
            vocab_size: json.required("vocab_size", size)?,
            context_length: rope
                .context_length(trained_length)
                .min(dual_chunk_limit(json)?),
            hidden,
            epsilon: json.optional("rms_norm_eps", positive)?.unwrap_or(1e-6) as f32,
            tied_embeddings: tied
                .or(json.optional("tie_word_embeddings", flag)?)
                .unwrap_or(family == Family::SmolLm3),
            heads: HeadShape {
                query,
                key_value,
                size: head_size,
                kv: KvFormat::F32,
            },
            rope,
            query_key_value_bias: attention_bias || family == Family::Qwen2,
            attention_output_bias: attention_bias,
            mlp_bias: is_llama && is_set(json, "mlp_bias")?,
            streams,
            indexer,
            layers,
            packing: packing(top)?.or(packing(json)?),
            end_tokens: [end_tokens(top)?, end_tokens(json)?].concat(),
        })
    }

    /// Leaves out norms, biases, gates and routers, and all that Qwen4 adds.
    pub fn weight_count(&self) -> usize {
        let (
            HeadShape {
                query,
                key_value,
                size,
                ..
            },
            tables,
        ) = (self.heads, if self.tied_embeddings { 1 } else { 2 });
        let rows = self.layers.iter().map(|LayerConfig { mixer, mlp, .. }| {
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
    pub fn state_bytes(&self, head: Option<&LayerConfig>) -> (usize, usize) {
        const FLOAT: usize = size_of::<f32>();
        let streams = self.layers[0].stream_count() * self.hidden;
        let (mut fixed, mut per_token) = (streams, 0);
        for layer in self.layers.iter().chain(head) {
            match layer.mixer {
                MixerConfig::Attention { indexer, .. } => {
                    per_token +=
                        2 * self.heads.key_value * self.heads.kv.head_bytes(self.heads.size);
                    if let Some(IndexerConfig { size, sparsity, .. }) = indexer {
                        fixed += (sparsity.group - 1) * size;
                        per_token += (size * FLOAT).div_ceil(sparsity.group);
                    }
                }
                MixerConfig::DeltaNet(net) => {
                    fixed += net.value_width() * net.key_size + (net.taps - 1) * net.channels();
                }
            }
            fixed += layer
                .ngrams
                .as_ref()
                .map_or(0, |own| (own.taps - 1) * own.longest * streams);
        }
        (fixed * FLOAT, per_token)
    }

    /// The last layer's, which an MTP head's is like.
    pub fn last_mlp(&self) -> MlpConfig {
        self.layers[self.layers.len() - 1].mlp
    }
}

/// Qwen2.5-1M's dual chunk attention is ordinary attention up to this many tokens.
fn dual_chunk_limit(json: &Json) -> Result<usize> {
    let limit = json.optional("dual_chunk_attention_config", |settings| {
        let chunk = settings.required("chunk_size", size)?;
        let original = settings.optional("original_max_position_embeddings", size)?;
        Ok(original.map_or(chunk, |original| original.min(chunk)))
    });
    Ok(limit?.unwrap_or(usize::MAX))
}
