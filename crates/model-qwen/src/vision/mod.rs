//! What a checkpoint's files say about images. The tower itself is in `decoder::tower`.

mod config;
mod mmproj;
mod names;
mod open;
mod preprocessing;

use std::path::Path;
use std::sync::Arc;

use furcate_checkpoint::Tensors;
use furcate_checkpoint::files;
use furcate_core::json::Json;
use furcate_core::{Result, Token};
use furcate_kernels::KvFormat;
use furcate_vision::Processor;

pub(crate) use self::config::{TowerConfig, TowerKind};
pub(crate) use self::names::{MergerNames, Names, is_of_tower};
pub(crate) use self::preprocessing::Normalization;

/// A vision tower that was checked, and can be loaded when the first image comes.
pub(crate) struct Vision {
    pub config: TowerConfig,
    pub names: &'static Names,
    pub tensors: Tensors,
    pub normalization: Normalization,
    pub processor: Arc<Processor>,
    /// How its attention holds keys and values.
    pub kv_format: KvFormat,
    /// The token that n-grams and the MTP head see in an image's place.
    pub pad_token: Token,
}

/// A tower's files, in the form that a folder has them.
pub(crate) struct VisionFiles {
    /// As `config.json`.
    config: Json,
    /// As `preprocessor_config.json`.
    preprocessing: Json,
    /// The tensors of an `mmproj` file. Other towers lie among the model's own.
    mmproj: Option<Tensors>,
}

impl VisionFiles {
    /// `None` if the folder's model has no tower.
    pub fn of_folder(folder: &Path) -> Result<Option<Self>> {
        let config = files::read_json_or_empty(&folder.join(files::CONFIG))?;
        if config.get("vision_config").is_none() {
            return Ok(None);
        }
        // Since version 5, transformers nests these settings in the processor's.
        let processor = files::read_json_or_empty(&folder.join(files::PROCESSOR_SETTINGS))?;
        let preprocessing = match processor.get("image_processor") {
            Some(nested) => nested.clone(),
            None => files::read_json_or_empty(&folder.join(files::IMAGE_SETTINGS))?,
        };
        Ok(Some(Self {
            config,
            preprocessing,
            mmproj: None,
        }))
    }

    /// A tower of this `config.json`, with the published preprocessing.
    pub fn of_config(config: Json) -> Self {
        Self {
            config,
            preprocessing: Json::Object(Vec::new()),
            mmproj: None,
        }
    }
}
