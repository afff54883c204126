//! The multi-token-prediction head: one more block, which takes a hidden row and the token after
//! it, and predicts the token after that.

use furcate_core::{Result, Token};
use furcate_kernels::Selected;

use super::layer::Layer;
use super::linear::Linear;
use super::loader::Loader;
use super::storage::Storage;
use crate::config::{Config, MixerConfig};
use crate::head::HeadSource;

/// A larger reduced vocabulary is most of a draft's cost, and is held in 4 bits.
const MOST_PRECISE_ROWS: usize = 16_384;

pub(super) struct MtpHead<S: Storage> {
    pub embedding_norm: S::Values,
    pub hidden_norm: S::Values,
    pub join: Linear<S>,
    pub block: Layer<S>,
    pub norm: S::Values,
    /// The commonest tokens, in ascending order, and their output rows.
    pub reduced: Option<(Vec<Token>, S::Matrix)>,
}

impl<S: Storage> MtpHead<S> {
    pub fn load(loader: &mut Loader<S>, output: &str, source: &HeadSource) -> Result<Self> {
        let &Config { hidden, vocab_size, .. } = loader.config();
        let reduced = source.vocabulary.clone().map(|tokens| {
            let (all, rows) = (
                loader.weights(output, &[vocab_size, hidden])?,
                Vec::from_iter(tokens.iter().map(|&token| token as usize)),
            );
            let all = if rows.len() > MOST_PRECISE_ROWS { all.quantized(4) } else { all };
            Ok((tokens, loader.pack(&Selected(&all, &rows), None)?))
        });
        Ok(Self {
            reduced: reduced.transpose()?,
            join: loader.linear("mtp.fc", [hidden, 2 * hidden], false)?,
            embedding_norm: loader.norm("mtp.pre_fc_norm_embedding", hidden)?,
            hidden_norm: loader.norm("mtp.pre_fc_norm_hidden", hidden)?,
            block: Layer::load(loader, "mtp.layers.0", &(MixerConfig::ATTENTION, source.mlp))?,
            norm: loader.norm("mtp.norm", hidden)?,
        })
    }
}
