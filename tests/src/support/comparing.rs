//! Assertions about numbers and errors, and comparisons with a fixture's reference values.

use std::fmt::Debug;

use furcate_core::{Model, Read, Result, Token};
use furcate_engine::Engine;

use super::engines::with_pass_tokens;
use super::files::{fixture, numbers, read_json};
use super::passes::{sequence, token_log_probs};

/// How far an f32 result may be from another program's, which adds in another order.
pub const TOLERANCE: f32 = 1e-3;

/// What transformers, or the format's own tool, computed with a fixture.
pub struct Expected {
    pub tokens: Vec<Token>,
    /// The log-probability of each token after the first.
    pub token_log_probs: Vec<f32>,
    /// The log-probability of every token of the vocabulary, after the last of `tokens`.
    pub last_log_probs: Vec<f32>,
}

impl Expected {
    pub fn of(name: &str) -> Self {
        let json = read_json(fixture(name).join("expected.json"));
        Self {
            tokens: numbers(&json["tokens"]),
            token_log_probs: numbers(&json["next"]),
            last_log_probs: numbers(&json["last"]),
        }
    }

    /// The mean error of the log-probabilities that `engine` gives to the tokens.
    pub fn mean_error(&self, engine: &Engine) -> f32 {
        mean_difference(
            &token_log_probs(engine, &self.tokens),
            &self.token_log_probs,
        )
    }
}

/// Checks `engine` against the reference values of the fixture `name`.
#[track_caller]
pub fn assert_matches(engine: &Engine, name: &str) {
    let expected = Expected::of(name);
    // A prime, so that the chunks of the prefill end inside blocks and tiles.
    let in_chunks = with_pass_tokens(engine, 61);
    let found = token_log_probs(&in_chunks, &expected.tokens);
    assert_close(&found, &expected.token_log_probs, name);

    let model = engine.model();
    let vocabulary = (0..model.info().vocab_size as Token).collect();
    let (mut forest, node) = sequence(engine, &expected.tokens);
    let last = forest.read_last(node, Read::LogProbs(vocabulary));
    let output = model.forward(forest).unwrap();
    assert_close(&output.reading(last).values, &expected.last_log_probs, name);
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() < TOLERANCE,
            "{what}, value {index}: {found} is not {expected}"
        );
    }
}

/// The mean absolute difference.
pub fn mean_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    let total: f32 = a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum();
    total / a.len() as f32
}

/// Checks that `result` is an error whose message contains `words`.
#[track_caller]
pub fn assert_fails_with<T: Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}
