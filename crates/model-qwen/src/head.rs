//! Where the multi-token-prediction head comes from.

use std::path::PathBuf;

use furcate_core::{Error, ErrorKind, Result};

use crate::LoadOptions;
use crate::config::{Config, Family};
use crate::tensors::{Dialect, Tensors, View};

/// The start of the names of a head's tensors.
pub(crate) const PREFIX: &str = "mtp.";

/// Which MTP head is loaded, for drafting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DraftHead {
    /// The checkpoint's own, if it has one.
    #[default]
    Auto,
    /// The checkpoint's own, which must be there.
    Own,
    /// The one in a safetensors file, whose names may lack the `mtp.` prefix.
    File(PathBuf),
    /// None. That saves a few percent of a prompt's time where nothing is generated.
    Off,
}

pub(crate) struct HeadSource {
    /// `None` if the head is among the checkpoint's tensors.
    pub file: Option<Tensors>,
    pub vocabulary: Option<usize>,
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
        file: Option<Tensors>,
        options: &LoadOptions,
    ) -> Result<Option<Self>> {
        // The config is no guide: it keeps `mtp_num_hidden_layers` when the head is stripped.
        let has_own = match tensors.is_random() {
            true => config.family == Family::Hybrid,
            false => tensors.names().any(|name| name.starts_with(PREFIX)),
        };
        match (&options.draft_head, has_own) {
            (DraftHead::Off, _) | (DraftHead::Auto, false) => Ok(None),
            (DraftHead::Own, false) => Err(missing_head(model)),
            _ => {
                let norms_hold_one = match (&file, tensors.dialect) {
                    (Some(own), _) => norms_hold_one(own, config),
                    (None, Dialect::Mlx) => norms_hold_one(tensors, config),
                    (None, dialect) => dialect == Dialect::Gguf,
                };
                Ok(Some(Self { file, vocabulary: options.draft_vocabulary, norms_hold_one }))
            }
        }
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
