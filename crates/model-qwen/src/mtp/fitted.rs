//! What the file of a fitted MTP head says of itself, as JSON in its safetensors metadata. Its
//! tensors have the names of Qwen's own head, with a dense MLP, and its norms add nothing.

use std::path::Path;

use furcate_checkpoint::files::damaged;
use furcate_checkpoint::safetensors_metadata;
use furcate_core::{Result, Token};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const METADATA_KEY: &str = "furcate-mtp";
pub(crate) const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FittedHeadInfo {
    pub version: u64,
    /// The name of the model that it was fitted on, for messages.
    pub model: String,
    /// Identifies the weights of that model.
    pub fingerprint: String,
    pub mlp_width: usize,
    /// How far the fit has come. Only the fit reads it.
    pub progress: Value,
    /// The tokens that the head chooses among, commonest first.
    pub vocabulary: Vec<Token>,
}

impl FittedHeadInfo {
    /// `None` for a head that furcate did not fit.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(json) = safetensors_metadata(path, METADATA_KEY)? else {
            return Ok(None);
        };
        let damaged_json =
            |error| damaged(path, format!("the head is damaged ({error}); fit it again"));
        let json: Value = serde_json::from_str(&json).map_err(damaged_json)?;
        if json["version"] != FORMAT_VERSION {
            let cause = format!(
                "the head has format version {}, and this furcate reads {FORMAT_VERSION}; \
                 upgrade furcate",
                json["version"]
            );
            return Err(damaged(path, cause));
        }
        serde_json::from_value(json).map_err(damaged_json)
    }

    /// Refuses any other model than the one that the head was fitted on.
    pub fn check(&self, path: &Path, fingerprint: &str, vocab_size: usize) -> Result<()> {
        if self.fingerprint != fingerprint {
            let cause = format!(
                "the head was fitted on other weights, those of {}; \
                 use that model and its adapter, or fit a head to this one",
                self.model
            );
            return Err(damaged(path, cause));
        }
        let is_token = |&token: &Token| (token as usize) < vocab_size;
        if self.vocabulary.is_empty() || !self.vocabulary.iter().all(is_token) {
            return Err(damaged(
                path,
                "the head's vocabulary is damaged; fit it again",
            ));
        }
        Ok(())
    }
}
