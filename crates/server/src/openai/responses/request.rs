//! A request to `/v1/responses`, and its translation to a [`Conversation`].

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Message, Result};
use serde::Deserialize;

use super::input::{InputItem, unknown_type};
use crate::generation::{Conversation, Generation, Settings};
use crate::openai::parameters::{CHAT, is_listed, refuse_unimplemented, with_unsigned_seed};
use crate::service::Service;
use crate::wire::{self, Count, TextOr};

/// The parameters that this route has beyond a chat's.
const PARAMETERS: [&str; 6] = [
    "input",
    "instructions",
    "include",
    "max_output_tokens",
    "text",
    "reasoning",
];
/// These need stored state, or belong to another route.
const REFUSED: [&str; 7] = [
    "previous_response_id",
    "conversation",
    "messages",
    "n",
    "logprobs",
    "top_logprobs",
    "prompt",
];
/// The route lacks these parameters, but takes this value, which asks for nothing.
const NO_OP_VALUES: [(&str, &str); 4] = [
    ("truncation", r#""disabled""#),
    ("background", "false"),
    ("top_logprobs", "0"),
    ("n", "1"),
];

#[derive(Deserialize)]
struct ResponsesRequest {
    input: TextOr<InputItem>,
    instructions: Option<String>,
    max_output_tokens: Option<Count<1>>,
}

pub(super) fn read_generation(service: &Service, json: &Json) -> Result<Generation> {
    refuse_stateful(json)?;
    let request: ResponsesRequest = wire::read_tagged(json, unknown_type)?;
    refuse_unimplemented(json, |name, value| {
        PARAMETERS.contains(&name) || CHAT.contains(&name) || is_listed(&NO_OP_VALUES, name, value)
    })?;

    let record = chat_record(json)?;
    let mut settings = Settings::new(with_unsigned_seed(&record));
    settings.max_tokens = request.max_output_tokens.map(|count| count.0);
    Conversation::new(request.into_messages(), settings)
        .and_then(|conversation| Generation::of_conversation(service, conversation))
        .map_err(with_responses_names)
}

fn refuse_stateful(json: &Json) -> Result<()> {
    for name in REFUSED {
        if let Some(value) = json.get(name)
            && !is_listed(&NO_OP_VALUES, name, value)
        {
            let message = "this is not implemented here, where nothing is stored; \
                           send the whole conversation as input";
            return Err(Error::new(ErrorKind::Unsupported, message).within(name));
        }
    }
    Ok(())
}

impl ResponsesRequest {
    fn into_messages(self) -> Vec<Message> {
        let mut messages = Vec::new();
        if let Some(instructions) = self.instructions {
            messages.push(Message::new("system", instructions));
        }
        match self.input {
            TextOr::Text(text) => messages.push(Message::new("user", text)),
            TextOr::List(items) => {
                for item in items {
                    item.add_to(&mut messages);
                }
            }
        }
        messages
    }
}

/// The request's settings, under the names and in the shapes of the chat API. The client's schemas
/// are moved as they are, so they keep their order of keys.
fn chat_record(json: &Json) -> Result<Json> {
    let format = json.get("text").and_then(|text| text.get("format"));
    let effort = json
        .get("reasoning")
        .and_then(|reasoning| reasoning.get("effort"));
    let translated = [
        ("response_format", format.map(chat_format)),
        ("reasoning_effort", effort.cloned()),
        ("tools", json.get("tools").map(chat_tools)),
    ];
    let mut record = Vec::new();
    for (name, value) in json.as_object()? {
        let is_translated = translated.iter().any(|(chat_name, _)| chat_name == name);
        if name != "input" && !is_translated {
            record.push((name.clone(), value.clone()));
        }
    }
    for (name, value) in translated {
        record.push((name.to_owned(), value.unwrap_or(Json::Null)));
    }
    Ok(Json::Object(record))
}

/// A schema lies beside its `type` here, and one level further down in a chat.
fn chat_format(format: &Json) -> Json {
    match format.get("type") {
        Some(kind) if kind.as_str() == Ok("json_schema") => {
            nest(kind.clone(), "json_schema", format.clone())
        }
        _ => format.clone(),
    }
}

/// So does a function. Whatever is malformed is left for the libraries to refuse.
fn chat_tools(tools: &Json) -> Json {
    let Json::Array(tools) = tools else {
        return tools.clone();
    };
    let mut nested = Vec::new();
    for tool in tools {
        let kind = tool.get("type").cloned().unwrap_or(Json::Null);
        let mut function = tool.as_object().unwrap_or_default().to_vec();
        function.retain(|(name, _)| name != "type");
        nested.push(nest(kind, "function", Json::Object(function)));
    }
    Json::Array(nested)
}

fn nest(kind: Json, key: &str, inner: Json) -> Json {
    Json::Object(vec![("type".to_owned(), kind), (key.to_owned(), inner)])
}

/// Gives an error about a chat's field this route's name for that field. The rest of its path is
/// dropped, since the two formats differ below that.
pub(super) fn with_responses_names(error: Error) -> Error {
    let field = match error.field().first().map(String::as_str) {
        Some("messages") => "input",
        Some("response_format") => "text.format",
        Some("reasoning_effort") => "reasoning.effort",
        _ => return error,
    };
    let renamed = Error::new(error.kind(), error.message()).within(field);
    match error.detail() {
        Some(detail) => renamed.with_detail(detail.clone()),
        None => renamed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<ResponsesRequest> {
        wire::read_tagged(&Json::parse(text)?, unknown_type)
    }

    #[test]
    fn an_assistants_items_become_one_message() {
        let request = read(
            r#"{"instructions": "Be brief.", "input": [
                {"role": "developer", "content": [{"text": "a"}, {"type": "input_text", "text": "b"}]},
                {"type": "reasoning", "content": [{"text": "Hm."}]},
                {"role": "assistant", "content": [{"type": "output_text", "text": "So."}]},
                {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "1", "output": "rain"}]}"#,
        );
        let expected = concat!(
            r#"[{"role":"system","content":"Be brief."},{"role":"system","content":"ab"},"#,
            r#"{"role":"assistant","content":"So.","reasoning_content":"Hm.","tool_calls":"#,
            r#"[{"type":"function","id":"1","function":{"name":"f","arguments":"{}"}}]},"#,
            r#"{"role":"tool","content":"rain","tool_call_id":"1"}]"#,
        );
        assert_eq!(wire::to_json(&request.unwrap().into_messages()), expected);
    }

    #[test]
    fn a_bad_output_of_a_call_is_named() {
        let request = read(
            r#"{"input": [{"type": "function_call_output", "call_id": "1",
                           "output": [{"type": "input_image"}]}]}"#,
        );
        let error = request.err().unwrap();
        assert_eq!(error.field(), ["input", "0", "output", "0"]);
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
}
