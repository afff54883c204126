//! Checks a finished output against its whole schema.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::OnceLock;

use furcate_core::{Error, ErrorKind, Result};
use jsonschema::{Keyword, ValidationError, Validator};
use serde_json::{Value, json};

use super::parts::{add_condition, for_each_subschema};
use super::{check_limits, formats};
use crate::compiler::{check_grammar_size, on_deep_stack};
use crate::errors::too_complex;

/// References that branch can take exponential time, so a check may follow only this many.
const MAX_FOLLOWED_REFERENCES: usize = 200_000;
/// A keyword of our own, which counts them.
const COUNTER_KEYWORD: &str = "x-furcate-count";
const REFERENCE_KEYWORDS: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// The validator follows references for these without passing the counter.
const UNCOUNTED_KEYWORDS: [&str; 2] = ["unevaluatedItems", "unevaluatedProperties"];

thread_local! {
    /// Each check runs on a new thread, so it starts from zero.
    static FOLLOWED_REFERENCES: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct SchemaCheck {
    schema: Value,
    /// Most tools are never called, so it is compiled only when it is needed.
    validator: OnceLock<Result<Validator>>,
}

impl SchemaCheck {
    pub fn new(schema: Value) -> Self {
        Self {
            schema,
            validator: OnceLock::new(),
        }
    }

    /// Refuses a schema that cannot be checked. Call it where the grammar alone is not enough.
    pub fn prepare(&self) -> Result<()> {
        self.validator().as_ref().map(drop).map_err(Error::clone)
    }

    /// How the JSON text breaks the schema, if it does.
    pub fn violation(&self, text: &str) -> Option<String> {
        // A grammar takes some malformed schemas, and then enforces them without this check.
        let validator = self.validator().as_ref().ok()?;
        let value: Value = match serde_json::from_str(text) {
            Ok(value) => value,
            Err(error) => return Some(format!("it cannot be read as JSON: {error}")),
        };
        let checked = on_deep_stack(|| Ok(validator.validate(&value).err().map(describe)));
        checked.unwrap_or_else(|_| Some("the schema is too complex to check it".to_owned()))
    }

    fn validator(&self) -> &Result<Validator> {
        self.validator
            .get_or_init(|| on_deep_stack(|| compile(self.schema.clone())))
    }
}

fn compile(mut schema: Value) -> Result<Validator> {
    let mut references = 0;
    check_limits(&schema, 0, &mut references)?;
    let text = schema.to_string();
    check_grammar_size(text.len())?;
    let is_in_schema = |keyword: &&str| text.contains(&format!("\"{keyword}\":"));
    if REFERENCE_KEYWORDS.iter().any(is_in_schema)
        && let Some(keyword) = UNCOUNTED_KEYWORDS.into_iter().find(is_in_schema)
    {
        return Err(too_complex(&format!(
            "it has both references and {keyword}"
        )));
    }

    for_each_subschema(&mut schema, &mut formats::remove_if_annotation);
    count_references(&mut schema);
    let options = jsonschema::options()
        .offline()
        .should_validate_formats(true)
        .with_keyword(COUNTER_KEYWORD, |_, _, _| Ok(Box::new(ReferenceCounter)));
    options.build(&schema).map_err(|error| {
        let message = format!("it cannot be checked: {}", describe(error));
        Error::new(ErrorKind::Unsupported, message)
    })
}

/// Puts the counter before each reference.
fn count_references(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(count_references),
        Value::Object(object) => {
            object.values_mut().for_each(count_references);
            for keyword in REFERENCE_KEYWORDS {
                if object.get(keyword).is_some_and(Value::is_string) {
                    let reference = object.shift_remove(keyword);
                    add_condition(object, json!({COUNTER_KEYWORD: true}));
                    add_condition(object, json!({keyword: reference}));
                }
            }
        }
        _ => {}
    }
}

fn describe(error: ValidationError) -> String {
    // The value may be long, and the caller has it.
    let message = error.masked_with("the value");
    match error.instance_path().as_str() {
        "" => message.to_string(),
        path => format!("at {path}, {message}"),
    }
}

struct ReferenceCounter;

impl<'i> Keyword<'i> for ReferenceCounter {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        self.is_valid(instance);
        Ok(())
    }

    fn is_valid(&self, _instance: &'i Value) -> bool {
        FOLLOWED_REFERENCES.set(FOLLOWED_REFERENCES.get() + 1);
        if FOLLOWED_REFERENCES.get() > MAX_FOLLOWED_REFERENCES {
            // Ending the thread is the only way to stop the validator. This prints nothing.
            resume_unwind(Box::new(()));
        }
        true
    }
}
