//! The multi-token-prediction head: one more block, which takes a hidden row and the token after
//! it, and predicts the token after that.

use furcate_core::{Result, Token};
use furcate_kernels::{Kernels, Rows, Selected};

use super::layer::Layer;
use super::linear::Linear;
use super::loader::Loader;
use super::residual::{Inlet, LAST};
use super::storage::Storage;
use crate::config::Config;
use crate::head::{HeadSource, PREFIX};

/// A larger reduced vocabulary is most of a draft's cost, and is held in 4 bits.
const MOST_PRECISE_ROWS: usize = 16_384;

pub(super) struct MtpHead<S: Storage> {
    pub embedding_norm: S::Values,
    /// A row for each of its residual streams.
    pub hidden_norm: S::Values,
    pub join: Join<S>,
    pub block: Layer<S>,
    pub outlet: Inlet<S>,
    /// The commonest tokens, in ascending order, and their output rows.
    pub reduced: Option<(Vec<Token>, S::Matrix)>,
}

/// Projects an embedding and a hidden row to their sum.
pub(super) enum Join<S: Storage> {
    SideBySide(Linear<S>),
    Apart([Linear<S>; 2]),
}

impl<K: Kernels> Join<K> {
    pub fn apply(&self, kernels: &K, halves: [Rows<K>; 2]) -> Rows<K> {
        match self {
            Self::SideBySide(both) => both.apply(kernels, &kernels.join(halves)),
            Self::Apart([embedding, hidden]) => kernels.add(
                embedding.apply(kernels, &halves[0]),
                hidden.apply(kernels, &halves[1]),
            ),
        }
    }
}

impl<S: Storage> MtpHead<S> {
    pub fn load(loader: &mut Loader<S>, output: &str, source: &HeadSource) -> Result<Self> {
        let &Config {
            hidden, vocab_size, ..
        } = loader.config();
        let reduced = source.vocabulary.clone().map(|tokens| {
            let (all, rows) = (
                loader.weights(output, &[vocab_size, hidden])?,
                Vec::from_iter(tokens.iter().map(|&token| token as usize)),
            );
            let all = if rows.len() > MOST_PRECISE_ROWS {
                all.quantized(4, loader.sources.has_integer_matmuls)
            } else {
                all
            };
            Ok((tokens, loader.pack(&Selected(&all, &rows), None)?))
        });
        let (reduced, is_apart) = (reduced.transpose()?, loader.has("mtp.fc_hidden.weight"));
        let mut linear = |module, halves| loader.linear(module, [hidden, halves * hidden], false);
        Ok(Self {
            reduced,
            join: match is_apart {
                true => Join::Apart([linear("mtp.fc_embedding", 1)?, linear("mtp.fc_hidden", 1)?]),
                false => Join::SideBySide(linear("mtp.fc", 2)?),
            },
            embedding_norm: loader.norm("mtp.pre_fc_norm_embedding", hidden)?,
            hidden_norm: loader
                .stream_norm("mtp.pre_fc_norm_hidden", source.block.stream_count())?,
            block: Layer::load(loader, "mtp.layers.0", &source.block)?,
            outlet: Inlet::load(loader, PREFIX, LAST, source.block.streams)?,
        })
    }
}
