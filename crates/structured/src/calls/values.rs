//! Gives the text of a tagged parameter its type. The markup has none, so the schema decides.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::schema::parts::{listed_values, types};

/// What a parameter's schema says about reading its text.
pub(super) struct ValueType<'a> {
    /// The schemas of which a value meets one.
    pub alternatives: Vec<&'a Value>,
}

impl ValueType<'_> {
    pub fn allows(&self, name: &str) -> bool {
        let mut alternatives = self.alternatives.iter();
        alternatives.any(|schema| types(schema).contains(&name))
    }

    /// Whether some alternative takes a value of any type.
    pub fn is_open(&self) -> bool {
        let mut alternatives = self.alternatives.iter();
        self.alternatives.is_empty() || alternatives.any(|schema| types(schema).is_empty())
    }

    /// Whether a value that starts with `text` is a string, however it goes on.
    pub fn is_surely_string(&self, text: &str) -> bool {
        let is_string_or_null = |name: &&str| matches!(*name, "string" | "null");
        let mut alternatives = self.alternatives.iter();
        self.allows("string")
            && !self.is_open()
            && alternatives.all(|schema| types(schema).iter().all(is_string_or_null))
            && !["null", "None"].iter().any(|null| null.starts_with(text))
    }

    /// The value as JSON. A string keeps all of `text`, and any other value its spelling.
    pub fn to_json(&self, text: &str) -> String {
        match self.as_other_than_string(text) {
            Some(json) => json.to_owned(),
            None => Value::from(text).to_string(),
        }
    }

    fn as_other_than_string<'t>(&self, text: &'t str) -> Option<&'t str> {
        let json = match text.trim() {
            // Qwen3-Coder's template prints these as Python does.
            "True" => "true",
            "False" => "false",
            "None" => "null",
            trimmed => serde_json::from_str::<&RawValue>(trimmed).ok()?.get(),
        };
        let found = match json.as_bytes()[0] {
            b'"' => return None,
            b'{' => "object",
            b'[' => "array",
            b't' | b'f' => "boolean",
            b'n' => "null",
            _ if json.contains(['.', 'e', 'E']) => "number",
            _ => "integer",
        };
        if !self.allows("string") && !self.is_open() {
            return Some(json);
        }
        // It could be a string too. White space around a scalar shows that it is one.
        let is_padded = text.trim() != text && !matches!(found, "object" | "array");
        let is_allowed = self.allows(found)
            || (found == "integer" && self.allows("number"))
            || (self.is_open() && !self.allows("string"));
        (is_allowed && !is_padded && !self.lists_string(text)).then_some(json)
    }

    fn lists_string(&self, text: &str) -> bool {
        let mut values = self
            .alternatives
            .iter()
            .flat_map(|schema| listed_values(schema));
        values.any(|value| value == text)
    }
}
