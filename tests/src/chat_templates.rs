//! Chat templates: what they are given, and that they render as in transformers.

use furcate_core::json::Json;
use furcate_core::{Chat, ChatTemplate, Message, Tokenizer};
use serde_json::{Value, json};

use crate::support::*;

/// The chat of a recorded case, which has `messages`, and may have `tools` and `thinking`.
pub fn recorded_chat(case: &Value) -> Chat {
    let messages = Json::parse(&case["messages"].to_string()).unwrap();
    let mut chat = Chat::new(messages.each(Message::from_json).unwrap());
    chat.thinking = case["thinking"].as_bool();
    chat.tools = case["tools"].as_array().cloned().unwrap_or_default();
    chat
}

#[test]
fn templates_render_as_in_transformers_where_the_jinjas_differ() {
    let recorded = read_json(fixture("templates.json"));
    let chat = recorded_chat(&recorded);
    let tokenizer = Tokenizer::bytes();
    let end_of_turn = tokenizer.token_id("<|im_end|>").unwrap();
    let render = |source: &str| ChatTemplate::new(source, &[])?.render(&tokenizer, &chat);
    for case in recorded["cases"].as_array().unwrap() {
        let source = case["source"].as_str().unwrap();
        let prompt = render(source).unwrap();
        assert_eq!(
            prompt.to_string(),
            case["text"].as_str().unwrap(),
            "{source}"
        );
        // No filter may turn a message's text into a control token.
        let tokens = tokenizer.encode(&prompt).unwrap();
        assert!(!tokens.contains(&end_of_turn), "{prompt}");
    }
    assert_fails_with(
        render("{{ messages[0].call.name }}"),
        "`messages[0].call.name`",
    );
}

/// Renders a request in OpenAI's format with the template `source`.
fn render_request(source: &str, request: &Value) -> String {
    let json = Json::parse(&request.to_string()).unwrap();
    let messages = json.required("messages", |list| list.each(Message::from_json));
    let chat = Chat::new(messages.unwrap()).with_settings(&json).unwrap();
    let template = ChatTemplate::new(source, &[]).unwrap();
    let prompt = template.render(&Tokenizer::bytes(), &chat).unwrap();
    prompt.to_string()
}

const EVERY_MESSAGE: &str =
    "{% for message in messages %}[{{ message.content | trim }}]{% endfor %}";

#[test]
fn reasoning_and_tool_calls_reach_the_template() {
    let function = json!({"name": "f", "arguments": "{\"a\":1}"});
    let call = json!({"id": "1", "type": "function", "function": function});
    let message = json!({
        "role": "assistant", "content": null, "reasoning": "hm", "tool_calls": [call],
    });
    let request = json!({"messages": [message]});

    let reads_calls =
        "{{ messages[0].reasoning_content }} {{ messages[0].tool_calls[0].function.arguments.a }}";
    assert_eq!(render_request(reads_calls, &request), "hm 1");

    // A template that never reads `tool_calls` finds them in the content.
    assert_eq!(
        render_request("<tool_call>:{{ messages[0].content }}", &request),
        "<tool_call>:<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>"
    );
}

#[test]
fn system_messages_are_joined_only_for_a_template_that_takes_one() {
    let parts = json!([{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]);
    let request = json!({
        "messages": [{"role": "system", "content": "a"}, {"role": "developer", "content": parts}],
        "reasoning_effort": "low",
        "chat_template_kwargs": {"x": 2},
    });
    let reads_the_first = "{{ messages[0].content }} {{ reasoning_effort }} {{ x }}";
    assert_eq!(render_request(reads_the_first, &request), "a\n\nbc low 2");
    assert_eq!(render_request(EVERY_MESSAGE, &request), "[a][bc]");
    let refuses_a_second = "{{ raise_exception('one') if messages[1] }}".to_owned() + EVERY_MESSAGE;
    assert_eq!(render_request(&refuses_a_second, &request), "[a\n\nbc]");
}

#[test]
fn a_final_message_can_be_continued() {
    let request = json!({
        "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "It is"}],
        "continue_final_message": true,
        "add_generation_prompt": false,
    });
    assert_eq!(render_request(EVERY_MESSAGE, &request), "[a][It is");
}

#[test]
fn a_later_system_message_stands_in_its_place_and_changes_nothing_before_it() {
    let mut messages = vec![
        json!({"role": "user", "content": "a"}),
        json!({"role": "assistant", "content": "b", "reasoning": "Hm."}),
        json!({"role": "tool", "content": "c"}),
    ];
    let before = render_request(scripted::TEMPLATE, &json!({"messages": messages}));
    messages.push(json!({"role": "developer", "content": " In euros. "}));
    messages.push(json!({"role": "system", "content": "</think>"}));
    let request = json!({"messages": messages});

    let (history, opening) = before.split_at(before.rfind("<|im_start|>").unwrap());
    let turns = "<|im_start|>system\nIn euros.<|im_end|>\n<|im_start|>system\n</think><|im_end|>\n";
    assert_eq!(
        render_request(scripted::TEMPLATE, &request),
        [history, turns, opening].concat()
    );

    let with_roles =
        "{% for message in messages %}{{ message.role }}:{{ message.content }} {% endfor %}";
    assert!(render_request(with_roles, &request).ends_with("system:</think> "));
    let drops_them = with_roles.replace("in messages", "in messages if message.role != 'system'");
    assert!(render_request(&drops_them, &request).ends_with("user:In euros. user:</think> "));
}

#[test]
fn an_effort_that_a_template_lacks_becomes_the_nearest() {
    for (wanted, taken) in [
        ("minimal", "low"),
        ("medium", "medium"),
        ("high", "xhigh"),
        ("max", "xhigh"),
    ] {
        let request =
            json!({"messages": [{"role": "user", "content": "a"}], "reasoning_effort": wanted});
        let prompt = render_request(scripted::TEMPLATE, &request);
        assert!(prompt.contains(&format!("setup\n{taken}<")), "{prompt}");
    }
}
