//! The adapter, with a model that hashes its tokens.

use std::sync::{Arc, Mutex};

use furcate_forest::random::mix;
use furcate_forest::{Forest, Model, ModelInfo, Read, Result, Token, conformance};

use super::{Step, StepAdapter, StepModel};

const VOCAB_SIZE: usize = 32;

/// Its cache is the tokens.
#[derive(Default)]
struct Hashing<const TRUNCATES: bool> {
    /// As in most matmuls, the number of rows then changes the result a little.
    depends_on_row_count: bool,
    /// The lengths of the steps in each batch.
    batches: Arc<Mutex<Vec<Vec<usize>>>>,
}

impl<const TRUNCATES: bool> StepModel for Hashing<TRUNCATES> {
    type Cache = Vec<Token>;

    fn info(&self) -> ModelInfo {
        ModelInfo::new("hashing", VOCAB_SIZE, 500)
    }

    fn empty_cache(&self) -> Vec<Token> {
        Vec::new()
    }

    fn step(&self, mut cache: Vec<Token>, tokens: &[Token]) -> Result<(Vec<f32>, Vec<Token>)> {
        let noise = if self.depends_on_row_count {
            1e-6 * tokens.len() as f32
        } else {
            0.0
        };
        let mut logits = Vec::new();
        for &token in tokens {
            cache.push(token);
            let hash = cache.iter().fold(1, |hash, &token| mix(hash, token.into()));
            let logit = |next: usize| (mix(hash, next as u64) % 100) as f32 / 20.0 * (1.0 + noise);
            logits.extend((0..VOCAB_SIZE).map(logit));
        }
        Ok((logits, cache))
    }

    fn step_batch(&self, steps: Vec<Step<'_, Vec<Token>>>) -> Result<Vec<(Vec<f32>, Vec<Token>)>> {
        let lengths = steps.iter().map(|step| step.tokens.len()).collect();
        self.batches.lock().unwrap().push(lengths);
        steps
            .into_iter()
            .map(|step| self.step(step.cache, step.tokens))
            .collect()
    }

    fn truncate(cache: &Vec<Token>, len: usize) -> Option<Vec<Token>> {
        TRUNCATES.then(|| cache[..len].to_vec())
    }
}

#[test]
fn forests_equal_their_paths_whether_or_not_the_cache_can_be_cut() {
    for seed in 0..4 {
        conformance::check(&StepAdapter::new(Hashing::<true>::default()), seed).unwrap();
        conformance::check(&StepAdapter::new(Hashing::<false>::default()), seed).unwrap();
    }
}

#[test]
fn token_by_token_a_model_that_is_not_batch_invariant_is_exact() {
    let inexact = || Hashing::<true> {
        depends_on_row_count: true,
        ..Hashing::default()
    };
    assert!(conformance::check(&StepAdapter::new(inexact()), 0).is_err());
    conformance::check(&StepAdapter::token_by_token(inexact()), 0).unwrap();
}

#[test]
fn the_drafts_of_two_sequences_are_verified_in_one_batch() {
    let model = Hashing::<true>::default();
    let batches = model.batches.clone();
    let model = StepAdapter::new(model);
    let mut forest = Forest::new();
    for draft in [&[1, 2, 3][..], &[4, 5]] {
        let mut node = forest.root(model.empty_state());
        for &token in draft {
            node = forest.extend(node, &[token]);
            forest.read_last(node, Read::TopK(1));
            forest.keep(node);
        }
    }
    model.forward(forest).unwrap();
    assert_eq!(*batches.lock().unwrap(), [[3, 2]]);
}
