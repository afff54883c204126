//! The flags that every command has.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use furcate_core::{DEFAULT_MAX_REQUEST_TOKENS, DEFAULT_PASS_TOKENS};
use furcate_engine::{
    Device, DraftHead, Engine, EngineOptions, KeyValueType, LoadOptions, Precision, Quantize,
};
use furcate_records::Source;
use furcate_records::resume::{ModelIdentity, RunIdentity, file_stamps};
use serde_json::{Value, json};

use crate::failure::BadUsage;
use crate::terminal::{download_observer, note};

const RANDOM: &str = "the weights are random, so the results mean nothing";
const NO_MODEL: &str =
    "name a model with --model or FURCATE_MODEL, such as HuggingFaceTB/SmolLM2-360M-Instruct";

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A folder, a GGUF file, a Hugging Face id[@revision][:Q4_K_M or :file.gguf], or random:SHAPE (timing only).
    #[arg(long, env = "FURCATE_MODEL")]
    pub model: Option<String>,
    /// A folder with a PEFT LoRA adapter, or its Hugging Face id.
    #[arg(long, value_name = "DIR|ID")]
    adapter: Option<PathBuf>,
    /// A file with a chat template in Jinja, to use instead of the checkpoint's.
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// Quantize 16-bit weights while they load.
    #[arg(long, value_parser = one_of::<Quantize>(Quantize::NAMES))]
    quantize: Option<Quantize>,
    /// What products round activations to, with 16-bit and with quantized weights. auto is the fastest.
    #[arg(long, env = "FURCATE_PRECISION", default_value_t, value_parser = one_of::<Precision>(Precision::NAMES))]
    precision: Precision,
    /// How the KV cache is held. q8 has 8 bits. auto has 16, or is f32 with --precision f32.
    #[arg(long, default_value_t, value_parser = one_of::<KeyValueType>(KeyValueType::NAMES))]
    kv: KeyValueType,
    /// auto, cpu, cuda[:N], wgpu or metal.
    #[arg(long, default_value = "auto")]
    device: Device,
    /// Does nothing: a GPU's tensor cores are used by default, and are exact.
    #[arg(long)]
    fast_matmul: bool,
    /// The CPU's threads [default: one for each core, without efficiency cores].
    #[arg(long, value_name = "N", value_parser = count_up_to(1024))]
    threads: Option<usize>,
    /// The CPU's instructions, such as avx2 or avx512-vnni. It changes only speed [default: the fastest].
    #[arg(long, value_name = "NAME", env = "FURCATE_INSTRUCTION_SET")]
    instruction_set: Option<String>,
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
    /// The most tokens of one request, counting shared ones once.
    #[arg(long, value_name = "N", value_parser = count(), default_value_t = DEFAULT_MAX_REQUEST_TOKENS)]
    max_request_tokens: usize,
    /// The tokens of one forward pass. It changes only speed and memory.
    #[arg(long, value_name = "N", value_parser = count(), default_value_t = DEFAULT_PASS_TOKENS)]
    chunk_tokens: usize,
}

/// Where the sampling settings that nobody gave come from.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SamplingSource {
    /// The command's own defaults.
    #[default]
    Default,
    /// The checkpoint's generation_config.json, or its GGUF.
    Model,
}

pub fn count() -> RangedU64ValueParser<usize> {
    count_up_to(u32::MAX.into())
}

pub fn count_up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Parses a setting by the names of its variants, and lists them in the help.
pub fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = furcate_core::Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

/// Opens a model, and says why if a build for GPUs took the CPU by itself.
pub fn open_engine(model: &str, options: &EngineOptions) -> Result<Engine> {
    passed_over(options)?.iter().for_each(note);
    Ok(Engine::open(model, options)?)
}

fn passed_over(options: &EngineOptions) -> Result<Vec<String>> {
    let found = options.load.device.find()?;
    let gpus = found
        .passed_over
        .iter()
        .filter(|_| found.device == Device::Cpu);
    Ok(gpus
        .map(|(gpu, reason)| format!("Using the CPU, not {gpu}: {reason}."))
        .collect())
}

impl ModelArgs {
    pub fn name(&self) -> Result<&str> {
        match self.model.as_deref() {
            Some(name) if !name.is_empty() => Ok(name),
            _ => Err(BadUsage(NO_MODEL.into()).into()),
        }
    }

    pub fn options(&self) -> EngineOptions {
        let bytes = |megabytes: usize| megabytes.saturating_mul(1_000_000);
        let mut options = EngineOptions::default();
        (options.load.device, options.load.threads) = (self.device, self.threads);
        (options.load.adapter, options.load.draft_head) = (self.adapter.clone(), DraftHead::Off);
        (
            options.load.fast_matmul,
            options.load.quantize,
            options.load.key_values,
        ) = (self.fast_matmul, self.quantize, self.kv);
        (options.load.precision, options.load.ignore_free_memory) =
            (self.precision, self.ignore_free_memory);
        options.load.instruction_set = self.instruction_set.clone();
        options.load.chat_template = self.chat_template.clone();
        options.load.expert_bytes = self.expert_mb.map(bytes);
        options.load.on_download(download_observer());
        options.on_warning(|warning| note(format_args!("warning: {warning}")));
        options.limits.memory_bytes = self.memory_mb.map_or(usize::MAX, bytes);
        (
            options.limits.max_request_tokens,
            options.limits.pass_tokens,
        ) = (self.max_request_tokens, self.chunk_tokens);
        options.cache_bytes = self.cache_mb.map(bytes);
        options
    }

    pub fn open(&self) -> Result<Engine> {
        self.open_with(|_| {})
    }

    pub fn open_with(&self, change: impl FnOnce(&mut LoadOptions)) -> Result<Engine> {
        let mut options = self.options();
        change(&mut options.load);
        let engine = open_engine(self.name()?, &options)?;
        if engine.checkpoint().is_random() {
            note(format_args!("warning: {RANDOM}"));
        }
        Ok(engine)
    }

    /// Returns what [`open`](Self::open) would print.
    pub fn open_quietly(&self, options: &EngineOptions) -> Result<(Engine, Vec<String>)> {
        let (mut remarks, engine) = (passed_over(options)?, Engine::open(self.name()?, options)?);
        remarks.extend(engine.checkpoint().is_random().then(|| RANDOM.to_owned()));
        Ok((engine, remarks))
    }

    /// What a resumed run must share with this one. `settings` are the command's own.
    pub fn run_identity(
        &self,
        engine: &Engine,
        source: Option<&Source>,
        settings: Value,
    ) -> Result<RunIdentity> {
        let checkpoint = engine.checkpoint();
        let arithmetic = json!({
            "device": checkpoint.device().to_string(),
            "quantize": self.quantize.map(|form| form.to_string()),
            "precision": checkpoint.precision().to_string(),
            "kv": checkpoint.key_values().to_string(),
        });

        let digests = checkpoint.digests()?;
        let mut by_content = arithmetic.clone();
        by_content["files"] = json!(digests.files);
        by_content["adapter"] = json!(digests.adapter);
        by_content["chat_template"] = json!(digests.chat_template);

        let local_path = checkpoint
            .path()
            .filter(|_| checkpoint.revision().is_none());
        let files = local_path.into_iter().chain(self.chat_template.as_deref());
        let mut by_file_times = arithmetic;
        by_file_times["name"] = json!(self.model);
        by_file_times["revision"] = json!(checkpoint.revision());
        by_file_times["files"] = json!(files.map(file_stamps).reduce(|a, b| [a, b].concat()));
        by_file_times["adapter"] = json!(checkpoint.adapter_path().map(file_stamps));
        by_file_times["fast_matmul"] = json!(false);
        Ok(RunIdentity::new(
            source,
            ModelIdentity {
                by_content,
                by_file_times,
            },
            settings,
        )?)
    }
}
