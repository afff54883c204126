//! Reads the parts of a JSON schema.

use serde_json::Value;

/// The elements of an array. Any other value has none.
pub(crate) fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The members of an object. Any other value has none.
pub(crate) fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The schema that a `$ref` points to, if that is within `root`.
pub(crate) fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}

/// The types in the schema's `type`, if it has one.
pub(crate) fn named_types(schema: &Value) -> Option<Vec<&str>> {
    match &schema["type"] {
        Value::String(name) => Some(vec![name]),
        Value::Array(names) => Some(names.iter().filter_map(Value::as_str).collect()),
        _ => None,
    }
}

/// The types that the schema names, or else the types of the values that it lists.
pub(crate) fn types(schema: &Value) -> Vec<&str> {
    named_types(schema).unwrap_or_else(|| {
        let values = elements(&schema["enum"]).chain(schema.get("const"));
        values.map(type_of).collect()
    })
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
