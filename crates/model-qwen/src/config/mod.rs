//! `config.json`, reduced to what the decoder needs. What it cannot run is refused by name.

mod checks;
mod family;
mod layers;
mod ngram_hash;
mod qwen4;
mod rope;

use std::path::Path;

use furcate_checkpoint::quantization::packing;
use furcate_checkpoint::settings::{end_tokens, flag, is_set, positive, size};
use furcate_checkpoint::{Packing, files};
use furcate_core::json::Json;
use furcate_core::{Error, Result, Token};
use furcate_kernels::{HeadShape, KvFormat};

pub(crate) use self::checks::MAX_COUNT;
use self::checks::{check_divides, small_size};
use self::family::{Architecture, Family, refuse_unimplemented};
pub(crate) use self::layers::{
    AttentionConfig, DeltaNetConfig, ExpertsConfig, LayerConfig, MixerConfig, MlpConfig,
};
use self::layers::{add_ngrams, leave_out_rope, parse_mixers, parse_mlp};
pub(crate) use self::qwen4::{HashSource, IndexerConfig, NGramConfig, NGramHash, StreamsConfig};
use self::rope::Rope;
pub(crate) use self::rope::{RopePosition, RopeTables};

/// The setting by which a user can say whether MLX's converter added one to the norms' weights.
pub(crate) const SHIFTED_NORMS_KEY: &str = "preshifted_norm_weights";

/// The memory of one sequence's state.
pub(crate) struct StateSize {
    pub fixed_bytes: usize,
    pub bytes_per_token: usize,
}

/// A model's shape and features, whichever family and file format it came from.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub vocab_size: usize,
    pub context_length: usize,
    pub hidden_size: usize,
    /// The epsilon of every RMS norm.
    pub epsilon: f32,
    pub tied_embeddings: bool,
    pub heads: HeadShape,
    pub rope: Rope,
    pub qkv_bias: bool,
    pub attention_output_bias: bool,
    pub mlp_bias: bool,
    /// Whether each head's query and key are normed.
    pub qk_norm: bool,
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
    /// Whether a GGUF's MTP head lies under `mtp.`, and not in a last block.
    pub gguf_has_mtp_names: bool,
    /// Whether checkpoints of this kind come with an MTP head.
    pub published_with_mtp_head: bool,
    pub has_decision_head: bool,
    /// Whether it was saved from a class such as `Qwen3Model`, which has no LM head.
    pub is_bare_decoder: bool,
    /// Whether the LM head was left out, as from an embedder, so that no tokens can be predicted.
    pub lacks_lm_head: bool,
    pub streams: Option<StreamsConfig>,
    /// The indexer of every attention layer.
    pub indexer: Option<IndexerConfig>,
    pub layers: Vec<LayerConfig>,
    pub end_tokens: Vec<Token>,
    /// How quantized weights are packed in the safetensors files, if they are.
    pub packing: Option<Packing>,
}

impl Config {
    /// Whether its keys have Qwen2's large bias, with no norm after it.
    pub fn has_large_key_bias(&self) -> bool {
        // Llama may have a bias too, and is the family whose GGUFs interleave RoPE.
        self.qkv_bias && !self.qk_norm && !self.gguf_interleaves_rope
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(files::CONFIG);
        let json = files::read_json(&path)?.ok_or_else(|| files::missing(&path))?;
        Self::parse(&json).map_err(files::in_file(&path))
    }

    /// Reads settings that were put together in the form of `config.json`.
    pub fn from_value(settings: serde_json::Value) -> Result<Self> {
        let json =
            serde_json::from_value(settings).map_err(|error| Error::input(error.to_string()))?;
        Self::parse(&json)
    }

    fn parse(root: &Json) -> Result<Self> {
        let model_type = root.required("model_type", Json::as_str)?;
        // This decision model wraps the whole config of the model that it was trained from.
        if model_type == "jev" {
            return root.required("text_config", Self::parse);
        }
        let architecture = Architecture::from_model_type(model_type)?;
        let family = architecture.family;
        // A vision model has its decoder's settings one level down.
        let json = root.get("text_config").unwrap_or(root);
        refuse_unimplemented(root, family)?;
        refuse_unimplemented(json, family)?;

        let hidden_size = json.required("hidden_size", size)?;
        let heads = parse_heads(json, architecture, hidden_size)?;
        let trained_length = json.required("max_position_embeddings", size)?;
        let default_partial_factor = match family {
            Family::Qwen3Next | Family::Qwen3_5 => Some(0.25),
            Family::Qwen4 => Some(1.0),
            _ => None,
        };
        let mut rope = Rope::parse(
            json,
            default_partial_factor,
            heads.head_size,
            trained_length,
        )?;
        match family {
            Family::Qwen3 => rope.read_sections(json, [24, 20, 20])?,
            Family::Qwen3_5 | Family::Qwen4 => rope.read_sections(json, [11, 11, 10])?,
            _ => {}
        }

        let layer_count = json.required("num_hidden_layers", small_size)?;
        let mut streams = None;
        let mut indexer = None;
        if family == Family::Qwen4 {
            streams = Some(StreamsConfig::parse(json)?);
            indexer = Some(IndexerConfig::parse(
                json,
                architecture.has_experts,
                2 * rope.pairs(),
            )?);
        }
        let mut mixers = parse_mixers(json, family, layer_count, indexer)?;
        if family == Family::SmolLm3 {
            leave_out_rope(json, &mut mixers)?;
        }
        let mut layers = Vec::new();
        for (index, mixer) in mixers.into_iter().enumerate() {
            let mlp = parse_mlp(json, architecture, index)?;
            layers.push(LayerConfig {
                mixer,
                mlp,
                streams,
                ngrams: None,
            });
        }
        if family == Family::Qwen4 && architecture.has_experts {
            add_ngrams(json, hidden_size, &mut layers)?;
        }

        let is_hybrid = family.is_hybrid();
        let is_llama = matches!(family, Family::Llama | Family::SmolLm3);
        let attention_bias = family != Family::Qwen2 && is_set(json, "attention_bias")?;
        let tied_in_root = root.optional("tie_word_embeddings", flag)?;
        let tied_in_text = json.optional("tie_word_embeddings", flag)?;
        let mlx_adds_one = match family {
            Family::Qwen4 => json.optional(SHIFTED_NORMS_KEY, flag)?,
            _ => Some(true),
        };
        Ok(Self {
            vocab_size: json.required("vocab_size", size)?,
            context_length: rope
                .context_length(trained_length)
                .min(dual_chunk_limit(json)?),
            hidden_size,
            epsilon: json.optional("rms_norm_eps", positive)?.unwrap_or(1e-6) as f32,
            tied_embeddings: tied_in_root
                .or(tied_in_text)
                .unwrap_or(family == Family::SmolLm3),
            heads,
            rope,
            qkv_bias: attention_bias || family == Family::Qwen2,
            attention_output_bias: attention_bias,
            mlp_bias: is_llama && is_set(json, "mlp_bias")?,
            qk_norm: is_hybrid || family == Family::Qwen3,
            gated_attention: is_hybrid,
            norms_add_one: is_hybrid,
            mlx_adds_one,
            gguf_interleaves_rope: is_llama,
            tiled_value_heads: false,
            gguf_has_mtp_names: false,
            published_with_mtp_head: is_hybrid,
            has_decision_head: false,
            is_bare_decoder: is_bare_decoder(root),
            lacks_lm_head: false,
            streams,
            indexer,
            layers,
            packing: packing(root)?.or(packing(json)?),
            end_tokens: [end_tokens(root)?, end_tokens(json)?].concat(),
        })
    }

    /// How many residual streams lie side by side in a hidden row.
    pub fn stream_count(&self) -> usize {
        self.streams.map_or(1, |streams| streams.count)
    }

    /// About how many weights the model has. This leaves out norms, biases, gates and routers, and
    /// all that Qwen4 adds.
    pub fn weight_count(&self) -> usize {
        // Every matrix has the hidden size on one side, so this sums their other sides.
        let mut rows = if self.tied_embeddings {
            self.vocab_size
        } else {
            2 * self.vocab_size
        };
        for layer in &self.layers {
            rows += match layer.mixer {
                MixerConfig::Attention(_) => {
                    2 * (self.heads.query_heads + self.heads.kv_heads) * self.heads.head_size
                }
                MixerConfig::DeltaNet(net) => net.channels() + 2 * net.value_width(),
            };
            let mlp_width = match layer.mlp {
                MlpConfig::Dense { width } => width,
                MlpConfig::Experts(experts) => {
                    experts.count * experts.width + experts.shared_width.unwrap_or(0)
                }
            };
            // An MLP has a gate, an up and a down projection.
            rows += 3 * mlp_width;
        }
        rows.saturating_mul(self.hidden_size)
    }

    /// The size of a state, with the MTP head's layer if one is loaded.
    pub fn state_size(&self, mtp_layer: Option<&LayerConfig>) -> StateSize {
        const FLOAT_BYTES: usize = size_of::<f32>();
        let hidden_width = self.stream_count() * self.hidden_size;
        // A state keeps its last token's hidden row.
        let mut fixed_floats = hidden_width;
        let mut bytes_per_token = 0;
        for layer in self.layers.iter().chain(mtp_layer) {
            match layer.mixer {
                MixerConfig::Attention(attention) => {
                    bytes_per_token += 2
                        * self.heads.kv_heads
                        * self.heads.kv_format.head_bytes(self.heads.head_size);
                    if let Some(indexer) = attention.indexer {
                        let group = indexer.sparsity.group;
                        fixed_floats += (group - 1) * indexer.head_size;
                        bytes_per_token += (indexer.head_size * FLOAT_BYTES).div_ceil(group);
                    }
                }
                MixerConfig::DeltaNet(net) => {
                    fixed_floats +=
                        net.value_width() * net.key_size + (net.taps - 1) * net.channels();
                }
            }
            if let Some(ngrams) = &layer.ngrams {
                fixed_floats += (ngrams.taps - 1) * ngrams.max_length * hidden_width;
            }
        }
        StateSize {
            fixed_bytes: fixed_floats * FLOAT_BYTES,
            bytes_per_token,
        }
    }

    /// The last layer's MLP. An MTP head has one of the same shape.
    pub fn last_mlp(&self) -> MlpConfig {
        self.layers[self.layers.len() - 1].mlp
    }
}

fn is_bare_decoder(root: &Json) -> bool {
    let classes = root
        .get("architectures")
        .and_then(|list| list.each(Json::as_str).ok());
    classes
        .unwrap_or_default()
        .iter()
        .any(|class| class.ends_with("Model"))
}

fn parse_heads(json: &Json, architecture: Architecture, hidden_size: usize) -> Result<HeadShape> {
    let query_heads = json.required("num_attention_heads", size)?;
    let kv_heads = json
        .optional("num_key_value_heads", size)?
        .unwrap_or(query_heads);
    check_divides(
        "num_key_value_heads",
        kv_heads,
        "num_attention_heads",
        query_heads,
    )?;
    // These are transformers' defaults for each family.
    let default_size = match architecture.family {
        Family::Qwen3 if !architecture.has_experts => 128,
        family if family.is_hybrid() => 256,
        _ => hidden_size / query_heads,
    };
    Ok(HeadShape {
        query_heads,
        kv_heads,
        head_size: json.optional("head_dim", size)?.unwrap_or(default_size),
        // The load options set this later.
        kv_format: KvFormat::F32,
    })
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
