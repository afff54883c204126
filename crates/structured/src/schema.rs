//! Reads JSON schemas, and turns them into rules of a grammar.

use furcate_core::{Error, Result};
use serde_json::{Map, Value, json};

use crate::compiler::on_deep_stack;
use crate::complexity::Complexity;
use crate::errors::unsupported;
use crate::schema_parts::resolve;

const MAX_DEPTH: usize = 64;
const MAX_REFERENCES: usize = 1024;
/// llguidance's dates allow the year 0000, and 29 February of any year. This pattern does not.
const REAL_DATE: &str = concat!(
    r"^(?:(?:[0-9]{3}[1-9]|[0-9]{2}[1-9][0-9]|[0-9][1-9][0-9]{2}|[1-9][0-9]{3})",
    r"-(?:0[13-9]|1[0-2]|02-(?:[01]|2[0-8]))",
    r"|(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)",
);
/// llguidance's times allow a leap second in any minute. This pattern allows none.
const NO_LEAP_SECOND: &str = "^[^:]*:[0-9]{2}:[0-5]";
/// The values of these keywords are data, and no schemas.
const DATA_KEYWORDS: [&str; 4] = ["const", "enum", "default", "examples"];
/// The values of these keywords have a schema under each name.
const NAMING_KEYWORDS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// These keywords constrain nothing.
const ANNOTATIONS: [&str; 6] = [
    "title",
    "description",
    "default",
    "examples",
    "$schema",
    "$comment",
];

/// The schema as a rule of a grammar.
///
/// White space is fixed, as Python's `json.dumps` writes it. The grammar then forces everything
/// between two values, which takes one pass, and a model cannot fill its output with blank lines.
pub(crate) fn to_rule(schema: &Value, complexity: &mut Complexity) -> Result<String> {
    let mut schema = match schema {
        Value::Object(_) => schema.clone(),
        Value::Bool(true) => json!({}),
        _ => return Err(Error::input("a schema must be an object")),
    };
    if schema.get("x-guidance").is_some() {
        return Err(unsupported("x-guidance", "the keywords of JSON Schema"));
    }
    let mut references = 0;
    tighten_formats(&mut schema, Keys::Keywords, 0, &mut references)?;
    if references == 0 {
        complexity.add_schema(&schema)?;
    } else {
        on_deep_stack(|| complexity.add_schema(&schema))?;
    }
    schema["x-guidance"] =
        json!({"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false});
    Ok(format!("%json {schema}"))
}

/// What the keys of an object in a schema are. A property may well be named `enum`.
#[derive(Clone, Copy)]
enum Keys {
    Keywords,
    Names,
}

/// Adds patterns that rule out impossible dates and times. On the way, it counts the references
/// and refuses a schema that nests too deeply.
fn tighten_formats(
    value: &mut Value,
    keys: Keys,
    depth: usize,
    references: &mut usize,
) -> Result<()> {
    if value.get("$ref").is_some() {
        *references += 1;
    }
    if depth > MAX_DEPTH || *references > MAX_REFERENCES {
        return Err(Error::limit(format!(
            "the schema is too complex: \
             the limits are {MAX_DEPTH} levels of JSON and {MAX_REFERENCES} references"
        )));
    }
    match value {
        Value::Array(items) => {
            for item in items {
                tighten_formats(item, Keys::Keywords, depth + 1, references)?;
            }
        }
        Value::Object(object) => {
            for (key, inner) in object.iter_mut() {
                let inner_keys = match keys {
                    Keys::Keywords if DATA_KEYWORDS.contains(&key.as_str()) => continue,
                    Keys::Keywords if NAMING_KEYWORDS.contains(&key.as_str()) => Keys::Names,
                    _ => Keys::Keywords,
                };
                tighten_formats(inner, inner_keys, depth + 1, references)?;
            }
            add_format_patterns(object);
        }
        _ => {}
    }
    Ok(())
}

fn add_format_patterns(schema: &mut Map<String, Value>) {
    let patterns: &[&str] = match schema.get("format").and_then(Value::as_str) {
        Some("date") => &[REAL_DATE],
        Some("date-time") => &[REAL_DATE, NO_LEAP_SECOND],
        Some("time") => &[NO_LEAP_SECOND],
        _ => return,
    };
    if let Value::Array(conditions) = schema.entry("allOf").or_insert(json!([])) {
        conditions.extend(patterns.iter().map(|pattern| json!({"pattern": pattern})));
    }
}

/// The schemas that `schema` is a union of, following references into `root`.
pub(crate) fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut pending = vec![schema];
    let mut found = Vec::new();
    // References can go in circles, so the steps are limited.
    for _ in 0..MAX_DEPTH {
        let Some(current) = pending.pop() else {
            return found;
        };
        let only_points_to_others = ["$ref", "anyOf", "oneOf"]
            .into_iter()
            .any(|keyword| has_only(current, &[keyword]));
        let target = current["$ref"]
            .as_str()
            .and_then(|reference| resolve(root, reference));
        let union = current["anyOf"].as_array().or(current["oneOf"].as_array());
        if !only_points_to_others {
            found.push(current);
        } else if let Some(target) = target {
            pending.push(target);
        } else if let Some(union) = union {
            pending.extend(union);
        } else {
            found.push(current);
        }
    }
    vec![schema]
}

/// Whether the schema has nothing but these keywords and annotations.
pub(crate) fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    other_keyword(schema, keywords).is_none()
}

/// The first keyword of the schema that is neither one of these nor an annotation.
pub(crate) fn other_keyword<'a>(schema: &'a Value, keywords: &[&str]) -> Option<&'a str> {
    let mut keys = schema.as_object()?.keys().map(String::as_str);
    keys.find(|key| !keywords.contains(key) && !ANNOTATIONS.contains(key))
}
