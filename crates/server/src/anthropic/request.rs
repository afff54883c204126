//! A request to `/v1/messages`, and its translation to a [`Conversation`].

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use serde::Deserialize;

use super::blocks::{InputMessage, TextBlock, system_prompt, unknown_type};
use crate::error::rename_field;
use crate::generation::{Conversation, Settings, Transcript};
use crate::parameters::{
    IgnoredLog, Record, RouteParameters, function_tool, object, schema_format, string,
};
use crate::service::Service;
use crate::wire::{self, TextOr};

const PARAMETERS: RouteParameters = RouteParameters {
    is_chat: true,
    own: &[
        "messages",
        "system",
        "tools",
        "tool_choice",
        "output_config",
        "output_format",
        "stream",
    ],
};

#[derive(Deserialize)]
struct MessagesRequest {
    messages: Vec<InputMessage>,
    system: Option<TextOr<TextBlock>>,
}

pub(super) fn read_conversation(service: &Service, json: &Json) -> Result<Conversation> {
    let record = read_record(json, &service.ignored)?;
    let request: MessagesRequest = wire::read_tagged(json, unknown_type)?;
    let mut transcript = Transcript::default();
    if let Some(system) = request
        .system
        .map(system_prompt)
        .filter(|system| !system.text.is_empty())
    {
        transcript.add_text("system", &system.text);
    }
    for message in request.messages {
        message.add_to(&mut transcript);
    }

    let mut conversation = Conversation::new(transcript.messages, Settings::new(record))
        .map_err(with_anthropics_names)?;
    let chat = &mut conversation.chat;
    // Clients that did not ask for thinking expect text in a reply's first block.
    chat.thinking.get_or_insert(false);
    // A last message of the assistant's is the start of the reply.
    chat.continue_final_message = chat
        .messages
        .last()
        .is_some_and(|last| last.role == "assistant" && !last.fields.contains_key("tool_calls"));
    Ok(conversation)
}

fn read_record(json: &Json, log: &IgnoredLog) -> Result<Record> {
    let mut record = Record::read(json, &PARAMETERS, log)?;
    if let Some(tools) = json.optional("tools", |tools| tools.each(|tool| chat_tool(tool, log)))? {
        record.set("tools", Json::Array(tools.into_iter().flatten().collect()));
    }
    json.optional("tool_choice", |choice| {
        record.set("tool_choice", chat_choice(choice)?);
        if choice.get("disable_parallel_tool_use") == Some(&Json::Bool(true)) {
            record.set("parallel_tool_calls", Json::Bool(false));
        }
        Ok(())
    })?;

    let config = json.get("output_config").unwrap_or(&Json::Null);
    if let Some(effort) = config.get("effort") {
        record.set("reasoning_effort", effort.clone());
    }
    if let Some(format) = config.get("format").or(json.get("output_format")) {
        let schema = format.get("schema").cloned().unwrap_or(Json::Null);
        record.set("response_format", schema_format(schema));
    }
    Ok(record)
}

/// Returns `None` for a tool that Anthropic defines or runs itself. Those come without a schema.
fn chat_tool(tool: &Json, log: &IgnoredLog) -> Result<Option<Json>> {
    if let Some(kind) = tool.optional("type", Json::as_str)?
        && kind != "custom"
    {
        log.note("the tool type", kind);
        return Ok(None);
    }
    let mut function = vec![(
        "name".to_owned(),
        string(tool.required("name", Json::as_str)?),
    )];
    let names = [
        ("description", "description"),
        ("input_schema", "parameters"),
        ("strict", "strict"),
    ];
    for (member, chat_name) in names {
        function.extend(
            tool.get(member)
                .map(|value| (chat_name.to_owned(), value.clone())),
        );
    }
    Ok(Some(function_tool(Json::Object(function))))
}

fn chat_choice(choice: &Json) -> Result<Json> {
    match choice.required("type", Json::as_str)? {
        kind @ ("auto" | "none") => Ok(string(kind)),
        "any" => Ok(string("required")),
        "tool" => {
            let name = choice.required("name", Json::as_str)?;
            Ok(object([
                ("type", string("function")),
                ("name", string(name)),
            ]))
        }
        other => {
            let message = format!("{other:?} is not a type; use auto, any, tool or none");
            Err(Error::input(message).within("type"))
        }
    }
}

pub(super) fn with_anthropics_names(error: Error) -> Error {
    let names = [
        ("response_format", "output_config.format"),
        ("reasoning_effort", "output_config.effort"),
        ("reasoning_budget", "thinking.budget_tokens"),
        ("stop", "stop_sequences"),
        ("continue_final_message", "messages"),
    ];
    rename_field(error, &names)
}
