//! SmolLM2-135M-Instruct, which these tests download, against transformers in f32.

use std::sync::LazyLock;

use furcate_core::json::Json;
use furcate_core::{Prompt, Token};
use furcate_engine::{Engine, GenerateOptions, GenerateRequest, Precision, ScoreRequest, Strategy};
use serde_json::Value;

use crate::support::*;

static ENGINE: LazyLock<Engine> = LazyLock::new(|| open_at(Precision::F32));
static EXPECTED: LazyLock<Value> = LazyLock::new(|| read_json(fixture("real/smollm2.json")));

fn open_at(precision: Precision) -> Engine {
    let options = options(|options| options.load.precision = precision);
    Engine::open("HuggingFaceTB/SmolLM2-135M-Instruct", &options).unwrap()
}

fn assert_scores(record: &str, expected: &Value) {
    let request = ScoreRequest::from_json(&Json::parse(record).unwrap()).unwrap();
    let scores = ENGINE
        .score(&[request], Strategy::Shared)
        .results
        .remove(0)
        .unwrap();
    assert_eq!(
        scores.token_log_probs.len(),
        expected.as_array().unwrap().len()
    );
    for (index, found) in scores.token_log_probs.iter().enumerate() {
        assert_close(found, &list(&expected[index]), record);
    }
}

#[test]
#[ignore = "downloads a model"]
fn tokens_and_log_probabilities_match() {
    let checkpoint = ENGINE.checkpoint();
    let tokens = checkpoint
        .tokenizer()
        .encode(&Prompt::markup(EXPECTED["text"].as_str().unwrap()))
        .unwrap();
    assert_eq!(tokens, list::<Token>(&EXPECTED["tokens"]));
    assert_close(
        &following(&ENGINE, &tokens),
        &list(&EXPECTED["next"]),
        "SmolLM2",
    );
    crate::decide::assert_prefixes_cut_where_the_whole_would(checkpoint.tokenizer());
    crate::published::assert_has_labels(
        checkpoint.tokenizer(),
        checkpoint.chat_template().unwrap(),
        403,
    );
}

#[test]
#[ignore = "downloads a model"]
fn the_mean_error_of_int16_is_small() {
    let found = following(&open_at(Precision::Int16Int8), &list(&EXPECTED["tokens"]));
    let error = mean_gap(&found, &list(&EXPECTED["next"]));
    assert!(error <= 1.5e-3, "{error}");
}

#[test]
#[ignore = "downloads a model"]
fn greedy_text_matches_up_to_a_near_tie() {
    for case in EXPECTED["generations"].as_array().unwrap() {
        let record = Json::parse(&case["request"].to_string()).unwrap();
        let mut request =
            GenerateRequest::from_json(&record, &GenerateRequest::prompt("")).unwrap();
        request.stop.max_tokens = 40;
        let found = ENGINE
            .generate(&[request], &GenerateOptions::default())
            .remove(0)
            .unwrap();
        let tokens: Vec<Token> = list(&case["tokens"]);
        match list::<f32>(&case["margins"])
            .iter()
            .position(|&margin| margin < 2e-3)
        {
            Some(tie) => assert_eq!(found.tokens[..tie], tokens[..tie]),
            None => assert_eq!(
                (found.tokens, found.text.as_str()),
                (tokens, case["text"].as_str().unwrap())
            ),
        }
    }
}

#[test]
#[ignore = "downloads a model"]
fn choices_in_mid_word_after_white_space_and_after_nothing_match() {
    for case in EXPECTED["edges"].as_array().unwrap() {
        assert_scores(&case["request"].to_string(), &case["scores"]);
    }
}

#[test]
#[ignore = "downloads a model, and needs FURCATE_REFERENCE_DIR"]
fn published_tasks_match() {
    for (task, expected) in EXPECTED["tasks"].as_object().unwrap() {
        let records = std::fs::read_to_string(reference(&format!("tasks/{task}.jsonl"))).unwrap();
        records
            .lines()
            .zip(expected.as_array().unwrap())
            .for_each(|(record, scores)| assert_scores(record, scores));
    }
}
