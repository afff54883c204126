//! Constraints, reasoning and what clients send, on real forward passes.

use furcate_core::json::Json;
use furcate_core::random::Stream;
use furcate_core::{Chat, ChatTemplate, Message, Tokenizer};
use furcate_engine::{Device, Engine, Finish, GenerateRequest, Speculate};
use serde_json::{Value, json};

use crate::batching::{generate, varied};
use crate::speculation::speculating;
use crate::support::*;

fn request(mut record: Value) -> GenerateRequest {
    if record.get("prompt").is_none() && record.get("messages").is_none() {
        record["messages"] = json!([{"role": "user", "content": "The lamp"}]);
    }
    let request: GenerateRequest = serde_json::from_value(record).unwrap();
    assert_eq!(
        serde_json::from_value::<GenerateRequest>(json!(request)).unwrap(),
        request
    );
    request
}

fn form() -> Value {
    let properties = json!({"colour_of_the_lamp": {"enum": ["red", "green"]}, "note": {"type": "string", "maxLength": 9}});
    let schema = json!({"type": "object", "properties": properties, "required": ["colour_of_the_lamp", "note"], "additionalProperties": false});
    json!({"type": "json_schema", "json_schema": {"schema": schema}})
}

pub fn constrained() -> Vec<GenerateRequest> {
    let records = [
        json!({"response_format": form(), "reasoning_budget": 6, "seed": 1}),
        json!({"response_format": form(), "thinking": false, "temperature": 1.2, "top_k": 5, "seed": 2}),
        json!({"prompt": "The", "regex": "( [a-z]{1,6}){4}\\.", "temperature": 0.8, "top_p": 0.9, "seed": 3}),
        json!({"choices": ["lamp", "table"], "reasoning_budget": 0, "logit_bias": {"5": 9}, "seed": 4}),
    ];
    records.map(request).into()
}

pub fn assert_constraints_hold(device: Device) {
    let engine = open_with("qwen3.5-mtp", |options| options.load.device = device);
    let done = Vec::from_iter(
        engine
            .generate(&constrained(), &Default::default())
            .into_iter()
            .map(Result::unwrap),
    );
    assert!(done.iter().all(|own| own.finish == Finish::Stop));
    for own in &done[..2] {
        assert!(serde_json::from_str::<Value>(&own.parts().content).unwrap()["note"].is_string());
    }
    assert_eq!(
        done[0].tokens[6],
        engine
            .checkpoint()
            .tokenizer()
            .token_id("</think>")
            .unwrap()
    );
    assert!(
        done[0]
            .text
            .contains(done[0].reasoning_content.as_ref().unwrap())
            && done[1].content.is_none()
    );
    assert_eq!(done[2].text.split(' ').count(), 5);
    assert!(["lamp", "table"].contains(&&done[3].parts().content[..]));
}

#[test]
fn constraints_hold_after_any_reasoning() {
    assert_constraints_hold(Device::Cpu);
}

#[test]
fn under_a_constraint_no_batch_cache_hit_or_speculation_changes_a_bit() {
    let (mut random, drafter) = (Stream::new(0), fixture("qwen3.5-mtp"));
    for engine in [
        open("qwen3.5-mtp"),
        open_with("qwen3", |options| options.load.set_drafter(drafter)),
    ] {
        let plain = generate(
            &engine.without_cache(),
            &constrained(),
            &speculating(Speculate::Off, 0),
        );
        for policy in [Speculate::Forced, Speculate::Adaptive, Speculate::Forced] {
            let mut options = speculating(policy, 3);
            options.speculation.branches = Some(2);
            assert_eq!(
                generate(&varied(&engine, &mut random), &constrained(), &options),
                plain
            );
        }
    }
}

#[test]
fn a_run_of_forced_tokens_takes_one_pass() {
    let mut stepper = open("qwen3").stepper(&Default::default());
    let request = request(json!({"prompt": "a", "choices": ["0123456789 9876543210"], "seed": 1}));
    let done = stepper.run_all([request]).remove(0).unwrap();
    assert!(
        done.tokens.len() > 15 && stepper.usage().passes == 2,
        "{:?}",
        stepper.usage()
    );
}

fn cached(engine: &Engine, record: Value) -> (usize, usize) {
    let done = engine
        .generate(&[request(record)], &Default::default())
        .remove(0)
        .unwrap();
    (done.cached_tokens, done.prompt_tokens)
}

#[test]
fn on_a_hybrid_the_second_request_reuses_most_of_what_it_shares() {
    let text = Stream::new(1)
        .tokens(1200, 300)
        .into_iter()
        .map(|token| token + 9)
        .collect::<Vec<_>>();
    for shared in [200, 500, 850, 1130, 1190] {
        let engine = open("qwen3.5");
        cached(&engine, json!({"prompt": text, "max_tokens": 1, "seed": 1}));
        let other = [&text[..shared], &[4, 5, 6]].concat();
        let (found, _) = cached(
            &engine,
            json!({"prompt": other, "max_tokens": 1, "seed": 1}),
        );
        assert!(found > shared / 2 && found <= shared, "{found} of {shared}");
    }
}

#[test]
fn on_a_hybrid_the_next_step_reuses_all_before_the_dropped_reasoning() {
    let (engine, user) = (
        open("qwen3.5"),
        json!({"role": "user", "content": "The lamp is red. ".repeat(5)}),
    );
    let (_, first) = cached(
        &engine,
        json!({"messages": [user], "max_tokens": 9, "seed": 1}),
    );
    let messages =
        json!([user, {"role": "assistant", "content": "Yes.", "reasoning": "Hm."}, user]);
    let (found, _) = cached(
        &engine,
        json!({"messages": messages, "max_tokens": 1, "seed": 1}),
    );
    assert!(found + 16 > first, "{found} of {first}");
}

#[test]
fn what_clients_send_reaches_the_template() {
    let render = |source: &str, record: Value| {
        let json = Json::parse(&record.to_string()).unwrap();
        let messages = json
            .required("messages", |all| all.each(Message::from_json))
            .unwrap();
        let chat = Chat::new(messages).with_settings(&json).unwrap();
        ChatTemplate::new(source, &[])
            .unwrap()
            .render(&Tokenizer::bytes(), &chat)
            .unwrap()
            .to_string()
    };
    let call =
        json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"a\":1}"}});
    let called = json!({"messages": [{"role": "assistant", "content": null, "reasoning": "hm", "tool_calls": [call]}]});
    let source =
        "{{ messages[0].reasoning_content }} {{ messages[0].tool_calls[0].function.arguments.a }}";
    assert_eq!(render(source, called.clone()), "hm 1");
    let printed =
        "<tool_call>:<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>";
    assert_eq!(
        render("<tool_call>:{{ messages[0].content }}", called),
        printed
    );

    let parts = json!([{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]);
    let systems =
        json!([{"role": "system", "content": "a"}, {"role": "developer", "content": parts}]);
    let record =
        json!({"messages": systems, "reasoning_effort": "low", "chat_template_kwargs": {"x": 2}});
    let all = "{% for own in messages %}[{{ own.content | trim }}]{% endfor %}";
    assert_eq!(
        render(
            "{{ messages[0].content }} {{ reasoning_effort }} {{ x }}",
            record.clone()
        ),
        "a\n\nbc low 2"
    );
    assert_eq!(render(all, record.clone()), "[a][bc]");
    let strict = format!("{{{{ raise_exception('one') if messages[1] }}}}{all}");
    assert_eq!(render(&strict, record), "[a\n\nbc]");

    let begun =
        json!([{"role": "user", "content": "a"}, {"role": "assistant", "content": "It is"}]);
    let record =
        json!({"messages": begun, "continue_final_message": true, "add_generation_prompt": false});
    assert_eq!(render(all, record), "[a][It is");
}

#[test]
fn minus_one_means_no_limit_and_a_bias_can_force_a_token() {
    let engine = open("qwen3").with_limits(|limits| limits.memory_bytes = 50_000);
    let request = request(
        json!({"prompt": [7], "max_tokens": -1, "top_k": -1, "logit_bias": {"9": 100}, "seed": 1}),
    );
    let done = engine
        .generate(&[request], &Default::default())
        .remove(0)
        .unwrap();
    assert!(
        done.finish == Finish::Length
            && done.tokens.len() > 9
            && done.tokens.iter().all(|&token| token == 9)
    );
}
