//! Rewrites a schema into one that llguidance compiles.
//!
//! What a grammar cannot enforce is left out, so the result may allow more than the original.

use serde_json::{Map, Value, json};

use super::parts::{add_condition, elements, for_each_subschema, members, resolve};
use super::{formats, patterns};

/// These restrict a value in ways that a grammar cannot.
const UNENFORCEABLE: [&str; 14] = [
    "not",
    "if",
    "then",
    "else",
    "uniqueItems",
    "contains",
    "minContains",
    "maxContains",
    "propertyNames",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// These restrict nothing, but llguidance refuses them.
const REFUSED_ANNOTATIONS: [&str; 2] = ["contentSchema", "deprecated"];

/// How much listing the keys of one dictionary may add to a schema.
const MAX_COPIED_BYTES: usize = 16 << 10;

/// Returns whether the schema now allows more than it did.
pub(super) fn for_grammar(schema: &mut Value) -> bool {
    let original = schema.clone();
    let mut is_relaxed = false;
    for_each_subschema(schema, &mut |subschema| {
        is_relaxed |= relax(subschema, &original);
    });
    is_relaxed
}

fn relax(schema: &mut Map<String, Value>, root: &Value) -> bool {
    for keyword in REFUSED_ANNOTATIONS {
        schema.shift_remove(keyword);
    }
    formats::remove_if_annotation(schema);
    let format = schema.get("format").and_then(Value::as_str);
    for pattern in formats::corrections(format.unwrap_or_default()) {
        add_condition(schema, json!({"pattern": pattern}));
    }
    // This is how zod writes a type that has no value.
    if schema.get("not") == Some(&json!({})) {
        add_condition(schema, false.into());
    }
    enforce_property_names(schema, root);

    // llguidance reads `oneOf` as `anyOf` where its cases may overlap.
    let mut is_relaxed = schema.contains_key("oneOf");
    is_relaxed |= relax_pattern(schema);
    is_relaxed |= relax_property_counts(schema);
    for keyword in UNENFORCEABLE {
        is_relaxed |= schema.shift_remove(keyword).is_some();
    }
    is_relaxed
}

fn relax_pattern(schema: &mut Map<String, Value>) -> bool {
    let Some(Value::String(pattern)) = schema.get("pattern") else {
        return false;
    };
    let enforceable = patterns::enforceable(pattern);
    if enforceable == [pattern.as_str()] {
        return false;
    }
    schema.shift_remove("pattern");
    for pattern in enforceable {
        add_condition(schema, json!({"pattern": pattern}));
    }
    true
}

/// llguidance counts properties only if all that are listed are required.
fn relax_property_counts(schema: &mut Map<String, Value>) -> bool {
    let required = schema
        .get("required")
        .map_or(0, |names| elements(names).count());
    let listed = schema
        .get("properties")
        .map_or(0, |named| members(named).count());
    if listed <= required {
        return false;
    }
    let had_min = schema.shift_remove("minProperties").is_some();
    let had_max = schema.shift_remove("maxProperties").is_some();
    had_min || had_max
}

/// A dictionary whose keys are listed, or have a pattern, can say that with other keywords.
fn enforce_property_names(schema: &mut Map<String, Value>, root: &Value) {
    if schema.contains_key("properties") || schema.contains_key("patternProperties") {
        return;
    }
    let Some(names) = schema.get("propertyNames") else {
        return;
    };
    let reference = names["$ref"].as_str();
    let names = reference
        .and_then(|reference| resolve(root, reference))
        .unwrap_or(names);
    let values = schema
        .get("additionalProperties")
        .unwrap_or(&Value::Bool(true));

    let (keyword, keys): (&str, Vec<&str>) = if let Some(listed) = names["enum"].as_array() {
        (
            "properties",
            listed.iter().filter_map(Value::as_str).collect(),
        )
    } else if let Some(pattern) = names["pattern"].as_str()
        && patterns::enforceable(pattern) == [pattern]
    {
        ("patternProperties", vec![pattern])
    } else {
        return;
    };
    // Each key gets a copy of the values' schema, and nested dictionaries would multiply those.
    if keys.len().saturating_mul(values.to_string().len()) > MAX_COPIED_BYTES {
        return;
    }
    let by_key: Map<String, Value> = keys
        .into_iter()
        .map(|key| (key.to_owned(), values.clone()))
        .collect();
    schema.insert(keyword.to_owned(), by_key.into());
    schema.insert("additionalProperties".to_owned(), false.into());
}
