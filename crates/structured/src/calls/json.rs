//! Reads a call in JSON, `{"name": …, "arguments": {…}}`, while it is being written.
//!
//! The arguments keep the model's own spelling, and so every digit of a number.

use std::collections::HashMap;

use furcate_core::json::Json;
use serde_json::value::RawValue;

use super::tools::{ParsedCall, Tool, find_tool};

/// Some models write the second of these.
const ARGUMENT_KEYS: [&str; 2] = ["arguments", "parameters"];

#[derive(Default)]
pub(super) struct JsonCall {
    /// The call so far. Models write line breaks and tabs in strings as they are, and here those
    /// are escaped.
    text: String,
    pub is_in_string: bool,
    is_escaped: bool,
    depth: usize,
    /// Where the first object or array inside the call ends.
    inner_end: Option<usize>,
}

/// The start of a call that has its name first, as nearly all do.
struct Head<'t> {
    tool: &'t Tool,
    arguments_start: usize,
}

impl JsonCall {
    pub fn push(&mut self, text: &str) {
        for character in text.chars() {
            match character {
                '\n' if self.is_in_string => self.text += r"\n",
                '\r' if self.is_in_string => self.text += r"\r",
                '\t' if self.is_in_string => self.text += r"\t",
                _ => self.text.push(character),
            }
            // After a backslash, an escape that we wrote would change the string.
            if self.is_escaped && character.is_control() {
                self.text.push(character);
            }
            self.track(character);
        }
    }

    fn track(&mut self, character: char) {
        match character {
            _ if self.is_escaped => self.is_escaped = false,
            '\\' if self.is_in_string => self.is_escaped = true,
            '"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => {}
            '{' | '[' => self.depth += 1,
            '}' | ']' => {
                self.depth = self.depth.saturating_sub(1);
                if self.depth == 1 {
                    self.inner_end.get_or_insert(self.text.len());
                }
            }
            _ => {}
        }
    }

    /// The tool, and the start of the arguments. It never has their closing brace.
    pub fn preview<'t>(&self, tools: &'t [Tool]) -> Option<(&'t Tool, &str)> {
        let head = self.head(tools)?;
        let end = self.inner_end.map_or(self.text.len(), |end| end - 1);
        Some((head.tool, &self.text[head.arguments_start..end]))
    }

    pub fn parse(&self, tools: &[Tool]) -> Option<ParsedCall> {
        let call = self
            .parse_by_head(tools)
            .or_else(|| self.parse_whole(tools))?;
        // This also refuses a repeated key.
        let is_object = matches!(Json::parse(&call.arguments), Ok(Json::Object(_)));
        is_object.then_some(call)
    }

    /// Models miscount the braces at a call's end, which leaves no doubt about its arguments.
    fn parse_by_head(&self, tools: &[Tool]) -> Option<ParsedCall> {
        let head = self.head(tools)?;
        let (call, rest) = self.text.split_at(self.inner_end?);
        let has_nothing_more = rest.chars().all(|next| next == '}' || next.is_whitespace());
        has_nothing_more.then(|| ParsedCall {
            name: head.tool.name.clone(),
            arguments: call[head.arguments_start..].to_owned(),
        })
    }

    fn parse_whole(&self, tools: &[Tool]) -> Option<ParsedCall> {
        let mut call: HashMap<String, &RawValue> = serde_json::from_str(&self.text).ok()?;
        let name: String = serde_json::from_str(call.remove("name")?.get()).ok()?;
        find_tool(tools, &name)?;
        call.remove("id");
        call.remove("type");
        let arguments = ARGUMENT_KEYS.iter().find_map(|&key| call.remove(key));
        // Any other member may be an argument that the model put in the wrong place.
        if !call.is_empty() {
            return None;
        }
        let raw = arguments.map_or("{}", RawValue::get);
        // Some models write the arguments as a string that holds JSON.
        let arguments = serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.to_owned());
        Some(ParsedCall { name, arguments })
    }

    fn head<'t>(&self, tools: &'t [Tool]) -> Option<Head<'t>> {
        let rest = skip(&self.text, &["{", "\"name\"", ":"])?;
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let tool = find_tool(tools, &strings.next()?.ok()?)?;
        let rest = &rest[strings.byte_offset()..];
        let after_key = |key: &&str| skip(rest, &[",", "\"", key, "\"", ":"]);
        let arguments = ARGUMENT_KEYS.iter().find_map(after_key)?.trim_start();
        arguments.starts_with('{').then_some(Head {
            tool,
            arguments_start: self.text.len() - arguments.len(),
        })
    }
}

/// The text after these literals, each of which may follow white space.
fn skip<'a>(mut text: &'a str, literals: &[&str]) -> Option<&'a str> {
    for literal in literals {
        text = text.trim_start().strip_prefix(literal)?;
    }
    Some(text)
}
