//! Tests of where choices start, of their scores, and of bad requests.

use furcate_core::json::Json;
use furcate_core::toy::ToyModel;
use furcate_core::{Token, Tokenizer};

use super::plan::Scored;
use super::request::ScoreRequest;
use super::scorer::Scorer;
use super::tokenize::TokenizedRequest;
use crate::evaluate::Strategy;
use crate::limits::Limits;

fn end_of_text(tokenizer: &Tokenizer) -> Token {
    tokenizer.token_id("<|endoftext|>").unwrap()
}

fn score(requests: &[ScoreRequest], strategy: Strategy) -> Scored {
    let tokenizer = Tokenizer::bytes();
    let scorer = Scorer::new(tokenizer.clone(), end_of_text(&tokenizer));
    let model = ToyModel::default();
    scorer.score(&model, requests, strategy, &Limits::default(), None)
}

#[test]
fn choices_start_where_every_joined_text_leaves_the_context() {
    let tokenizer = Tokenizer::bytes();
    let split = |context: &str, choices: [&str; 2]| {
        let request = ScoreRequest::new(context, choices);
        let tokenized =
            TokenizedRequest::new(&tokenizer, &request, end_of_text(&tokenizer)).unwrap();
        let mut texts = vec![tokenizer.decode(&tokenized.context).unwrap()];
        for choice in &tokenized.choices {
            texts.push(tokenizer.decode(choice).unwrap());
        }
        texts
    };
    assert_eq!(
        split("one two three \n", ["a", "b"]),
        ["one two three", " \na", " \nb"]
    );
    // "AB" is one token, and "A" "b" are two.
    assert_eq!(split("one two A", ["B", "b"]), ["one two ", "AB", "Ab"]);
    assert_eq!(split("A", ["B", "b"]), ["<|endoftext|>", "AB", "Ab"]);
    assert_eq!(split("", ["a", "b"]), ["<|endoftext|>", "a", "b"]);
}

#[test]
fn length_normalisation_counts_characters() {
    let request = ScoreRequest::new("x", ["éé", "eeeeeeee"]);
    let scored = score(&[request], Strategy::Shared);
    let scores = scored.results[0].as_ref().unwrap();
    let token_counts: Vec<usize> = scores.token_log_probs.iter().map(Vec::len).collect();
    assert_eq!(token_counts, [4, 8]);
    assert_eq!(scores.prediction, 0);
    assert_eq!(scores.normalized_prediction, 1);
    // One token for the context, and all but the last of each choice.
    assert_eq!(scored.usage.tokens, 1 + 3 + 7);
}

#[test]
fn a_bad_request_fails_alone() {
    let long = format!(r#"{{"context": "{}", "choices": ["a"]}}"#, "x".repeat(4097));
    let lines = [
        r#"{"context": "a", "choices": []}"#,
        r#"{"context": "a", "choices": ["b", ""]}"#,
        r#"{"context": "a", "choices": ["b"], "gold": 1}"#,
        r#"{"context": [5000], "choices": ["b"]}"#,
        r#"{"context": "a", "choices": [[1, 5000]]}"#,
        &long,
        r#"{"context": [1], "choices": [[2], "b"]}"#,
    ];
    let requests = lines.map(|line| ScoreRequest::from_json(&Json::parse(line).unwrap()).unwrap());
    let mut outcomes = Vec::new();
    for result in score(&requests, Strategy::Padded).results {
        outcomes.push(match result {
            Ok(_) => "ok".to_owned(),
            Err(error) => error.to_string(),
        });
    }
    insta::assert_snapshot!(outcomes.join("\n"));
}
