//! Reads the parts of a JSON schema.

use serde_json::{Map, Value};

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
/// References can go in circles, so a schema is taken apart only this often.
const MAX_OPENED_PARTS: usize = 64;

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
    let of_listed = || listed_values(schema).into_iter().map(type_of).collect();
    let mut types = named_types(schema).unwrap_or_else(of_listed);
    // This is how OpenAPI 3.0 allows null.
    if schema["nullable"] == true && !types.is_empty() {
        types.push("null");
    }
    types
}

/// The values of its `enum` or its `const`.
pub(crate) fn listed_values(schema: &Value) -> Vec<&Value> {
    elements(&schema["enum"])
        .chain(schema.get("const"))
        .collect()
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The schemas that `schema` is made of, following references into `root`. A schema that names its
/// type or lists its values is not taken apart.
pub(crate) fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut all = closure(schema, root, |part| types(part).is_empty());
    all.retain(|part| !types(part).is_empty() || branches(part, root).is_empty());
    all
}

/// `schema`, and all that it leads to through those parts of it that `is_opened`.
pub(crate) fn closure<'a>(
    schema: &'a Value,
    root: &'a Value,
    is_opened: fn(&Value) -> bool,
) -> Vec<&'a Value> {
    let mut found = vec![schema];
    let mut next = 0;
    while let Some(&current) = found.get(next)
        && next < MAX_OPENED_PARTS
    {
        next += 1;
        if is_opened(current) {
            found.extend(branches(current, root));
        }
    }
    found
}

/// The schemas that apply, or may apply, to the very value that `schema` describes.
fn branches<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let reference = schema["$ref"].as_str();
    let mut branches = Vec::from_iter(reference.and_then(|reference| resolve(root, reference)));
    for keyword in ["anyOf", "oneOf", "allOf"] {
        branches.extend(elements(&schema[keyword]));
    }
    branches
}

/// Makes `schema` require `condition` too.
pub(super) fn add_condition(schema: &mut Map<String, Value>, condition: Value) {
    if let Value::Array(conditions) = schema.entry("allOf").or_insert(Value::Array(Vec::new())) {
        conditions.push(condition);
    }
}

/// Visits `schema` and each schema inside it, the inner ones first.
pub(super) fn for_each_subschema(
    schema: &mut Value,
    visit: &mut impl FnMut(&mut Map<String, Value>),
) {
    match schema {
        Value::Array(items) => {
            for item in items {
                for_each_subschema(item, visit);
            }
        }
        Value::Object(object) => {
            for (keyword, inner) in object.iter_mut() {
                match inner {
                    _ if DATA_KEYWORDS.contains(&keyword.as_str()) => {}
                    Value::Object(by_name) if NAMING_KEYWORDS.contains(&keyword.as_str()) => {
                        for named in by_name.values_mut() {
                            for_each_subschema(named, visit);
                        }
                    }
                    _ => for_each_subschema(inner, visit),
                }
            }
            visit(object);
        }
        _ => {}
    }
}

/// Whether the schema has nothing but these keywords and annotations.
pub(crate) fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    let mut keys = members(schema).map(|(key, _)| key.as_str());
    keys.all(|key| keywords.contains(&key) || ANNOTATIONS.contains(&key))
}
