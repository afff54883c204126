//! What lm-evaluation-harness asks of a model.

use furcate_core::{AnyState, Cursor, Result, Token, Trie, TrieJob};
use furcate_engine::{Prefix, Task, TaskContext};

/// The continuations of one context, in one trie.
pub struct Continuations {
    pub context: Vec<Token>,
    pub continuations: Vec<Vec<Token>>,
}

impl Task for Continuations {
    type Job = TrieJob<AnyState>;
    /// For each continuation, its log-probability and whether greedy decoding gives it. The harness
    /// wants just this pair.
    type Output = Vec<(f64, bool)>;

    /// Each token gets two values: its log-probability, and that of the best token in its place.
    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let mut trie = Trie::new();
        let context_end = trie.extend(Cursor::START, &self.context);
        for continuation in &self.continuations {
            let mut cursor = context_end;
            for (index, &token) in continuation.iter().enumerate() {
                // The last token is only predicted, so it never enters the trie.
                if index > 0 {
                    cursor = trie.extend(cursor, &[continuation[index - 1]]);
                }
                trie.read(cursor, &[token]);
                trie.read_best(cursor);
            }
        }
        let job = TrieJob::new(context.model(), trie)?;
        Ok(match context.store() {
            Some(prefix_cache) => job.with_store(prefix_cache),
            None => job,
        })
    }

    fn finish(&self, job: Self::Job) -> Result<Self::Output> {
        let (by_token, _) = job.values().as_chunks();
        let mut by_token = by_token.iter();
        let mut results = Vec::new();
        for continuation in &self.continuations {
            let mut sum = 0.0;
            let mut is_greedy = true;
            for &[log_prob, best_log_prob] in by_token.by_ref().take(continuation.len()) {
                sum += f64::from(log_prob);
                is_greedy &= log_prob >= best_log_prob;
            }
            results.push((sum, is_greedy));
        }
        Ok(results)
    }

    fn prefix(&self, job: &Self::Job) -> Prefix {
        Prefix::new(job.trunk_tokens())
    }
}
