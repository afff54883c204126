//! Translates a request of the Responses API to one of the chat API.

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Message, Result};
use serde_json::{Map, Value, json};

/// The chat's names of this route's parameters.
const RENAMED: [(&str, &str); 4] = [
    ("max_completion_tokens", "max_output_tokens"),
    ("messages", "input"),
    ("response_format", "text.format"),
    ("reasoning_effort", "reasoning.effort"),
];
/// They add only what is never there.
const IDLE: [(&str, &str); 4] = [
    ("truncation", "\"disabled\""),
    ("background", "false"),
    ("top_logprobs", "0"),
    ("n", "1"),
];
const REFUSED: [&str; 7] = [
    "previous_response_id",
    "conversation",
    "messages",
    "n",
    "logprobs",
    "top_logprobs",
    "prompt",
];

pub(super) fn as_chat(json: &Json) -> Result<Json> {
    let mut chat: Map<String, Value> = json.to("an object")?;
    chat.retain(|key, value| !value.is_null() && !IDLE.contains(&(key, &value.to_string())));
    if let Some(key) = REFUSED.into_iter().find(|key| chat.contains_key(*key)) {
        let message = "this is not implemented here, where nothing is stored; send the whole conversation as input";
        return Err(Error::new(ErrorKind::Unsupported, message).within(key));
    }
    let [.., most, text, reasoning, tools] = [
        "input",
        "instructions",
        "include",
        "max_output_tokens",
        "text",
        "reasoning",
        "tools",
    ]
    .map(|key| chat.remove(key).unwrap_or_default());
    let instructions = json.optional("instructions", Json::as_str)?;
    let mut messages = Vec::from_iter(instructions.map(|text| Message::new("system", text)));
    json.required("input", |input| match input {
        Json::String(text) => Ok(vec![messages.push(Message::new("user", text))]),
        _ => input.each(|item| add(&mut messages, item)),
    })?;
    let format = match text["format"]["type"].as_str() {
        Some("json_schema") => json!({"type": "json_schema", "json_schema": text["format"]}),
        _ => text["format"].clone(),
    };
    let nested = |tool: &Value| {
        let mut function = tool.as_object().cloned().unwrap_or_default();
        json!({"type": function.shift_remove("type"), "function": function})
    };
    let tools = tools
        .as_array()
        .map_or(tools.clone(), |all| all.iter().map(nested).collect());
    let values = [most, json!(messages), format, reasoning["effort"].clone()];
    chat.extend(
        RENAMED
            .into_iter()
            .zip(values)
            .map(|((name, _), value)| (name.to_owned(), value)),
    );
    chat.insert("tools".into(), tools);
    Json::parse(&Value::Object(chat).to_string())
}

/// The error of a chat, in this route's names.
pub(super) fn renamed(error: Error) -> Error {
    let first = error.field().first();
    let Some((_, own)) = RENAMED
        .iter()
        .find(|(name, _)| first.is_some_and(|first| first == name))
    else {
        return error;
    };
    let renamed = Error::new(error.kind(), error.message()).within(own);
    error
        .detail()
        .cloned()
        .into_iter()
        .fold(renamed, Error::with_detail)
}

/// An assistant's reasoning, text and calls are items of their own here, and one message in a chat.
fn add(messages: &mut Vec<Message>, item: &Json) -> Result<()> {
    let text = |key: &str| {
        let content = item.required(key, |content| Ok(content.clone()))?;
        let message = vec![
            ("role".into(), Json::String("user".into())),
            ("content".into(), content),
        ];
        Ok::<_, Error>(Message::from_json(&Json::Object(message))?.content)
    };
    match item.optional("type", Json::as_str)?.unwrap_or("message") {
        "message" if item.required("role", Json::as_str)? == "assistant" => {
            assistant(messages).content += &text("content")?;
        }
        "message" => {
            let message = Message::from_json(item)?;
            messages.push(Message::new(message.role, message.content));
        }
        "reasoning" => {
            let parts = item.optional("content", |all| {
                all.each(|part| part.required("text", Json::as_str))
            })?;
            let mut message = Message::new("assistant", "");
            message.fields.insert(
                "reasoning_content".into(),
                parts.unwrap_or_default().concat().into(),
            );
            messages.push(message);
        }
        "function_call" => {
            let [id, name, arguments] =
                ["call_id", "name", "arguments"].map(|key| item.required(key, Json::as_str));
            let call = json!(furcate_core::ToolCall::new(id?, name?, arguments?));
            if let Value::Array(calls) = assistant(messages)
                .fields
                .entry("tool_calls")
                .or_insert(json!([]))
            {
                calls.push(call);
            }
        }
        "function_call_output" => {
            let mut message = Message::new("tool", text("output")?);
            message.fields.insert(
                "tool_call_id".into(),
                item.required("call_id", Json::as_str)?.into(),
            );
            messages.push(message);
        }
        other => {
            let message = format!(
                "an item of type {other:?} is not implemented; send messages and function calls"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    }
    Ok(())
}

fn assistant(messages: &mut Vec<Message>) -> &mut Message {
    if messages.last().is_none_or(|last| last.role != "assistant") {
        messages.push(Message::new("assistant", ""));
    }
    messages.last_mut().expect("one was just added")
}
