//! Python's string methods and Jinja's string filters, for text that may hold a [`BREAK`].

use minijinja::value::from_args;
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat::unknown_method_callback as usual_method;

use super::keywords::{Parameter, by_position};
use super::repr::python_str;
use crate::text::prompt::BREAK;

/// Which ends of a text are stripped.
#[derive(Clone, Copy, PartialEq)]
enum Ends {
    Left,
    Right,
    Both,
}

/// A user's text without the breaks that protect it.
pub(super) fn as_written(text: &str) -> String {
    text.replace(BREAK, "")
}

/// Calls a method that minijinja itself does not have.
pub(super) fn call_method(
    state: &State,
    value: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let Some(text) = value.as_str() else {
        return usual_method(state, value, name, arguments);
    };
    let strip_ends = |ends| {
        let (characters,) = from_args(arguments)?;
        Ok(strip(text, characters, ends).into())
    };
    match name {
        "strip" => strip_ends(Ends::Both),
        "lstrip" => strip_ends(Ends::Left),
        "rstrip" => strip_ends(Ends::Right),
        "split" => {
            let parameters = [Parameter::new("sep", ()), Parameter::new("maxsplit", ())];
            usual_method(state, value, name, &by_position(arguments, &parameters)?)
        }
        // These return no text, so it is safe for them to see it as it was written.
        "startswith" | "endswith" | "count" => {
            usual_method(state, &as_written(text).into(), name, arguments)
        }
        _ => usual_method(state, value, name, arguments),
    }
}

pub(super) fn trim(value: &Value, characters: Option<&str>) -> String {
    strip(&python_str(value), characters, Ends::Both).to_owned()
}

pub(super) fn join(
    items: &Value,
    separator: &str,
    attribute: Option<&str>,
) -> Result<String, Error> {
    let mut texts = Vec::new();
    for mut item in items.try_iter()? {
        if let Some(attribute) = attribute {
            item = item.get_attr(attribute)?;
        }
        texts.push(python_str(&item));
    }
    Ok(texts.join(separator))
}

pub(super) fn replace(value: &Value, old: &str, new: &Value, count: Option<usize>) -> String {
    python_str(value).replacen(old, &python_str(new), count.unwrap_or(usize::MAX))
}

/// Strips `characters`, or else white space. A break is removed only with the character before it,
/// so what is left stays protected.
fn strip<'a>(mut text: &'a str, characters: Option<&str>, ends: Ends) -> &'a str {
    let characters = characters.map(as_written);
    let is_stripped = |character: char| match &characters {
        Some(characters) => characters.contains(character),
        None => is_python_whitespace(character),
    };
    if ends != Ends::Right {
        while let Some(rest) = text.strip_prefix(is_stripped) {
            text = rest.strip_prefix(BREAK).unwrap_or(rest);
        }
    }
    if ends != Ends::Left {
        while let Some(rest) = without_final_break(text).strip_suffix(is_stripped) {
            text = rest;
        }
    }
    text
}

fn without_final_break(text: &str) -> &str {
    text.strip_suffix(BREAK).unwrap_or(text)
}

/// Unlike Rust, Python also counts ASCII's four separator characters.
fn is_python_whitespace(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}
