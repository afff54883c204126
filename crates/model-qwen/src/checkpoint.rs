use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_checkpoint::adapter::Adapter;
use furcate_checkpoint::decision::{Decision, HEAD, read_folder};
use furcate_checkpoint::settings::unsupported;
use furcate_checkpoint::{
    Checks, Dialect, Located, Part, Tensors, Text, digest, files, locate, locate_part,
};
use furcate_core::decision::Format;
use furcate_core::{
    ChatTemplate, Error, ErrorDetail, ErrorKind, ModelInfo, Result, Sampling, Token, Tokenizer,
};

use crate::config::Config;
use crate::decoder::Sizes;
use crate::device::{Device, Tuning, guarded, instruction_set};
use crate::draft_model::DraftCheckpoint;
use crate::head::HeadSource;
use crate::model::Qwen;
use crate::options::{DraftHead, LoadOptions};
use crate::precision::{KeyValueType, Precision, Quantize};
use crate::sources::Sources;
use crate::{decision, decoder, gguf, mlx_norms, shapes};

/// What a forward pass needs beside the weights and the states.
const WORKING_BYTES: usize = 200 << 20;

pub(crate) type Opened = (Config, Tensors, Text, Option<Decision>);

/// A model's files, fetched and checked against each other. The weights are not read yet.
pub struct Checkpoint {
    pub(crate) name: String,
    revision: Option<String>,
    path: Option<PathBuf>,
    pub(crate) sources: Sources,
    text: Text,
    chat_template: Option<ChatTemplate>,
    /// The file that replaced the checkpoint's own.
    chat_template_path: Option<PathBuf>,
    decision: Option<Arc<Format>>,
    sizes: Sizes,
    device: Device,
    pub(crate) ignores_free_memory: bool,
    threads: usize,
    tuning: Tuning,
    pub(crate) draft: Option<Box<DraftCheckpoint>>,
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
    /// Opens a folder, a GGUF file, `random:SHAPE`, or a Hugging Face id with an optional
    /// `@revision`, and `:file.gguf` or a type such as `:Q4_K_M`.
    pub fn open(model: &str, options: &LoadOptions) -> Result<Self> {
        let mut checkpoint = Self::open_alone(model, options)?;
        checkpoint.draft = DraftCheckpoint::open(&checkpoint, options)?.map(Box::new);
        Ok(checkpoint)
    }

    pub(crate) fn open_alone(model: &str, options: &LoadOptions) -> Result<Self> {
        // What can be refused at once is, before a long download.
        let mut options = options.clone();
        options.device = options.device.find()?.device;
        options.precision = options.device.settle_precision(options.precision)?;
        options.device.check_key_values(options.key_values)?;
        instruction_set(options.instruction_set.as_deref())?;
        let observed = options.clone();
        let progress = |file: &str, done, total| observed.report(file, done, total);
        if let Some(folder) = &mut options.adapter {
            *folder = locate_part(folder, Part::Adapter, &progress)?;
            Adapter::open(folder)?;
        }
        if let DraftHead::File(file) = &mut options.draft_head {
            *file = locate_part(file, Part::Head, &progress)?;
        }
        HeadSource::open_file(&options)?;
        if let Some(path) = &options.chat_template {
            Text::built_in()?.replace_chat_template(path)?;
        }
        if model.starts_with("random:") {
            return Self::read(model, None, &options);
        }
        let headers = |path: &Path| {
            let mut options = options.clone();
            // A fitted head knows its model by the weights.
            if let DraftHead::File(_) = options.draft_head {
                options.draft_head = DraftHead::Off;
            }
            Self::read(model, Some(path.to_owned()), &options)?.check_memory()
        };
        let checks = Checks {
            config: &|folder| Config::read(folder).map(drop),
            headers: &headers,
        };
        let Located { path, revision } = locate(model, &checks, &progress)?;
        Ok(Self {
            revision,
            ..Self::read(model, Some(path), &options)?
        })
    }

    /// Everything is on this machine, and the device and the precision are settled.
    pub(crate) fn read(model: &str, path: Option<PathBuf>, options: &LoadOptions) -> Result<Self> {
        let head_file = HeadSource::open_file(options)?;
        let (mut config, tensors, mut text, decision) = match &path {
            Some(path) if path.is_dir() => open_folder(path)?,
            Some(path) => gguf::open(path)?,
            None => (
                shapes::config(model.trim_start_matches("random:"))?,
                Tensors::random(),
                Text::built_in()?,
                None,
            ),
        };
        if let Some(path) = &options.chat_template {
            text.replace_chat_template(path)?;
        }
        if tensors.dialect == Dialect::Mlx && config.mlx_adds_one.is_none() {
            config.mlx_adds_one = Some(mlx_norms::hold_added_one(&config, &tensors)?);
        }
        config.heads.kv = options.key_values.format(options.precision);
        config.has_decision_head = decision.iter().any(|own| own.format.head.is_some());
        if config.has_decision_head && tensors.shape("lm_head.weight").is_none() {
            config.only_decides = !std::mem::replace(&mut config.tied_embeddings, true);
        }
        let own_adapter = decision.as_ref().and_then(|own| own.adapter.as_deref());
        let adapter = options
            .adapter
            .as_deref()
            .or(own_adapter)
            .map(Adapter::open)
            .transpose()?;
        let mut sources = Sources {
            config,
            tensors,
            adapter,
            head: None,
            quantize: options.quantize,
            has_integer_matmuls: matches!(
                options.precision,
                Precision::F32Int8 | Precision::Int16Int8
            ),
            held_experts: None,
        };
        let (checkpoint, fingerprint) =
            ((&sources.config, &sources.tensors, &text.tokenizer), || {
                sources.fingerprint(model)
            });
        sources.head = HeadSource::choose(model, checkpoint, fingerprint, head_file, options)?;
        let sizes = decoder::measure(&sources)?;
        let free = options
            .device
            .free_memory()
            .filter(|_| !options.ignore_free_memory);
        sources.held_experts = held_share(sizes, options.expert_bytes, free);
        let threads = options.thread_count();
        Ok(Self {
            name: model.to_owned(),
            revision: None,
            path,
            decision: decision
                .map(|own| decision::with_weights(own, &sources))
                .transpose()?,
            sources,
            chat_template: text.chat_template.clone().map_err(replaceable)?,
            chat_template_path: options.chat_template.clone(),
            text,
            sizes,
            device: options.device,
            ignores_free_memory: options.ignore_free_memory,
            threads,
            tuning: Tuning {
                precision: options.precision,
                instructions: instruction_set(options.instruction_set.as_deref())?,
                ..Tuning::default()
            },
            draft: None,
        })
    }

    /// The limits and sizes of the model that it loads.
    pub fn info(&self) -> ModelInfo {
        let config = &self.sources.config;
        let mut info = ModelInfo::new(&self.name, config.vocab_size, config.context_length);
        (info.state_fixed_bytes, info.state_token_bytes) =
            config.state_bytes(self.sources.head.as_ref().map(|head| &head.block));
        (info.layers, info.hidden_size) = (config.layers.len(), config.hidden);
        (info.weight_count, info.decision) = (config.weight_count(), self.decision.clone());
        info
    }

    pub(crate) fn check_memory(&self) -> Result<()> {
        let fetched = self
            .sources
            .held_experts
            .map_or(0, |_| self.sizes.layer_experts);
        let needed = self.weight_bytes().saturating_add(WORKING_BYTES + fetched);
        if let Some(available) = self.free_memory().filter(|&bytes| bytes < needed) {
            let [needed, available] = [needed, available].map(|bytes| bytes as f64 / 1e9);
            let message = format!(
                "{} needs about {needed:.1} GB of memory, but {available:.1} GB is available; \
                 use a smaller model, free some memory, or load it all the same",
                self.name
            );
            let detail = ErrorDetail::Settings(&["ignore_free_memory"]);
            return Err(Error::new(ErrorKind::Device, message).with_detail(detail));
        }
        Ok(())
    }

    /// Reads the weights onto the device. A model that cannot fit is refused.
    pub fn load(&self) -> Result<Qwen> {
        self.check_memory()?;
        let info = self.info();
        guarded(|| {
            Qwen::load(
                self.device.open(self.threads, self.tuning)?,
                &self.sources,
                info,
                self.tokenizer(),
            )
        })
    }

    /// The bytes of the device's memory that are free now, where that is known and not ignored.
    pub fn free_memory(&self) -> Option<usize> {
        self.device
            .free_memory()
            .filter(|_| !self.ignores_free_memory)
    }

    /// The commit that was fetched, for a model from Hugging Face.
    pub fn revision(&self) -> Option<&str> {
        self.revision.as_deref()
    }

    /// The adapter's folder, wherever it came from.
    pub fn adapter_path(&self) -> Option<&Path> {
        self.sources
            .adapter
            .as_ref()
            .map(|adapter| adapter.tensors.folder())
    }

    /// Identifies the weights and the adapter by samples of them, wherever their files lie.
    pub fn fingerprint(&self) -> Result<String> {
        let form = self
            .quantize()
            .map(|form| format!("-{form}"))
            .unwrap_or_default();
        Ok(self.sources.fingerprint(&self.name)? + &form)
    }

    /// Digests of every byte that it was loaded from, so that a copy has the same. This reads all
    /// its files again.
    #[doc(hidden)]
    pub fn digests(&self) -> Result<Digests> {
        let template = self
            .chat_template_path
            .clone()
            .map(|path| digest::of_files([path]));
        Ok(Digests {
            files: self
                .path()
                .map_or_else(|| Ok(self.name.to_lowercase()), digest::of_model)?,
            adapter: self.adapter_path().map(digest::of_adapter).transpose()?,
            chat_template: template.transpose()?,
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

    /// How keys and values are held. It is never [`KeyValueType::Auto`].
    pub fn key_values(&self) -> KeyValueType {
        KeyValueType::of(self.sources.config.heads.kv)
    }

    /// Whether the weights are random, and so good for timing only.
    pub fn is_random(&self) -> bool {
        self.path.is_none()
    }

    /// The size of the weights that are used, as they are held in memory.
    pub fn weight_bytes(&self) -> usize {
        self.sizes.all - self.expert_bytes_on_disk()
    }

    /// The size of the weights that one token is multiplied by.
    #[doc(hidden)]
    pub fn active_bytes(&self) -> usize {
        self.sizes.all - self.sizes.idle
    }

    /// The size of the experts that are not in memory: see [`LoadOptions::expert_bytes`].
    pub fn expert_bytes_on_disk(&self) -> usize {
        self.sources.held_experts.map_or(0, |share| {
            (self.sizes.experts as f64 * (1.0 - share)) as usize
        })
    }

    /// The device that the model loads onto. It is never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// What its products round activations to. It is never [`Precision::Auto`].
    pub fn precision(&self) -> Precision {
        self.tuning.precision
    }

    /// Whether its products are not exact, which they always are.
    pub fn fast_matmul(&self) -> bool {
        false
    }

    /// The name of the instructions that it runs in, on the CPU.
    pub fn instruction_set(&self) -> &'static str {
        self.tuning.instructions.name()
    }

    /// How many threads it runs on, on the CPU.
    pub fn threads(&self) -> usize {
        self.threads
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

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

fn replaceable(broken_template: Error) -> Error {
    broken_template.with_detail(ErrorDetail::Settings(&["chat_template"]))
}

/// The share of the experts that memory holds, unless that is all. The other half of what is left
/// is for states, and for the system's cache of the files.
fn held_share(sizes: Sizes, most: Option<usize>, free: Option<usize>) -> Option<f64> {
    let room = free.and_then(|free| {
        let left = free.saturating_sub(sizes.all - sizes.experts + WORKING_BYTES);
        (left < sizes.experts).then(|| left.saturating_sub(sizes.layer_experts) / 2)
    });
    let bytes = most.or(room).filter(|&bytes| bytes < sizes.experts)?;
    Some(bytes as f64 / sizes.experts as f64)
}

fn open_folder(folder: &Path) -> Result<Opened> {
    let config = Config::read(folder)?;
    let has = |file: &str| folder.join(file).exists();
    if !has(files::INDEX) && !has(files::WEIGHTS) && has("pytorch_model.bin") {
        return Err(unsupported(
            "pytorch_model.bin",
            "save the model as safetensors",
        ));
    }
    let mut tensors = Tensors::open(folder, files::weight_files(folder)?)?;
    tensors.packing = config.packing;
    let text = Text::read(folder, config.vocab_size, &config.end_tokens)?;
    let decision = read_folder(folder, &text.special_tokens)?;
    if decision.is_some() {
        // transformers saves a head's matrix under this name.
        tensors.rename("weight", format!("{HEAD}weight"));
    }
    Ok((config, tensors, text, decision))
}

#[test]
fn experts_stay_on_disk_only_if_they_do_not_fit_or_are_told_to() {
    let sizes = Sizes {
        all: 1100,
        experts: 1000,
        layer_experts: 50,
        idle: 0,
    };
    let share = |most, free: usize| held_share(sizes, most, Some(WORKING_BYTES + free));
    assert_eq!(
        [
            share(None, 1100),
            share(Some(1000), 0),
            held_share(sizes, None, None)
        ],
        [None; 3]
    );
    assert_eq!(
        [share(None, 650), share(None, 20), share(Some(100), 9999)],
        [0.25, 0.0, 0.1].map(Some)
    );
}
