//! Escapes users' text, so that a terminal, a page or a spreadsheet shows it and does not act on it.

const MARKDOWN_SIGNS: &str = r"\`*_[]<>|&~#$";
const FORMULA_SIGNS: [char; 4] = ['=', '+', '-', '@'];

/// `text` with its control characters spelled out, so that it cannot drive a terminal. Line feeds
/// and tabs stay.
pub fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Also puts the text on one line.
pub(crate) fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).replace('\n', " ").chars() {
        if MARKDOWN_SIGNS.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

pub(crate) fn escape_html(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Keeps a spreadsheet from running a CSV file's text as a formula.
pub(crate) fn escape_formula(text: &str) -> String {
    let start = text.trim_start_matches('\'').trim_start();
    let apostrophe = if start.starts_with(FORMULA_SIGNS) {
        "'"
    } else {
        ""
    };
    format!("{apostrophe}{}", printable(text))
}
