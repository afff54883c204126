//! Decides which MTP head is loaded: the checkpoint's own, one from a file, or none.

use furcate_checkpoint::{Dialect, Tensors, files};
use furcate_core::{Error, ErrorKind, Result, Token, Tokenizer};

use super::fitted::FittedHeadInfo;
use super::vocabulary::{DEFAULT_SIZE, commonest_of_each_script};
use crate::config::{Config, LayerConfig, MlpConfig};
use crate::gguf;
use crate::options::{DraftHead, LoadOptions};
use crate::tensor_names::MTP_PREFIX;

/// What to tell the user when a tensor of a head is missing or misshapen.
pub(crate) const WRONG_HEAD_REMEDY: &str = "the MTP head must be made for this model";

/// Where an MTP head's weights are, and how to read them.
pub(crate) struct MtpSource {
    /// `None` if the head is among the checkpoint's tensors.
    pub file: Option<Tensors>,
    /// The tokens that it drafts from, in ascending order. `None` is the whole vocabulary.
    pub vocabulary: Option<Vec<Token>>,
    pub layer: LayerConfig,
    pub norms: MtpNorms,
}

/// A hybrid's norms multiply by one plus their weight. This says whether a head's stored weights
/// include that one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MtpNorms {
    Bare,
    IncludeOne,
    /// Only the norms inside its layer include it, as in Ollama's files with `mtp.*` tensors.
    LayerIncludesOne,
    /// Converters differ, and the file does not say which made it. Both forms are tried.
    Unknown,
}

impl MtpSource {
    /// Opens the head's own file, if the options name one. This needs no model, so that a bad file
    /// can be refused before a long download.
    pub fn open_file(options: &LoadOptions) -> Result<Option<Tensors>> {
        if options.draft_vocabulary == Some(0) {
            return Err(Error::input("must be 1 or more").within("draft_vocabulary"));
        }
        match &options.draft_head {
            DraftHead::File(path) if files::starts_as_gguf(path) => {
                gguf::open_mtp_head(path).map(Some)
            }
            DraftHead::File(path) => Tensors::open_under(path, MTP_PREFIX).map(Some),
            _ => Ok(None),
        }
    }

    /// Whether the options ask for a head. It is an error if they insist on one that is not there.
    pub fn is_wanted(
        model_name: &str,
        config: &Config,
        tensors: &Tensors,
        options: &LoadOptions,
    ) -> Result<bool> {
        // A config is no guide, because it keeps `mtp_num_hidden_layers` when the head is stripped.
        let checkpoint_has_head = if tensors.is_random() {
            config.published_with_mtp_head
        } else {
            tensors.names().any(|name| name.starts_with(MTP_PREFIX))
        };
        match options.draft_head {
            DraftHead::Off => Ok(false),
            DraftHead::Auto => Ok(checkpoint_has_head),
            DraftHead::Own if !checkpoint_has_head => Err(missing_head(model_name)),
            DraftHead::Own | DraftHead::File(_) => Ok(true),
        }
    }

    /// A head that furcate fitted. It has one residual stream and a dense MLP, whatever the model has.
    pub fn fitted(file: Option<Tensors>, info: FittedHeadInfo, options: &LoadOptions) -> Self {
        let mut vocabulary = info.vocabulary;
        vocabulary.truncate(options.draft_vocabulary.unwrap_or(usize::MAX));
        vocabulary.sort_unstable();
        let mlp = MlpConfig::Dense {
            width: info.mlp_width,
        };
        Self {
            file,
            vocabulary: Some(vocabulary),
            layer: LayerConfig::attention(mlp, None, None),
            norms: MtpNorms::IncludeOne,
        }
    }

    /// A head that was trained with the model. `model_dialect` is that of the model's own files.
    pub fn published(
        file: Option<Tensors>,
        config: &Config,
        model_dialect: Dialect,
        tokenizer: &Tokenizer,
        options: &LoadOptions,
    ) -> Self {
        let norms = match (&file, model_dialect) {
            _ if !config.norms_add_one => MtpNorms::Bare,
            (Some(file), _) if file.dialect == Dialect::Gguf => MtpNorms::IncludeOne,
            (Some(_), _) | (None, Dialect::Mlx) => MtpNorms::Unknown,
            (None, Dialect::Gguf) if config.gguf_has_mtp_names => MtpNorms::LayerIncludesOne,
            (None, Dialect::Gguf) => MtpNorms::IncludeOne,
            (None, Dialect::Transformers) => MtpNorms::Bare,
        };
        let vocabulary = match options.draft_vocabulary {
            Some(size) if size < config.vocab_size => Some((0..size as Token).collect()),
            None if DEFAULT_SIZE < config.vocab_size => Some(commonest_of_each_script(
                tokenizer,
                config.vocab_size,
                DEFAULT_SIZE,
            )),
            _ => None,
        };
        let layer = LayerConfig::attention(config.last_mlp(), config.streams, config.indexer);
        Self {
            file,
            vocabulary,
            layer,
            norms,
        }
    }
}

pub(crate) fn missing_head(model_name: &str) -> Error {
    let message =
        format!("{model_name} has no MTP head; use the drafter lookup, or name a head's file");
    Error::new(ErrorKind::Checkpoint, message)
}
