//! Uses: furcate-batching
//!
//! Scores two continuations with a model of your own, and no engine.

mod own_model;

use furcate_batching::{Limits, ScoreRequest, Scorer, Strategy, furcate_core};
use furcate_core::{Result, Tokenizer, conformance};

fn main() -> Result<()> {
    let model = own_model::Counter::new();
    let seed = 0;
    conformance::check(&model, seed)?;

    let bos_token = 0;
    let scorer = Scorer::new(Tokenizer::bytes(), bos_token);
    let requests = [ScoreRequest::new(vec![3, 6], [vec![7, 8], vec![9, 12]])];
    let limits = Limits::default();
    let cache = None;
    let mut scored = scorer.score(&model, &requests, Strategy::Shared, &limits, cache);

    // The model counts in threes here, so it prefers the second choice.
    assert_eq!(scored.results.remove(0)?.prediction, 1);
    Ok(())
}
