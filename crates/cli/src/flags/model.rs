//! The flags that say which model is loaded, and how.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use furcate_engine::settings::ModelSettings;
use furcate_engine::{
    Device, Engine, EngineOptions, KeyValueType, Link, LoadOptions, Placement, Precision, Quantize,
};

use super::parsers::{count, one_of, within};
use crate::failure::BadUsage;
use crate::next_command::NextCommand;
use crate::suggestions::no_model_message;
use crate::terminal::{download_observer, note, spinner};

/// The stages that the command runs its model on, if `python -m furcate.ray` has started it.
pub static REMOTE_STAGES: OnceLock<Link> = OnceLock::new();

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A folder, a GGUF file, a Hugging Face id[@revision][:Q4_K_M or :file.gguf], the last part of a downloaded one, or random:SHAPE (timing only).
    #[arg(short, long, env = "FURCATE_MODEL")]
    pub model: Option<String>,
    /// A folder with a PEFT LoRA adapter, or its Hugging Face id.
    #[arg(long, value_name = "DIR|ID")]
    adapter: Option<PathBuf>,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct LoadArgs {
    /// A file with a chat template in Jinja, to use instead of the checkpoint's.
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// The most tokens that one image becomes; a larger one is shrunk [default: 512, or 4096 on a GPU].
    #[arg(long, value_name = "N", value_parser = count())]
    max_image_tokens: Option<usize>,
    /// The file with a GGUF model's vision tower [default: the one beside the model].
    #[arg(long, value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// Quantize 16-bit weights while they load.
    #[arg(long, value_parser = one_of::<Quantize>(Quantize::NAMES))]
    quantize: Option<Quantize>,
    /// What matmuls round activations to, with 16-bit and with quantized weights. auto is the fastest.
    #[arg(long, env = "FURCATE_PRECISION", default_value_t, value_parser = one_of::<Precision>(Precision::NAMES))]
    precision: Precision,
    /// How the KV cache is held. q8 has 8 bits. auto has 16, or is f32 with --precision f32.
    #[arg(long, default_value_t, value_parser = one_of::<KeyValueType>(KeyValueType::NAMES))]
    kv: KeyValueType,
    /// auto, cpu, cuda[:N], wgpu or metal. A list splits the layers: cuda:0,cuda:1 or cuda=30,cpu.
    #[arg(long, default_value = "auto")]
    device: Placement,
    /// cpu runs a mixture's experts there, and the rest on the GPU.
    #[arg(long, value_name = "DEVICE")]
    experts_device: Option<Device>,
    /// The CPU's threads [default: one for each core, without efficiency cores].
    #[arg(long, value_name = "N", value_parser = within(ModelSettings::THREADS))]
    threads: Option<usize>,
    #[command(flatten)]
    cpu: InstructionSetArg,
    /// The memory for work in flight [default: most of what is free].
    #[arg(long, value_name = "MB", value_parser = count())]
    memory_mb: Option<usize>,
    /// The memory for experts; the others are read from disk [default: all, if they fit].
    #[arg(long, value_name = "MB")]
    expert_mb: Option<usize>,
    /// Load a model even if it seems not to fit in the free memory.
    #[arg(long)]
    ignore_free_memory: bool,
    /// The memory for the prefix cache; 0 keeps none [default: a quarter of that].
    #[arg(long, value_name = "MB")]
    cache_mb: Option<usize>,
    /// Also keep the prefix cache in this folder, for later runs and other processes. Its files reveal the texts.
    #[arg(long, value_name = "DIR", env = "FURCATE_CACHE_DIR", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    cache_dir: Option<PathBuf>,
    /// The bound on that folder [default: 20000].
    #[arg(long, value_name = "MB", value_parser = count())]
    cache_disk_mb: Option<usize>,
    /// The most tokens of one request, counting shared ones once.
    #[arg(long, value_name = "N", value_parser = count(), default_value_t = ModelSettings::default().max_request_tokens)]
    max_request_tokens: usize,
    /// The tokens of one forward pass. It changes only speed and memory [default: 512, or up to 8192 on a discrete GPU].
    #[arg(long, value_name = "N", value_parser = count())]
    chunk_tokens: Option<usize>,
}

#[derive(clap::Args)]
pub struct InstructionSetArg {
    /// The CPU's instructions, such as avx2 or avx512-vnni. It changes only speed [default: the fastest].
    #[arg(long, value_name = "NAME", env = "FURCATE_INSTRUCTION_SET")]
    pub instruction_set: Option<String>,
}

impl ModelArgs {
    /// Commands call this first, so that a missing model is the first mistake to be reported.
    pub fn name(&self) -> Result<&str> {
        match self.model.as_deref() {
            Some(name) if !name.is_empty() => Ok(name),
            _ => Err(BadUsage(no_model_message()).into()),
        }
    }

    pub fn options(&self) -> EngineOptions {
        let mut options = self.load.options();
        options.load.adapter.clone_from(&self.adapter);
        options
    }

    /// Loads the model for its results. `adjust` adds what other flags say about loading.
    pub fn open(&self, adjust: impl FnOnce(&mut LoadOptions)) -> Result<Engine> {
        let engine = self.open_named(self.name()?, adjust)?;
        warn_if_random(&engine);
        Ok(engine)
    }

    pub fn open_named(&self, name: &str, adjust: impl FnOnce(&mut LoadOptions)) -> Result<Engine> {
        self.load.note_unused_gpus()?;
        let mut options = self.options();
        adjust(&mut options.load);
        let _waiting = spinner(format!("loading {name}"));
        Ok(Engine::open(name, &options)?)
    }

    /// Repeats the flags that pick the weights and the prompts' frame.
    pub fn repeat(&self, command: &mut NextCommand) {
        if self.model != std::env::var("FURCATE_MODEL").ok() {
            command.optional("model", self.model.as_ref());
        }
        command.optional_path("adapter", self.adapter.as_deref());
        command.optional_path("chat-template", self.load.chat_template.as_deref());
        command.optional("max-image-tokens", self.load.max_image_tokens);
        command.optional_path("mmproj", self.load.mmproj.as_deref());
        command.optional("quantize", self.load.quantize);
    }
}

pub fn warn_if_random(engine: &Engine) {
    if engine.checkpoint().is_random() {
        note("warning: the weights are random, so the results mean nothing");
    }
}

impl LoadArgs {
    /// The engine's options, with downloads and warnings shown on the terminal.
    pub fn options(&self) -> EngineOptions {
        let mut options = self.settings().options();
        options.load.remote_stages = REMOTE_STAGES.get().cloned();
        options.load.on_download(download_observer());
        options.on_warning(|warning| note(format_args!("warning: {warning}")));
        options
    }

    pub fn note_unused_gpus(&self) -> Result<()> {
        if REMOTE_STAGES.get().is_none() {
            self.settings().unused_gpus()?.iter().for_each(note);
        }
        Ok(())
    }

    fn settings(&self) -> ModelSettings {
        ModelSettings {
            chat_template: self.chat_template.clone(),
            max_image_tokens: self.max_image_tokens,
            mmproj: self.mmproj.clone(),
            quantize: self.quantize,
            precision: self.precision,
            kv: self.kv,
            device: self.device.clone(),
            experts_device: self.experts_device,
            threads: self.threads,
            instruction_set: self.cpu.instruction_set.clone(),
            memory_mb: self.memory_mb,
            expert_mb: self.expert_mb,
            ignore_free_memory: self.ignore_free_memory,
            cache_mb: self.cache_mb,
            cache_dir: self.cache_dir.clone(),
            cache_disk_mb: self.cache_disk_mb,
            max_request_tokens: self.max_request_tokens,
            chunk_tokens: self.chunk_tokens,
            // The commands that take the other settings each have their own flags.
            ..ModelSettings::default()
        }
    }
}
