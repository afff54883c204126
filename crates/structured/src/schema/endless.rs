//! Refuses a schema that requires itself. No value meets it, and its grammar would force text
//! without end.

use std::collections::HashSet;

use furcate_core::{Error, Result};
use serde_json::Value;

use super::parts::{elements, named_types, resolve};

/// `references` are those that `root` reaches.
pub(crate) fn refuse_endless<'a>(root: &'a Value, mut references: Vec<&'a str>) -> Result<()> {
    references.sort_unstable();
    // A reference is finite if some value meets it through references that are known to be finite.
    let mut finite = HashSet::new();
    loop {
        let count_before = finite.len();
        references.retain(|&reference| {
            let target = resolve(root, reference);
            if target.is_some_and(|target| !is_finite(target, &finite)) {
                return true;
            }
            finite.insert(reference);
            false
        });
        match references.first() {
            None => return Ok(()),
            Some(reference) if finite.len() == count_before => {
                return Err(Error::input(format!(
                    "no value can meet {reference}, because it nests without end; \
                     make a property on the way optional or nullable"
                )));
            }
            Some(_) => {}
        }
    }
}

fn is_finite(schema: &Value, finite_references: &HashSet<&str>) -> bool {
    let is_finite = |part: &Value| is_finite(part, finite_references);
    if schema["$ref"]
        .as_str()
        .is_some_and(|reference| !finite_references.contains(reference))
    {
        return false;
    }
    for keyword in ["anyOf", "oneOf"] {
        if elements(&schema[keyword]).next().is_some() && !elements(&schema[keyword]).any(is_finite)
        {
            return false;
        }
    }
    let has_finite_contents = match named_types(schema).unwrap_or_default()[..] {
        ["object"] => {
            // A pattern may give a name its schema instead.
            let has_patterns = schema.get("patternProperties").is_some();
            let additional = if has_patterns {
                &Value::Null
            } else {
                &schema["additionalProperties"]
            };
            let property = |name| schema["properties"].get(name).unwrap_or(additional);
            elements(&schema["required"])
                .filter_map(Value::as_str)
                .map(property)
                .all(is_finite)
        }
        ["array"] => {
            let min_items = schema["minItems"].as_u64().unwrap_or(0) as usize;
            let items = elements(&schema["prefixItems"]).chain([&schema["items"]]);
            items.take(min_items).all(is_finite)
        }
        _ => true,
    };
    has_finite_contents && elements(&schema["allOf"]).all(is_finite)
}
