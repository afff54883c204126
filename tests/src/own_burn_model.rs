//! The example's Llama, which is written in plain Burn, behind the adapter for ordinary models.

#[path = "../examples/burn_llama/llama.rs"]
mod llama;

use std::path::{Path, PathBuf};

use furcate_core::step::StepAdapter;
use furcate_core::{Token, conformance};
use furcate_engine::{Engine, EngineOptions, Precision, ScoreRequest};
use llama::Llama;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/llama")
}

#[test]
fn in_an_engine_it_scores_as_our_own_decoder_does() {
    let mut options = EngineOptions::default();
    options.load.precision = Precision::F32;
    let ours = Engine::open(folder().to_str().unwrap(), &options).unwrap();
    let model = StepAdapter::new(Llama::load(&folder()).unwrap());
    let theirs = Engine::new(model, ours.checkpoint().tokenizer().clone(), &options);

    let context: Vec<Token> = (10..50).collect();
    let request = ScoreRequest::new(context, [vec![5, 6, 7], vec![5, 9], vec![300]]);
    let expected = ours.submit(request.clone()).unwrap().wait().unwrap();
    let found = theirs.submit(request).unwrap().wait().unwrap();
    assert_eq!(found.log_probs.len(), 3);
    for (found, expected) in found.log_probs.iter().zip(expected.log_probs) {
        assert!((found - expected).abs() < 1e-3, "{found} and {expected}");
    }
}

#[test]
fn its_forests_are_close_to_their_paths() {
    let model = StepAdapter::new(Llama::load(&folder()).unwrap());
    conformance::check_within(&model, 0, 1e-3).unwrap();
}
