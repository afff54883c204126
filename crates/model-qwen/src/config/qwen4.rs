//! The parts that Qwen4 adds: several residual streams, an indexer, and n-gram embeddings.
//!
//! A setting that a config leaves out has the same default as in transformers.

use furcate_checkpoint::settings::{end_tokens, size, unsupported};
use furcate_core::json::Json;
use furcate_core::{Error, Result, Token};
use furcate_kernels::Sparsity;

use super::checks::{MAX_COUNT, check_divides, size_or};

/// The most streams, positions of a group, n-gram heads or taps. Published models have far fewer.
const MAX_SMALL_COUNT: usize = 64;
const MAX_NGRAM_LENGTH: usize = 8;
const MAX_NGRAM_HEAD_ROWS: usize = 1 << 31;

/// Several residual streams ("hyper-connections"), which each block reads through a low-rank mixer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamsConfig {
    pub count: usize,
    pub rank: usize,
}

/// The indexer picks the groups of positions that a query attends to. It has one key head.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexerConfig {
    pub query_heads: usize,
    pub head_size: usize,
    pub sparsity: Sparsity,
}

/// One layer's embeddings of the last few tokens.
#[derive(Clone, Debug)]
pub(crate) struct NGramConfig {
    /// The tokens of the longest n-gram. The shortest has two.
    pub max_length: usize,
    /// Each head hashes an n-gram to one row of its own part of the table.
    pub heads_per_length: usize,
    /// The width of all heads' rows, side by side.
    pub width: usize,
    /// The kernel size of the convolution over the embeddings.
    pub taps: usize,
    /// No n-gram reaches back past this token.
    pub end_token: Token,
    pub hash: HashSource,
}

/// Where the constants of a layer's n-gram hash come from.
#[derive(Clone, Debug)]
pub(crate) enum HashSource {
    /// They are computed, unless the checkpoint has tensors for them.
    Derived(HashSeed),
    /// A GGUF lists them in its metadata.
    Given(NGramHash),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HashSeed {
    pub seed: u64,
    /// The fewest rows that a head has.
    pub min_rows: u64,
    /// How many earlier layers have n-grams.
    pub layers_before: usize,
}

/// The constants that map an n-gram to rows of the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NGramHash {
    /// One for the current token, and one for each token before it.
    pub multipliers: Vec<i64>,
    /// Each head's number of rows. The heads of the shortest n-grams come first.
    pub sizes: Vec<i64>,
    /// Each head's first row.
    pub offsets: Vec<i64>,
}

impl StreamsConfig {
    pub(super) fn parse(json: &Json) -> Result<Self> {
        let count = size_or(json, "hc_count", MAX_SMALL_COUNT, 4)?;
        if count == 1 {
            return Err(unsupported(
                "hc_count = 1",
                "use a model with several residual streams",
            ));
        }
        let rank = json.optional("hc_lowrank", size)?.unwrap_or(320);
        Ok(Self { count, rank })
    }
}

impl IndexerConfig {
    /// `rotary_dims` is how many of a head's dimensions RoPE rotates.
    pub(super) fn parse(json: &Json, has_experts: bool, rotary_dims: usize) -> Result<Self> {
        let group = size_or(json, "indexer_compress_ratio", MAX_SMALL_COUNT, 4)?;
        let token_budget = json.optional("indexer_budget", size)?.unwrap_or(2048);
        check_divides(
            "indexer_compress_ratio",
            group,
            "indexer_budget",
            token_budget,
        )?;
        let head_size = size_or(json, "indexer_head_dim", MAX_COUNT, 256)?;
        if head_size < rotary_dims {
            return Err(Error::input(format!(
                "RoPE cannot turn {rotary_dims} dimensions, as indexer_head_dim is {head_size}"
            )));
        }
        let default_heads = if has_experts { 4 } else { 16 };
        Ok(Self {
            query_heads: size_or(json, "indexer_n_heads", MAX_COUNT, default_heads)?,
            head_size,
            sparsity: Sparsity {
                group,
                budget: token_budget / group,
            },
        })
    }
}

impl NGramConfig {
    pub(super) fn parse(json: &Json, hidden_size: usize, layers_before: usize) -> Result<Self> {
        let end_token = end_tokens(json)?.first().copied();
        let max_length = size_or(json, "ngram_size", MAX_NGRAM_LENGTH, 3)?;
        let heads_per_length = size_or(json, "heads_per_ngram", MAX_SMALL_COUNT, 8)?;
        let width = json.optional("ple_embed_dim", size)?.unwrap_or(hidden_size);
        let taps = size_or(json, "ple_conv_kernel_size", MAX_SMALL_COUNT, 4)?;
        let Some(end_token) = end_token else {
            return Err(Error::input("n-grams need this field").within("eos_token_id"));
        };
        let seed = json.optional("seed", |seed| seed.to::<i64>("a whole number"))?;
        let min_rows = size_or(
            json,
            "ngram_vocab_size_base",
            MAX_NGRAM_HEAD_ROWS,
            20_000_000,
        )?;
        if max_length == 1 {
            return Err(unsupported(
                "ngram_size = 1",
                "use a model with n-grams of two tokens or more",
            ));
        }
        let hash = HashSource::Derived(HashSeed {
            seed: seed.unwrap_or(1234) as u64,
            min_rows: min_rows as u64,
            layers_before,
        });
        let config = Self {
            max_length,
            heads_per_length,
            width,
            taps,
            end_token,
            hash,
        };
        check_divides(
            "the number of n-gram heads",
            config.head_count(),
            "ple_embed_dim",
            width,
        )?;
        Ok(config)
    }

    /// The heads of all lengths together.
    pub fn head_count(&self) -> usize {
        (self.max_length - 1) * self.heads_per_length
    }
}
