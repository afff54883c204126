//! Where the multi-token-prediction head comes from.

use furcate_checkpoint::{Dialect, Tensors, files};
use furcate_core::{Error, ErrorKind, Result, Token, Tokenizer};

use crate::config::{Config, LayerConfig, MlpConfig};
use crate::draft_vocabulary::{USUAL_SIZE, of_all_scripts};
use crate::fitted::Description;
use crate::gguf;
use crate::options::{DraftHead, LoadOptions};

/// The start of the names of a head's tensors.
pub(crate) const PREFIX: &str = "mtp.";
/// For a tensor of a head that is missing or misshapen.
pub(crate) const REMEDY: &str = "the MTP head must be made for this model";

pub(crate) struct HeadSource {
    /// `None` if the head is among the checkpoint's tensors.
    pub file: Option<Tensors>,
    /// The tokens that it chooses among, in ascending order, unless it has all.
    pub vocabulary: Option<Vec<Token>>,
    pub block: LayerConfig,
    pub norms: HeadNorms,
}

/// Whether a head's norms hold the one that a hybrid otherwise adds to them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HeadNorms {
    Bare,
    HoldOne,
    /// Those of its block do and the others do not, as in Ollama's files with `mtp.*` tensors.
    BlockHoldsOne,
    /// Converters differ, and a file does not say which made it. Both forms are tried.
    Unknown,
}

impl HeadSource {
    /// Opens a head's own file. That can be refused before a long download.
    pub fn open_file(options: &LoadOptions) -> Result<Option<Tensors>> {
        if options.draft_vocabulary == Some(0) {
            return Err(Error::input("must be 1 or more").within("draft_vocabulary"));
        }
        match &options.draft_head {
            DraftHead::File(path) if files::starts_as_gguf(path) => gguf::open_head(path).map(Some),
            DraftHead::File(path) => Tensors::open_under(path, PREFIX).map(Some),
            _ => Ok(None),
        }
    }

    pub fn choose(
        model: &str,
        (config, tensors, tokenizer): (&Config, &Tensors, &Tokenizer),
        fingerprint: impl FnOnce() -> Result<String>,
        file: Option<Tensors>,
        options: &LoadOptions,
    ) -> Result<Option<Self>> {
        // The config is no guide: it keeps `mtp_num_hidden_layers` when the head is stripped.
        let has_own = match tensors.is_random() {
            true => config.published_with_mtp_head,
            false => tensors.names().any(|name| name.starts_with(PREFIX)),
        };
        match (&options.draft_head, has_own) {
            (DraftHead::Off, _) | (DraftHead::Auto, false) => return Ok(None),
            (DraftHead::Own, false) => return Err(missing_head(model)),
            _ => {}
        }
        let most = options.draft_vocabulary.unwrap_or(usize::MAX);
        if let DraftHead::File(path) = &options.draft_head
            && !files::starts_as_gguf(path)
            && let Some(fitted) = Description::read(path)?
        {
            fitted.check(path, &fingerprint()?, config.vocab_size)?;
            let mut tokens = Vec::from_iter(fitted.vocabulary.into_iter().take(most));
            tokens.sort_unstable();
            let mlp = MlpConfig::Dense {
                width: fitted.mlp_width,
            };
            return Ok(Some(Self {
                file,
                vocabulary: Some(tokens),
                block: LayerConfig::attention(mlp, None, None),
                norms: HeadNorms::HoldOne,
            }));
        }
        let norms = match (&file, tensors.dialect) {
            _ if !config.norms_add_one => HeadNorms::Bare,
            (Some(file), _) if file.dialect == Dialect::Gguf => HeadNorms::HoldOne,
            (Some(_), _) | (None, Dialect::Mlx) => HeadNorms::Unknown,
            (None, Dialect::Gguf) if config.head_has_own_names => HeadNorms::BlockHoldsOne,
            (None, Dialect::Gguf) => HeadNorms::HoldOne,
            (None, Dialect::Transformers) => HeadNorms::Bare,
        };
        let vocabulary = match options.draft_vocabulary {
            Some(_) => (most < config.vocab_size).then(|| (0..most as Token).collect()),
            None => (USUAL_SIZE < config.vocab_size)
                .then(|| of_all_scripts(tokenizer, config.vocab_size, USUAL_SIZE)),
        };
        let block = LayerConfig::attention(config.last_mlp(), config.streams, config.indexer);
        Ok(Some(Self {
            file,
            vocabulary,
            block,
            norms,
        }))
    }
}

pub(crate) fn missing_head(model: &str) -> Error {
    let message = format!("{model} has no MTP head; use the drafter lookup, or name a head's file");
    Error::new(ErrorKind::Checkpoint, message)
}
