//! [`Engine`]: a loaded model, and the ways to give it work. `loading.rs` makes one.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use furcate_batching::{Evaluation, Limits, ScoreRequest, Scored, Strategy};
use furcate_core::{AnyModel, AnyState, ChatTemplate, Completion, Model, Result, Token, Trie};
use furcate_decide::{DecideOptions, Decider, Question, Reply, Request};
use furcate_heads::{Example, FitProgress, Fitted, Heads};
use furcate_model_qwen::{Checkpoint, Qwen};
use furcate_retrieval::{EmbedRequest, Embedding, RerankRequest, Reranking};
use furcate_speculative::{Drafter, ModelDrafter};
use furcate_state_cache::{CacheStats, DiskOptions, StateCache};
use futures_lite::future::block_on;

use crate::context::TaskContext;
use crate::drafters::Drafters;
use crate::handle::Handle;
use crate::held_text::HeldText;
use crate::options::GenerateOptions;
use crate::request::{GenerateRequest, Start};
use crate::stepper::Stepper;
use crate::task::Task;
use crate::tasks::{Decision, EmbedBatch, Recipes, ScoreBatch, TrieRequest};
use crate::ticket::Ticket;
use crate::worker::WorkerConfig;

/// A loaded model and its prefix cache. Clones share both, and any thread may use one.
///
/// All work goes through [`submit`](Self::submit), so that callers share forward passes.
pub struct Engine<M: ?Sized = Qwen> {
    pub(crate) model: Arc<M>,
    /// Only an `Engine<Qwen>` has one.
    pub(crate) checkpoint: Option<Arc<Checkpoint>>,
    pub(crate) drafters: Drafters,
    pub(crate) context: TaskContext,
    /// Its thread starts when it is first needed.
    pub(crate) default_handle: Arc<OnceLock<Handle>>,
}

/// Running work.
impl<M: ?Sized> Engine<M> {
    /// Queues a task on the engine's [`handle`](Self::handle). See [`Handle::submit`].
    pub fn submit<T: Task>(&self, task: T) -> Result<Ticket<T::Output>> {
        self.handle().submit(task)
    }

    /// The handle that all clones of the engine share. It has the default options.
    pub fn handle(&self) -> &Handle {
        self.default_handle
            .get_or_init(|| self.spawn(&GenerateOptions::default()))
    }

    /// A handle with a thread and passes of its own.
    ///
    /// It drafts with the draft model, the MTP head and lookup: under the adaptive policy with all
    /// that are loaded, and otherwise with the first.
    pub fn spawn(&self, options: &GenerateOptions) -> Handle {
        Handle::spawn(self.worker_config(options))
    }

    /// A handle that runs this engine's tasks in the passes of `handle`. That must be of an engine
    /// with the same weights, which may have another adapter or other heads.
    #[doc(hidden)]
    pub fn sharing_passes(&self, handle: &Handle) -> Result<Handle> {
        handle.with_context(&self.context)
    }

    /// As [`spawn`](Self::spawn), but the passes run on your thread, one at a time.
    pub fn stepper(&self, options: &GenerateOptions) -> Stepper {
        Stepper::new(self.worker_config(options))
    }

    /// Reads a text, and keeps its state for questions. See [`Handle::hold_text`].
    pub fn hold_text(&self, decider: &Decider, text: &str) -> Result<HeldText> {
        self.handle().hold_text(decider, text)
    }

    /// Holds a text that was saved. See [`Handle::load_text`].
    pub fn load_text(&self, decider: &Decider, path: impl AsRef<Path>) -> Result<HeldText> {
        self.handle().load_text(decider, path)
    }

    /// Submits a [`Decision`], and waits for its reply.
    pub fn decide(
        &self,
        decider: &Decider,
        request: &Request,
        strategy: Strategy,
    ) -> Result<Reply> {
        let decision = Decision::new(decider.clone(), request.clone());
        self.submit(decision.with_strategy(strategy))?.wait()
    }

    /// [Runs](ScoreBatch::run) a [`ScoreBatch`], and waits for its scores.
    pub fn score(&self, requests: &[ScoreRequest], strategy: Strategy) -> Scored {
        let batch = ScoreBatch::new(requests.to_vec());
        block_on(batch.with_strategy(strategy).run(self.handle()))
    }

    /// [Runs](EmbedBatch::run) an [`EmbedBatch`], and waits for its vectors.
    pub fn embed(&self, requests: &[EmbedRequest]) -> Vec<Result<Embedding>> {
        block_on(EmbedBatch::new(requests.to_vec()).run(self.handle()))
    }

    /// Submits a [`RerankRequest`], and waits for its scores.
    pub fn rerank(&self, request: &RerankRequest) -> Result<Reranking> {
        self.submit(request.clone())?.wait()
    }

    /// Submits a [`TrieRequest`], and waits for its log-probabilities.
    pub fn evaluate(&self, trie: Trie, strategy: Strategy) -> Result<Evaluation> {
        self.submit(TrieRequest::new(trie).with_strategy(strategy))?
            .wait()
    }

    /// Submits all of `requests`, and waits for their results, which come in the same order.
    pub fn generate(
        &self,
        requests: &[GenerateRequest],
        options: &GenerateOptions,
    ) -> Vec<Result<Completion>> {
        let tickets = self
            .handle_for(options)
            .submit_all(requests.iter().cloned());
        tickets.into_iter().map(|ticket| ticket?.wait()).collect()
    }

    fn handle_for(&self, options: &GenerateOptions) -> Handle {
        if *options == GenerateOptions::default() {
            self.handle().clone()
        } else {
            self.spawn(options)
        }
    }

    fn worker_config(&self, options: &GenerateOptions) -> WorkerConfig {
        WorkerConfig {
            context: self.context.clone(),
            schedule: options.schedule,
            speculator: self
                .drafters
                .speculator(self.context.model(), &options.speculation),
        }
    }
}

/// The model, its limits and its cache.
impl<M: ?Sized> Engine<M> {
    /// The model itself, for forests and jobs of your own.
    pub fn model(&self) -> &Arc<M> {
        &self.model
    }

    /// How much runs at once.
    pub fn limits(&self) -> &Limits {
        self.context.limits()
    }

    /// Compiles the prompts for a [`Decision`]. Make one, and use it for every request.
    pub fn decider(&self, options: &DecideOptions) -> Result<Decider> {
        self.context.decider(options)
    }

    /// The tokens that generation would continue.
    pub fn prompt_tokens(&self, start: &Start) -> Result<Vec<Token>> {
        self.context.prompt_tokens(start)
    }

    /// What the prefix cache holds, and how well it has served.
    pub fn cache_stats(&self) -> CacheStats {
        self.context.cache_stats()
    }

    /// Empties the prefix cache, and that of the draft model. Held texts and files on disk stay.
    pub fn clear_cache(&self) {
        for cache in self.context.cache.iter().chain(&self.drafters.cache) {
            cache.clear();
        }
    }

    /// Waits until the states so far are on disk. Dropping the engine and its handles does that too.
    pub fn flush_cache(&self) {
        self.context.cache.iter().for_each(StateCache::flush);
    }

    /// The same model and cache, with this tier on disk or with none, and with a new handle.
    #[doc(hidden)]
    pub fn with_disk_cache(&self, options: Option<&DiskOptions>) -> Result<Self> {
        let mut engine = self.with_new_handle();
        engine.context.cache = self.context.cache.as_ref().map(StateCache::without_disk);
        engine.context.disk_options = None;
        if let Some(options) = options {
            engine.context.add_disk_cache(options)?;
        }
        Ok(engine)
    }

    /// The same model and cache under other limits, with a new handle.
    #[must_use]
    pub fn with_limits(&self, change: impl FnOnce(&mut Limits)) -> Self {
        let mut engine = self.with_new_handle();
        change(&mut engine.context.limits);
        engine
    }

    /// The same model without a prefix cache, with a new handle.
    #[must_use]
    pub fn without_cache(&self) -> Self {
        let mut engine = self.with_new_handle();
        engine.context.cache = None;
        engine.context.disk_options = None;
        engine.drafters.cache = None;
        engine
    }

    /// The same model and cache with these drafters in place of its own, and with a new handle.
    /// The adaptive policy uses all of them, and the forced policy only the first.
    #[must_use]
    pub fn with_drafters(&self, drafters: Vec<Arc<dyn Drafter<AnyState>>>) -> Self {
        let mut engine = self.with_new_handle();
        engine.drafters.replacements = Some(drafters);
        engine
    }

    /// A clone that is about to be changed, and so must not share what was derived from this one.
    fn with_new_handle(&self) -> Self {
        let mut engine = self.clone();
        engine.default_handle = Arc::default();
        engine.context.default_decider = Arc::default();
        engine
    }
}

/// What needs a checkpoint.
impl Engine {
    /// The model's files, tokenizer and chat template.
    pub fn checkpoint(&self) -> &Checkpoint {
        self.checkpoint
            .as_ref()
            .expect("only `open` makes an engine of this type")
    }

    /// The same weights with one of the [named adapters](crate::LoadOptions::named_adapters), without
    /// answer heads, and with a new handle. Its cached states are its own, within the same budget.
    pub fn with_adapter(&self, name: &str) -> Result<Self> {
        let checkpoint = Arc::new(self.checkpoint().with_adapter(name)?);
        let mut engine = self.with_new_handle();
        engine.model = Arc::new(checkpoint.adapt(&self.model));
        let context = &mut engine.context;
        context.model = engine.model.clone();
        context.recipes = Some(Arc::new(Recipes::new(checkpoint.clone())));
        context.heads = None;
        context.cache = self
            .context
            .cache
            .as_ref()
            .map(StateCache::for_another_model);
        if let Some(options) = &self.context.disk_options {
            context.add_disk_cache(options)?;
        }
        engine.checkpoint = Some(checkpoint);
        Ok(engine)
    }

    /// The drafter that runs its draft model, if it has one, for measuring it without the others.
    #[doc(hidden)]
    pub fn model_drafter(&self) -> Option<&ModelDrafter<Arc<Qwen>>> {
        self.drafters.model.as_ref()
    }

    /// Fits a linear head for each question on the model's hidden states.
    pub fn fit_heads(
        &self,
        questions: &[Question],
        examples: &[Example],
        progress: &mut dyn FnMut(FitProgress),
    ) -> Result<Fitted> {
        let text = (self.context.tokenizer(), self.context.chat_template());
        let fingerprint = self.checkpoint().fingerprint()?;
        furcate_heads::fit(
            self.model(),
            text,
            &fingerprint,
            questions,
            examples,
            progress,
        )
    }

    /// The same model and cache, answering with `heads` the questions that they were fitted on.
    /// Heads of another model are refused.
    pub fn with_heads(&self, heads: Heads) -> Result<Self> {
        heads.check(self.model().info(), &self.checkpoint().fingerprint()?)?;
        let mut engine = self.with_new_handle();
        engine.context.heads = Some(Arc::new(heads));
        Ok(engine)
    }
}

/// What a model of your own has no checkpoint to say.
impl Engine<AnyModel> {
    /// The same model and cache, with a template for chats.
    #[must_use]
    pub fn with_chat_template(&self, template: ChatTemplate) -> Self {
        let mut engine = self.with_new_handle();
        engine.context.chat_template = Some(Arc::new(template));
        engine
    }

    /// The same model and cache, with the tokens that end generation.
    #[must_use]
    pub fn with_end_tokens(&self, tokens: impl IntoIterator<Item = Token>) -> Self {
        let mut engine = self.with_new_handle();
        engine.context.end_tokens = tokens.into_iter().collect();
        engine.context.guides = Arc::default();
        engine
    }
}

impl<M: ?Sized> Clone for Engine<M> {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            checkpoint: self.checkpoint.clone(),
            drafters: self.drafters.clone(),
            context: self.context.clone(),
            default_handle: self.default_handle.clone(),
        }
    }
}

impl<M: ?Sized> fmt::Debug for Engine<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("context", &self.context)
            .finish_non_exhaustive()
    }
}
