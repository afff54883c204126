use std::sync::Arc;

use furcate_batching::{Evaluation, Limits, ScoreRequest, Scored, Scorer, Strategy, evaluate};
use furcate_core::{Error, Model, Result, SharedStore, Trie};
use furcate_heads::Heads;
use furcate_model_qwen::{Checkpoint, LoadOptions, Qwen, QwenState};
use furcate_state_cache::{CacheStats, StateCache};

/// Assumed to be free where the system does not say.
const UNKNOWN_MEMORY: usize = 4 << 30;

/// How to open an [`Engine`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EngineOptions {
    /// The device, the threads and the adapter.
    pub load: LoadOptions,
    /// How much runs at once. The memory is cut to three quarters of what is free after loading.
    pub limits: Limits,
    /// The memory for states kept between requests. By default, a quarter of the limits' memory.
    pub cache_bytes: Option<usize>,
}

/// A loaded model and its cache of states. Clones share both, and any thread may use one.
#[derive(Clone, Debug)]
pub struct Engine {
    checkpoint: Arc<Checkpoint>,
    model: Arc<Qwen>,
    pub(crate) cache: Option<Arc<StateCache<QwenState>>>,
    limits: Limits,
    pub(crate) heads: Option<Heads>,
}

impl Engine {
    /// Opens a model by any name that [`Checkpoint::open`] takes.
    pub fn open(model: &str, options: &EngineOptions) -> Result<Self> {
        let checkpoint = Checkpoint::open(model, &options.load)?;
        let model = checkpoint.load()?;
        let mut limits = options.limits.clone();
        limits.memory_bytes =
            limits.memory_bytes.min(checkpoint.free_memory().unwrap_or(UNKNOWN_MEMORY) / 4 * 3);
        let cache_bytes = options.cache_bytes.unwrap_or(limits.memory_bytes / 4);
        let cache = (cache_bytes > 0).then(|| Arc::new(StateCache::new(cache_bytes)));
        Ok(Self {
            checkpoint: Arc::new(checkpoint),
            model: Arc::new(model),
            cache,
            limits,
            heads: None,
        })
    }

    /// The same model and cache, under other limits.
    #[must_use]
    pub fn with_limits(&self, change: impl FnOnce(&mut Limits)) -> Self {
        let mut engine = self.clone();
        change(&mut engine.limits);
        engine
    }

    /// The same model, neither using nor keeping states between requests.
    #[must_use]
    pub fn without_cache(&self) -> Self {
        Self { cache: None, ..self.clone() }
    }

    /// The model's files, tokenizer and chat template.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The model itself, for forests and jobs of your own.
    pub fn model(&self) -> &Arc<Qwen> {
        &self.model
    }

    /// How much runs at once.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// What the cache holds, and how well it has served.
    pub fn cache_stats(&self) -> CacheStats {
        self.cache.as_ref().map(|cache| cache.stats()).unwrap_or_default()
    }

    /// Drops every kept state.
    pub fn clear_cache(&self) {
        self.cache.iter().for_each(|cache| cache.clear());
    }

    /// Scores the choices of several requests together.
    pub fn score(&self, requests: &[ScoreRequest], strategy: Strategy) -> Scored {
        let checkpoint = &self.checkpoint;
        let start = checkpoint.start_token().or(checkpoint.end_tokens().first().copied());
        let scorer = Scorer::new(checkpoint.tokenizer().clone(), start.unwrap_or_default());
        scorer.score(&self.model, requests, strategy, &self.limits, self.store())
    }

    /// Computes the log-probabilities that a trie asks for.
    pub fn evaluate(&self, trie: Trie, strategy: Strategy) -> Result<Evaluation> {
        evaluate(&self.model, trie, strategy, &self.limits, self.store())
    }

    /// Refuses a text that is far past the context, without tokenizing all of it.
    pub(crate) fn check_text(&self, text: &str) -> Result<()> {
        let most = self.model.info().context_length;
        if !self.checkpoint.tokenizer().is_far_longer(text, most) {
            return Ok(());
        }
        Err(Error::limit(format!(
            "the text is far longer than the model's context length of {most} tokens; \
             shorten it, or use a model with a longer context"
        )))
    }

    pub(crate) fn store(&self) -> Option<SharedStore<QwenState>> {
        self.cache.clone().map(|cache| cache as SharedStore<QwenState>)
    }
}
