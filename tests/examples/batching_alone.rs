//! Uses: furcate-batching

mod own_model;

use furcate_batching::{Limits, ScoreRequest, Scorer, Strategy, furcate_core};
use furcate_core::{Result, Tokenizer, conformance};

fn main() -> Result<()> {
    let model = own_model::Counter::new();
    conformance::check(&model, 0)?;
    let request = ScoreRequest::new(vec![3, 6], [vec![7, 8], vec![9, 12]]);
    let mut scored = Scorer::new(Tokenizer::bytes(), 0).score(
        &model,
        &[request],
        Strategy::Shared,
        &Limits::default(),
        None,
    );
    assert_eq!(scored.results.remove(0)?.prediction, 1);
    Ok(())
}
