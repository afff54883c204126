//! The assistant's message in a reply from `/v1/chat/completions`, whole or in deltas.

use furcate_core::{Parts, Result};
use serde::Serialize;

use crate::generation::Step;

#[derive(Default, Serialize)]
pub(super) struct AssistantMessage {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    /// It is left out of a later chunk without text, and `null` in a whole reply of only calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Option<String>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call>,
}

/// A call, or in a stream some more of one. Only its first delta has the type, the id and the name.
#[derive(Default, Serialize)]
struct Call {
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    function: Function,
    /// Only a stream numbers its calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
}

#[derive(Default, Serialize)]
struct Function {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
}

/// Writes the message of one choice.
pub(super) struct MessageWriter {
    choice: usize,
    has_started: bool,
    call_count: usize,
}

impl MessageWriter {
    pub fn new(choice: usize) -> Self {
        Self {
            choice,
            has_started: false,
            call_count: 0,
        }
    }

    pub fn whole(&mut self, parts: Parts) -> AssistantMessage {
        let mut message = self.write(Step::of_whole(parts));
        for call in &mut message.tool_calls {
            call.index = None;
        }
        if !message.tool_calls.is_empty() && message.content == Some(Some(String::new())) {
            message.content = Some(None);
        }
        message
    }

    pub fn delta(&mut self, parts: Parts) -> Result<AssistantMessage> {
        Ok(self.write(Step::of_piece(parts)?))
    }

    /// A delta that adds nothing.
    pub fn empty_delta(&mut self) -> AssistantMessage {
        self.write(vec![Step::Content(String::new())])
    }

    fn write(&mut self, steps: Vec<Step>) -> AssistantMessage {
        let mut message = AssistantMessage::default();
        if !self.has_started {
            self.has_started = true;
            message.role = Some("assistant");
            message.content = Some(Some(String::new()));
        }
        for step in steps {
            match step {
                Step::Reasoning(text) => message.reasoning_content = text,
                Step::Content(text) => message.content = Some(Some(text)),
                Step::CallStart { id, name } => message.tool_calls.push(self.start_call(&id, name)),
                Step::Arguments(text) => self.open_call(&mut message.tool_calls).arguments += &text,
                Step::CallEnd => {}
            }
        }
        message
    }

    fn start_call(&mut self, id: &str, name: String) -> Call {
        self.call_count += 1;
        Call {
            r#type: Some("function"),
            // Two choices may make the same call, and their ids must still differ.
            id: Some(format!("{id}_{}", self.choice)),
            function: Function {
                name: Some(name),
                arguments: String::new(),
            },
            index: Some(self.call_count - 1),
        }
    }

    /// The call that is being written. It may have started in an earlier delta.
    fn open_call<'a>(&self, calls: &'a mut Vec<Call>) -> &'a mut Function {
        if calls.is_empty() {
            calls.push(Call {
                index: Some(self.call_count - 1),
                ..Call::default()
            });
        }
        &mut calls.last_mut().expect("there is at least one").function
    }
}
