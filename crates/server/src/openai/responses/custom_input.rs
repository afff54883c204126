//! A `custom` tool takes free text. Models call only functions, so it is offered as a function
//! whose one argument is that text.

use serde_json::json;

pub(super) const PARAMETER: &str = "input";

pub(super) fn to_arguments(input: &str) -> String {
    json!({PARAMETER: input}).to_string()
}

/// Decodes the text while the arguments are being written.
#[derive(Default)]
pub(super) struct InputStream {
    /// How much of the string's JSON has been decoded.
    decoded_bytes: usize,
}

impl InputStream {
    /// What is new of the text, given all the arguments so far.
    pub fn advance(&mut self, arguments: &str) -> String {
        let Some(string) = string_start(arguments) else {
            return String::new();
        };
        let new = &string[self.decoded_bytes..];
        let new = &new[..closing_quote(new).unwrap_or(new.len())];
        // This fails in the middle of an escape, which a later call then completes.
        let Ok(text) = serde_json::from_str(&format!("\"{new}\"")) else {
            return String::new();
        };
        self.decoded_bytes += new.len();
        text
    }
}

/// What follows the opening quote of the argument.
fn string_start(mut arguments: &str) -> Option<&str> {
    for literal in ["{", "\"", PARAMETER, "\"", ":", "\""] {
        arguments = arguments.trim_start().strip_prefix(literal)?;
    }
    Some(arguments)
}

fn closing_quote(string: &str) -> Option<usize> {
    let mut is_escaped = false;
    string.bytes().position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    })
}

#[test]
fn the_text_is_the_same_wherever_the_arguments_are_cut() {
    let arguments = r#"{ "input": " a\n\\\"\ud83e\udd80é"}"#;
    let mut stream = InputStream::default();
    let ends = arguments.char_indices().map(|(offset, _)| offset);
    let text: String = ends.map(|end| stream.advance(&arguments[..end])).collect();
    assert_eq!(text, " a\n\\\"🦀é");
}
