//! Makes minijinja behave as Jinja2 does in transformers, where published templates can tell.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};
use minijinja_contrib::pycompat;

use super::Prompt;
use super::keywords::{by_position, with_keywords};
use super::prompt::BREAK;

pub(super) fn imitate(environment: &mut Environment) {
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
    environment.set_unknown_method_callback(method);
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Undefined => minijinja::escape_formatter(out, state, value),
        _ => Ok(out.write_str(&string(value))?),
    });
    environment.add_filter("string", |state: &State, value: &Value| {
        match value.kind() {
            ValueKind::Undefined => minijinja::filters::string(state, value),
            _ => Ok(string(value).into()),
        }
    });
    add_filters_with_keywords(environment);
    for name in ["length", "count"] {
        environment.add_filter(name, |value: &Value| match value.as_str() {
            Some(text) => Ok(plain(text).chars().count()),
            None if value.is_undefined() => Ok(0),
            None => minijinja::filters::length(value),
        });
    }
    environment.add_filter("tojson", to_json);
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_test("sequence", |value: &Value| {
        matches!(
            value.kind(),
            ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined
        )
    });
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(invalid(message))
    });
    environment.add_function("strftime_now", |format: &str| {
        let mut now = String::new();
        write!(now, "{}", chrono::Local::now().format(format))
            .map(|()| now)
            .map_err(invalid)
    });
}

/// The parameters have Jinja's names and defaults.
fn add_filters_with_keywords(environment: &mut Environment) {
    let trim = |value: &Value, characters: Option<&str>| {
        strip(&string(value), characters, [true; 2]).to_owned()
    };
    let default = || vec![("default_value", "".into()), ("boolean", false.into())];
    let filters = [
        (
            "trim",
            Value::from_function(trim),
            vec![("chars", ().into())],
        ),
        ("default", Value::from_function(filters::default), default()),
        ("d", Value::from_function(filters::default), default()),
        (
            "join",
            Value::from_function(join),
            vec![("d", "".into()), ("attribute", ().into())],
        ),
        (
            "replace",
            Value::from_function(replace),
            vec![("old", ().into()), ("new", ().into()), ("count", ().into())],
        ),
        (
            "round",
            Value::from_function(filters::round),
            vec![("precision", 0.into())],
        ),
    ];
    for (name, filter, parameters) in filters {
        environment.add_filter(name, with_keywords(filter, parameters));
    }
}

fn join(items: &Value, separator: &str, attribute: Option<&str>) -> Result<String, Error> {
    let text = |item: Value| match attribute {
        Some(attribute) => item.get_attr(attribute).map(|value| string(&value)),
        None => Ok(string(&item)),
    };
    Ok(items
        .try_iter()?
        .map(text)
        .collect::<Result<Vec<_>, _>>()?
        .join(separator))
}

fn replace(value: &Value, old: &str, new: &Value, count: Option<usize>) -> String {
    string(value).replacen(old, &string(new), count.unwrap_or(usize::MAX))
}

/// A user's text without what protects it.
fn plain(text: &str) -> String {
    Prompt(text.to_owned()).to_string()
}

fn method(state: &State, value: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    let usual = |value| pycompat::unknown_method_callback(state, value, name, arguments);
    match (value.as_str(), name) {
        (Some(text), "strip" | "lstrip" | "rstrip") => {
            let (characters,) = minijinja::value::from_args(arguments)?;
            Ok(strip(text, characters, [name != "rstrip", name != "lstrip"]).into())
        }
        (Some(_), "split") => {
            let arguments = by_position(arguments, &[("sep", ().into()), ("maxsplit", ().into())])?;
            pycompat::unknown_method_callback(state, value, name, &arguments)
        }
        // These give no text back, so they can see it as it was written.
        (Some(text), "startswith" | "endswith" | "count") => usual(&plain(text).into()),
        _ => usual(value),
    }
}

/// A break goes with the character before it, so what is left stays protected.
fn strip<'a>(mut text: &'a str, characters: Option<&str>, [start, end]: [bool; 2]) -> &'a str {
    let characters = characters.map(plain);
    let goes = |own: char| match &characters {
        Some(characters) => characters.contains(own),
        None => own.is_whitespace() || ('\x1c'..='\x1f').contains(&own),
    };
    while start && let Some(rest) = text.strip_prefix(goes) {
        text = rest.strip_prefix(BREAK).unwrap_or(rest);
    }
    while end && let Some(rest) = text.strip_suffix(BREAK).unwrap_or(text).strip_suffix(goes) {
        text = rest;
    }
    text
}

/// Python's `str`.
fn string(value: &Value) -> String {
    value.as_str().map_or_else(|| repr(value), str::to_owned)
}

fn repr(value: &Value) -> String {
    let items = || value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Number if !value.is_integer() => {
            f64::try_from(value.clone()).map_or_else(|_| value.to_string(), float)
        }
        ValueKind::Seq | ValueKind::Iterable => {
            format!(
                "[{}]",
                Vec::from_iter(items().map(|item| repr(&item))).join(", ")
            )
        }
        ValueKind::Map => {
            let entry = |key: Value| {
                format!(
                    "{}: {}",
                    repr(&key),
                    repr(&value.get_item(&key).unwrap_or_default())
                )
            };
            format!("{{{}}}", Vec::from_iter(items().map(entry)).join(", "))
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
    let escaped = |own: char| match own {
        '\\' | '\n' | '\r' | '\t' => own.escape_debug().to_string(),
        _ if own == quote => format!("\\{own}"),
        // Rust escapes what Python finds unprintable, and marks too if they come first.
        '\'' | '"' => own.to_string(),
        _ if format!("a{own}").escape_debug().count() == 2 => own.to_string(),
        ..='\u{ff}' => format!("\\x{:02x}", u32::from(own)),
        ..='\u{ffff}' => format!("\\u{:04x}", u32::from(own)),
        _ => format!("\\U{:08x}", u32::from(own)),
    };
    let parts = text
        .split(BREAK)
        .map(|part| part.chars().map(escaped).collect::<String>());
    format!("{quote}{}{quote}", Vec::from_iter(parts).join(BREAK))
}

/// Rust turns to an exponent at the same sizes, and writes it without a sign or a second digit.
fn float(value: f64) -> String {
    let text = format!("{value:?}").to_lowercase();
    match text
        .split_once('e')
        .map(|(digits, exponent)| (digits, exponent.parse::<i32>()))
    {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

/// Unlike minijinja's own filter, transformers' is `json.dumps`, and escapes no HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let mut json = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("tojson(ensure_ascii=true) is not implemented"));
    }
    options.assert_all_used()?;
    let separators = match separators.as_deref() {
        Some([item, key]) => [&item[..], key],
        _ => [if indent.is_some() { "," } else { ", " }, ": "],
    };
    Ok(dumps(
        &json,
        separators,
        indent.map(|width| width.min(64)),
        0,
    ))
}

fn dumps(
    json: &serde_json::Value,
    separators: [&str; 2],
    indent: Option<usize>,
    depth: usize,
) -> String {
    use serde_json::Value as Json;
    let inner = |item| dumps(item, separators, indent, depth + 1);
    let (items, [open, close]): (Vec<String>, _) = match json {
        Json::Array(items) if !items.is_empty() => (items.iter().map(inner).collect(), ['[', ']']),
        Json::Object(entries) if !entries.is_empty() => {
            let entry = |(key, item): (&String, _)| {
                format!("{}{}{}", Json::from(&key[..]), separators[1], inner(item))
            };
            (entries.iter().map(entry).collect(), ['{', '}'])
        }
        Json::Number(number) if number.is_f64() => {
            return float(number.as_f64().unwrap_or_default());
        }
        scalar => return scalar.to_string(),
    };
    let line = |depth| {
        indent
            .map(|width| format!("\n{}", " ".repeat(width * depth)))
            .unwrap_or_default()
    };
    let (own, between) = (line(depth + 1), separators[0].to_owned() + &line(depth + 1));
    format!("{open}{own}{}{}{close}", items.join(&between), line(depth))
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}
