//! A call that the model is writing, in either format.

use super::json::JsonCall;
use super::markers::{
    CALL_END, CALL_START, FUNCTION_END, FUNCTION_START, Found, PARAMETER_END, PARAMETER_START,
    after, named_tag,
};
use super::tagged;
use super::tagged_preview::TaggedPreview;
use super::tools::{ParsedCall, Tool, find_tool};

#[derive(Default)]
pub(crate) struct OpenCall {
    /// What follows its opening tag, if it has one.
    pub text: String,
    json: JsonCall,
    tagged: Option<TaggedPreview>,
}

/// Whether a tagged call starts here, although no `<tool_call>` has opened it.
#[derive(PartialEq, Eq)]
pub(crate) enum BareStart {
    Yes,
    No,
    /// The text ends too early to tell.
    Maybe,
}

impl BareStart {
    /// It takes an offered tool's tag and the next tag, so that prose which names one stays prose.
    pub fn at(text: &str, tools: &[Tool]) -> Self {
        let function = match named_tag(text, FUNCTION_START) {
            Found::Yes(function) if find_tool(tools, function.name).is_some() => function,
            Found::Maybe => return Self::Maybe,
            _ => return Self::No,
        };
        let rest = function.rest.trim_start();
        match (after(rest, PARAMETER_START), after(rest, FUNCTION_END)) {
            (Found::Yes(_), _) | (_, Found::Yes(_)) => Self::Yes,
            (Found::No, Found::No) => Self::No,
            _ => Self::Maybe,
        }
    }
}

impl OpenCall {
    pub fn push(&mut self, text: &str) {
        self.text += text;
        if self.is_json() {
            self.json.push(text);
        }
    }

    fn is_json(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    /// Whether it starts as no call does, as when a model only speaks of the tag.
    pub fn is_prose(&self) -> bool {
        !self.is_json() && after(self.text.trim_start(), FUNCTION_START).is_no()
    }

    /// Whether a `<tool_call>` that comes now starts the next call. Otherwise it is in a value.
    pub fn ends_at_opening_tag(&self, tools: &[Tool]) -> bool {
        let text = self.text.trim_end();
        let text = text.strip_suffix(CALL_END).unwrap_or(text).trim_end();
        self.ends_at_tag(text.ends_with(FUNCTION_END), tools)
    }

    /// Whether a `</tool_call>` that comes now ends it. Where the last parameter is not closed, the
    /// tag may be in its value, and only what follows can tell.
    pub fn ends_at_closing_tag(&self, tools: &[Tool]) -> bool {
        let text = self.text.trim_end();
        let text = text.strip_suffix(FUNCTION_END).unwrap_or(text).trim_end();
        self.ends_at_tag(text.ends_with(PARAMETER_END), tools)
    }

    fn ends_at_tag(&self, looks_finished: bool, tools: &[Tool]) -> bool {
        if self.is_json() {
            return !self.json.is_in_string;
        }
        if !self.text.contains(PARAMETER_START) {
            return true;
        }
        // A value that quotes a whole call looks finished where that call ends.
        let may_quote_call = self.text.contains(CALL_START);
        looks_finished && (!may_quote_call || self.parse(tools, true).is_some())
    }

    /// Once the tool is known, returns it and as much of the arguments as is certain. That only
    /// grows, and is never whole.
    pub fn preview<'t>(&mut self, tools: &'t [Tool]) -> Option<(&'t Tool, &str)> {
        if self.is_json() {
            return self.json.preview(tools);
        }
        let function = named_tag(self.text.trim_start(), FUNCTION_START).yes()?;
        let tool = find_tool(tools, function.name)?;
        let offset = self.text.len() - function.rest.len();
        let preview = self
            .tagged
            .get_or_insert_with(|| TaggedPreview::new(offset));
        preview.advance(&self.text, tool);
        Some((tool, &preview.arguments))
    }

    /// The call and the text after it, unless there is doubt about what the model meant.
    /// `is_closed` says that a tag has ended it, and not the end of the reply.
    pub fn parse(&self, tools: &[Tool], is_closed: bool) -> Option<(ParsedCall, &str)> {
        if self.is_json() {
            Some((self.json.parse(tools)?, ""))
        } else {
            let (call, rest) = tagged::parse(&self.text, tools, is_closed)?;
            Some((
                call,
                rest.trim_start().strip_prefix(CALL_END).unwrap_or(rest),
            ))
        }
    }
}
