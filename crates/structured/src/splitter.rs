//! Splits a reply into reasoning, content and tool calls while it is being generated.

use std::collections::VecDeque;

use furcate_core::random::mix;
use furcate_core::{Finish, Parts, ToolCall};

use crate::tools::{Tool, parse_call};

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
            Self::OpenCall => "<tool_call>",
            Self::CloseCall => "</tool_call>",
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

/// It never searches the text for tags. The guide tells it which tokens are tags, so text that
/// only looks like one stays text.
#[derive(Default)]
pub(crate) struct Splitter {
    pub parts: Parts,
    /// The tag that the newest token is, if it is one.
    pub newest_tag: Option<Tag>,
    pub tools: Vec<Tool>,
    /// Makes the ids of calls differ from those of other replies.
    pub call_id_salt: u64,
    pub inline_reasoning: bool,
    /// The tags in text that a stop string may still take back.
    unsettled_tags: VecDeque<PlacedTag>,
    /// How much of the text has been dealt with.
    consumed_bytes: usize,
    is_reasoning: bool,
    /// The text of the call that is being written.
    open_call: Option<String>,
    /// Line breaks around a tag are dropped, so trailing ones wait until it is clear what follows.
    trailing_line_breaks: String,
    follows_tag: bool,
}

impl Splitter {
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

    pub fn apply_tag(&mut self, tag: Tag) {
        match tag {
            Tag::OpenReasoning | Tag::CloseReasoning if self.inline_reasoning => {
                self.add_text(tag.spelling());
            }
            Tag::OpenReasoning | Tag::CloseReasoning => {
                self.is_reasoning = tag == Tag::OpenReasoning;
                self.follows_tag = true;
                self.trailing_line_breaks.clear();
            }
            Tag::OpenCall => self.open_call = Some(String::new()),
            Tag::CloseCall => {
                if let Some(call) = self.open_call.take()
                    && !self.try_add_call(&call)
                {
                    self.add_text(&[Tag::OpenCall.spelling(), &call, tag.spelling()].concat());
                }
            }
        }
    }

    fn finish(&mut self, finish: Finish) {
        if let Some(call) = self.open_call.take() {
            // A model may stop in place of the closing tag. A call that was cut off is only text.
            let was_added = finish == Finish::Stop && self.try_add_call(&call);
            if !was_added {
                self.add_text(&[Tag::OpenCall.spelling(), &call].concat());
            }
        }
        if !self.follows_tag && !self.is_reasoning {
            self.parts.content.push_str(&self.trailing_line_breaks);
        }
    }

    /// Returns false if `text` is not a call of one of the tools.
    fn try_add_call(&mut self, text: &str) -> bool {
        let Some(call) = parse_call(text, &self.tools) else {
            return false;
        };
        let calls = &mut self.parts.tool_calls;
        let id = format!("call_{:016x}", mix(self.call_id_salt, calls.len() as u64));
        calls.push(ToolCall::new(id, call.name, call.arguments));
        self.follows_tag = true;
        true
    }

    fn add_text(&mut self, mut text: &str) {
        if let Some(call) = &mut self.open_call {
            call.push_str(text);
            return;
        }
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
}
