//! All the weights of a model.

use furcate_core::Result;

use super::layer::Layer;
use super::load::{Loader, Storage};
use super::mtp_head::MtpHead;
use super::residual::{NormSite, PreNorm};
use crate::tensor_names::{EMBEDDING, LM_HEAD};

pub(super) struct Weights<S: Storage> {
    pub embedding: S::Matrix,
    pub layers: Vec<Layer<S>>,
    pub final_norm: PreNorm<S>,
    /// `None` if the LM head is tied to the embedding.
    untied_lm_head: Option<S::Matrix>,
    pub mtp_head: Option<MtpHead<S>>,
}

impl<S: Storage> Weights<S> {
    pub fn load(loader: &mut Loader<S>) -> Result<Self> {
        let config = loader.config();
        let mut layers = Vec::new();
        for (index, layer) in config.layers.iter().enumerate() {
            layers.push(Layer::load(loader, &format!("layers.{index}."), layer)?);
        }
        let embedding = loader.vocabulary_matrix(EMBEDDING)?;
        let is_untied = loader.reader.has_untied_lm_head()?;
        Ok(Self {
            embedding,
            layers,
            final_norm: PreNorm::load(loader, "", NormSite::LmHead, config.streams)?,
            untied_lm_head: if is_untied {
                Some(loader.vocabulary_matrix(LM_HEAD)?)
            } else {
                None
            },
            mtp_head: MtpHead::load(loader)?,
        })
    }

    /// The projection onto the vocabulary.
    pub fn lm_head(&self) -> &S::Matrix {
        self.untied_lm_head.as_ref().unwrap_or(&self.embedding)
    }
}
