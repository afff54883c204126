use furcate_core::Result;

use super::layer::Layer;
use super::loader::Loader;
use super::mtp_head::MtpHead;
use super::residual::{Inlet, LAST};
use super::storage::Storage;

pub(crate) const EMBEDDING: &str = "embed_tokens.weight";

pub(super) struct Weights<S: Storage> {
    pub embedding: S::Matrix,
    pub layers: Vec<Layer<S>>,
    pub outlet: Inlet<S>,
    /// `None` if the embedding serves.
    pub output: Option<S::Matrix>,
    pub mtp_head: Option<MtpHead<S>>,
}

impl<S: Storage> Weights<S> {
    pub fn load(loader: &mut Loader<S>) -> Result<Self> {
        let config = loader.config();
        let shape = [config.vocab_size, config.hidden];
        let layers = config.layers.iter().enumerate();
        let layers =
            layers.map(|(index, kinds)| Layer::load(loader, &format!("layers.{index}"), kinds));
        let layers = layers.collect::<Result<_>>()?;
        let embedding = loader.matrix(EMBEDDING, shape)?;
        let own = loader.has_own_output()?.then_some("lm_head.weight");
        Ok(Self {
            layers,
            embedding,
            outlet: Inlet::load(loader, "", LAST, config.streams)?,
            output: own.map(|name| loader.matrix(name, shape)).transpose()?,
            mtp_head: Self::load_head(loader)?,
        })
    }

    pub fn load_head(loader: &mut Loader<S>) -> Result<Option<MtpHead<S>>> {
        let output = if loader.has_own_output()? {
            "lm_head.weight"
        } else {
            EMBEDDING
        };
        loader
            .head()
            .map(|head| MtpHead::load(loader, output, head))
            .transpose()
    }

    /// The projection onto the vocabulary.
    pub fn output(&self) -> &S::Matrix {
        self.output.as_ref().unwrap_or(&self.embedding)
    }
}
