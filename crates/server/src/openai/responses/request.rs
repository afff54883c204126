//! A request to `/v1/responses`, and its translation to a [`Conversation`].

use furcate_core::json::{Json, MAX_BYTES};
use furcate_core::{Error, Message, Result, ToolCall};
use serde::Deserialize;

use super::input::{InputItem, find_stored, unknown_type};
use super::tools::{ToolName, Tools};
use crate::error::rename_field;
use crate::generation::{Conversation, Settings, Transcript};
use crate::parameters::{Record, RouteParameters, object, schema_format, string};
use crate::service::Service;
use crate::store::{Item, Items, Store, size_in_bytes};
use crate::wire::{self, Count, TextOr};

const PARAMETERS: RouteParameters = RouteParameters {
    is_chat: true,
    own: &[
        "input",
        "instructions",
        "previous_response_id",
        "max_output_tokens",
        "text",
        "tools",
        "stream",
        // These two are taken, but nothing more is included, and an input is never cut.
        "include",
        "truncation",
    ],
};
/// References could otherwise turn a small request into a huge conversation.
const MAX_HISTORY_BYTES: usize = 4 * MAX_BYTES;

#[derive(Deserialize)]
struct ResponsesRequest {
    input: Option<TextOr<InputItem>>,
    instructions: Option<String>,
    previous_response_id: Option<String>,
    max_output_tokens: Option<Count<1>>,
    store: Option<bool>,
    #[serde(default)]
    stream: bool,
}

/// What the reply needs to know of its request.
pub(super) struct Turn {
    pub tools: Tools,
    /// The conversation so far, without the instructions, if the response is to be stored.
    pub stored_history: Option<Items>,
    pub is_streamed: bool,
}

impl Turn {
    pub fn read(service: &Service, json: &Json) -> Result<(Conversation, Self)> {
        let mut record = Record::read(json, &PARAMETERS, &service.ignored)?;
        let request: ResponsesRequest = wire::read_tagged(json, unknown_type)?;
        let tools = json.optional("tools", |tools| Tools::read(tools, &service.ignored))?;
        let tools = tools.unwrap_or_default();
        record.set("tools", tools.for_chat());
        if let Some(choice) = json.optional("tool_choice", |choice| chat_choice(choice, &tools))? {
            record.set("tool_choice", choice);
        }
        if let Some(format) = json.get("text").and_then(|text| text.get("format")) {
            record.set("response_format", chat_format(format));
        }
        let mut settings = Settings::new(record);
        settings.max_tokens = request.max_output_tokens.map(|count| count.0);

        let input = request.input.unwrap_or(TextOr::List(Vec::new()));
        let history = history(request.previous_response_id, input, &service.store)?;
        let messages = messages(request.instructions, &history, &tools);
        let mut conversation =
            Conversation::new(messages, settings).map_err(with_responses_names)?;
        conversation.messages_field = "input";
        let is_stored = request.store.unwrap_or(true) && service.store.is_enabled();
        let turn = Self {
            tools,
            stored_history: is_stored.then_some(history),
            is_streamed: request.stream,
        };
        Ok((conversation, turn))
    }
}

fn history(previous_id: Option<String>, input: TextOr<InputItem>, store: &Store) -> Result<Items> {
    let mut history = match previous_id {
        Some(id) => {
            find_stored(store, &id).map_err(|error| error.within("previous_response_id"))?
        }
        None => Items::new(),
    };
    let input = match input {
        TextOr::Text(text) => vec![InputItem::from_user(text)],
        TextOr::List(items) => items,
    };
    let mut bytes = size_in_bytes(&history);
    for (index, item) in input.into_iter().enumerate() {
        let items = item
            .resolve(store)
            .map_err(|error| error.within(index).within("input"))?;
        bytes += size_in_bytes(&items);
        if bytes > MAX_HISTORY_BYTES {
            let message = format!(
                "the conversation is larger than {} MiB",
                MAX_HISTORY_BYTES >> 20
            );
            return Err(Error::limit(message).within("input"));
        }
        history.extend(items);
    }
    Ok(history)
}

fn messages(instructions: Option<String>, history: &Items, tools: &Tools) -> Vec<Message> {
    let offered_names = tools.offered_names();
    let mut transcript = Transcript::default();
    if let Some(instructions) = instructions {
        transcript.add_text("system", &instructions);
    }
    for item in history {
        match &**item {
            Item::Message { role, content } => transcript.add_text(role, &content.text),
            Item::Reasoning(text) => transcript.add_reasoning(text),
            Item::CallResult { call_id, content } => {
                transcript.add_call_result(call_id, &content.text)
            }
            Item::Call(call) => {
                let tool = ToolName {
                    namespace: call.namespace.clone(),
                    name: call.name.clone(),
                };
                let name = offered_names.get(&tool).copied().unwrap_or(&call.name);
                transcript.add_call(ToolCall::new(&call.call_id, name, &call.arguments));
            }
        }
    }
    transcript.messages
}

/// A schema lies beside its `type` here, and one level further down in a chat.
fn chat_format(format: &Json) -> Json {
    match format.get("schema") {
        Some(schema) => schema_format(schema.clone()),
        None => format.clone(),
    }
}

/// A choice of one tool, by the name that the model knows. Any other choice is as in a chat.
fn chat_choice(choice: &Json, tools: &Tools) -> Result<Json> {
    let Some(Json::String(name)) = choice.get("name") else {
        return Ok(choice.clone());
    };
    let tool = ToolName {
        namespace: choice
            .optional("namespace", Json::as_str)?
            .map(str::to_owned),
        name: name.clone(),
    };
    let name = tools.offered_names().get(&tool).copied().unwrap_or(name);
    Ok(object([
        ("type", string("function")),
        ("name", string(name)),
    ]))
}

pub(super) fn with_responses_names(error: Error) -> Error {
    let names = [
        ("messages", "input"),
        ("response_format", "text.format"),
        ("reasoning_effort", "reasoning.effort"),
    ];
    rename_field(error, &names)
}
