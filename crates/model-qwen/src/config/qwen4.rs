//! The parts that Qwen4 adds. What a config leaves out is as in transformers.

use furcate_checkpoint::settings::{end_tokens, size, size_up_to, unsupported};
use furcate_core::json::Json;
use furcate_core::{Error, Result, Token};
use furcate_kernels::Sparsity;

use super::layers::{LayerConfig, MixerConfig, divides, small_size};
use crate::ngram_hash::NGramHash;

/// Several residual streams, which each block reads through a low-rank mixer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamsConfig {
    pub count: usize,
    pub rank: usize,
}

/// What picks the positions that attention sees. It has one key head.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexerConfig {
    pub heads: usize,
    pub size: usize,
    pub sparsity: Sparsity,
}

/// One layer's embeddings of the last few tokens.
#[derive(Clone, Debug)]
pub(crate) struct NGramConfig {
    /// The tokens of the longest n-gram. The shortest has two.
    pub longest: usize,
    /// The tables of each length.
    pub heads: usize,
    /// Of the rows of all tables, side by side.
    pub width: usize,
    pub taps: usize,
    /// No n-gram reaches past it.
    pub end_token: Token,
    pub hash: HashSource,
}

#[derive(Clone, Debug)]
pub(crate) enum HashSource {
    /// From a seed and the least size of a table, unless the checkpoint has tensors for it.
    Derived {
        seed: u64,
        least_rows: u64,
        layers_before: usize,
    },
    Given(NGramHash),
}

impl StreamsConfig {
    pub(super) fn parse(json: &Json) -> Result<Self> {
        let count = json
            .optional("hc_count", |own| size_up_to(own, 64))?
            .unwrap_or(4);
        if count == 1 {
            return Err(unsupported(
                "hc_count = 1",
                "use a model with several residual streams",
            ));
        }
        Ok(Self {
            count,
            rank: json.optional("hc_lowrank", size)?.unwrap_or(320),
        })
    }
}

impl IndexerConfig {
    /// `turned` is the number of dimensions that RoPE turns.
    pub(super) fn parse(json: &Json, has_experts: bool, turned: usize) -> Result<Self> {
        let group = json
            .optional("indexer_compress_ratio", |own| size_up_to(own, 64))?
            .unwrap_or(4);
        let tokens = json.optional("indexer_budget", size)?.unwrap_or(2048);
        divides(
            ("indexer_compress_ratio", group),
            ("indexer_budget", tokens),
        )?;
        let size = json
            .optional("indexer_head_dim", small_size)?
            .unwrap_or(256);
        if size < turned {
            return Err(Error::input(format!(
                "RoPE cannot turn {turned} dimensions, as indexer_head_dim is {size}"
            )));
        }
        let heads = json.optional("indexer_n_heads", small_size)?;
        let heads = heads.unwrap_or(if has_experts { 4 } else { 16 });
        Ok(Self {
            heads,
            size,
            sparsity: Sparsity {
                group,
                budget: tokens / group,
            },
        })
    }
}

impl NGramConfig {
    /// Gives n-gram embeddings to the layers that the config lists.
    pub(super) fn add_to(json: &Json, hidden: usize, layers: &mut [LayerConfig]) -> Result<()> {
        let listed = json.optional("ple_layer_ids", |ids| {
            ids.each(|id| size_up_to(id, layers.len()))
        })?;
        let listed = std::collections::BTreeSet::from_iter(listed.unwrap_or_default());
        for (layers_before, id) in listed.into_iter().enumerate() {
            if let MixerConfig::Attention { .. } = layers[id - 1].mixer {
                let what = format!("ple_layer_ids with the attention layer {id}");
                return Err(unsupported(
                    what,
                    "use a model with n-grams in DeltaNet layers",
                ));
            }
            layers[id - 1].ngrams = Some(Self::parse(json, hidden, layers_before)?);
        }
        Ok(())
    }

    fn parse(json: &Json, hidden: usize, layers_before: usize) -> Result<Self> {
        let number = |key, most, usual| -> Result<usize> {
            Ok(json
                .optional(key, |own| size_up_to(own, most))?
                .unwrap_or(usual))
        };
        let end_token = end_tokens(json)?.first().copied();
        let config = Self {
            longest: number("ngram_size", 8, 3)?,
            heads: number("heads_per_ngram", 64, 8)?,
            width: json.optional("ple_embed_dim", size)?.unwrap_or(hidden),
            taps: number("ple_conv_kernel_size", 64, 4)?,
            end_token: end_token
                .ok_or_else(|| Error::input("n-grams need this field").within("eos_token_id"))?,
            hash: HashSource::Derived {
                seed: json
                    .optional("seed", |own| own.to::<i64>("a whole number"))?
                    .unwrap_or(1234) as u64,
                least_rows: number("ngram_vocab_size_base", 1 << 31, 20_000_000)? as u64,
                layers_before,
            },
        };
        if config.longest == 1 {
            return Err(unsupported(
                "ngram_size = 1",
                "use a model with n-grams of two tokens or more",
            ));
        }
        divides(
            ("the number of n-gram heads", config.tables()),
            ("ple_embed_dim", config.width),
        )?;
        Ok(config)
    }

    pub fn tables(&self) -> usize {
        (self.longest - 1) * self.heads
    }
}
