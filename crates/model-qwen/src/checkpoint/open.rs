//! Opens a checkpoint: fetches its files, reads their headers, and checks them against each other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use furcate_checkpoint::adapter::Adapter;
use furcate_checkpoint::retrieval::CLASSIFIER;
use furcate_checkpoint::settings::unsupported;
use furcate_checkpoint::{
    Addon, Checks, Dialect, Located, Tensors, TextConfig, files, locate, locate_addon,
};
use furcate_core::{Error, ErrorDetail, Result, Tokenizer};

use super::memory::resident_expert_share;
use super::{Checkpoint, decision_head, mlx_norms};
use crate::config::{Config, MlpConfig};
use crate::device::{Device, KernelOptions, instruction_set};
use crate::model_files::ModelFiles;
use crate::mtp::MtpSource;
use crate::mtp::fitted::FittedHeadInfo;
use crate::options::{DraftHead, LoadOptions};
use crate::precision::Precision;
use crate::sources::{ExpertsHost, Sources};
use crate::tensor_names::LM_HEAD;
use crate::vision::{Vision, VisionFiles};
use crate::{decoder, gguf, shapes};

const RANDOM_PREFIX: &str = "random:";

impl Checkpoint {
    /// Opens a folder, a GGUF file, `random:SHAPE`, or a Hugging Face id with an optional
    /// `@revision`, and `:file.gguf` or a type such as `:Q4_K_M`. A model that is downloaded needs no owner.
    pub fn open(model: &str, options: &LoadOptions) -> Result<Self> {
        let mut checkpoint = Self::open_without_draft_model(model, options)?;
        checkpoint.draft_model = checkpoint.open_draft_model(options)?;
        Ok(checkpoint)
    }

    pub(super) fn open_without_draft_model(model: &str, given: &LoadOptions) -> Result<Self> {
        let options = &resolve_options(given)?;
        if model.starts_with(RANDOM_PREFIX) {
            return Self::read_and_place(model, None, given, options);
        }
        let model = &furcate_checkpoint::full_name(model)?;
        // These run before the weights are downloaded, so that a model that cannot run costs little.
        let check_config = |folder: &Path| {
            Config::read(folder)?;
            Ok(())
        };
        let check_headers = |path: &Path| {
            let mut options = options.clone();
            // A fitted head recognises its model by the weights, which are not there yet.
            if let DraftHead::File(_) = options.draft_head {
                options.draft_head = DraftHead::Off;
            }
            Self::read_and_place(model, Some(path.to_owned()), given, &options)?.check_memory()
        };
        let checks = Checks {
            config: &check_config,
            headers: &check_headers,
        };
        let progress = |file: &str, done, total| options.report_download(file, done, total);
        let Located { path, revision } = locate(model, &checks, &progress)?;
        let mut checkpoint = Self::read_and_place(model, Some(path), given, options)?;
        if let (Some(plan), Some(commit)) = (&mut checkpoint.stages, &revision)
            && !model.contains('@')
        {
            plan.assignment.name = format!("{model}@{commit}");
        }
        checkpoint.revision = revision;
        Ok(checkpoint)
    }

    /// Reads the headers of files that are on this machine, or without a path makes a random model.
    /// `options` must have been through [`resolve_options`].
    pub(super) fn read(model: &str, path: Option<PathBuf>, options: &LoadOptions) -> Result<Self> {
        let mtp_file = MtpSource::open_file(options)?;
        let mut files = match &path {
            Some(path) if path.is_dir() => ModelFiles::open_folder(path)?,
            Some(path) => gguf::open(path)?,
            None => ModelFiles::random(model.trim_start_matches(RANDOM_PREFIX))?,
        };
        if let Some(template) = &options.chat_template {
            files.text.replace_chat_template(template)?;
        }
        complete_config(&mut files, options)?;
        let ModelFiles {
            config,
            tensors,
            mut text,
            decision,
            recipe,
        } = files;

        let decision_adapter = decision
            .as_ref()
            .and_then(|decision| decision.adapter.as_deref());
        let adapter_folder = options.adapter.as_deref().or(decision_adapter);
        if decision_adapter.is_some() && !options.named_adapters.is_empty() {
            let what = "a further adapter on a decision model that is itself one";
            return Err(unsupported(what, "serve the adapter on the base model"));
        }
        let named_folders = options.named_adapters.values().map(PathBuf::as_path);
        let adapters = named_folders.chain(adapter_folder).map(Adapter::open);
        let instructions = instruction_set(options.instruction_set.as_deref())?;
        let has_experts = matches!(config.last_mlp(), MlpConfig::Experts(_));
        let splits_experts = options.experts_device.is_some() && options.device != Device::Cpu;
        let experts_host = (has_experts && splits_experts).then(|| ExpertsHost {
            threads: options.thread_count(),
            options: KernelOptions {
                // A caller who asked for f32 gets it everywhere.
                precision: match options.precision {
                    Precision::F32 => Precision::F32,
                    _ => Precision::Auto,
                },
                instructions,
                ..KernelOptions::default()
            },
        });
        let mut sources = Sources {
            layers: options
                .stage_layers
                .clone()
                .unwrap_or(0..config.layers.len()),
            experts_host,
            config,
            tensors,
            adapters: adapters.collect::<Result<_>>()?,
            default_adapter: adapter_folder.map(|_| options.named_adapters.len()),
            mtp: None,
            vision: None,
            quantize: options.quantize,
            has_integer_matmuls: matches!(
                options.precision,
                Precision::F32Int8 | Precision::Int16Int8
            ),
            resident_expert_share: None,
        };
        if sources.has_last_layer() {
            sources.mtp = choose_mtp_head(model, &sources, &text.tokenizer, mtp_file, options)?;
        }

        let sizes = decoder::check_and_measure(&sources)?;
        if let Some(vision) = open_vision(model, path.as_deref(), &sources, &text, options)? {
            let layout = vision.clone().map(|vision| vision.processor.clone() as _);
            text.tokenizer = text.tokenizer.with_images(layout);
            sources.vision = vision.ok();
        }
        let free_bytes = if options.ignore_free_memory {
            None
        } else if experts_host.is_some() {
            // The CPU's memory has to hold only the experts.
            let on_gpu = sizes.total - sizes.experts;
            Device::Cpu.free_memory().map(|bytes| bytes + on_gpu)
        } else {
            options.device.free_memory()
        };
        sources.resident_expert_share =
            resident_expert_share(sizes, options.expert_bytes, free_bytes);

        let decision = decision
            .map(|decision| decision_head::load(decision, &sources))
            .transpose()?;
        // A broken template's error names the option that replaces the template.
        let chat_template = text
            .chat_template
            .clone()
            .map_err(|error| error.with_detail(ErrorDetail::Settings(&["chat_template"])))?;
        Ok(Self {
            name: model.to_owned(),
            revision: None,
            path,
            adapter: sources.default_adapter,
            adapter_names: options.named_adapters.keys().cloned().collect(),
            sources: Arc::new(sources),
            text: Arc::new(text),
            recipe: Arc::new(recipe),
            chat_template,
            chat_template_path: options.chat_template.clone(),
            decision,
            sizes,
            device: options.device,
            stages: None,
            placement_note: None,
            ignores_free_memory: options.ignore_free_memory,
            max_image_tokens: options.max_image_tokens,
            threads: options.thread_count(),
            kernel_options: KernelOptions {
                precision: options.precision,
                instructions,
                ..KernelOptions::default()
            },
            draft_model: None,
        })
    }
}

/// Resolves the device and the precision, and fetches the adapter and the MTP head. It also refuses
/// every option that is wrong whatever the model is, so that nobody waits for a download to hear it.
fn resolve_options(given: &LoadOptions) -> Result<LoadOptions> {
    let mut options = given.clone();
    if given
        .experts_device
        .is_some_and(|device| device != Device::Cpu)
    {
        let error = Error::input("the experts run with the rest of the model, or on the cpu");
        return Err(error.with_detail(ErrorDetail::Settings(&["experts_device"])));
    }
    if let Some(stages) = &given.stages {
        options.device = stages.first();
    }
    if given.remote_stages.is_some() {
        // This process computes nothing, and each stage checks these against its own device.
        options.device = Device::Cpu;
        if matches!(options.precision, Precision::F16 | Precision::Bf16) {
            options.precision = Precision::Auto;
        }
    }
    options.device = options.device.find_running()?.device;
    options.precision = options.device.resolve_precision(options.precision)?;
    options.device.check_kv_type(options.key_values)?;
    instruction_set(options.instruction_set.as_deref())?;

    let progress = |file: &str, done, total| given.report_download(file, done, total);
    for folder in options
        .adapter
        .iter_mut()
        .chain(options.named_adapters.values_mut())
    {
        *folder = locate_addon(folder, Addon::Adapter, &progress)?;
        Adapter::open(folder)?;
    }
    if let DraftHead::File(file) = &mut options.draft_head {
        *file = locate_addon(file, Addon::MtpHead, &progress)?;
    }
    MtpSource::open_file(&options)?;
    if let Some(template) = &options.chat_template {
        TextConfig::built_in()?.replace_chat_template(template)?;
    }
    Ok(options)
}

/// Fills in the parts of the config that depend on the tensors or on the options.
fn complete_config(files: &mut ModelFiles, options: &LoadOptions) -> Result<()> {
    let ModelFiles {
        config,
        tensors,
        decision,
        recipe,
        ..
    } = files;
    if let (Ok(recipe), Some(mode)) = (&mut *recipe, options.pooling) {
        recipe.modes = vec![mode];
    }
    if tensors.dialect == Dialect::Mlx && config.mlx_adds_one.is_none() {
        config.mlx_adds_one = Some(mlx_norms::include_one(config, tensors)?);
    }
    config.heads.kv_format = options.key_values.format(options.precision);
    config.has_decision_head = decision
        .as_ref()
        .is_some_and(|decision| decision.format.head.is_some());
    let has_classifier = tensors.shape(CLASSIFIER).is_some();
    let may_embed = !recipe.as_ref().is_ok_and(|recipe| recipe.modes.is_empty());
    let needs_no_lm_head =
        config.has_decision_head || has_classifier || may_embed || config.is_bare_decoder;
    if needs_no_lm_head && tensors.shape(LM_HEAD).is_none() {
        // An untied model without its LM head cannot predict tokens. It loads as if it were tied.
        config.lacks_lm_head = !config.tied_embeddings || has_classifier;
        config.tied_embeddings = true;
    }
    Ok(())
}

/// The vision tower or why it cannot be used, unless the model has none. A tower's fault stops only
/// images, unless the options name its file.
fn open_vision(
    model: &str,
    path: Option<&Path>,
    sources: &Sources,
    text: &TextConfig,
    options: &LoadOptions,
) -> Result<Option<Result<Arc<Vision>>>> {
    let mmproj = options.mmproj.as_deref();
    let files = match path {
        Some(path) if !path.is_dir() => Some(VisionFiles::of_gguf(path, mmproj)),
        _ if mmproj.is_some() => {
            let error = Error::input("an mmproj file goes with a GGUF model, and this is none");
            return Err(error.with_detail(ErrorDetail::Settings(&["mmproj"])));
        }
        Some(folder) => VisionFiles::of_folder(folder).transpose(),
        None => shapes::vision(model.trim_start_matches(RANDOM_PREFIX)).transpose(),
    };
    let open = |files| Vision::open(files, sources, &text.tokenizer, options).map(Arc::new);
    match files.map(|files| files.and_then(open)) {
        Some(Err(error)) if mmproj.is_some() => Err(error),
        vision => Ok(vision),
    }
}

fn choose_mtp_head(
    model: &str,
    sources: &Sources,
    tokenizer: &Tokenizer,
    file: Option<Tensors>,
    options: &LoadOptions,
) -> Result<Option<MtpSource>> {
    let config = &sources.config;
    if !MtpSource::is_wanted(model, config, &sources.tensors, options)? {
        return Ok(None);
    }
    if let DraftHead::File(path) = &options.draft_head
        && !files::starts_as_gguf(path)
        && let Some(info) = FittedHeadInfo::read(path)?
    {
        info.check(
            path,
            &sources.fingerprint(model, sources.default_adapter)?,
            config.vocab_size,
        )?;
        return Ok(Some(MtpSource::fitted(file, info, options)));
    }
    let dialect = sources.tensors.dialect;
    Ok(Some(MtpSource::published(
        file, config, dialect, tokenizer, options,
    )))
}
