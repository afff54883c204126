//! [`Checkpoint`]: a model whose files are fetched and checked, and whose weights can be loaded.

mod decision_head;
mod draft_model;
mod memory;
mod mlx_norms;
mod open;
mod pass_size;
mod retrieval;
mod stages;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_checkpoint::decision::Format;
use furcate_checkpoint::retrieval::Recipe;
use furcate_checkpoint::{TextConfig, digest};
use furcate_core::{ChatTemplate, Error, ErrorKind, ModelInfo, Result, Sampling, Token, Tokenizer};

pub use self::pass_size::PassSize;
use crate::any_decoder::{LocalDecoder, load_decoder};
use crate::decoder::{StateSharing, WeightSizes};
use crate::device::{Device, KernelOptions, catch_device_failure, with_kernels};
use crate::model::{Qwen, Runner};
use crate::pipeline::{Pipeline, StagePlan};
use crate::precision::{KeyValueType, Precision, Quantize};
use crate::sources::Sources;
use crate::state_key::{StateKey, WeightFiles};

/// A model's files, fetched and checked against each other. The weights are not read yet.
#[derive(Clone)]
pub struct Checkpoint {
    pub(crate) name: String,
    revision: Option<String>,
    path: Option<PathBuf>,
    pub(crate) sources: Arc<Sources>,
    /// The number of the adapter that this checkpoint stands for.
    adapter: Option<usize>,
    /// By their numbers. The adapter without a name comes after these.
    adapter_names: Vec<String>,
    text: Arc<TextConfig>,
    recipe: Arc<Result<Recipe>>,
    chat_template: Option<ChatTemplate>,
    /// The file that replaced the checkpoint's own template.
    chat_template_path: Option<PathBuf>,
    decision: Option<Arc<Format>>,
    sizes: WeightSizes,
    /// With stages, the first one's, or the CPU if they are remote.
    device: Device,
    stages: Option<StagePlan>,
    placement_note: Option<String>,
    ignores_free_memory: bool,
    max_image_tokens: Option<usize>,
    threads: usize,
    kernel_options: KernelOptions,
    draft_model: Option<Box<DraftCheckpoint>>,
}

/// The checkpoint of the model that drafts for another.
#[derive(Clone)]
struct DraftCheckpoint {
    checkpoint: Checkpoint,
    states: StateSharing,
}

/// What [`Checkpoint::digests`] gives.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digests {
    pub files: String,
    pub adapter: Option<String>,
    pub chat_template: Option<String>,
}

impl Checkpoint {
    /// The limits and sizes of the model that it loads.
    pub fn info(&self) -> ModelInfo {
        let config = &self.sources.config;
        let mut info = ModelInfo::new(&self.name, config.vocab_size, config.context_length);
        let state_size = config.state_size(self.sources.mtp.as_ref().map(|mtp| &mtp.layer));
        info.state_fixed_bytes = state_size.fixed_bytes;
        info.state_token_bytes = state_size.bytes_per_token;
        info.layers = config.layers.len();
        info.hidden_size = config.hidden_size;
        info.weight_count = config.weight_count();
        info.reads_images = self.sources.vision.is_some();
        info.decision = self.decision.clone().map(Format::into_opaque);
        info
    }

    fn check_memory(&self) -> Result<()> {
        if let Some(plan) = &self.stages {
            return self.check_memory_of_stages(plan);
        }
        let Some(free_bytes) = self.free_memory() else {
            return Ok(());
        };
        if self.sources.experts_host.is_some() {
            return memory::check_fits(
                &self.name,
                self.sizes.total - self.sizes.experts,
                free_bytes,
            );
        }
        let mut weight_bytes = self.weight_bytes();
        if self.sources.resident_expert_share.is_some() {
            // A long prefill reads all of one layer's experts from disk at once.
            weight_bytes = weight_bytes.saturating_add(self.sizes.max_layer_experts);
        }
        memory::check_fits(&self.name, weight_bytes, free_bytes)
    }

    /// Reads the weights onto the device. A model that cannot fit is refused.
    pub fn load(&self) -> Result<Qwen> {
        self.check_memory()?;
        let info = self.info();
        let model = match &self.stages {
            None => Qwen::new(
                info,
                Runner::Whole(self.load_stage()?),
                Some(self.state_key()),
            ),
            Some(plan) => {
                let fingerprint = self.with_default_adapter().fingerprint()?;
                let pipeline =
                    Pipeline::open(plan, &self.sources, &info, fingerprint, self.threads)?;
                Qwen::new(info, Runner::Staged(Arc::new(pipeline)), None)
            }
        };
        Ok(self.adapt(&model))
    }

    /// Loads the layers of its sources, which are all unless it was opened by a stage.
    pub(crate) fn load_stage(&self) -> Result<Arc<dyn LocalDecoder>> {
        self.check_memory()?;
        catch_device_failure(|| {
            let backend = self.device.open(self.threads, self.kernel_options)?;
            with_kernels!(backend, kernels => {
                load_decoder(Arc::new(kernels), &self.sources, &self.info(), self.tokenizer())
            })
        })
    }

    fn with_default_adapter(&self) -> Self {
        Self {
            adapter: self.sources.default_adapter,
            ..self.clone()
        }
    }

    /// As [`load`](Self::load), onto the device and the threads of `other`. The two models' passes
    /// then take turns.
    pub fn load_beside(&self, other: &Qwen) -> Result<Qwen> {
        self.check_memory()?;
        let key = self.state_key();
        catch_device_failure(|| {
            other.load_another(&self.sources, self.info(), self.tokenizer(), key)
        })
        .map(|model| self.adapt(&model))
    }

    /// The same checkpoint with one of its [named adapters](crate::LoadOptions::named_adapters).
    /// [`adapt`](Self::adapt) gives its model, without loading anything.
    pub fn with_adapter(&self, name: &str) -> Result<Self> {
        let Some(number) = self.adapter_names.iter().position(|known| known == name) else {
            return Err(Error::input(format!("no adapter was loaded as {name:?}")));
        };
        Ok(Self {
            adapter: Some(number),
            ..self.clone()
        })
    }

    /// `model` with this checkpoint's adapter. Both must come from one call of [`open`](Self::open).
    ///
    /// A state keeps its adapter. So one forest can have states of several, and any of these models
    /// computes it.
    pub fn adapt(&self, model: &Qwen) -> Qwen {
        model.with_adapter(self.adapter)
    }

    /// The name that its adapter gives for the model that it was trained on.
    #[doc(hidden)]
    pub fn base_of_adapter(&self) -> Option<&str> {
        self.sources.adapters[self.adapter?].base_model.as_deref()
    }

    /// Its name without any folders of this machine, as a server's clients may see it.
    #[doc(hidden)]
    pub fn short_name(&self) -> String {
        short_name(&self.name)
    }

    fn state_key(&self) -> StateKey {
        let mtp = self.sources.mtp.as_ref();
        let mtp_file = mtp.and_then(|mtp| mtp.file.as_ref());
        let adapters = self.sources.adapters.iter();
        let files = WeightFiles {
            model: self.path.clone(),
            adapters: adapters
                .map(|adapter| adapter.tensors.folder().to_owned())
                .collect(),
            default_adapter: self.sources.default_adapter,
            mtp_head: mtp_file.map(|tensors| tensors.folder().to_owned()),
        };
        let shape = match self.is_random() {
            true => self.name.to_lowercase(),
            false => String::new(),
        };
        let settings = format!(
            "shape {shape}, with MTP {}, experts apart {}, quantize {:?}, precision {}, kv {}",
            mtp.is_some(),
            self.has_experts_on_cpu(),
            self.quantize(),
            self.precision(),
            self.key_values(),
        );
        StateKey::new(files, settings)
    }

    /// The bytes of the device's memory that are free now, where that is known and not ignored.
    pub fn free_memory(&self) -> Option<usize> {
        if self.ignores_free_memory {
            return None;
        }
        self.device.free_memory()
    }

    /// On a discrete GPU with `free_bytes`: a pass of `tokens`, or else the largest that suits it.
    #[doc(hidden)]
    pub fn discrete_pass(&self, tokens: Option<usize>, free_bytes: usize) -> Option<PassSize> {
        let largest_buffer = self.device.largest_buffer_if_discrete()?;
        let config = &self.sources.config;
        Some(PassSize::new(config, tokens, free_bytes, largest_buffer))
    }

    /// The name that it was opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file that replaced its own chat template.
    #[doc(hidden)]
    pub fn chat_template_path(&self) -> Option<&Path> {
        self.chat_template_path.as_deref()
    }

    /// The commit that was fetched, for a model from Hugging Face.
    pub fn revision(&self) -> Option<&str> {
        self.revision.as_deref()
    }

    /// The adapter's folder, wherever it came from.
    pub fn adapter_path(&self) -> Option<&Path> {
        Some(self.sources.adapters[self.adapter?].tensors.folder())
    }

    /// Identifies the weights and the adapter by samples of them, wherever their files lie.
    pub fn fingerprint(&self) -> Result<String> {
        let stored = self.sources.fingerprint(&self.name, self.adapter)?;
        Ok(match self.quantize() {
            Some(form) => format!("{stored}-{form}"),
            None => stored,
        })
    }

    /// Digests of every byte that it was loaded from, so that a copy has the same. This reads all
    /// its files again.
    #[doc(hidden)]
    pub fn digests(&self) -> Result<Digests> {
        let files = match self.path() {
            Some(path) => digest::of_model(path)?,
            None => self.name.to_lowercase(),
        };
        let adapter = self.adapter_path().map(digest::of_adapter).transpose()?;
        let chat_template = match &self.chat_template_path {
            Some(path) => Some(digest::of_files([path.clone()])?),
            None => None,
        };
        Ok(Digests {
            files,
            adapter,
            chat_template,
        })
    }

    /// Its folder or file. Random weights have none.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// What its weights were rounded to while loading.
    pub fn quantize(&self) -> Option<Quantize> {
        self.sources.quantize
    }

    /// How the KV cache is stored. It is never [`KeyValueType::Auto`].
    pub fn key_values(&self) -> KeyValueType {
        KeyValueType::from_format(self.sources.config.heads.kv_format)
    }

    /// Whether the weights are random, and so good for timing only.
    pub fn is_random(&self) -> bool {
        self.path.is_none()
    }

    /// The size of the weights that are used, as they are held in memory.
    pub fn weight_bytes(&self) -> usize {
        self.sizes.total - self.expert_bytes_on_disk()
    }

    /// The size of the weights that one token is multiplied by.
    #[doc(hidden)]
    pub fn active_bytes(&self) -> usize {
        self.sizes.total - self.sizes.inactive
    }

    /// The size of the experts that are not in memory: see
    /// [`LoadOptions::expert_bytes`](crate::LoadOptions::expert_bytes).
    pub fn expert_bytes_on_disk(&self) -> usize {
        // Each stage decides that for itself.
        if self.stages.is_some() {
            return 0;
        }
        match self.sources.resident_expert_share {
            Some(share) => (self.sizes.experts as f64 * (1.0 - share)) as usize,
            None => 0,
        }
    }

    /// The device that the model loads onto. It is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// What its matmuls round activations to. It is never [`Precision::Auto`].
    pub fn precision(&self) -> Precision {
        self.kernel_options.precision
    }

    /// The name of the instructions that it runs in, on the CPU.
    pub fn instruction_set(&self) -> &'static str {
        self.kernel_options.instructions.name()
    }

    /// How many threads it runs on, on the CPU.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Identifies how it prepares images, if it reads any.
    #[doc(hidden)]
    pub fn image_settings_id(&self) -> Option<u64> {
        Some(self.sources.vision.as_ref()?.processor.variant())
    }

    /// Whether the CPU runs its experts, and a GPU the rest.
    #[doc(hidden)]
    pub fn has_experts_on_cpu(&self) -> bool {
        self.sources.experts_host.is_some()
    }

    /// The limit on an image's tokens, if the options gave one.
    #[doc(hidden)]
    pub fn max_image_tokens(&self) -> Option<usize> {
        self.max_image_tokens
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.text.tokenizer
    }

    /// The chat template, if there is one.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.chat_template.as_ref()
    }

    /// The tokenizer's start token, if it has one.
    pub fn start_token(&self) -> Option<Token> {
        self.text.start_token
    }

    /// The sampling settings of its `generation_config.json` or its GGUF. It is an error if it has none.
    pub fn sampling(&self) -> Result<Sampling> {
        self.text.sampling.clone()?.ok_or_else(|| {
            let message = format!(
                "{} comes with no sampling settings; give your own",
                self.name
            );
            Error::new(ErrorKind::Checkpoint, message)
        })
    }

    /// Every token that ends a text: the tokenizer's, the config's and the generation config's.
    pub fn end_tokens(&self) -> &[Token] {
        &self.text.end_tokens
    }
}

/// A local model goes by the last part of its path, which tells nothing about this machine.
#[doc(hidden)]
pub fn short_name(model: &str) -> String {
    if Path::new(model).exists()
        && let Ok(path) = std::path::absolute(model)
    {
        let name = path.file_name().unwrap_or("model".as_ref());
        return name.to_string_lossy().into_owned();
    }
    model.to_owned()
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
