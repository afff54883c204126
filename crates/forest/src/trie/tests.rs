//! Tests that a trie gives the values of its sequences run alone, in little memory.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::job::TrieJob;
use super::tree::{Cursor, Trie};
use crate::forest::Forest;
use crate::job::{Job, run};
use crate::model::Model;
use crate::token::Token;
use crate::toy::ToyModel;

struct Evaluated {
    values: Vec<f32>,
    computed_tokens: usize,
    trie_tokens: usize,
}

fn evaluate(sequences: &[Vec<Token>], token_budget: usize) -> Evaluated {
    let model = ToyModel::new(3, 64);
    let mut trie = Trie::new();
    for sequence in sequences {
        let start = trie.extend(Cursor::START, &sequence[..1]);
        trie.score(start, &sequence[1..]);
    }
    let trie_tokens = trie.token_count();
    let mut job = TrieJob::new(&model, trie).unwrap();
    let usage = run(&model, &mut job, token_budget).unwrap();
    Evaluated {
        values: job.values().to_vec(),
        computed_tokens: usage.tokens,
        trie_tokens,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn merged_sequences_equal_separate_ones_and_each_token_is_computed_once(
        sequences in vec(vec(0..3u32, 2..9), 1..12),
        token_budget in 1..40usize,
    ) {
        let merged = evaluate(&sequences, token_budget);
        let mut alone = Vec::new();
        for sequence in sequences {
            alone.extend(evaluate(&[sequence], 64).values);
        }
        prop_assert_eq!(merged.values, alone);
        prop_assert_eq!(merged.computed_tokens, merged.trie_tokens);
    }
}

#[test]
fn the_best_log_probability_is_the_largest_of_all_also_after_a_merge() {
    let mut trie = Trie::new();
    let end = trie.extend(Cursor::START, &[2, 0, 1]);
    let vocabulary_slots = trie.read(end, &[0, 1, 2]);
    let best_slot = trie.read_best(end);

    let mut merged = Trie::new();
    let other_end = merged.extend(Cursor::START, &[2]);
    merged.read(other_end, &[1]);
    let slots = merged.merge(&trie);

    let model = ToyModel::new(3, 64);
    let mut job = TrieJob::new(&model, merged).unwrap();
    run(&model, &mut job, 2).unwrap();
    let values = &job.values()[slots];
    let largest = values[vocabulary_slots].iter().copied().reduce(f32::max);
    assert_eq!(Some(values[best_slot]), largest);
}

#[test]
fn a_comb_of_forks_holds_few_states() {
    let mut trie = Trie::new();
    let mut spine = Cursor::START;
    let mut forks = Vec::new();
    for _ in 0..200 {
        spine = trie.extend(spine, &[0]);
        forks.push(spine);
    }
    for fork in forks {
        trie.score(fork, &[1, 2]);
    }

    let model = ToyModel::new(3, 512);
    let mut job = TrieJob::new(&model, trie).unwrap();
    while !job.is_done() {
        let mut forest = Forest::new();
        job.plan(&mut forest, 5);
        job.absorb(&mut model.forward(forest).unwrap()).unwrap();
        let held = job.states.len();
        assert!(held <= 2, "{held} states are held");
    }
}
