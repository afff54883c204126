//! JSON schemas: what of one a grammar enforces, and the check of the rest.

mod check;
pub(crate) mod complexity;
mod endless;
pub(crate) mod formats;
pub(crate) mod parts;
pub(crate) mod patterns;
mod relax;

use furcate_core::{Error, Result};
use serde_json::{Value, json};

pub(crate) use self::check::SchemaCheck;
use self::complexity::Complexity;
use crate::compiler::on_deep_stack;
use crate::errors::unsupported;

const MAX_DEPTH: usize = 64;
const MAX_REFERENCES: usize = 1024;

/// A schema as a rule of a grammar.
#[derive(Debug)]
pub(crate) struct SchemaRule {
    pub rule: String,
    /// Whether the rule allows more than the schema does, so that the output needs a check.
    pub is_relaxed: bool,
}

/// White space is fixed, as Python's `json.dumps` writes it. The grammar then forces everything
/// between two values, which takes one pass, and a model cannot fill its output with blank lines.
pub(crate) fn to_rule(schema: &Value, complexity: &mut Complexity) -> Result<SchemaRule> {
    let mut schema = match schema {
        Value::Object(_) => schema.clone(),
        Value::Bool(true) => json!({}),
        _ => return Err(Error::input("a schema must be an object")),
    };
    if schema.get("x-guidance").is_some() {
        return Err(unsupported("x-guidance", "the keywords of JSON Schema"));
    }
    let mut references = 0;
    check_limits(&schema, 0, &mut references)?;
    let is_relaxed = relax::for_grammar(&mut schema);
    if references == 0 {
        complexity.add_schema(&schema)?;
    } else {
        on_deep_stack(|| complexity.add_schema(&schema))?;
    }
    schema["x-guidance"] = json!({
        "item_separator": ", ",
        "key_separator": ": ",
        "whitespace_flexible": false,
        "coerce_one_of": true,
    });
    let rule = format!("%json {schema}");
    Ok(SchemaRule { rule, is_relaxed })
}

/// Counts the references, and refuses a schema that has too many or nests too deeply.
fn check_limits(value: &Value, depth: usize, references: &mut usize) -> Result<()> {
    if value.get("$ref").is_some() {
        *references += 1;
    }
    if depth > MAX_DEPTH || *references > MAX_REFERENCES {
        return Err(Error::limit(format!(
            "the schema is too complex: \
             the limits are {MAX_DEPTH} levels of JSON and {MAX_REFERENCES} references"
        )));
    }
    let members = parts::members(value).map(|(_, member)| member);
    for inner in members.chain(parts::elements(value)) {
        check_limits(inner, depth + 1, references)?;
    }
    Ok(())
}
