//! Puts a chat's messages in the form that a chat template expects.

use serde_json::{Value, json};

use super::chat::Message;
use super::content::template_parts;
use crate::image::has_marks;
use crate::json::Json;

/// What a template's source shows of how it treats an assistant's messages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conventions {
    /// It looks for reasoning inside the content.
    splits_reasoning: bool,
    /// It prints reasoning. QwQ's template only drops it.
    keeps_reasoning: bool,
    /// It asks the model for tool calls, but prints only a message's content, as SmolLM3's does.
    pub needs_calls_in_content: bool,
    /// It prints each argument of a call on its own, so it fails on any but an object.
    lists_arguments: bool,
    /// It takes a content of parts, some of which are images.
    takes_images: bool,
}

impl Conventions {
    pub fn of(source: &str) -> Self {
        Self {
            splits_reasoning: source.contains("split('</think>')"),
            keeps_reasoning: source.contains("reasoning_content"),
            needs_calls_in_content: source.contains("<tool_call>")
                && !source.contains("tool_calls"),
            lists_arguments: source.contains("<parameter="),
            takes_images: source.contains("'image'") || source.contains("\"image\""),
        }
    }

    /// One item of the template's `messages`.
    pub fn message_variable(self, message: &Message) -> Value {
        let mut variable = json!({"role": message.role, "content": message.content});
        let may_have_parts = matches!(message.role.as_str(), "user" | "tool");
        if self.takes_images && may_have_parts && has_marks(&message.content) {
            variable["content"] = template_parts(&message.content);
        }
        for (name, value) in &message.fields {
            if !value.is_null() {
                variable[name] = value.clone();
            }
        }
        if let Some(reasoning @ Value::String(_)) = message.fields.get("reasoning")
            && variable.get("reasoning_content").is_none()
        {
            variable["reasoning_content"] = reasoning.clone();
        }
        parse_call_arguments(&mut variable, self.lists_arguments);
        if self.splits_reasoning
            && message.role == "assistant"
            && !variable["reasoning_content"].is_string()
        {
            self.split_reasoning(&message.content, &mut variable);
        }
        variable
    }

    /// A template cannot see `</think>` in users' text, so this splits the content as it would.
    fn split_reasoning(self, content: &str, variable: &mut Value) {
        let Some((before, after)) = content.split_once("</think>") else {
            return;
        };
        let reasoning = after_last(before, "<think>");
        let mut reply = after_last(after, "</think>");
        // A template that drops the reasoning trims the reply itself.
        if self.keeps_reasoning {
            reply = reply.trim_start_matches('\n');
        }
        variable["reasoning_content"] = reasoning.trim_matches('\n').into();
        variable["content"] = reply.into();
    }
}

/// The text after the last `tag`, or all of it if there is none.
fn after_last<'a>(text: &'a str, tag: &str) -> &'a str {
    text.rsplit_once(tag).map_or(text, |(_, after)| after)
}

/// Clients send a call's arguments as text, and templates want an object.
fn parse_call_arguments(message: &mut Value, needs_object: bool) {
    let Some(Value::Array(calls)) = message.get_mut("tool_calls") else {
        return;
    };
    for call in calls {
        if let Some(arguments) = call.pointer_mut("/function/arguments")
            && let Some(text) = arguments.as_str()
        {
            if text.trim().is_empty() {
                *arguments = json!({});
            } else if let Ok(object @ Value::Object(_)) = serde_json::from_str(text) {
                *arguments = object;
            } else if needs_object {
                // A client sends back the call that a limit cut off, and the chat must go on.
                *arguments = json!({"unreadable_arguments": text});
            }
        }
    }
}

pub(super) fn append_to_content(message: &mut Value, more: &str) {
    let content = message["content"].as_str().unwrap_or_default();
    message["content"] = format!("{content}{more}").into();
}

/// Writes a message's tool calls at the end of its content, each between the two tags.
pub(super) fn write_calls_in_content(message: &mut Value, open_tag: &str, close_tag: &str) {
    let Some(Value::Array(calls)) = message.get("tool_calls").cloned() else {
        return;
    };
    for call in calls {
        let function = call.get("function").unwrap_or(&call);
        let call = json!({"name": function["name"], "arguments": function["arguments"]});
        let mut text = call.to_string();
        // `Json` prints spaces where the model does.
        if let Ok(parsed) = Json::parse(&text) {
            text = parsed.to_string();
        }
        let gap = if message["content"] == "" { "" } else { "\n" };
        append_to_content(message, &format!("{gap}{open_tag}\n{text}\n{close_tag}"));
    }
}
