//! [`Task`]: a kind of work that can be submitted.

use furcate_core::{AnyState, Detail, Job, Piece, Result, StateStore, Token};
use furcate_speculative::Speculating;
use furcate_state_cache::StateCache;

use crate::context::TaskContext;

/// Work that a [`Handle`](crate::Handle) runs: it makes a [`Job`], and turns that into a result.
///
/// ```
/// use furcate_engine::furcate_core::{AnyState, Cursor, Trie, TrieJob};
/// use furcate_engine::{Engine, Input, Result, Task, TaskContext};
///
/// struct Perplexity(&'static str);
///
/// impl Task for Perplexity {
///     type Job = TrieJob<AnyState>;
///     type Output = f32;
///
///     fn start(&self, context: &TaskContext) -> Result<Self::Job> {
///         let tokens = Input::from(self.0).encode(context.tokenizer())?;
///         let mut trie = Trie::new();
///         let first = trie.extend(Cursor::START, &tokens[..1]);
///         trie.score(first, &tokens[1..]);
///         TrieJob::new(context.model(), trie)
///     }
///
///     fn finish(&self, job: Self::Job) -> Result<f32> {
///         let log_probs = job.values();
///         let mean = log_probs.iter().sum::<f32>() / log_probs.len() as f32;
///         Ok((-mean).exp())
///     }
/// }
///
/// let engine = Engine::load("random:tiny-qwen3")?;
/// assert!(engine.submit(Perplexity("Once upon a time"))?.wait()? > 1.0);
/// # Ok::<(), furcate_engine::Error>(())
/// ```
pub trait Task: Send + Sync + 'static {
    /// What runs in the shared passes.
    type Job: Job<AnyState> + Send + Sync + 'static;
    /// What the caller gets.
    type Output: Send + 'static;

    /// Checks and tokenizes the work, on the caller's thread. If a pass fails, this is called
    /// again, and must make the same job. So take any randomness from [`TaskContext::seed`].
    fn start(&self, context: &TaskContext) -> Result<Self::Job>;

    /// The result of a job that is done. This runs on the engine's thread, so it should be quick,
    /// and must not wait for the engine.
    fn finish(&self, job: Self::Job) -> Result<Self::Output>;

    /// The tokens that the job could take from the prefix cache. If another job is prefilling them,
    /// this one waits for that, and does not compute them again. If they are on disk, it waits until
    /// they are loaded.
    fn prefix(&self, _job: &Self::Job) -> Prefix {
        Prefix::default()
    }

    /// The part of the job that generates, if it has one. The engine drafts for it.
    fn generation(_job: &mut Self::Job) -> Option<&mut Speculating<AnyState>> {
        None
    }

    /// What to stream to the caller after a pass.
    fn take_piece(job: &mut Self::Job) -> Option<Piece> {
        let piece = Self::generation(job)?.take_piece();
        (!piece.tokens.is_empty()).then_some(piece)
    }
}

/// The start of a job's prompt that may be in the prefix cache.
#[derive(Clone, Debug, Default)]
pub struct Prefix {
    pub(crate) tokens: Vec<Token>,
    pub(crate) detail: Detail,
}

impl Prefix {
    /// Describes those tokens.
    pub fn new(tokens: Vec<Token>) -> Self {
        Self {
            tokens,
            detail: Detail::default(),
        }
    }

    /// Those that a state from disk could spare. The disk keeps no log-probabilities of a prompt.
    pub(crate) fn loadable_tokens(&self) -> &[Token] {
        if self.detail.prompt {
            &[]
        } else {
            &self.tokens
        }
    }

    /// How many of them the cache would spare now.
    pub(crate) fn cached_tokens(&self, cache: &StateCache<AnyState>) -> usize {
        let mut usable = self.tokens.len();
        // A job that reports the prompt's log-probabilities can skip only those that are cached too.
        if self.detail.prompt {
            usable = cache.predictions(&self.tokens, self.detail.top).len();
        }
        cache.reusable(&self.tokens[..usable])
    }
}
