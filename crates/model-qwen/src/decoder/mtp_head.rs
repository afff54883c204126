//! The multi-token-prediction head: one more layer, which takes a hidden row and the token after
//! it, and predicts the token after that.

use furcate_core::{Result, Token};
use furcate_kernels::{Dims, Kernels, List, Rows, SelectedRows};

use super::context::{Context, MixerOutput};
use super::layer::Layer;
use super::linear::{LinearSpec, Projector};
use super::load::{Linear, Loader, Storage};
use super::residual::{NormSite, PreNorm, Residual};
use super::state::LayerState;
use crate::tensor_names::{MTP_LAYER_PREFIX, MTP_PREFIX};

/// With more rows than this, a reduced LM head is most of a draft's cost, and is quantized to 4 bits.
const MAX_UNQUANTIZED_ROWS: usize = 16_384;

pub(super) struct MtpHead<S: Storage> {
    embedding_norm: S::Values,
    /// A row for each of the head's residual streams.
    hidden_norm: S::Values,
    input: InputProjection<S>,
    pub layer: Layer<S>,
    pub final_norm: PreNorm<S>,
    /// Without it, the head uses the model's whole LM head.
    pub reduced_lm_head: Option<ReducedLmHead<S>>,
}

/// Projects an embedding and a hidden row to one input row.
enum InputProjection<S: Storage> {
    /// One matrix, whose input is the two side by side.
    Concatenated(Linear<S>),
    /// A matrix for each, whose outputs are summed.
    Separate {
        embedding: Linear<S>,
        hidden: Linear<S>,
    },
}

/// The rows of the model's LM head for the commonest tokens.
pub(super) struct ReducedLmHead<S: Storage> {
    /// In ascending order.
    pub tokens: Vec<Token>,
    pub matrix: S::Matrix,
}

impl<K: Kernels> MtpHead<K> {
    pub fn stream_count(&self) -> usize {
        let [streams, _] = self.hidden_norm.dims();
        streams
    }

    /// `embedded` has each token's embedding once for each stream, and `hidden` the final row before
    /// each token. The output has the head's own final rows for `output_rows`.
    pub fn forward(
        &self,
        context: &Context<K>,
        embedded: Rows<K>,
        hidden: Rows<K>,
        output_rows: &[usize],
        past: List<LayerState<K>>,
    ) -> Result<MixerOutput<K>> {
        let kernels = context.kernels;
        let hidden_size = context.config.hidden_size;
        // Each stream is projected together with the embedding, in a row of its own.
        let embedded = context.rms_norm(embedded, &self.embedding_norm);
        let hidden = kernels.reshape(context.rms_norm(hidden, &self.hidden_norm), hidden_size);
        let x = self.input.forward(&context.projector, embedded, hidden);
        let x = kernels.reshape(x, self.stream_count() * hidden_size);

        let output = self
            .layer
            .forward(context, Residual::new(x), output_rows, past)?;
        let rows = output.residual.map(|residual| {
            self.final_norm
                .final_rows(kernels, residual, context.config.epsilon)
        });
        Ok(MixerOutput {
            rows,
            kept: output.kept,
        })
    }
}

impl<K: Kernels> InputProjection<K> {
    fn forward(
        &self,
        projector: &Projector<K>,
        embedded: Rows<K>,
        hidden_rows: Rows<K>,
    ) -> Rows<K> {
        let kernels = projector.kernels;
        match self {
            Self::Concatenated(linear) => {
                linear.forward(projector, &kernels.concat_columns(embedded, hidden_rows))
            }
            Self::Separate { embedding, hidden } => kernels.add(
                embedding.forward(projector, &embedded),
                hidden.forward(projector, &hidden_rows),
            ),
        }
    }
}

impl<S: Storage> MtpHead<S> {
    /// `None` if the sources have no head.
    pub fn load(loader: &mut Loader<S>) -> Result<Option<Self>> {
        let Some(source) = &loader.reader.sources.mtp else {
            return Ok(None);
        };
        let hidden_size = loader.config().hidden_size;
        let reduced_lm_head = match &source.vocabulary {
            Some(tokens) => Some(ReducedLmHead::load(loader, tokens)?),
            None => None,
        };
        let spec = |name, inputs| LinearSpec::new("mtp", name, hidden_size, inputs);
        let input = if loader.reader.has("mtp.fc_hidden.weight") {
            InputProjection::Separate {
                embedding: loader.linear(&spec("fc_embedding", hidden_size))?,
                hidden: loader.linear(&spec("fc_hidden", hidden_size))?,
            }
        } else {
            InputProjection::Concatenated(loader.linear(&spec("fc", 2 * hidden_size))?)
        };
        Ok(Some(Self {
            reduced_lm_head,
            input,
            embedding_norm: loader.norm("mtp.pre_fc_norm_embedding", hidden_size)?,
            hidden_norm: loader
                .stream_norm("mtp.pre_fc_norm_hidden", source.layer.stream_count())?,
            layer: Layer::load(loader, MTP_LAYER_PREFIX, &source.layer)?,
            final_norm: PreNorm::load(loader, MTP_PREFIX, NormSite::LmHead, source.layer.streams)?,
        }))
    }
}

impl<S: Storage> ReducedLmHead<S> {
    fn load(loader: &mut Loader<S>, tokens: &[Token]) -> Result<Self> {
        let name = loader.reader.lm_head_name()?;
        let mut lm_head = loader.reader.vocabulary_matrix(name)?;
        if tokens.len() > MAX_UNQUANTIZED_ROWS {
            lm_head = lm_head.quantized(4, loader.reader.sources.has_integer_matmuls);
        }
        let rows: Vec<usize> = tokens.iter().map(|&token| token as usize).collect();
        let matrix = loader.store_matrix(
            &SelectedRows {
                matrix: &lm_head,
                rows: &rows,
            },
            None,
        )?;
        Ok(Self {
            tokens: tokens.to_vec(),
            matrix,
        })
    }
}
