//! Reads a finished tagged call.
//!
//! The format has no escapes, so a value may hold what looks like markup. And models leave out
//! `</parameter>`. So there are two readings, and a call that fits neither is not guessed at.

use super::markers::{
    FUNCTION_END, FUNCTION_START, NamedTag, PARAMETER_END, PARAMETER_START, ends_line, named_tag,
    without_frame,
};
use super::tools::{ParsedCall, Tool, find_tool, quoted};

#[derive(Clone, Copy)]
enum Reading {
    /// Each parameter is closed, so a tag that opens one inside a value is text.
    Closed,
    /// A parameter may end where the next tag starts a line. Then no value may hold any markup.
    Unclosed,
}

/// A value's text, and what follows it and its closing tag.
struct Split<'a> {
    value: &'a str,
    rest: &'a str,
}

/// Returns the call and the text after it. `is_closed` says that `</tool_call>` came after `text`,
/// which makes up for a missing `</function>`.
pub(super) fn parse<'a>(
    text: &'a str,
    tools: &[Tool],
    is_closed: bool,
) -> Option<(ParsedCall, &'a str)> {
    let function = named_tag(text.trim_start(), FUNCTION_START).yes()?;
    let tool = find_tool(tools, function.name)?;
    let read = |reading| parse_arguments(function.rest, tool, reading, is_closed);
    let (arguments, rest) = read(Reading::Closed).or_else(|| read(Reading::Unclosed))?;
    let name = tool.name.clone();
    Some((ParsedCall { name, arguments }, rest))
}

fn parse_arguments<'a>(
    mut text: &'a str,
    tool: &Tool,
    reading: Reading,
    is_closed: bool,
) -> Option<(String, &'a str)> {
    let mut values: Vec<(&str, &str)> = Vec::new();
    while let Some(NamedTag { name, rest }) = named_tag(text.trim_start(), PARAMETER_START).yes() {
        if values.iter().any(|&(given, _)| given == name) {
            return None;
        }
        let split = match reading {
            Reading::Closed => split_closed(rest)?,
            Reading::Unclosed => split_unclosed(rest, name, tool)?,
        };
        values.push((name, without_frame(split.value)));
        text = split.rest;
    }
    let is_missing =
        |name: &str| tool.describes(name) && values.iter().all(|&(given, _)| given != name);
    let mut members = Vec::new();
    for &(name, value) in &values {
        if is_closed_twice(value) || unquoted_parameters(value).any(is_missing) {
            return None;
        }
        members.push(format!(
            "{}:{}",
            quoted(name),
            tool.value_type(name).to_json(value)
        ));
    }
    let rest = match text.trim_start().strip_prefix(FUNCTION_END) {
        Some(rest) => rest,
        None if is_closed && text.trim().is_empty() => "",
        None => return None,
    };
    // A closing tag that is left over shows that the call's seeming end was part of a value.
    let before_next_call = rest.split(FUNCTION_START).next().unwrap_or(rest);
    let closes_too_many =
        rest.matches(PARAMETER_END).count() > rest.matches(PARAMETER_START).count();
    if closes_too_many || before_next_call.contains(PARAMETER_END) {
        return None;
    }
    Some((format!("{{{}}}", members.join(",")), rest))
}

fn split_closed(text: &str) -> Option<Split<'_>> {
    let mut nested = 0;
    for (offset, _) in text.match_indices('<') {
        let (value, from_tag) = text.split_at(offset);
        if let Some(rest) = from_tag.strip_prefix(PARAMETER_END) {
            if nested > 0 {
                nested -= 1;
            } else if starts_with_markup(rest) {
                return Some(Split { value, rest });
            }
        } else if ends_line(value) && named_tag(from_tag, PARAMETER_START).yes().is_some() {
            nested += 1;
        }
    }
    None
}

fn split_unclosed<'a>(text: &'a str, name: &str, tool: &Tool) -> Option<Split<'a>> {
    for (offset, _) in text.match_indices('<') {
        let (value, from_tag) = text.split_at(offset);
        if let Some(rest) = from_tag.strip_prefix(PARAMETER_END) {
            return starts_with_markup(rest).then_some(Split { value, rest });
        }
        if !ends_line(value) {
            continue;
        }
        // `</NAME>` may be the value's last line, or the model's idea of a closing tag.
        if value.trim_end().ends_with(&format!("</{name}>")) {
            return None;
        }
        let rest = from_tag;
        if let Some(next) = named_tag(from_tag, PARAMETER_START).yes() {
            return tool.describes(next.name).then_some(Split { value, rest });
        }
        if from_tag.starts_with(FUNCTION_END) {
            return Some(Split { value, rest });
        }
        if from_tag.starts_with(FUNCTION_START) {
            return None;
        }
    }
    None
}

/// Whether `text` goes on as a call does after a parameter.
fn starts_with_markup(text: &str) -> bool {
    let text = text.trim_start();
    text.is_empty()
        || text.starts_with(FUNCTION_END)
        || named_tag(text, PARAMETER_START).yes().is_some()
}

/// Whether the value starts or ends with a closing tag that closes nothing. The model may have
/// stuttered.
fn is_closed_twice(value: &str) -> bool {
    let value = value.trim();
    value.starts_with(PARAMETER_END)
        || (value.ends_with(PARAMETER_END) && !value.contains("<parameter"))
}

/// The names in the value's `<parameter=…>` tags, but for those in a call that it quotes whole. The
/// value may have swallowed these arguments.
fn unquoted_parameters(value: &str) -> impl Iterator<Item = &str> {
    let quote_start = value.find(FUNCTION_START).unwrap_or(value.len());
    let quote = quote_start..value.rfind(FUNCTION_END).unwrap_or(0);
    let offsets = value
        .match_indices(PARAMETER_START)
        .map(|(offset, _)| offset);
    offsets
        .filter(move |offset| !quote.contains(offset))
        .filter_map(|offset| Some(named_tag(&value[offset..], PARAMETER_START).yes()?.name))
}
