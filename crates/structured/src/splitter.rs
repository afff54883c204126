//! Takes a growing text apart at its tags.

use std::collections::VecDeque;
use std::mem::take;

use furcate_core::random::mix;
use furcate_core::{Finish, Parts, ToolCall};

use crate::tools::{Tool, parse_call};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    OpenThought,
    CloseThought,
    OpenCall,
    CloseCall,
}

impl Tag {
    pub fn spelling(self) -> &'static str {
        match self {
            Self::OpenThought => "<think>",
            Self::CloseThought => "</think>",
            Self::OpenCall => "<tool_call>",
            Self::CloseCall => "</tool_call>",
        }
    }
}

#[derive(Default)]
pub(crate) struct Splitter {
    pub parts: Parts,
    /// What the token that was just pushed is.
    pub pending: Option<Tag>,
    pub tools: Vec<Tool>,
    /// Makes the ids of calls differ from those of other replies.
    pub salt: u64,
    pub inline_reasoning: bool,
    /// Those in text that is not settled yet, by where they start.
    tags: VecDeque<(usize, Tag)>,
    /// How much of the text is dealt with.
    read: usize,
    is_reasoning: bool,
    call: Option<String>,
    /// Line breaks that a tag may yet follow.
    held: String,
    follows_tag: bool,
}

impl Splitter {
    pub fn read(&mut self, text: &str, settled: usize, finish: Option<Finish>) {
        // A stop string may have cut the tag off.
        if let Some(tag) = self
            .pending
            .take()
            .filter(|tag| text.ends_with(tag.spelling()))
        {
            self.tags
                .push_back((text.len() - tag.spelling().len(), tag));
        }
        while let Some((start, tag)) = self
            .tags
            .pop_front_if(|(start, tag)| *start + tag.spelling().len() <= settled)
        {
            self.add(&text[self.read..start]);
            self.apply(tag);
            self.read = start + tag.spelling().len();
        }
        let end = self
            .tags
            .front()
            .filter(|_| finish.is_none())
            .map_or(settled, |&(start, _)| start.min(settled));
        let start = std::mem::replace(&mut self.read, end);
        self.add(&text[start..end]);
        if let Some(finish) = finish {
            self.close_call(finish == Finish::Stop, "");
            if !self.follows_tag && !self.is_reasoning {
                self.parts.content.push_str(&self.held);
            }
        }
    }

    pub fn apply(&mut self, tag: Tag) {
        match tag {
            Tag::OpenThought | Tag::CloseThought if self.inline_reasoning => {
                self.add(tag.spelling())
            }
            Tag::OpenThought | Tag::CloseThought => {
                (self.is_reasoning, self.follows_tag) = (tag == Tag::OpenThought, true);
                self.held.clear();
            }
            Tag::OpenCall => self.call = Some(String::new()),
            Tag::CloseCall => self.close_call(true, tag.spelling()),
        }
    }

    /// A call that is not whole, or cannot be read, is text after all.
    fn close_call(&mut self, may_be_whole: bool, closing: &str) {
        let Some(text) = self.call.take() else { return };
        match parse_call(&text, &self.tools).filter(|_| may_be_whole) {
            Some((name, arguments)) => {
                let id = format!(
                    "call_{:016x}",
                    mix(self.salt, self.parts.tool_calls.len() as u64)
                );
                self.parts
                    .tool_calls
                    .push(ToolCall::new(id, name, arguments));
                self.follows_tag = true;
            }
            None => self.add(&[Tag::OpenCall.spelling(), &text, closing].concat()),
        }
    }

    fn add(&mut self, text: &str) {
        if let Some(call) = &mut self.call {
            return call.push_str(text);
        }
        let text = if self.follows_tag {
            text.trim_start_matches('\n')
        } else {
            text
        };
        let (words, breaks) = text.split_at(text.trim_end_matches('\n').len());
        if !words.is_empty() {
            let part = if self.is_reasoning {
                &mut self.parts.reasoning_content
            } else {
                &mut self.parts.content
            };
            part.extend([&take(&mut self.held)[..], words]);
            self.follows_tag = false;
        }
        self.held.push_str(breaks);
    }
}
