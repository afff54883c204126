//! Checks a checkpoint's vision tower, without loading its weights.

use std::sync::Arc;

use furcate_checkpoint::files::{damaged, in_file};
use furcate_checkpoint::settings::unsupported;
use furcate_core::random::mix;
use furcate_core::{Result, Tokenizer};
use furcate_kernels::KvFormat;
use furcate_vision::{Markup, Processor, Settings};

use super::{
    Names, Normalization, TowerConfig, TowerKind, Vision, VisionFiles, is_of_tower, preprocessing,
};
use crate::decoder::check_tower;
use crate::device::Device;
use crate::options::LoadOptions;
use crate::sources::Sources;

/// About half a megapixel for Qwen. A tower's attention grows with the square of this.
const CPU_IMAGE_TOKENS: usize = 512;
const GPU_IMAGE_TOKENS: usize = 4096;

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
