//! Builds the [`Parts`] of a reply, which only grow, from what the splitter has recognised.

use furcate_core::random::mix;
use furcate_core::{CallEvent, Parts, ToolCall};

use crate::calls::ParsedCall;

const CODE_FENCE: &str = "```";

#[derive(Default)]
pub(crate) struct PartsWriter {
    pub parts: Parts,
    /// Makes the ids of calls differ from those of other replies.
    pub call_id_salt: u64,
    /// Leaves the reasoning in the content, with its tags.
    pub inline_reasoning: bool,
    is_reasoning: bool,
    /// Line breaks around a tag are dropped, so trailing ones wait until it is clear what follows.
    trailing_line_breaks: String,
    follows_tag: bool,
    /// The call whose start has been announced, with the arguments so far.
    streamed_call: Option<ToolCall>,
    started_calls: u64,
}

impl PartsWriter {
    pub fn add_text(&mut self, mut text: &str) {
        if self.follows_tag {
            text = text.trim_start_matches('\n');
        }
        let (words, line_breaks) = text.split_at(text.trim_end_matches('\n').len());
        if !words.is_empty() {
            let part = if self.is_reasoning {
                &mut self.parts.reasoning_content
            } else {
                &mut self.parts.content
            };
            part.push_str(&self.trailing_line_breaks);
            part.push_str(words);
            self.trailing_line_breaks.clear();
            self.follows_tag = false;
        }
        self.trailing_line_breaks.push_str(line_breaks);
    }

    pub fn add_reasoning_tag(&mut self, spelling: &str, opens: bool) {
        if self.inline_reasoning {
            self.add_text(spelling);
        }
        self.set_reasoning(opens);
    }

    pub fn set_reasoning(&mut self, is_reasoning: bool) {
        if !self.inline_reasoning {
            self.is_reasoning = is_reasoning;
            self.follows_tag = true;
            self.trailing_line_breaks.clear();
        }
    }

    /// Whether the text has opened a span or a block of code in Markdown, which only quotes markup.
    pub fn is_in_code(&self) -> bool {
        let text = if self.is_reasoning {
            &self.parts.reasoning_content
        } else {
            &self.parts.content
        };
        let opens_span = self.trailing_line_breaks.is_empty() && text.ends_with('`');
        let fences = text
            .lines()
            .filter(|line| line.trim_start().starts_with(CODE_FENCE));
        opens_span || fences.count() % 2 == 1
    }

    /// Announces a call, and what is new in `arguments`, which are all of them so far.
    pub fn preview_call(&mut self, name: &str, arguments: &str) {
        let events = &mut self.parts.call_events;
        let call = self.streamed_call.get_or_insert_with(|| {
            let id = format!("call_{:016x}", mix(self.call_id_salt, self.started_calls));
            self.started_calls += 1;
            events.push(CallEvent::Start {
                id: id.clone(),
                name: name.to_owned(),
            });
            ToolCall::new(id, name, "")
        });
        let new = &arguments[call.arguments.len()..];
        if !new.is_empty() {
            call.arguments += new;
            events.push(CallEvent::Arguments(new.to_owned()));
        }
    }

    /// Returns false if the call is not the one that was announced, as when JSON has two names.
    pub fn add_call(&mut self, call: ParsedCall) -> bool {
        if let Some(streamed) = &self.streamed_call
            && (call.name != streamed.name || !call.arguments.starts_with(&streamed.arguments))
        {
            self.fail_call("the model wrote a tool call that contradicts itself");
            return false;
        }
        self.preview_call(&call.name, &call.arguments);
        self.parts.tool_calls.extend(self.streamed_call.take());
        self.parts.call_events.push(CallEvent::End);
        self.follows_tag = true;
        true
    }

    /// Takes back the call that was announced, if there is one.
    pub fn fail_call(&mut self, reason: &str) {
        if self.streamed_call.take().is_some() {
            self.parts
                .call_events
                .push(CallEvent::Failure(reason.to_owned()));
        }
    }

    pub fn finish(&mut self) {
        if !self.follows_tag && !self.is_reasoning {
            self.parts.content.push_str(&self.trailing_line_breaks);
        }
    }
}
