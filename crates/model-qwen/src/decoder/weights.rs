//! All the weights of a model, or of one of its stages.

use std::ops::Range;

use furcate_core::Result;

use super::layer::Layer;
use super::load::{Loader, Storage};
use super::mtp_head::MtpHead;
use super::residual::{NormSite, PreNorm};
use crate::tensor_names::{EMBEDDING, LM_HEAD};

pub(super) struct Weights<S: Storage> {
    /// A stage has it only if it needs it.
    embedding: Option<S::Matrix>,
    /// Which of the model's layers `layers` are.
    pub range: Range<usize>,
    pub layers: Vec<Layer<S>>,
    pub final_norm: PreNorm<S>,
    /// `None` if the LM head is tied to the embedding, or on a later stage.
    untied_lm_head: Option<S::Matrix>,
    pub mtp_head: Option<MtpHead<S>>,
}

impl<S: Storage> Weights<S> {
    pub fn load(loader: &mut Loader<S>) -> Result<Self> {
        let config = loader.config();
        let sources = loader.reader.sources;
        let range = sources.layers.clone();
        let mut layers = Vec::new();
        for index in range.clone() {
            layers.push(Layer::load(
                loader,
                &format!("layers.{index}."),
                &config.layers[index],
            )?);
        }
        let is_last = sources.has_last_layer();
        let is_untied = loader.reader.has_untied_lm_head()?;
        let needs_embedding = range.start == 0 || (is_last && !is_untied) || sources.mtp.is_some();
        let embedding = needs_embedding.then(|| loader.vocabulary_matrix(EMBEDDING));
        Ok(Self {
            embedding: embedding.transpose()?,
            range,
            layers,
            final_norm: PreNorm::load(loader, "", NormSite::LmHead, config.streams)?,
            untied_lm_head: if is_last && is_untied {
                Some(loader.vocabulary_matrix(LM_HEAD)?)
            } else {
                None
            },
            mtp_head: MtpHead::load(loader)?,
        })
    }

    pub fn embedding(&self) -> &S::Matrix {
        self.embedding
            .as_ref()
            .expect("each stage that uses it has it")
    }

    /// The projection onto the vocabulary.
    pub fn lm_head(&self) -> &S::Matrix {
        self.untied_lm_head
            .as_ref()
            .unwrap_or_else(|| self.embedding())
    }
}
