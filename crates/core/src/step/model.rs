//! The trait that an ordinary model implements.

use furcate_forest::{ModelInfo, Result, Token};

/// A language model that extends one sequence at a time.
pub trait StepModel: Send + Sync + 'static {
    /// Its KV cache, or any other memory of a sequence. It is cloned to fork a sequence, so a clone
    /// should be cheap, as that of a Burn tensor is.
    type Cache: Clone + Send + Sync + 'static;

    /// Its limits. Set the sizes of a state too, or memory budgets will not count the cache.
    fn info(&self) -> ModelInfo;

    /// The cache before any token.
    fn empty_cache(&self) -> Self::Cache;

    /// Reads `tokens` after those in `cache`. Returns the logits that follow each token, row after
    /// row, and the longer cache.
    fn step(&self, cache: Self::Cache, tokens: &[Token]) -> Result<(Vec<f32>, Self::Cache)>;

    /// Steps several sequences, which may differ in length. Batching is faster only if this shares
    /// work between them.
    fn step_batch(
        &self,
        steps: Vec<Step<'_, Self::Cache>>,
    ) -> Result<Vec<(Vec<f32>, Self::Cache)>> {
        let step_one = |step: Step<'_, Self::Cache>| self.step(step.cache, step.tokens);
        steps.into_iter().map(step_one).collect()
    }

    /// The cache of the first `len` tokens. Return `None` either always or never.
    ///
    /// Speculation is faster only with this: one step then verifies a whole draft, and the rejected
    /// tokens are cut off. It also lets the prefix cache reuse any start of a text.
    fn truncate(cache: &Self::Cache, len: usize) -> Option<Self::Cache> {
        let _ = (cache, len);
        None
    }
}

/// One sequence of a batch.
#[derive(Debug)]
pub struct Step<'a, C> {
    /// What the sequence has read.
    pub cache: C,
    /// What it reads now. Never empty.
    pub tokens: &'a [Token],
}
