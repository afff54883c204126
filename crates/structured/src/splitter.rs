//! Splits a reply into reasoning, content and tool calls while it is being generated.

use std::collections::VecDeque;

use furcate_core::{Finish, Parts};

use crate::calls::{BareStart, CALL_END, CALL_START, FUNCTION_START, OpenCall, ParsedCall, Tool};
use crate::parts_writer::PartsWriter;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    OpenReasoning,
    CloseReasoning,
    OpenCall,
    CloseCall,
}

impl Tag {
    pub fn spelling(self) -> &'static str {
        match self {
            Self::OpenReasoning => "<think>",
            Self::CloseReasoning => "</think>",
            Self::OpenCall => CALL_START,
            Self::CloseCall => CALL_END,
        }
    }
}

/// A tag at its place in the reply's text.
struct PlacedTag {
    start: usize,
    tag: Tag,
}

impl PlacedTag {
    fn end(&self) -> usize {
        self.start + self.tag.spelling().len()
    }
}

/// Which calls a reply may make.
#[derive(Default)]
pub(crate) struct CallPolicy {
    pub tools: Vec<Tool>,
    /// Whether `<function=…>` starts a call even without `<tool_call>`.
    pub takes_bare_calls: bool,
    pub allows_several: bool,
}

/// The guide tells it which tokens are tags, so text that only looks like one stays text.
#[derive(Default)]
pub(crate) struct Splitter {
    /// The tag that the newest token is, if it is one.
    pub newest_tag: Option<Tag>,
    pub policy: CallPolicy,
    pub writer: PartsWriter,
    /// Why a call that had to follow its tool's schema was not taken.
    pub violation: Option<String>,
    /// The tags in text that a stop string may still take back.
    unsettled_tags: VecDeque<PlacedTag>,
    /// How much of the text has been dealt with.
    consumed_bytes: usize,
    is_in_thought: bool,
    /// Text that may be the start of a bare call.
    undecided: String,
    call: Option<CallInProgress>,
    /// The calls with which the thought ends so far. A model drafts calls while it thinks, so they
    /// count only if the reply ends there.
    calls_in_thought: Vec<ParsedCall>,
    /// Their text, which is reasoning if they do not count.
    held_thought: String,
}

#[derive(Default)]
struct CallInProgress {
    reader: OpenCall,
    /// It is empty for a bare call.
    opening_tag: &'static str,
}

/// What ends a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallEnding {
    ClosingTag,
    NextCall,
    EndOfReply,
}

impl Splitter {
    pub fn parts(&self) -> &Parts {
        &self.writer.parts
    }

    /// Takes in `text`, the whole reply so far, of which the first `settled` bytes are final.
    pub fn read(&mut self, text: &str, settled: usize, finish: Option<Finish>) {
        // A stop string may have cut the tag off.
        if let Some(tag) = self.newest_tag.take()
            && text.ends_with(tag.spelling())
        {
            let start = text.len() - tag.spelling().len();
            self.unsettled_tags.push_back(PlacedTag { start, tag });
        }
        while let Some(placed) = self.unsettled_tags.pop_front_if(|tag| tag.end() <= settled) {
            self.add_text(&text[self.consumed_bytes..placed.start]);
            self.apply_tag(placed.tag);
            self.consumed_bytes = placed.end();
        }
        let end = match self.unsettled_tags.front() {
            Some(placed) if finish.is_none() => placed.start.min(settled),
            _ => settled,
        };
        self.add_text(&text[self.consumed_bytes..end]);
        self.consumed_bytes = end;
        if let Some(finish) = finish {
            self.finish(finish);
        }
    }

    /// For a thought that the prompt has opened.
    pub fn start_in_thought(&mut self) {
        self.is_in_thought = true;
        self.writer.set_reasoning(true);
    }

    fn apply_tag(&mut self, tag: Tag) {
        let tools = &self.policy.tools;
        let is_in_value = self.call.as_ref().is_some_and(|call| match tag {
            Tag::OpenCall => !call.reader.ends_at_opening_tag(tools),
            Tag::CloseCall => !call.reader.ends_at_closing_tag(tools),
            Tag::OpenReasoning | Tag::CloseReasoning => false,
        });
        if is_in_value {
            return self.add_text(tag.spelling());
        }
        match tag {
            Tag::OpenReasoning | Tag::CloseReasoning => {
                self.release_all_as_text();
                self.is_in_thought = tag == Tag::OpenReasoning;
                self.writer
                    .add_reasoning_tag(tag.spelling(), self.is_in_thought);
            }
            Tag::OpenCall => {
                self.end_calls(CallEnding::NextCall);
                self.release_undecided();
                self.call = Some(CallInProgress {
                    opening_tag: tag.spelling(),
                    reader: OpenCall::default(),
                });
            }
            Tag::CloseCall if self.call.is_some() => self.end_calls(CallEnding::ClosingTag),
            Tag::CloseCall => self.add_text(tag.spelling()),
        }
    }

    fn finish(&mut self, finish: Finish) {
        // A model may stop in place of the closing tag. A call that was cut off is only text.
        if finish == Finish::Stop {
            self.end_calls(CallEnding::EndOfReply);
            self.release_undecided();
            self.accept_calls_in_thought();
        }
        self.release_all_as_text();
        self.writer.finish();
    }

    fn add_text(&mut self, text: &str) {
        let Some(call) = &mut self.call else {
            self.undecided += text;
            return self.look_for_bare_call();
        };
        call.reader.push(text);
        if call.reader.is_prose() {
            // A bare call may still follow in it.
            let opening_tag = call.opening_tag;
            let text = std::mem::take(&mut call.reader.text);
            self.call = None;
            self.add_prose(opening_tag);
            self.add_text(&text);
        } else if !self.is_in_thought
            && (self.policy.allows_several || self.writer.parts.tool_calls.is_empty())
            && let Some((tool, arguments)) = call.reader.preview(&self.policy.tools)
        {
            self.writer.preview_call(&tool.name, arguments);
        }
    }

    /// Passes on the undecided text as prose, up to where a bare call starts or may start.
    fn look_for_bare_call(&mut self) {
        let text = std::mem::take(&mut self.undecided);
        let mut rest = text.as_str();
        let first_byte = &FUNCTION_START[..1];
        while self.policy.takes_bare_calls
            && let Some(offset) = rest.find(first_byte)
        {
            self.add_prose(&rest[..offset]);
            rest = &rest[offset..];
            match BareStart::at(rest, &self.policy.tools) {
                BareStart::Maybe => return self.undecided += rest,
                BareStart::Yes if !self.writer.is_in_code() => {
                    self.call = Some(CallInProgress::default());
                    return self.add_text(rest);
                }
                _ => self.add_prose(first_byte),
            }
            rest = &rest[first_byte.len()..];
        }
        self.add_prose(rest);
    }

    fn add_prose(&mut self, text: &str) {
        if !self.calls_in_thought.is_empty() && text.trim().is_empty() {
            self.held_thought += text;
        } else {
            self.release_held_thought();
            self.writer.add_text(text);
        }
    }

    /// Ends the open call. One pair of tags may hold several tagged calls.
    fn end_calls(&mut self, ending: CallEnding) {
        let mut closing_tag = "";
        if ending == CallEnding::ClosingTag {
            closing_tag = Tag::CloseCall.spelling();
        }
        while let Some(call) = self.call.take() {
            let text = call.reader.text.as_str();
            let is_closed = ending != CallEnding::EndOfReply;
            let Some((parsed, rest)) = call.reader.parse(&self.policy.tools, is_closed) else {
                self.refuse_unreadable_call();
                return self.add_prose(&[call.opening_tag, text, closing_tag].concat());
            };
            let has_more = !rest.trim().is_empty();
            let own_text = if has_more {
                [call.opening_tag, &text[..text.len() - rest.len()]].concat()
            } else {
                [call.opening_tag, text, closing_tag].concat()
            };
            if self.is_in_thought {
                self.calls_in_thought.push(parsed);
                self.held_thought += &own_text;
            } else if !self.accept_call(parsed) {
                self.add_prose(&own_text);
            }
            if has_more {
                self.add_text(rest);
            }
        }
    }

    /// Returns false if the call breaks a rule that no grammar has held it to.
    fn accept_call(&mut self, call: ParsedCall) -> bool {
        if !self.policy.allows_several && !self.writer.parts.tool_calls.is_empty() {
            return false;
        }
        let tool = self.policy.tools.iter().find(|tool| tool.name == call.name);
        let check = tool.and_then(|tool| tool.check.as_ref());
        if let Some(cause) = check.and_then(|check| check.violation(&call.arguments)) {
            let violation = format!(
                "the model's call of {} breaks its schema: {cause}",
                call.name
            );
            self.writer.fail_call(&violation);
            self.violation.get_or_insert(violation);
            return false;
        }
        self.writer.add_call(call)
    }

    fn refuse_unreadable_call(&mut self) {
        self.writer
            .fail_call("the model wrote a tool call that cannot be read");
    }

    fn accept_calls_in_thought(&mut self) {
        let calls = std::mem::take(&mut self.calls_in_thought);
        let call_count = calls.len();
        let mut accepted_count = 0;
        for call in calls {
            accepted_count += usize::from(self.accept_call(call));
        }
        if accepted_count == call_count {
            self.held_thought.clear();
        }
    }

    fn release_undecided(&mut self) {
        let text = std::mem::take(&mut self.undecided);
        self.add_prose(&text);
    }

    fn release_held_thought(&mut self) {
        self.calls_in_thought.clear();
        self.writer
            .add_text(&std::mem::take(&mut self.held_thought));
    }

    /// Gives up on all that might have become a call.
    fn release_all_as_text(&mut self) {
        self.release_held_thought();
        self.release_undecided();
        if let Some(call) = self.call.take() {
            self.writer
                .add_text(&[call.opening_tag, &call.reader.text].concat());
        }
    }
}
