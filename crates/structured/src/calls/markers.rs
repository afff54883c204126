//! Finds the markup of a tagged call:
//!
//! ```text
//! <function=search>
//! <parameter=query>
//! lamps
//! </parameter>
//! </function>
//! ```

pub(crate) const CALL_START: &str = "<tool_call>";
pub(crate) const CALL_END: &str = "</tool_call>";
pub(crate) const FUNCTION_START: &str = "<function=";
pub(super) const FUNCTION_END: &str = "</function>";
pub(super) const PARAMETER_START: &str = "<parameter=";
pub(crate) const PARAMETER_END: &str = "</parameter>";

/// A longer name makes no tag, which bounds how long a stream waits for the end of one.
const MAX_NAME_BYTES: usize = 256;

/// Whether a text that is still growing starts with something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found<T> {
    Yes(T),
    No,
    /// The text ends too early to tell.
    Maybe,
}

/// A tag that holds a name, and the text after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NamedTag<'a> {
    pub name: &'a str,
    pub rest: &'a str,
}

impl<T> Found<T> {
    pub fn yes(self) -> Option<T> {
        match self {
            Self::Yes(found) => Some(found),
            Self::No | Self::Maybe => None,
        }
    }

    pub fn is_no(&self) -> bool {
        matches!(self, Self::No)
    }
}

/// The text after `literal`.
pub(super) fn after<'a>(text: &'a str, literal: &str) -> Found<&'a str> {
    match text.strip_prefix(literal) {
        Some(rest) => Found::Yes(rest),
        None if literal.starts_with(text) => Found::Maybe,
        None => Found::No,
    }
}

/// Reads `<function=NAME>` or `<parameter=NAME>`, whichever `opening` starts.
pub(super) fn named_tag<'a>(text: &'a str, opening: &str) -> Found<NamedTag<'a>> {
    let text = match after(text, opening) {
        Found::Yes(rest) => rest,
        Found::No => return Found::No,
        Found::Maybe => return Found::Maybe,
    };
    let within_reach = &text[..text.floor_char_boundary(MAX_NAME_BYTES)];
    match within_reach.find(['>', '\n']) {
        Some(end) if text[end..].starts_with('>') => Found::Yes(NamedTag {
            // Models sometimes quote it, as XML would.
            name: text[..end].trim_matches(['"', '\'', ' ']),
            rest: &text[end + 1..],
        }),
        None if within_reach == text => Found::Maybe,
        _ => Found::No,
    }
}

/// Whether a tag after `text` is the first thing on its line.
pub(super) fn ends_line(text: &str) -> bool {
    text.ends_with('\n')
}

/// A value has a line break on each side that is no part of it.
pub(super) fn without_frame(text: &str) -> &str {
    let text = text.strip_prefix('\n').unwrap_or(text);
    text.strip_suffix('\n').unwrap_or(text)
}
