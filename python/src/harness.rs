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
    /// For each, its log-probability and whether greedy decoding gives it.
    type Output = Vec<(f64, bool)>;

    /// Each token gets two slots: its own log-probability, and the best one's.
    fn start(&self, context: &TaskContext) -> Result<Self::Job> {
        let mut trie = Trie::new();
        let end = trie.extend(Cursor::START, &self.context);
        for continuation in &self.continuations {
            let mut at = end;
            for (index, &token) in continuation.iter().enumerate() {
                at = trie.extend(at, &continuation[index.saturating_sub(1)..index]);
                trie.read(at, &[token]);
                trie.read_best(at);
            }
        }
        let job = TrieJob::new(context.model(), trie)?;
        Ok(context.store().into_iter().fold(job, TrieJob::with_store))
    }

    fn finish(&self, job: Self::Job) -> Result<Self::Output> {
        let mut pairs = job.values().chunks(2);
        let each = self.continuations.iter().map(|continuation| {
            pairs
                .by_ref()
                .take(continuation.len())
                .fold((0.0, true), |(sum, greedy), pair| {
                    (sum + f64::from(pair[0]), greedy && pair[0] >= pair[1])
                })
        });
        Ok(each.collect())
    }

    fn prefix(&self, job: &Self::Job) -> Prefix {
        Prefix::new(job.trunk_tokens())
    }
}
