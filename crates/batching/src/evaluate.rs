//! Computes the values of a trie, by one of three strategies.

use furcate_core::{
    Forest, Job, Model, Output, Result, SharedStore, State, Token, Trie, TrieJob, Usage,
    check_request_bytes, named_enum, run,
};

use crate::limits::Limits;
use crate::padded::PaddedJob;

named_enum! {
    /// How the sequences of a trie are computed. All three give the same bits.
    pub enum Strategy {
        /// Each sequence whole, and alone.
        Serial = "serial",
        /// Each sequence whole, sorted by length into batches that are padded to their longest.
        Padded = "padded",
        /// Packed without padding, and each shared prefix computed once.
        #[default]
        Shared = "shared",
    }
}

/// The values of a trie, and what they cost.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The log-probability of each slot.
    pub values: Vec<f32>,
    /// What the model computed.
    pub usage: Usage,
}

/// Computes the values of `trie`. Only [`Strategy::Shared`] uses the store.
pub fn evaluate<M: Model + ?Sized>(
    model: &M,
    trie: Trie,
    strategy: Strategy,
    limits: &Limits,
    store: Option<SharedStore<M::State>>,
) -> Result<Evaluation> {
    let mut job = EvaluationJob::new(model, trie, strategy, limits, store)?;
    run(model, &mut job, limits.token_budget())?;
    Ok(job.evaluation())
}

/// The job that [`evaluate`] runs, for sharing its passes with others.
pub struct EvaluationJob<S: State> {
    inner: Inner<S>,
    usage: Usage,
    peak_bytes: usize,
}

enum Inner<S: State> {
    Shared(TrieJob<S>),
    Padded(PaddedJob<S>),
}

impl<S: State> EvaluationJob<S> {
    /// Checks `trie` against the model and the limits. No work is done yet.
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        trie: Trie,
        strategy: Strategy,
        limits: &Limits,
        store: Option<SharedStore<S>>,
    ) -> Result<Self> {
        let job = match strategy {
            Strategy::Shared => Self::shared(model, trie, store)?,
            Strategy::Padded => Self::padded(model, trie, limits.batch_size, limits)?,
            Strategy::Serial => Self::padded(model, trie, 1, limits)?,
        };
        check_request_bytes(job.peak_bytes, limits.memory_bytes)?;
        Ok(job)
    }

    fn shared<M: Model<State = S> + ?Sized>(
        model: &M,
        trie: Trie,
        store: Option<SharedStore<S>>,
    ) -> Result<Self> {
        let mut job = TrieJob::new(model, trie)?;
        if let Some(store) = store {
            job = job.with_store(store);
        }
        Ok(Self {
            peak_bytes: job.peak_bytes(),
            inner: Inner::Shared(job),
            usage: Usage::default(),
        })
    }

    /// The batches shrink from `max_batch_size` as far as they must to fit in memory.
    fn padded<M: Model<State = S> + ?Sized>(
        model: &M,
        trie: Trie,
        max_batch_size: usize,
        limits: &Limits,
    ) -> Result<Self> {
        trie.check(model.info())?;
        let sequence_bytes = model.info().state_bytes(trie.depth());
        let sequences_that_fit = limits.memory_bytes / sequence_bytes.max(1);
        let batch_size = max_batch_size.min(sequences_that_fit).max(1);
        let job = PaddedJob::new(model.empty_state(), trie, batch_size, limits.pad_token);
        Ok(Self {
            peak_bytes: batch_size * sequence_bytes,
            inner: Inner::Padded(job),
            usage: Usage::default(),
        })
    }

    /// As [`new`](Self::new), for merged requests that each fit in memory. They are computed one
    /// after another, so the whole need not fit.
    #[doc(hidden)]
    pub fn of_merged<M: Model<State = S> + ?Sized>(
        model: &M,
        trie: Trie,
        strategy: Strategy,
        limits: &Limits,
        store: Option<SharedStore<S>>,
    ) -> Result<Self> {
        if strategy != Strategy::Shared {
            return Self::new(model, trie, strategy, limits, store);
        }
        let mut job = Self::shared(model, trie, store)?;
        job.peak_bytes = job.peak_bytes.min(limits.memory_bytes);
        Ok(job)
    }

    /// The prefix that all its sequences share, as far as a prefix cache could serve it.
    pub fn trunk_tokens(&self) -> Vec<Token> {
        match &self.inner {
            Inner::Shared(job) => job.trunk_tokens(),
            Inner::Padded(_) => Vec::new(),
        }
    }

    /// The result, once the job is done.
    pub fn evaluation(self) -> Evaluation {
        let values = match self.inner {
            Inner::Shared(job) => job.values().to_vec(),
            Inner::Padded(job) => job.values,
        };
        Evaluation {
            values,
            usage: self.usage,
        }
    }

    fn job(&self) -> &dyn Job<S> {
        match &self.inner {
            Inner::Shared(job) => job,
            Inner::Padded(job) => job,
        }
    }

    fn job_mut(&mut self) -> &mut dyn Job<S> {
        match &mut self.inner {
            Inner::Shared(job) => job,
            Inner::Padded(job) => job,
        }
    }
}

impl<S: State> Job<S> for EvaluationJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        // Other jobs may share the forest, so only what this one adds is counted.
        let before = Usage::of(forest);
        self.job_mut().plan(forest, token_budget);
        self.usage.passes += 1;
        self.usage.tokens += forest.token_count() - before.tokens;
        self.usage.padding += forest.padding_count() - before.padding;
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        self.job_mut().absorb(output)
    }

    fn is_done(&self) -> bool {
        self.job().is_done()
    }

    fn demand(&self) -> usize {
        self.job().demand()
    }

    fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    fn cancel(&mut self) {
        self.job_mut().cancel();
    }
}

#[cfg(test)]
mod tests {
    use furcate_core::toy::ToyModel;
    use furcate_core::{Cursor, ErrorDetail};
    use proptest::collection::vec;
    use proptest::prelude::{ProptestConfig, prop_assert, prop_assert_eq, proptest};
    use proptest::test_runner::RngSeed;

    use super::*;

    fn evaluate(
        sequences: &[Vec<Token>],
        strategy: Strategy,
        limits: &Limits,
    ) -> Result<Evaluation> {
        let mut trie = Trie::new();
        for sequence in sequences {
            let start = trie.extend(Cursor::START, &sequence[..1]);
            trie.score(start, &sequence[1..]);
        }
        super::evaluate(&ToyModel::new(9, 64), trie, strategy, limits, None)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn strategies_agree(
            sequences in vec(vec(0..3u32, 2..12), 1..10),
            batch_size in 1..6usize,
            pass_tokens in 1..40usize,
            pad_token in 0..9u32,
        ) {
            let limits = Limits { batch_size, pass_tokens, pad_token, ..Limits::default() };
            let [serial, padded, shared] = [Strategy::Serial, Strategy::Padded, Strategy::Shared]
                .map(|strategy| evaluate(&sequences, strategy, &limits).unwrap());
            prop_assert_eq!(&serial.values, &padded.values);
            prop_assert_eq!(&serial.values, &shared.values);
            prop_assert_eq!(serial.usage.tokens, padded.usage.tokens - padded.usage.padding);
            prop_assert!(shared.usage.tokens <= serial.usage.tokens);
        }
    }

    #[test]
    fn batches_are_sorted_by_length_and_shrink_to_fit_the_memory() {
        let sequences = [vec![0; 10], vec![1; 3], vec![2; 9], vec![3; 5]];
        let padding = |memory_bytes| {
            let limits = Limits {
                batch_size: 2,
                pass_tokens: 6,
                memory_bytes,
                ..Limits::default()
            };
            evaluate(&sequences, Strategy::Padded, &limits)
                .map(|evaluation| evaluation.usage.padding)
        };
        // A toy state takes eight bytes, so sixteen hold a batch of two.
        assert_eq!(padding(16), Ok(1 + 2));
        assert_eq!(padding(15), Ok(0));
        let detail = ErrorDetail::Memory {
            needed_bytes: 8,
            budget_bytes: 7,
        };
        assert_eq!(padding(7).unwrap_err().detail(), Some(&detail));
    }
}
