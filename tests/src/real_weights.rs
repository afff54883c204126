//! SmolLM2-135M-Instruct, which these tests download, against transformers in f32.

use std::fs;
use std::sync::LazyLock;

use furcate_core::json::Json;
use furcate_core::{Prompt, Token};
use furcate_engine::{
    DecideOptions, Engine, GenerateRequest, Precision, Request, ScoreRequest, Strategy,
};
use serde_json::Value;

use crate::support::*;

static ENGINE: LazyLock<Engine> = LazyLock::new(|| open_smollm2(Precision::F32));
static EXPECTED: LazyLock<Value> = LazyLock::new(|| read_json(fixture("real/smollm2.json")));

fn open_smollm2(precision: Precision) -> Engine {
    let options = options(|options| options.load.precision = precision);
    Engine::open("HuggingFaceTB/SmolLM2-135M-Instruct", &options).unwrap()
}

/// `record` is a request as JSON, and `expected` has the log-probabilities of each choice's tokens.
fn assert_scores(record: &str, expected: &Value) {
    let request = ScoreRequest::from_json(&Json::parse(record).unwrap()).unwrap();
    let found = score_one(&ENGINE, &request).unwrap().token_log_probs;
    let expected = expected.as_array().unwrap();
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_close(found, &numbers(expected), record);
    }
}

#[test]
#[ignore = "downloads a model"]
fn tokens_and_log_probabilities_match() {
    let tokenizer = ENGINE.checkpoint().tokenizer();
    let text = EXPECTED["text"].as_str().unwrap();
    let tokens = tokenizer.encode(&Prompt::markup(text)).unwrap();
    assert_eq!(tokens, numbers::<Token>(&EXPECTED["tokens"]));
    let found = token_log_probs(&ENGINE, &tokens);
    assert_close(&found, &numbers(&EXPECTED["next"]), "SmolLM2");

    crate::decide::assert_prefixes_cut_where_the_whole_would(tokenizer);
    let template = ENGINE.checkpoint().chat_template().unwrap();
    crate::published::assert_has_labels(tokenizer, template, 403);
}

#[test]
#[ignore = "downloads a model"]
fn the_mean_error_of_int16_is_small() {
    let engine = open_smollm2(Precision::Int16Int8);
    let found = token_log_probs(&engine, &numbers(&EXPECTED["tokens"]));
    let error = mean_difference(&found, &numbers(&EXPECTED["next"]));
    assert!(error <= 1.5e-3, "{error}");
}

#[test]
#[ignore = "downloads a model"]
fn greedy_text_matches_up_to_a_near_tie() {
    // Where the two likeliest tokens are closer than this, rounding may pick either.
    const MIN_MARGIN: f32 = 2.0 * TOLERANCE;
    for case in EXPECTED["generations"].as_array().unwrap() {
        let record = Json::parse(&case["request"].to_string()).unwrap();
        let request = GenerateRequest::from_json(&record, &GenerateRequest::prompt("")).unwrap();
        let found = complete(&ENGINE, request.with_max_tokens(40)).unwrap();

        let tokens: Vec<Token> = numbers(&case["tokens"]);
        let margins: Vec<f32> = numbers(&case["margins"]);
        if let Some(tie) = margins.iter().position(|&margin| margin < MIN_MARGIN) {
            assert_eq!(found.tokens[..tie], tokens[..tie]);
        } else {
            assert_eq!(found.tokens, tokens);
            assert_eq!(found.text, case["text"].as_str().unwrap());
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
        let records = fs::read_to_string(reference_file(&format!("tasks/{task}.jsonl"))).unwrap();
        for (record, scores) in records.lines().zip(expected.as_array().unwrap()) {
            assert_scores(record, scores);
        }
    }
}

#[test]
#[ignore = "downloads a model"]
fn the_tokens_that_measure_a_bias_do_not_hide_those_that_the_cache_had() {
    let engine = open_smollm2(Precision::F32);
    let decider = engine.decider(&DecideOptions::default()).unwrap();
    let ticket = include_str!("../../examples/ticket.json");
    let request = Request::from_json(&Json::parse(ticket).unwrap()).unwrap();
    let ask = || engine.decide(&decider, &request, Strategy::Shared).unwrap();

    let cold = ask();
    let warm = ask();
    assert!(cold.computed_tokens > cold.input_tokens, "it is debiased");
    assert_eq!(cold.cached_tokens, 0);
    let text_tokens = engine
        .checkpoint()
        .tokenizer()
        .encode(&Prompt::markup(&request.state));
    assert!(warm.cached_tokens > text_tokens.unwrap().len());
    assert!(warm.cached_tokens < warm.input_tokens);
}
