//! Prints values as Python's `str` and `repr` do.

use minijinja::Value;
use minijinja::value::ValueKind;

use crate::text::prompt::BREAK;

pub(super) fn python_str(value: &Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => repr(value),
    }
}

fn repr(value: &Value) -> String {
    let items = || value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Number if !value.is_integer() => match f64::try_from(value.clone()) {
            Ok(number) => python_float(number),
            Err(_) => value.to_string(),
        },
        ValueKind::Seq | ValueKind::Iterable => {
            let items: Vec<String> = items().map(|item| repr(&item)).collect();
            format!("[{}]", items.join(", "))
        }
        ValueKind::Map => {
            let mut entries = Vec::new();
            for key in items() {
                let item = value.get_item(&key).unwrap_or_default();
                entries.push(format!("{}: {}", repr(&key), repr(&item)));
            }
            format!("{{{}}}", entries.join(", "))
        }
        _ => value.to_string(),
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    // The breaks are not escaped, so that they go on protecting the text.
    let escape_part = |part: &str| part.chars().map(|c| escaped(c, quote)).collect();
    let parts: Vec<String> = text.split(BREAK).map(escape_part).collect();
    format!("{quote}{}{quote}", parts.join(BREAK))
}

fn escaped(character: char, quote: char) -> String {
    let code = u32::from(character);
    match character {
        '\\' | '\n' | '\r' | '\t' => character.escape_debug().to_string(),
        _ if character == quote => format!("\\{character}"),
        '\'' | '"' => character.to_string(),
        _ if is_printable(character) => character.to_string(),
        ..='\u{ff}' => format!("\\x{code:02x}"),
        ..='\u{ffff}' => format!("\\u{code:04x}"),
        _ => format!("\\U{code:08x}"),
    }
}

/// Rust escapes the characters that Python finds unprintable. It also escapes a combining mark at
/// the start of a string, which is why a letter goes first.
fn is_printable(character: char) -> bool {
    format!("a{character}").escape_debug().count() == 2
}

/// Rust turns to an exponent at the same sizes as Python, which gives it a sign and two digits.
pub(super) fn python_float(value: f64) -> String {
    let text = format!("{value:?}").to_lowercase();
    if let Some((digits, exponent)) = text.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
    {
        return format!("{digits}e{exponent:+03}");
    }
    text
}
