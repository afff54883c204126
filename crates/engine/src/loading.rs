//! Makes an [`Engine`]: loads the model and its drafters, and divides the memory among them.

use std::sync::Arc;

use furcate_batching::Limits;
use furcate_core::{
    AnyModel, AnyState, DEFAULT_PASS_TOKENS, Error, ErrorDetail, Model, Result, Tokenizer, erase,
};
use furcate_model_qwen::{
    Checkpoint, Device, DraftSource, LoadOptions, PassSize, Qwen, available_memory,
};
use furcate_speculative::{HeadDrafter, ModelDrafter};
use furcate_state_cache::StateCache;

use crate::context::TaskContext;
use crate::drafters::Drafters;
use crate::engine::Engine;
use crate::options::EngineOptions;
use crate::sharing::SharedDevice;
use crate::tasks::Recipes;

/// This much is assumed to be free where the system does not say.
const ASSUMED_FREE_BYTES: usize = 4 << 30;
/// The model and its draft model divide the prefix cache by their states' sizes at this length.
const TYPICAL_SEQUENCE_TOKENS: usize = 1024;
/// The later stages wait for the first chunk of a prompt, and the earlier for its last, so chunks are short.
const STAGED_PASS_TOKENS: usize = 128;

impl Engine {
    /// Opens a model with the default options.
    pub fn load(model: &str) -> Result<Self> {
        Self::open(model, &EngineOptions::default())
    }

    /// Opens a model by any name that [`Checkpoint::open`] takes.
    pub fn open(model: &str, options: &EngineOptions) -> Result<Self> {
        Ok(Self::open_together(&[(model, &options.load)], options)?.remove(0))
    }

    /// Opens several models on one device, with one pool of threads, one memory budget and one prefix
    /// cache. Their passes take turns. [`Lineup`](crate::Lineup) also sorts out adapters and names.
    ///
    /// Each model has its own options for loading, in place of those in `options`. They must agree on
    /// the device, its threads and the precision.
    pub(crate) fn open_together(
        models: &[(&str, &LoadOptions)],
        options: &EngineOptions,
    ) -> Result<Vec<Self>> {
        let mut loaded: Vec<Loaded> = Vec::new();
        for &(model, load) in models {
            loaded.push(Loaded::new(model, load, loaded.first(), options)?);
        }
        // The memory is measured once all weights are in it. The largest model's passes bound it.
        let limits = loaded.iter().map(|model| limits_on_device(model, options));
        let limits = Vec::from_iter(limits);
        let Some(tightest) = limits.iter().min_by_key(|limits| limits.memory_bytes) else {
            return Ok(Vec::new());
        };
        let memory_bytes = tightest.memory_bytes;
        let total_cache_bytes = cache_bytes(tightest, options);
        loaded[0]
            .model
            .limit_states(memory_bytes.saturating_add(total_cache_bytes));

        let share_of_cache = total_cache_bytes / loaded.len();
        let drafters = Vec::from_iter(
            loaded
                .iter_mut()
                .map(|model| model.drafters(share_of_cache)),
        );
        let draft_cache_bytes: usize = drafters.iter().map(|(_, bytes)| bytes).sum();
        let cache = prefix_cache(total_cache_bytes - draft_cache_bytes);
        let device = (loaded.len() > 1).then(Arc::<SharedDevice>::default);

        let mut engines = Vec::new();
        for ((model, (drafters, _)), mut limits) in loaded.into_iter().zip(drafters).zip(limits) {
            limits.memory_bytes = memory_bytes;
            let mut context = model.context(limits, options);
            context.cache = cache.as_ref().map(StateCache::for_another_model);
            context.device = device.clone();
            if let Some(disk) = options.disk() {
                if model.checkpoint.stage_layout().is_some() {
                    let message =
                        "a model in stages cannot keep its states on disk; name no folder for them";
                    let detail = ErrorDetail::Settings(&["cache_dir"]);
                    return Err(Error::input(message).with_detail(detail));
                }
                context.add_disk_cache(&disk)?;
            }
            engines.push(Self {
                model: model.model,
                checkpoint: Some(model.checkpoint),
                drafters,
                context,
                default_handle: Arc::default(),
            });
        }
        Ok(engines)
    }
}

/// A model whose weights are in memory.
struct Loaded {
    checkpoint: Arc<Checkpoint>,
    model: Arc<Qwen>,
    draft_model: Option<Qwen>,
    is_drafted_by_copy: bool,
}

impl Loaded {
    /// It gets the device and the threads of the `first` model, if there is one.
    fn new(
        name: &str,
        load: &LoadOptions,
        first: Option<&Self>,
        options: &EngineOptions,
    ) -> Result<Self> {
        let _span = tracing::info_span!("open", model = name).entered();
        let checkpoint = Checkpoint::open(name, load)?;
        if let Some(note) = checkpoint.placement_note() {
            options.warnings.send(note);
        }
        let runs_on = |checkpoint: &Checkpoint| {
            (
                checkpoint.device(),
                checkpoint.threads(),
                checkpoint.precision(),
            )
        };
        let model = match first {
            None => checkpoint.load()?,
            Some(first) if runs_on(&first.checkpoint) == runs_on(&checkpoint) => {
                checkpoint.load_beside(&first.model)?
            }
            Some(_) => {
                let message =
                    "models that are opened together need one device, thread count and precision";
                return Err(Error::input(message));
            }
        };
        // A caller that set a limit for the experts' memory needs no warning.
        if load.expert_bytes.is_none() {
            warn_of_experts_on_disk(&checkpoint, options);
        }
        let draft_model = checkpoint.load_draft_model(&model).unwrap_or_else(|error| {
            let warning = format!("the draft model is dropped: {error}");
            options.warnings.send(&warning);
            None
        });
        Ok(Self {
            checkpoint: Arc::new(checkpoint),
            model: Arc::new(model),
            draft_model,
            is_drafted_by_copy: load.draft_model == DraftSource::Copy,
        })
    }

    /// Its drafters, and how much of `cache_bytes` a draft model's own cache takes.
    fn drafters(&mut self, cache_bytes: usize) -> (Drafters, usize) {
        let mut drafters = Drafters {
            head: HeadDrafter::new(self.model.clone()).ok(),
            ..Drafters::default()
        };
        let mut taken_bytes = 0;
        match self.draft_model.take() {
            Some(copy) if self.is_drafted_by_copy => {
                drafters.model = Some(ModelDrafter::sharing_states(Arc::new(copy)));
            }
            Some(draft_model) => {
                taken_bytes = draft_cache_bytes(&draft_model, &self.model, cache_bytes);
                drafters.cache = prefix_cache(taken_bytes);
                drafters.model = Some(ModelDrafter::new(Arc::new(draft_model)));
            }
            None => {}
        }
        (drafters, taken_bytes)
    }

    fn context(&self, limits: Limits, options: &EngineOptions) -> TaskContext {
        let checkpoint = &self.checkpoint;
        let mut context =
            TaskContext::new(self.model.clone(), checkpoint.tokenizer().clone(), limits);
        context.chat_template = checkpoint.chat_template().cloned().map(Arc::new);
        context.stage_count = self.model.stage_count();
        context.start_token = checkpoint.start_token();
        context.end_tokens = checkpoint.end_tokens().into();
        context.checkpoint_sampling = checkpoint.sampling().ok();
        context.recipes = Some(Arc::new(Recipes::new(checkpoint.clone())));
        context.warnings = options.warnings.clone();
        context
    }
}

impl Engine<AnyModel> {
    /// Runs a model of your own. Of the options, those for loading play no part.
    pub fn new(model: impl Model + 'static, tokenizer: Tokenizer, options: &EngineOptions) -> Self {
        let model = erase(model);
        let limits = limits_within(available_memory(), options);
        let mut context = TaskContext::new(model.clone(), tokenizer, limits);
        context.cache = prefix_cache(cache_bytes(&context.limits, options));
        context.warnings = options.warnings.clone();
        if let Some(disk) = options.disk()
            && let Err(error) = context.add_disk_cache(&disk)
        {
            context.warn(&error.to_string());
        }
        Self {
            model,
            checkpoint: None,
            drafters: Drafters::default(),
            context,
            default_handle: Arc::default(),
        }
    }
}

fn warn_of_experts_on_disk(checkpoint: &Checkpoint, options: &EngineOptions) {
    let bytes = checkpoint.expert_bytes_on_disk();
    if bytes > 0 {
        let gigabytes = bytes as f64 / 1e9;
        options.warnings.send(&format!(
            "{gigabytes:.1} GB of experts do not fit in memory, \
             and are read from disk, which is slow"
        ));
    }
}

/// The caller's limits, fitted to the device once the model is on it.
fn limits_on_device(loaded: &Loaded, options: &EngineOptions) -> Limits {
    let checkpoint = &loaded.checkpoint;
    if checkpoint.stage_layout().is_some() {
        let free_bytes = loaded.model.free_memory_of_stages();
        let mut limits = limits_within(
            free_bytes.filter(|_| !options.load.ignore_free_memory),
            options,
        );
        if options.limits.pass_tokens == 0 && checkpoint.device() == Device::Cpu {
            limits.pass_tokens = STAGED_PASS_TOKENS;
        }
        return limits;
    }
    let free_bytes = checkpoint.free_memory();
    let given_tokens = Some(options.limits.pass_tokens).filter(|&tokens| tokens > 0);
    let assumed_bytes = free_bytes.unwrap_or(ASSUMED_FREE_BYTES);
    let Some(pass) = checkpoint.discrete_pass(given_tokens, assumed_bytes) else {
        return limits_within(free_bytes, options);
    };
    limits_for_pass(pass, free_bytes, options)
}

/// On a discrete GPU, the states share what a pass's scratch memory leaves.
fn limits_for_pass(pass: PassSize, free_bytes: Option<usize>, options: &EngineOptions) -> Limits {
    let mut limits = limits_within(free_bytes.map(|bytes| bytes - pass.scratch_bytes), options);
    limits.pass_tokens = pass.tokens;
    if options.limits.pass_tokens == 0 && limits.mixed_pass_tokens == usize::MAX {
        // A stream waits for all of a pass, so the passes that it is in stay small.
        limits.mixed_pass_tokens = DEFAULT_PASS_TOKENS;
    }
    limits
}

/// The caller's limits, with the memory cut to three quarters of what is free.
fn limits_within(free_bytes: Option<usize>, options: &EngineOptions) -> Limits {
    let mut limits = options.limits.clone();
    limits.pass_tokens = limits.token_budget();
    let free_bytes = match free_bytes {
        Some(bytes) => bytes,
        None if limits.memory_bytes == usize::MAX => ASSUMED_FREE_BYTES,
        // Where the free memory is unknown, a limit that the caller set stands.
        None => return limits,
    };
    limits.memory_bytes = limits.memory_bytes.min(free_bytes / 4 * 3);
    limits
}

fn cache_bytes(limits: &Limits, options: &EngineOptions) -> usize {
    options.cache_bytes.unwrap_or(limits.memory_bytes / 4)
}

/// The draft model's share of the cache, with which both models can cache the same sequences.
fn draft_cache_bytes(draft_model: &Qwen, model: &Qwen, cache_bytes: usize) -> usize {
    let draft_state = draft_model.info().state_bytes(TYPICAL_SEQUENCE_TOKENS) as f64;
    let target_state = model.info().state_bytes(TYPICAL_SEQUENCE_TOKENS) as f64;
    (cache_bytes as f64 * draft_state / (draft_state + target_state)) as usize
}

fn prefix_cache(bytes: usize) -> Option<StateCache<AnyState>> {
    (bytes > 0).then(|| StateCache::new(bytes))
}

#[test]
fn large_passes_keep_their_memory_free_and_spare_the_streams() {
    let pass = PassSize {
        tokens: 8192,
        scratch_bytes: 200,
    };
    let mut options = EngineOptions::default();
    let limits = limits_for_pass(pass, Some(1000), &options);
    assert_eq!((limits.pass_tokens, limits.mixed_pass_tokens), (8192, 512));
    assert_eq!(limits.memory_bytes, 600);
    assert_eq!(limits_within(Some(1000), &options).pass_tokens, 512);

    options.limits.pass_tokens = 8192;
    let limits = limits_for_pass(pass, Some(1000), &options);
    assert_eq!(limits.mixed_pass_tokens, usize::MAX);
    assert_eq!(limits_within(Some(1000), &options).pass_tokens, 8192);
}
