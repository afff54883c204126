//! Constraints, reasoning and what clients send, on real forward passes.

use furcate_core::random::Stream;
use furcate_engine::{
    Completion, Device, Engine, Finish, GenerateOptions, GenerateRequest, Speculate,
};
use serde_json::{Value, json};

use crate::support::*;

const REASONING_BUDGET: usize = 6;

/// Reads a request from JSON, and checks that it survives being written and read again. A record
/// without a prompt gets a short chat.
fn parse_request(mut record: Value) -> GenerateRequest {
    if record.get("prompt").is_none() && record.get("messages").is_none() {
        record["messages"] = json!([{"role": "user", "content": "The lamp"}]);
    }
    let request: GenerateRequest = serde_json::from_value(record).unwrap();
    let read_back: GenerateRequest = serde_json::from_value(json!(request)).unwrap();
    assert_eq!(read_back, request);
    request
}

fn run(engine: &Engine, record: Value) -> Completion {
    complete(engine, parse_request(record)).unwrap()
}

/// Two requests with a JSON schema, one with a regex, and one with a list of choices.
fn constrained_requests() -> [GenerateRequest; 4] {
    let schema = json!({
        "type": "object",
        "properties": {
            "colour_of_the_lamp": {"enum": ["red", "green"]},
            "note": {"type": "string", "maxLength": 9},
        },
        "required": ["colour_of_the_lamp", "note"],
        "additionalProperties": false,
    });
    let format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
    let records = [
        json!({"response_format": format, "reasoning_budget": REASONING_BUDGET, "seed": 1}),
        json!({
            "response_format": format, "thinking": false,
            "temperature": 1.2, "top_k": 5, "seed": 2,
        }),
        json!({
            "prompt": "The", "regex": "( [a-z]{1,6}){4}\\.",
            "temperature": 0.8, "top_p": 0.9, "seed": 3,
        }),
        json!({
            "choices": ["lamp", "table"], "reasoning_budget": 0,
            "logit_bias": {"5": 9}, "seed": 4,
        }),
    ];
    records.map(parse_request)
}

pub fn assert_constraints_hold(device: Device) {
    let engine = open_with(TRAINED, |options| options.load.device = device);
    let completions = generate(
        &engine,
        &constrained_requests(),
        &GenerateOptions::default(),
    );
    for completion in &completions {
        assert_eq!(completion.finish, Finish::Stop);
    }
    let [reasoned, unreasoned, by_regex, chosen] = &completions[..] else {
        panic!("each request has a completion");
    };

    for completion in [reasoned, unreasoned] {
        let object: Value = serde_json::from_str(&completion.parts().content).unwrap();
        assert!(object["note"].is_string());
    }
    let end_of_reasoning = engine.checkpoint().tokenizer().token_id("</think>");
    assert_eq!(Some(reasoned.tokens[REASONING_BUDGET]), end_of_reasoning);
    assert!(
        reasoned
            .text
            .contains(reasoned.reasoning_content.as_ref().unwrap())
    );
    assert!(unreasoned.content.is_none());
    assert_eq!(by_regex.text.matches(' ').count(), 4);
    assert!(["lamp", "table"].contains(&chosen.parts().content.as_str()));
}

#[test]
fn constraints_hold_after_any_reasoning() {
    assert_constraints_hold(Device::Cpu);
}

#[test]
fn under_a_constraint_no_batch_cache_hit_or_speculation_changes_a_bit() {
    let mut random = Stream::new(0);
    let requests = constrained_requests();
    let with_head = open(TRAINED);
    let with_draft_model = open_with("qwen3", |options| {
        options.load.set_drafter(fixture(TRAINED))
    });
    for engine in [with_head, with_draft_model] {
        let plain = generate_plainly(&engine, &requests);
        for policy in [Speculate::Forced, Speculate::Adaptive, Speculate::Forced] {
            let mut options = speculating(policy, 3);
            options.speculation.branches = Some(2);
            let found = generate(
                &with_random_limits(&engine, &mut random),
                &requests,
                &options,
            );
            assert_eq!(found, plain);
        }
    }
}

#[test]
fn a_run_of_forced_tokens_takes_one_pass() {
    let mut stepper = open("qwen3").stepper(&GenerateOptions::default());
    let record = json!({"prompt": "a", "choices": ["0123456789 9876543210"], "seed": 1});
    let completion = stepper.run_all([parse_request(record)]).remove(0).unwrap();
    assert!(completion.tokens.len() > 15);
    // The other pass is the prefill.
    assert_eq!(stepper.usage().passes, 2);
}

#[test]
fn on_a_hybrid_the_second_request_reuses_most_of_what_it_shares() {
    // The text has no token below 9, so it cannot go on as the other ending does.
    let mut text = Stream::new(1).tokens(1200, 300);
    for token in &mut text {
        *token += 9;
    }
    for shared in [200, 500, 850, 1130, 1190] {
        let engine = open("qwen3.5");
        run(&engine, json!({"prompt": text, "max_tokens": 1, "seed": 1}));
        let forked = [&text[..shared], &[4, 5, 6]].concat();
        let second = run(
            &engine,
            json!({"prompt": forked, "max_tokens": 1, "seed": 1}),
        );
        let reused = second.cached_tokens;
        assert!(
            reused > shared / 2 && reused <= shared,
            "{reused} of {shared}"
        );
    }
}

#[test]
fn on_a_hybrid_the_next_step_reuses_all_before_the_dropped_reasoning() {
    let engine = open("qwen3.5");
    let user = json!({"role": "user", "content": "The lamp is red. ".repeat(5)});
    let assistant = json!({"role": "assistant", "content": "Yes.", "reasoning": "Hm."});
    let first = run(
        &engine,
        json!({"messages": [user], "max_tokens": 9, "seed": 1}),
    );
    let messages = json!([user, assistant, user]);
    let second = run(
        &engine,
        json!({"messages": messages, "max_tokens": 1, "seed": 1}),
    );
    let reused = second.cached_tokens;
    assert!(
        reused + 16 > first.prompt_tokens,
        "{reused} of {}",
        first.prompt_tokens
    );
}

#[test]
fn minus_one_means_no_limit_and_a_bias_can_force_a_token() {
    // With no limit of its own, the request runs until its memory is used up.
    let engine = open("qwen3").with_limits(|limits| limits.memory_bytes = 50_000);
    let record = json!({
        "prompt": [7], "max_tokens": -1, "top_k": -1, "logit_bias": {"9": 100}, "seed": 1,
    });
    let completion = run(&engine, record);
    assert_eq!(completion.finish, Finish::Length);
    assert!(completion.tokens.len() > 9);
    assert!(completion.tokens.iter().all(|&token| token == 9));
}
