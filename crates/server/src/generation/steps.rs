//! Puts the parts of a reply in the order in which a writer takes them.

use furcate_core::{CallEvent, Error, ErrorDetail, Parts, Result};

/// A call that gets no `CallEnd` before the next text or the reply's end was cut off.
pub(crate) enum Step {
    Reasoning(String),
    Content(String),
    CallStart { id: String, name: String },
    Arguments(String),
    CallEnd,
}

impl Step {
    /// The steps of one piece of a stream.
    ///
    /// A stream cannot take back the start of a call, and some clients repair unfinished arguments
    /// and run them. So a call that fails is an error.
    pub fn of_piece(parts: Parts) -> Result<Vec<Self>> {
        let mut call_steps = Vec::new();
        for event in parts.call_events {
            call_steps.push(match event {
                CallEvent::Start { id, name } => Self::CallStart { id, name },
                CallEvent::Arguments(text) => Self::Arguments(text),
                CallEvent::End => Self::CallEnd,
                CallEvent::Failure(reason) => {
                    return Err(Error::input(reason).with_detail(ErrorDetail::InvalidOutput));
                }
                _ => continue,
            });
        }
        // The call of an earlier piece goes on first, and new calls follow the text.
        let is_start = |step: &Self| matches!(step, Self::CallStart { .. });
        let first_new = call_steps
            .iter()
            .position(is_start)
            .unwrap_or(call_steps.len());
        let text_steps = Self::of_text(parts.reasoning_content, parts.content);
        call_steps.splice(first_new..first_new, text_steps);
        Ok(call_steps)
    }

    /// The steps of a reply that is not streamed.
    pub fn of_whole(parts: Parts) -> Vec<Self> {
        let mut steps = Self::of_text(parts.reasoning_content, parts.content);
        for call in parts.tool_calls {
            steps.push(Self::CallStart {
                id: call.id,
                name: call.name,
            });
            steps.push(Self::Arguments(call.arguments));
            steps.push(Self::CallEnd);
        }
        steps
    }

    fn of_text(reasoning: String, content: String) -> Vec<Self> {
        let mut steps = Vec::new();
        if !reasoning.is_empty() {
            steps.push(Self::Reasoning(reasoning));
        }
        if !content.is_empty() {
            steps.push(Self::Content(content));
        }
        steps
    }
}
