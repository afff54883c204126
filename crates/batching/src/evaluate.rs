use furcate_core::{
    Job, Model, Result, SharedStore, Trie, TrieJob, Usage, check_request_bytes, named_enum, run,
};

use crate::Limits;
use crate::padded::PaddedJob;

named_enum! {
    /// How the sequences of a trie are computed. All three give the same bits.
    pub enum Strategy {
        /// Each sequence whole, and alone.
        Serial = "serial",
        /// Each sequence whole, sorted by length into batches that are padded to their longest.
        Padded = "padded",
        /// Packed without padding, and each common start once.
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
    /// What went through the model.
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
    let row_bytes = model.info().state_bytes(trie.depth());
    let rows = match strategy {
        Strategy::Serial => 1,
        Strategy::Padded => limits.batch_size.min(limits.memory_bytes / row_bytes.max(1)).max(1),
        Strategy::Shared => {
            let mut job = store.into_iter().fold(TrieJob::new(model, trie)?, TrieJob::with_store);
            check_request_bytes(job.peak_bytes(), limits.memory_bytes)?;
            let usage = run(model, &mut job, limits.pass_tokens)?;
            return Ok(Evaluation { values: job.values().to_vec(), usage });
        }
    };
    trie.check(model.info())?;
    check_request_bytes(row_bytes, limits.memory_bytes)?;
    let mut job = PaddedJob::new(model.empty_state(), trie, rows, limits.pad_token);
    let usage = run(model, &mut job, limits.pass_tokens)?;
    Ok(Evaluation { values: job.values, usage })
}

#[cfg(test)]
mod tests {
    use furcate_core::toy::ToyModel;
    use furcate_core::{Cursor, Token};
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
            (batch_size, pass_tokens, pad_token) in (1..6usize, 1..40usize, 0..9u32),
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
            let limits =
                Limits { batch_size: 2, pass_tokens: 6, memory_bytes, ..Limits::default() };
            evaluate(&sequences, Strategy::Padded, &limits)
                .map(|evaluation| evaluation.usage.padding)
        };
        assert_eq!([padding(16), padding(15)], [Ok(1 + 2), Ok(0)]);
        assert!(padding(7).unwrap_err().to_string().contains("--memory-mb"));
    }
}
