//! The flat settings that say how a model is loaded and run.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use furcate_batching::Limits;
use furcate_core::Result;
use furcate_model_qwen::{Device, DraftHead, KeyValueType, Placement, Precision, Quantize};
use furcate_retrieval::PoolingMode;
use serde::Deserialize;

use super::fields::{ANY_COUNT, by_name, check_range, optional_by_name};
use crate::options::EngineOptions;

const BYTES_PER_MEGABYTE: usize = 1_000_000;

/// How a model is loaded and run. [`EngineOptions`] says more about each setting.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// A folder with a PEFT LoRA adapter, or its Hugging Face id.
    pub adapter: Option<PathBuf>,
    /// A file with a chat template, which replaces the checkpoint's.
    pub chat_template: Option<PathBuf>,
    /// The most tokens that one image becomes.
    pub max_image_tokens: Option<usize>,
    /// The file with a GGUF model's vision tower.
    pub mmproj: Option<PathBuf>,
    /// How hidden states are pooled for embedding. By default, as the checkpoint says.
    #[serde(deserialize_with = "optional_by_name")]
    pub pooling: Option<PoolingMode>,
    /// Quantizes 16-bit weights while they load.
    #[serde(deserialize_with = "optional_by_name")]
    pub quantize: Option<Quantize>,
    /// What matmuls round activations to.
    #[serde(deserialize_with = "by_name")]
    pub precision: Precision,
    /// The type of the KV cache.
    #[serde(deserialize_with = "by_name")]
    pub kv: KeyValueType,
    /// Where the model runs: on one device, or in stages on several.
    #[serde(deserialize_with = "by_name")]
    pub device: Placement,
    /// Where a mixture's experts run, if not with the rest.
    #[serde(deserialize_with = "optional_by_name")]
    pub experts_device: Option<Device>,
    /// The CPU's threads.
    pub threads: Option<usize>,
    /// The CPU's instructions, such as `avx2`.
    pub instruction_set: Option<String>,
    /// The memory for work in flight, in megabytes.
    pub memory_mb: Option<usize>,
    /// The memory for experts, in megabytes. The others are read from disk.
    pub expert_mb: Option<usize>,
    /// Loads a model even if it seems not to fit.
    pub ignore_free_memory: bool,
    /// The memory for the prefix cache, in megabytes.
    pub cache_mb: Option<usize>,
    /// A folder in which the prefix cache also keeps states. An empty name is none.
    pub cache_dir: Option<PathBuf>,
    /// The bound on that folder, in megabytes.
    pub cache_disk_mb: Option<usize>,
    /// The most tokens of one request, counting shared ones once.
    pub max_request_tokens: usize,
    /// The token budget of one forward pass. By default it suits the device.
    pub chunk_tokens: Option<usize>,
    /// The requests that run together.
    pub batch_size: usize,
}

impl Default for ModelSettings {
    fn default() -> Self {
        let limits = Limits::default();
        Self {
            adapter: None,
            chat_template: None,
            max_image_tokens: None,
            mmproj: None,
            pooling: None,
            quantize: None,
            precision: Precision::default(),
            kv: KeyValueType::default(),
            device: Placement::default(),
            experts_device: None,
            threads: None,
            instruction_set: None,
            memory_mb: None,
            expert_mb: None,
            ignore_free_memory: false,
            cache_mb: None,
            cache_dir: None,
            cache_disk_mb: None,
            max_request_tokens: limits.max_request_tokens,
            chunk_tokens: None,
            batch_size: limits.batch_size,
        }
    }
}

impl ModelSettings {
    /// The values of `threads`. A larger one is taken for a slip.
    pub const THREADS: RangeInclusive<usize> = 1..=1024;
    /// The values of `batch_size`.
    pub const BATCH_SIZES: RangeInclusive<usize> = 1..=4096;

    /// Refuses a setting that is out of range. The error's field is its name.
    pub fn check(&self) -> Result<()> {
        check_range("threads", self.threads, Self::THREADS)?;
        check_range("memory_mb", self.memory_mb, ANY_COUNT)?;
        check_range("cache_disk_mb", self.cache_disk_mb, ANY_COUNT)?;
        let max_request_tokens = Some(self.max_request_tokens);
        check_range("max_request_tokens", max_request_tokens, ANY_COUNT)?;
        check_range("max_image_tokens", self.max_image_tokens, ANY_COUNT)?;
        check_range("chunk_tokens", self.chunk_tokens, ANY_COUNT)?;
        check_range("batch_size", Some(self.batch_size), Self::BATCH_SIZES)
    }

    /// The options for [`Engine::open`](crate::Engine::open). They load no drafter, which only
    /// generation needs: see [`SpeculationSettings`](super::SpeculationSettings).
    pub fn options(&self) -> EngineOptions {
        let bytes = |megabytes: usize| megabytes.saturating_mul(BYTES_PER_MEGABYTE);
        let mut options = EngineOptions::default();
        options.load.adapter = self.adapter.clone();
        options.load.chat_template = self.chat_template.clone();
        options.load.max_image_tokens = self.max_image_tokens;
        options.load.mmproj = self.mmproj.clone();
        options.load.pooling = self.pooling;
        options.load.quantize = self.quantize;
        options.load.precision = self.precision;
        options.load.key_values = self.kv;
        options.load.set_placement(&self.device);
        options.load.experts_device = self.experts_device;
        options.load.threads = self.threads;
        options.load.instruction_set = self.instruction_set.clone();
        options.load.expert_bytes = self.expert_mb.map(bytes);
        options.load.ignore_free_memory = self.ignore_free_memory;
        options.load.draft_head = DraftHead::Off;
        options.limits.memory_bytes = self.memory_mb.map_or(usize::MAX, bytes);
        options.limits.max_request_tokens = self.max_request_tokens;
        options.limits.pass_tokens = self.chunk_tokens.unwrap_or(0);
        options.limits.batch_size = self.batch_size;
        options.cache_bytes = self.cache_mb.map(bytes);
        options.cache_dir = self
            .cache_dir
            .clone()
            .filter(|dir| !dir.as_os_str().is_empty());
        options.cache_disk_bytes = self.cache_disk_mb.map(|megabytes| bytes(megabytes) as u64);
        options
    }

    /// A sentence for each GPU that `auto` passed over, if it then took the CPU.
    pub fn unused_gpus(&self) -> Result<Vec<String>> {
        let found = self.device.first().find()?;
        if found.device != Device::Cpu {
            return Ok(Vec::new());
        }
        let gpus = found.passed_over.iter();
        let sentences = gpus.map(|(gpu, reason)| format!("Using the CPU, not {gpu}: {reason}."));
        Ok(sentences.collect())
    }
}
