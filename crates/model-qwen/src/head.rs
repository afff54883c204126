//! Where the multi-token-prediction head comes from.

use furcate_checkpoint::{Dialect, Tensors, View};
use furcate_core::{Error, ErrorKind, Result, Token};

use crate::config::{Config, MlpConfig};
use crate::fitted::Description;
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
    pub mlp: MlpConfig,
    /// Whether its norms hold the one that a hybrid otherwise adds to them.
    pub norms_hold_one: bool,
}

impl HeadSource {
    /// Opens a head's own file. That can be refused before a long download.
    pub fn open_file(options: &LoadOptions) -> Result<Option<Tensors>> {
        if options.draft_vocabulary == Some(0) {
            return Err(Error::input("must be 1 or more").within("draft_vocabulary"));
        }
        match &options.draft_head {
            DraftHead::File(path) => Tensors::open_under(path, PREFIX).map(Some),
            _ => Ok(None),
        }
    }

    pub fn choose(
        model: &str,
        (config, tensors): (&Config, &Tensors),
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
            && let Some(fitted) = Description::read(path)?
        {
            fitted.check(path, &fingerprint()?, config.vocab_size)?;
            let mut tokens = Vec::from_iter(fitted.vocabulary.into_iter().take(most));
            tokens.sort_unstable();
            let mlp = MlpConfig::Dense { width: fitted.mlp_width };
            return Ok(Some(Self { file, vocabulary: Some(tokens), mlp, norms_hold_one: true }));
        }
        let norms_hold_one = match (&file, tensors.dialect) {
            (Some(own), _) => norms_hold_one(own, config),
            (None, Dialect::Mlx) => norms_hold_one(tensors, config),
            (None, dialect) => dialect == Dialect::Gguf,
        };
        // The lowest ids are the commonest tokens.
        let vocabulary = (most < config.vocab_size).then(|| (0..most as Token).collect());
        Ok(Some(Self {
            file,
            vocabulary,
            mlp: config.layers[config.layers.len() - 1].1,
            norms_hold_one,
        }))
    }
}

/// A converted head does not say so, but these weights then lie nearer to one than to zero.
fn norms_hold_one(tensors: &Tensors, config: &Config) -> bool {
    let views = ["mtp.pre_fc_norm_embedding.weight", "mtp.pre_fc_norm_hidden.weight"]
        .map(|name| tensors.get(name, &[config.hidden]));
    views.iter().flatten().flat_map(View::values).flatten().sum::<f32>() > config.hidden as f32
}

pub(crate) fn missing_head(model: &str) -> Error {
    let message = format!("{model} has no MTP head; use the drafter lookup, or name a head's file");
    Error::new(ErrorKind::Checkpoint, message)
}
