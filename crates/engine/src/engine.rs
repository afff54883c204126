use std::fmt;
use std::sync::{Arc, OnceLock};

use furcate_batching::{Evaluation, Limits, ScoreRequest, Scored, Strategy};
use furcate_core::{
    AnyModel, AnyState, ChatTemplate, Completion, Model, Result, Token, Tokenizer, Trie, erase,
};
use furcate_decide::{DecideOptions, Decider, Question, Reply, Request};
use furcate_heads::{Example, FitProgress, Fitted, Heads};
use furcate_model_qwen::{Checkpoint, DraftSource, Qwen, available_memory};
use furcate_speculative::{Drafter, HeadDrafter, ModelDrafter, Speculator};
use furcate_state_cache::{CacheStats, StateCache};
use futures_lite::future::block_on;

use crate::context::TaskContext;
use crate::drafters::Drafters;
use crate::generator::Generator;
use crate::handle::Handle;
use crate::options::{EngineOptions, GenerateOptions};
use crate::request::{GenerateRequest, Start};
use crate::tasks::{Decision, Decisions, Evaluate, ScoreAll};
use crate::work::Work;

/// Assumed to be free where the system does not say.
const UNKNOWN_MEMORY: usize = 4 << 30;

/// A loaded model and its prefix cache. Clones share both, and any thread may use one.
///
/// Its methods block. They submit to its [`handle`](Self::handle), so callers share passes.
pub struct Engine<M: ?Sized = Qwen> {
    model: Arc<M>,
    /// Only an `Engine<Qwen>` has one.
    checkpoint: Option<Arc<Checkpoint>>,
    drafters: Drafters,
    context: TaskContext,
    handle: Arc<OnceLock<Handle>>,
}

impl Engine {
    /// Opens a model with the default options.
    pub fn load(model: &str) -> Result<Self> {
        Self::open(model, &EngineOptions::default())
    }

    /// Opens a model by any name that [`Checkpoint::open`] takes.
    pub fn open(model: &str, options: &EngineOptions) -> Result<Self> {
        let _span = tracing::info_span!("open", model).entered();
        let checkpoint = Checkpoint::open(model, &options.load)?;
        let model = Arc::new(checkpoint.load()?);
        if let (bytes @ 1.., None) = (checkpoint.expert_bytes_on_disk(), options.load.expert_bytes)
        {
            let gigabytes = bytes as f64 / 1e9;
            let warning = format!(
                "{gigabytes:.1} GB of experts do not fit in memory, and are read from disk, which is slow"
            );
            options.warnings.send(&warning);
        }
        let draft_model = checkpoint.load_draft_model(&model).unwrap_or_else(|error| {
            options
                .warnings
                .send(&format!("the draft model is dropped: {error}"));
            None
        });
        let (tokenizer, free) = (checkpoint.tokenizer().clone(), checkpoint.free_memory());
        let mut context = TaskContext {
            chat_template: checkpoint.chat_template().cloned().map(Arc::new),
            start_token: checkpoint.start_token(),
            end_tokens: checkpoint.end_tokens().to_vec(),
            ..bare_context(model.clone(), tokenizer, options, free)
        };
        let memory = context.limits.memory_bytes;
        model.limit_states(memory.saturating_add(cache_bytes(options, memory)));
        let mut drafters = Drafters {
            head: HeadDrafter::new(model.clone()).ok(),
            ..Drafters::default()
        };
        match draft_model {
            Some(copy) if options.load.draft_model == DraftSource::Copy => {
                drafters.model = Some(ModelDrafter::sharing_states(Arc::new(copy)));
            }
            Some(own) => {
                let left = drafters.set_model(own, &model, cache_bytes(options, memory));
                context.cache = context.cache.map(|_| Arc::new(StateCache::new(left)));
            }
            None => {}
        }
        Ok(Self {
            drafters,
            model,
            checkpoint: Some(Arc::new(checkpoint)),
            context,
            handle: Arc::default(),
        })
    }

    /// The model's files, tokenizer and chat template.
    pub fn checkpoint(&self) -> &Checkpoint {
        self.checkpoint
            .as_ref()
            .expect("only `open` makes an engine of this type")
    }

    /// The drafter that runs its draft model, if it has one, for use without the others.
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
        Ok(self.changed(|context| context.heads = Some(heads)))
    }
}

impl Engine<AnyModel> {
    /// Runs a model of your own. Of the options, those for loading play no part.
    pub fn new(model: impl Model + 'static, tokenizer: Tokenizer, options: &EngineOptions) -> Self {
        let model = erase(model);
        let context = bare_context(model.clone(), tokenizer, options, available_memory());
        Self {
            model,
            checkpoint: None,
            drafters: Drafters::default(),
            context,
            handle: Arc::default(),
        }
    }

    /// The same model and cache, with a template for chats.
    #[must_use]
    pub fn with_chat_template(&self, template: ChatTemplate) -> Self {
        self.changed(|context| context.chat_template = Some(Arc::new(template)))
    }

    /// The same model and cache, with the tokens that end generation.
    #[must_use]
    pub fn with_end_tokens(&self, tokens: impl IntoIterator<Item = Token>) -> Self {
        self.changed(|context| {
            (context.end_tokens, context.guides) = (tokens.into_iter().collect(), Arc::default())
        })
    }
}

impl<M: ?Sized> Engine<M> {
    /// The handle that all its clones share, with the default options. Its thread starts here.
    pub fn handle(&self) -> &Handle {
        self.handle
            .get_or_init(|| self.spawn(&GenerateOptions::default()))
    }

    /// A handle with passes of its own. It drafts with the draft model, the MTP head and lookup:
    /// under the adaptive policy with all that are loaded, and otherwise with the first.
    pub fn spawn(&self, options: &GenerateOptions) -> Handle {
        Handle::spawn(
            self.context.clone(),
            options.schedule,
            self.speculator(options),
        )
    }

    /// A handle that drafts with `drafter`.
    pub fn spawn_with(
        &self,
        drafter: impl Drafter<AnyState> + 'static,
        options: &GenerateOptions,
    ) -> Handle {
        let speculator = Speculator::new(self.context.model(), drafter, &options.speculation);
        Handle::spawn(self.context.clone(), options.schedule, speculator)
    }

    /// The same model and cache, under other limits, and so with another handle.
    #[must_use]
    pub fn with_limits(&self, change: impl FnOnce(&mut Limits)) -> Self {
        self.changed(|context| change(&mut context.limits))
    }

    /// The same model without a prefix cache, and so with another handle.
    #[must_use]
    pub fn without_cache(&self) -> Self {
        let mut engine = self.changed(|context| context.cache = None);
        engine.drafters.cache = None;
        engine
    }

    /// The model itself, for forests and jobs of your own.
    pub fn model(&self) -> &Arc<M> {
        &self.model
    }

    /// How much runs at once.
    pub fn limits(&self) -> &Limits {
        self.context.limits()
    }

    /// What the prefix cache holds, and how well it has served.
    pub fn cache_stats(&self) -> CacheStats {
        self.context.cache_stats()
    }

    /// Empties the prefix cache.
    pub fn clear_cache(&self) {
        self.context
            .cache
            .iter()
            .chain(&self.drafters.cache)
            .for_each(|cache| cache.clear());
    }

    /// Compiles the prompts for [`decide`](Self::decide). Make one, and use it for every request.
    pub fn decider(&self, options: &DecideOptions) -> Result<Decider> {
        self.context.decider(options)
    }

    /// Answers questions about one text. [`Strategy::Shared`] reads the text once, and the others
    /// recompute it for each prompt, to the same bits.
    pub fn decide(
        &self,
        decider: &Decider,
        request: &Request,
        strategy: Strategy,
    ) -> Result<Reply> {
        self.decide_all(decider, std::slice::from_ref(request), strategy)
            .remove(0)
    }

    /// Answers several requests in shared passes. A bad one fails alone. Tokens that they share
    /// count as computed for the first, and their texts do not enter the cache.
    pub fn decide_all(
        &self,
        decider: &Decider,
        requests: &[Request],
        strategy: Strategy,
    ) -> Vec<Result<Reply>> {
        block_on(self.decide_all_async(decider, requests.to_vec(), strategy))
    }

    pub(crate) async fn decide_all_async(
        &self,
        decider: &Decider,
        requests: Vec<Request>,
        strategy: Strategy,
    ) -> Vec<Result<Reply>> {
        let together = async |requests: &[Request]| {
            let task = Decisions {
                decider: decider.clone(),
                requests: requests.to_vec(),
                strategy,
            };
            self.handle().submit(task)?.await
        };
        match together(&requests).await {
            Ok(replies) => return replies,
            Err(error) if requests.len() == 1 => return vec![Err(error)],
            Err(_) => {}
        }
        // A pass fails as a whole, so only running each request alone finds the one at fault.
        let mut replies = Vec::new();
        for request in requests.chunks(1) {
            replies.extend(
                together(request)
                    .await
                    .unwrap_or_else(|error| vec![Err(error)]),
            );
        }
        replies
    }

    /// Scores the choices of several requests together. A bad one fails alone.
    pub fn score(&self, requests: &[ScoreRequest], strategy: Strategy) -> Scored {
        let task = ScoreAll(requests.to_vec(), strategy);
        match self.handle().submit(task).and_then(|ticket| ticket.wait()) {
            Ok(scored) => scored,
            Err(error) if requests.len() == 1 => {
                let mut failed = Scored::default();
                failed.results.push(Err(error));
                failed
            }
            Err(_) => requests
                .chunks(1)
                .map(|request| self.score(request, strategy))
                .collect(),
        }
    }

    /// Computes the log-probabilities that a trie asks for.
    pub fn evaluate(&self, trie: Trie, strategy: Strategy) -> Result<Evaluation> {
        self.handle().submit(Evaluate(trie, strategy))?.wait()
    }

    /// Generates for all of `requests`, and returns the results in their order.
    pub fn generate(
        &self,
        requests: &[GenerateRequest],
        options: &GenerateOptions,
    ) -> Vec<Result<Completion>> {
        let is_default = *options == GenerateOptions::default();
        let handle = if is_default {
            self.handle().clone()
        } else {
            self.spawn(options)
        };
        let tickets = handle.submit_all(requests.iter().cloned());
        tickets.into_iter().map(|ticket| ticket?.wait()).collect()
    }

    /// The tokens that generation would continue.
    pub fn prompt_tokens(&self, start: &Start) -> Result<Vec<Token>> {
        self.context.prompt_tokens(start)
    }

    /// A generator without requests. It drafts as [`spawn`](Self::spawn) says.
    pub fn generator(&self, options: &GenerateOptions) -> Generator {
        Generator::new(
            self.context.clone(),
            options.schedule,
            self.speculator(options),
        )
    }

    /// A generator that drafts with `drafter`.
    pub fn generator_with(
        &self,
        drafter: impl Drafter<AnyState> + 'static,
        options: &GenerateOptions,
    ) -> Generator {
        let speculator = Speculator::new(self.context.model(), drafter, &options.speculation);
        Generator::new(self.context.clone(), options.schedule, speculator)
    }

    /// Tokenizes and checks a request to generate, for a [`Generator`].
    pub fn prepare_generation(&self, request: &GenerateRequest) -> Result<Work> {
        Work::new(Arc::new(request.clone()), &self.context)
    }

    /// The same for questions about one text. They get the bits of [`decide`](Self::decide).
    pub fn prepare_decision(&self, decider: &Decider, request: &Request) -> Result<Work> {
        Work::new(
            Arc::new(Decision::new(decider.clone(), request.clone())),
            &self.context,
        )
    }

    fn speculator(&self, options: &GenerateOptions) -> Speculator<AnyState> {
        self.drafters
            .speculator(self.context.model(), &options.speculation)
    }

    fn changed(&self, change: impl FnOnce(&mut TaskContext)) -> Self {
        let mut engine = Self {
            handle: Arc::default(),
            ..self.clone()
        };
        engine.context.default_decider = Arc::default();
        change(&mut engine.context);
        engine
    }
}

fn cache_bytes(options: &EngineOptions, memory_bytes: usize) -> usize {
    options.cache_bytes.unwrap_or(memory_bytes / 4)
}

fn bare_context(
    model: Arc<AnyModel>,
    tokenizer: Tokenizer,
    options: &EngineOptions,
    free_memory: Option<usize>,
) -> TaskContext {
    let mut limits = options.limits.clone();
    // Where the free memory is unknown, a caller's own limit stands.
    let free_memory = free_memory.or((limits.memory_bytes == usize::MAX).then_some(UNKNOWN_MEMORY));
    limits.memory_bytes = limits
        .memory_bytes
        .min(free_memory.map_or(usize::MAX, |bytes| bytes / 4 * 3));
    let cache_bytes = cache_bytes(options, limits.memory_bytes);
    TaskContext {
        model,
        tokenizer,
        chat_template: None,
        start_token: None,
        end_tokens: Vec::new(),
        limits,
        cache: (cache_bytes > 0).then(|| Arc::new(StateCache::new(cache_bytes))),
        heads: None,
        guides: Arc::default(),
        warnings: options.warnings.clone(),
        default_decider: Arc::default(),
    }
}

impl<M: ?Sized> Clone for Engine<M> {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            checkpoint: self.checkpoint.clone(),
            drafters: self.drafters.clone(),
            context: self.context.clone(),
            handle: self.handle.clone(),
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
