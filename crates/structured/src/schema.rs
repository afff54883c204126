//! JSON schemas, on their way to a grammar.

use furcate_core::{Error, Result};
use serde_json::{Value, json};

use crate::compiler::on_deep_stack;
use crate::cost::Cost;
use crate::structure::unsupported;

const MOST_DEPTH: usize = 64;
const MOST_REFERENCES: usize = 1024;
/// llguidance's dates take the year 0000, and 29 February of any year.
const REAL_DATE: &str = concat!(
    r"^(?:(?:[0-9]{3}[1-9]|[0-9]{2}[1-9][0-9]|[0-9][1-9][0-9]{2}|[1-9][0-9]{3})",
    r"-(?:0[13-9]|1[0-2]|02-(?:[01]|2[0-8]))",
    r"|(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)",
);
/// Its times take a leap second in any minute.
const NO_LEAP_SECOND: &str = "^[^:]*:[0-9]{2}:[0-5]";
/// Keywords whose values are data.
const DATA: [&str; 4] = ["const", "enum", "default", "examples"];
/// Keywords whose values have a schema under each name.
const NAMING: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// The schema as a rule of a grammar.
///
/// White space is fixed, as Python's `json.dumps` has it. Then the grammar forces all between two
/// values, which takes one pass, and a model cannot fill its output with blank lines.
pub(crate) fn rule(schema: &Value, cost: &mut Cost) -> Result<String> {
    let mut schema = match schema {
        Value::Object(_) => schema.clone(),
        Value::Bool(true) => json!({}),
        _ => return Err(Error::input("a schema must be an object")),
    };
    if schema.get("x-guidance").is_some() {
        return Err(unsupported("x-guidance", "the keywords of JSON Schema"));
    }
    let mut references = 0;
    tighten(&mut schema, false, 0, &mut references)?;
    if references == 0 {
        cost.add_schema(&schema)?;
    } else {
        on_deep_stack(|| cost.add_schema(&schema))?;
    }
    schema["x-guidance"] =
        json!({"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false});
    Ok(format!("%json {schema}"))
}

fn tighten(value: &mut Value, has_names: bool, depth: usize, references: &mut usize) -> Result<()> {
    *references += usize::from(value.get("$ref").is_some());
    if depth > MOST_DEPTH || *references > MOST_REFERENCES {
        let limits =
            format!("the limits are {MOST_DEPTH} levels of JSON and {MOST_REFERENCES} references");
        return Err(Error::limit(format!("the schema is too complex: {limits}")));
    }
    let object = match value {
        Value::Array(items) => {
            return items
                .iter_mut()
                .try_for_each(|item| tighten(item, false, depth + 1, references));
        }
        Value::Object(object) => object,
        _ => return Ok(()),
    };
    for (key, inner) in object
        .iter_mut()
        .filter(|(key, _)| has_names || !DATA.contains(&&key[..]))
    {
        tighten(
            inner,
            !has_names && NAMING.contains(&&key[..]),
            depth + 1,
            references,
        )?;
    }
    let patterns: &[&str] = match object.get("format").and_then(Value::as_str) {
        Some("date") => &[REAL_DATE],
        Some("date-time") => &[REAL_DATE, NO_LEAP_SECOND],
        Some("time") => &[NO_LEAP_SECOND],
        _ => return Ok(()),
    };
    if let Value::Array(all) = object.entry("allOf").or_insert(json!([])) {
        all.extend(patterns.iter().map(|pattern| json!({"pattern": pattern})));
    }
    Ok(())
}

/// The schemas that `schema` is a union of, through references to `root`.
pub(crate) fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let (mut open, mut found) = (vec![schema], Vec::new());
    // References can go in circles.
    for _ in 0..MOST_DEPTH {
        let Some(schema) = open.pop() else {
            return found;
        };
        let target = schema["$ref"]
            .as_str()
            .and_then(|path| root.pointer(path.strip_prefix('#')?));
        let union = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        match (target, union) {
            _ if !has_only(schema, &["$ref"])
                && !has_only(schema, &["anyOf"])
                && !has_only(schema, &["oneOf"]) =>
            {
                found.push(schema)
            }
            (Some(target), _) => open.push(target),
            (None, Some(union)) => open.extend(union),
            (None, None) => found.push(schema),
        }
    }
    vec![schema]
}

/// Whether it says nothing but these keywords and annotations.
pub(crate) fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    other_keyword(schema, keywords).is_none()
}

pub(crate) fn other_keyword<'a>(schema: &'a Value, keywords: &[&str]) -> Option<&'a String> {
    const ANNOTATIONS: [&str; 6] = [
        "title",
        "description",
        "default",
        "examples",
        "$schema",
        "$comment",
    ];
    let mut keys = schema.as_object()?.keys();
    keys.find(|key| !keywords.contains(&&key[..]) && !ANNOTATIONS.contains(&&key[..]))
}

/// The types that it names, or that its values have.
pub(crate) fn types(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::String(only) => vec![only],
        Value::Array(all) => all.iter().filter_map(Value::as_str).collect(),
        _ => schema["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .chain(schema.get("const"))
            .map(type_of)
            .collect(),
    }
}

pub(crate) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
