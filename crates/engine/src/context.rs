//! What a task may use of its engine.

use std::fmt;
use std::sync::{Arc, OnceLock};

use furcate_batching::Limits;
use furcate_core::image::with_salt;
use furcate_core::random::fresh_seed;
use furcate_core::{
    AnyModel, AnyState, Chat, ChatTemplate, Error, ErrorDetail, ErrorKind, Input, Prompt, Result,
    Sampling, SharedStore, Token, Tokenizer, check_text_length,
};
use furcate_decide::{DecideOptions, Decider};
use furcate_heads::Heads;
use furcate_retrieval::{Embedder, Reranker};
use furcate_state_cache::{CacheStats, DiskOptions, StateCache};
use furcate_structured::Guides;

use crate::options::Warnings;
use crate::request::Start;
use crate::sharing::SharedDevice;
use crate::tasks::Recipes;

/// An engine's model, with its type erased, and what belongs to it.
#[derive(Clone)]
pub struct TaskContext {
    pub(crate) model: Arc<AnyModel>,
    pub(crate) tokenizer: Tokenizer,
    pub(crate) chat_template: Option<Arc<ChatTemplate>>,
    pub(crate) start_token: Option<Token>,
    pub(crate) end_tokens: Arc<[Token]>,
    pub(crate) checkpoint_sampling: Option<Sampling>,
    pub(crate) limits: Limits,
    pub(crate) cache: Option<StateCache<AnyState>>,
    /// It also keeps the encodings of images apart, with or without a cache.
    pub(crate) cache_salt: Arc<str>,
    pub(crate) disk_options: Option<DiskOptions>,
    /// Contexts with the same weights have the same number, whatever their adapters are.
    pub(crate) weights_id: u64,
    /// Only models that were opened together have one.
    pub(crate) device: Option<Arc<SharedDevice>>,
    /// How many passes the model can have in flight.
    pub(crate) stage_count: usize,
    /// Only a model with a checkpoint has any.
    pub(crate) recipes: Option<Arc<Recipes>>,
    pub(crate) heads: Option<Arc<Heads>>,
    /// Made when they are first needed, by when the end tokens are settled.
    pub(crate) guides: Arc<OnceLock<Guides>>,
    pub(crate) warnings: Warnings,
    /// Compiled when it is first needed.
    pub(crate) default_decider: Arc<OnceLock<Result<Arc<Decider>>>>,
    pub(crate) seed: u64,
}

impl TaskContext {
    /// A context without a chat template, special tokens or a cache.
    pub(crate) fn new(model: Arc<AnyModel>, tokenizer: Tokenizer, limits: Limits) -> Self {
        Self {
            model,
            tokenizer,
            chat_template: None,
            start_token: None,
            end_tokens: Arc::default(),
            checkpoint_sampling: None,
            limits,
            cache: None,
            cache_salt: Arc::default(),
            disk_options: None,
            weights_id: fresh_seed(),
            device: None,
            stage_count: 1,
            recipes: None,
            heads: None,
            guides: Arc::default(),
            warnings: Warnings::default(),
            default_decider: Arc::default(),
            seed: 0,
        }
    }

    /// The model.
    pub fn model(&self) -> &AnyModel {
        &*self.model
    }

    /// Its tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Its chat template, if it has one.
    pub fn chat_template(&self) -> Option<&ChatTemplate> {
        self.chat_template.as_deref()
    }

    /// The tokenizer's start token, if it has one.
    pub fn start_token(&self) -> Option<Token> {
        self.start_token
    }

    /// Every token that ends a text.
    pub fn end_tokens(&self) -> &[Token] {
        &self.end_tokens
    }

    /// The sampling settings that its checkpoint comes with, if it does.
    #[doc(hidden)]
    pub fn checkpoint_sampling(&self) -> Option<&Sampling> {
        self.checkpoint_sampling.as_ref()
    }

    /// Reports a problem that fails no request, to `tracing` and the engine's observer.
    pub fn warn(&self, warning: &str) {
        self.warnings.send(warning);
    }

    /// How much runs at once.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// In [`Task::start`](crate::Task::start), a random number that is new for each submission, and
    /// the same again if the task is restarted.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The prefix cache, unless it is turned off.
    pub fn store(&self) -> Option<SharedStore<AnyState>> {
        Some(Arc::new(self.cache.clone()?))
    }

    /// See [`Handle::with_cache_salt`](crate::Handle::with_cache_salt).
    #[doc(hidden)]
    #[must_use]
    pub fn with_cache_salt(&self, salt: &str) -> Self {
        Self {
            cache: self.cache.as_ref().map(|cache| cache.with_salt(salt)),
            cache_salt: salt.into(),
            ..self.clone()
        }
    }

    pub(crate) fn cache_salt(&self) -> &str {
        &self.cache_salt
    }

    /// Whether the prefix cache has a tier on disk.
    pub(crate) fn has_disk_cache(&self) -> bool {
        self.cache.as_ref().is_some_and(StateCache::has_disk)
    }

    /// Adds a tier on disk, even to a cache that has no memory.
    pub(crate) fn add_disk_cache(&mut self, options: &DiskOptions) -> Result<()> {
        self.disk_options = Some(options.clone());
        let mut options = options.clone();
        let warnings = self.warnings.clone();
        options.on_warning(move |warning| warnings.send(warning));
        let cache = self.cache.clone().unwrap_or_else(|| StateCache::new(0));
        self.cache = Some(cache.with_disk(self.model.clone(), &options)?);
        Ok(())
    }

    /// What the prefix cache holds, and how well it has served.
    pub fn cache_stats(&self) -> CacheStats {
        match &self.cache {
            Some(cache) => cache.stats(),
            None => CacheStats::default(),
        }
    }

    /// The same for several contexts together. What they share counts once.
    #[doc(hidden)]
    pub fn total_cache_stats<'a>(contexts: impl Iterator<Item = &'a Self>) -> CacheStats {
        StateCache::total_stats(contexts.filter_map(|context| context.cache.as_ref()))
    }

    /// Compiles the prompts for questions. Make one, and use it for every request.
    pub fn decider(&self, options: &DecideOptions) -> Result<Decider> {
        let mut options = options.clone();
        options.max_request_tokens = options
            .max_request_tokens
            .min(self.limits.max_request_tokens);
        Decider::for_model(
            self.model.info(),
            self.tokenizer.clone(),
            self.chat_template(),
            &options,
        )
    }

    /// How the model embeds. It is an error if its checkpoint does not say.
    pub fn embedder(&self) -> Result<Arc<Embedder>> {
        self.recipes()?.embedder()
    }

    /// How the model reranks.
    pub fn reranker(&self) -> Result<Arc<Reranker>> {
        self.recipes()?.reranker(&self.warnings)
    }

    /// Whether its checkpoint says that it embeds.
    pub fn is_embedder(&self) -> bool {
        self.recipes()
            .is_ok_and(|recipes| recipes.checkpoint.is_embedder())
    }

    /// Whether its checkpoint says that it reranks.
    pub fn is_reranker(&self) -> bool {
        self.recipes()
            .is_ok_and(|recipes| recipes.checkpoint.is_reranker())
    }

    fn recipes(&self) -> Result<&Recipes> {
        self.recipes.as_deref().ok_or_else(|| {
            let message = "a model without a checkpoint has no recipe for embedding or reranking; \
                           use furcate-retrieval with it";
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// The tokens that generation would continue.
    pub fn prompt_tokens(&self, start: &Start) -> Result<Vec<Token>> {
        match start {
            Start::Chat(chat) => self.chat_tokens(chat),
            Start::Prompt(prompt) => {
                if let Input::Text(text) = prompt {
                    self.check_text(text)?;
                }
                prompt.encode_start(&self.tokenizer)
            }
        }
    }

    fn chat_tokens(&self, chat: &Chat) -> Result<Vec<Token>> {
        if chat.messages.is_empty() {
            return Err(Error::input("there are no messages; give at least one").within("messages"));
        }
        let Some(template) = self.chat_template() else {
            let message = "this model has no chat template; name one, or give it a raw prompt";
            let detail = ErrorDetail::Settings(&["chat_template"]);
            return Err(Error::new(ErrorKind::Template, message).with_detail(detail));
        };
        let prompt = template.render(&self.tokenizer, chat)?;
        self.check_text(&prompt.to_string())?;
        let salted = with_salt(prompt.as_raw(), self.cache_salt());
        self.tokenizer
            .encode(&Prompt::from_raw(salted.into_owned()))
    }

    pub(crate) fn guides(&self) -> &Guides {
        let vocab_size = self.model.info().vocab_size;
        self.guides.get_or_init(|| {
            Guides::new(self.tokenizer.clone(), vocab_size, self.end_tokens.to_vec())
        })
    }

    /// The longest sequence that one generation can reach within the memory.
    #[doc(hidden)]
    pub fn tokens_in_memory(&self) -> usize {
        let info = self.model.info();
        // A pass holds the fixed part twice: the old recurrent state, and the new one.
        let fixed_bytes = info.state_fixed_bytes.saturating_mul(2);
        let free_bytes = self.limits.memory_bytes.saturating_sub(fixed_bytes);
        free_bytes
            .checked_div(info.state_token_bytes)
            .unwrap_or(usize::MAX)
    }

    pub(crate) fn default_decider(&self) -> Result<Arc<Decider>> {
        let compile = || self.decider(&DecideOptions::default()).map(Arc::new);
        self.default_decider.get_or_init(compile).clone()
    }

    /// Refuses a text that is far past the context, without tokenizing all of it.
    pub(crate) fn check_text(&self, text: &str) -> Result<()> {
        check_text_length(text, &self.tokenizer, self.model.info())
    }
}

impl fmt::Debug for TaskContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskContext")
            .field("model", self.model.info())
            .field("limits", &self.limits)
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}
