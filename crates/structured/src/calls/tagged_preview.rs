//! Turns a tagged call into JSON while it is being written.
//!
//! It goes only as far as both readings of `tagged` agree. Where markup inside a value could be
//! either, it waits for the call's end.

use super::markers::{
    FUNCTION_END, FUNCTION_START, Found, NamedTag, PARAMETER_END, PARAMETER_START, after,
    ends_line, named_tag, without_frame,
};
use super::tools::{Tool, quoted};

pub(super) struct TaggedPreview {
    /// The start of the call's arguments. It never has their closing brace.
    pub arguments: String,
    /// How much of the call's text has been dealt with.
    offset: usize,
    parameter: Option<OpenParameter>,
    has_parameters: bool,
}

struct OpenParameter {
    name: String,
    /// Where its value starts in the call's text.
    start: usize,
    /// How much of the value is in the arguments. Only a string goes there before its end.
    sent_bytes: usize,
}

impl TaggedPreview {
    /// A preview of the parameters that start at `offset`.
    pub fn new(offset: usize) -> Self {
        Self {
            arguments: "{".to_owned(),
            offset,
            parameter: None,
            has_parameters: false,
        }
    }

    /// `text` is the whole call so far.
    pub fn advance(&mut self, text: &str, tool: &Tool) {
        loop {
            let has_moved_on = match self.parameter.take() {
                Some(parameter) => self.read_value(parameter, text, tool),
                None => self.open_parameter(text),
            };
            if !has_moved_on {
                return;
            }
        }
    }

    fn open_parameter(&mut self, text: &str) -> bool {
        let Some(NamedTag { name, rest }) = next_parameter(&text[self.offset..]).yes() else {
            return false;
        };
        if self.has_parameters {
            self.arguments.push(',');
        }
        self.has_parameters = true;
        self.arguments += &quoted(name);
        self.arguments.push(':');
        self.offset = text.len() - rest.len();
        self.parameter = Some(OpenParameter {
            name: name.to_owned(),
            start: self.offset,
            sent_bytes: 0,
        });
        true
    }

    /// Returns whether the value has ended.
    fn read_value(&mut self, mut parameter: OpenParameter, text: &str, tool: &Tool) -> bool {
        self.offset = plain_text_end(text, self.offset);
        let value = without_frame(&text[parameter.start..self.offset]);
        let after_tag = text[self.offset..].strip_prefix(PARAMETER_END);
        let has_ended = after_tag.is_some_and(|rest| next_parameter(rest).yes().is_some());

        let value_type = tool.value_type(&parameter.name);
        let is_string = parameter.sent_bytes > 0 || value_type.is_surely_string(value);
        if is_string {
            if parameter.sent_bytes == 0 {
                self.arguments.push('"');
            }
            let new = quoted(&value[parameter.sent_bytes..]);
            self.arguments += &new[1..new.len() - 1];
            parameter.sent_bytes = value.len();
        }
        if !has_ended {
            self.parameter = Some(parameter);
            return false;
        }
        if is_string {
            self.arguments.push('"');
        } else {
            self.arguments += &value_type.to_json(value);
        }
        self.offset += PARAMETER_END.len();
        true
    }
}

fn next_parameter(text: &str) -> Found<NamedTag<'_>> {
    named_tag(text.trim_start(), PARAMETER_START)
}

/// Where the first thing from `start` on lies that could end a value, or else the text's end.
fn plain_text_end(text: &str, start: usize) -> usize {
    for (distance, _) in text[start..].match_indices('<') {
        let (before, from_tag) = text.split_at(start + distance);
        let may_close = match after(from_tag, PARAMETER_END) {
            Found::Yes(rest) => may_be_markup(rest.trim_start()),
            found => !found.is_no(),
        };
        if may_close || (ends_line(before) && may_be_markup(from_tag)) {
            return before.len();
        }
    }
    text.len()
}

fn may_be_markup(text: &str) -> bool {
    let tags = [PARAMETER_START, FUNCTION_START, FUNCTION_END];
    tags.iter().any(|tag| !after(text, tag).is_no())
}
