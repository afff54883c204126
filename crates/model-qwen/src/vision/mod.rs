//! What a checkpoint's files say about images. The tower itself is in `decoder::tower`.

mod config;
mod mmproj;
mod names;
mod preprocessing;

use std::path::Path;
use std::sync::Arc;

use furcate_checkpoint::Tensors;
use furcate_checkpoint::files::{self, damaged, in_file};
use furcate_checkpoint::settings::unsupported;
use furcate_core::json::Json;
use furcate_core::random::mix;
use furcate_core::{Result, Token, Tokenizer};
use furcate_kernels::KvFormat;
use furcate_vision::{Markup, Processor, Settings};

pub(crate) use self::config::{TowerConfig, TowerKind};
pub(crate) use self::names::{MergerNames, Names, is_of_tower};
pub(crate) use self::preprocessing::Normalization;
use crate::decoder::check_tower;
use crate::device::Device;
use crate::options::LoadOptions;
use crate::sources::Sources;

/// About half a megapixel for Qwen. A tower's attention grows with the square of this.
const CPU_IMAGE_TOKENS: usize = 512;
const GPU_IMAGE_TOKENS: usize = 4096;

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

impl Vision {
    /// Checks the tower against its tensors and the decoder. An error here leaves text unaffected.
    pub fn open(
        files: VisionFiles,
        sources: &Sources,
        tokenizer: &Tokenizer,
        options: &LoadOptions,
    ) -> Result<Self> {
        let mut tower_id = 0;
        if let Some(mmproj) = &files.mmproj {
            tower_id = mmproj.fingerprint(|_| true)?;
        }
        let tensors = files.mmproj.unwrap_or_else(|| sources.tensors.clone());
        let place = in_file(tensors.folder());
        let config = TowerConfig::parse(&files.config, sources.config.hidden_size);
        let config = config.map_err(&place)?;
        let preprocessing = preprocessing::parse(&files.preprocessing, &config).map_err(&place)?;
        drop(place);
        let names = Names::of(config.kind, &tensors)?;
        refuse_adapted_tower(sources)?;

        let token = |spelling: &str| match tokenizer.token_id(spelling) {
            Some(token) => Ok(token),
            // Any token does for timing.
            None if tensors.is_random() => Ok(0),
            None => Err(damaged(
                sources.tensors.folder(),
                format_args!("its tokenizer lacks {spelling}, so it reads no images"),
            )),
        };
        let (markup, pad_token) = match config.kind {
            TowerKind::Qwen => {
                let start = token("<|vision_start|>")?;
                let end = token("<|vision_end|>")?;
                (Markup::Qwen { start, end }, token("<|image_pad|>")?)
            }
            TowerKind::SmolVlm => (Markup::SmolVlm, token("<image>")?),
        };
        let default_tokens = match options.device {
            Device::Cpu => CPU_IMAGE_TOKENS,
            _ => GPU_IMAGE_TOKENS,
        };
        let Normalization { mean, deviation } = preprocessing.normalization;
        let normalization_bits = mean.iter().chain(&deviation).map(|value| value.to_bits());
        let settings = Settings {
            tiling: preprocessing.tiling,
            filter: preprocessing.filter,
            token_side: config.patch_side * config.merge,
            max_tokens: options.max_image_tokens.unwrap_or(default_tokens).max(1),
            markup,
            tower_id: normalization_bits.map(u64::from).fold(tower_id, mix),
        };
        let vision = Self {
            names,
            normalization: preprocessing.normalization,
            processor: Arc::new(Processor::new(settings)),
            kv_format: match sources.config.heads.kv_format {
                // 8 bits save memory in a cache, and a tower has none.
                KvFormat::Int8 => KvFormat::Int16,
                format => format,
            },
            config,
            tensors,
            pad_token,
        };
        check_tower(&vision)?;
        Ok(vision)
    }
}

/// An image is encoded once for all adapters, so the tower takes none of their updates.
fn refuse_adapted_tower(sources: &Sources) -> Result<()> {
    for adapter in &sources.adapters {
        if adapter.tensors.names().any(is_of_tower) {
            let folder = adapter.tensors.folder().display();
            return Err(unsupported(
                format_args!("{folder}: an adapter that changes the vision tower"),
                "merge it into the model to read images",
            ));
        }
    }
    Ok(())
}
