//! A JSON value, with accessors whose errors name the field at fault.

use std::fmt;

use furcate_forest::{Error, Result};
use serde::de::DeserializeOwned;

/// A JSON value.
#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number, as it was written.
    Number(String),
    /// A string.
    String(String),
    /// An array.
    Array(Vec<Json>),
    /// An object, in its written order. No key is repeated.
    Object(Vec<(String, Json)>),
}

impl Json {
    /// The member `key` of an object, unless it is missing or null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let mut members = self.as_object().ok()?.iter();
        let (_, value) = members.find(|(name, value)| name == key && *value != Self::Null)?;
        Some(value)
    }

    /// Converts the member `key`, if it is there. An error is placed inside that field.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        convert: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<Option<T>> {
        // A missing member is fine, but a value that is not an object is an error.
        self.as_object()?;
        let Some(member) = self.get(key) else {
            return Ok(None);
        };
        convert(member).map(Some).map_err(|error| error.within(key))
    }

    /// Converts the member `key`, which must be there.
    pub fn required<'a, T>(
        &'a self,
        key: &str,
        convert: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<T> {
        self.optional(key, convert)?
            .ok_or_else(|| Error::input("this field is required").within(key))
    }

    /// Refuses an object with other members than `known` ones and those that start with `x_`.
    pub fn refuse_unknown(&self, known: &[&str]) -> Result<()> {
        for (key, _) in self.as_object()? {
            if !known.contains(&key.as_str()) && !key.starts_with("x_") {
                let known = known.join(", ");
                return Err(Error::input(format!("unknown field {key:?}; use {known}")));
            }
        }
        Ok(())
    }

    /// Converts each item of an array.
    pub fn each<'a, T>(&'a self, mut convert: impl FnMut(&'a Self) -> Result<T>) -> Result<Vec<T>> {
        let Self::Array(items) = self else {
            return Err(self.expected("an array"));
        };
        let mut converted = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            converted.push(convert(item).map_err(|error| error.within(index))?);
        }
        Ok(converted)
    }

    /// The members of an object.
    pub fn as_object(&self) -> Result<&[(String, Self)]> {
        match self {
            Self::Object(members) => Ok(members),
            _ => Err(self.expected("an object")),
        }
    }

    /// The text of a string.
    pub fn as_str(&self) -> Result<&str> {
        match self {
            Self::String(text) => Ok(text),
            _ => Err(self.expected("a string")),
        }
    }

    /// Converts the value with serde. `expected` describes `T` for the error.
    pub fn to<T: DeserializeOwned>(&self, expected: &str) -> Result<T> {
        serde_json::from_str(&self.to_string()).map_err(|_| self.expected(expected))
    }

    /// The error for a value that is not what was `expected`.
    pub fn expected(&self, expected: &str) -> Error {
        let found = match self {
            Self::String(_) => "a string".to_owned(),
            Self::Array(_) => "an array".to_owned(),
            Self::Object(_) => "an object".to_owned(),
            scalar => scalar.to_string(),
        };
        Error::input(format!("expected {expected}, found {found}"))
    }
}

/// One line, spaced as Python's `json.dumps` does, with text left unescaped.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index: usize| if index == 0 { "" } else { ", " };
        let quoted = |text: &str| serde_json::Value::from(text);
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(digits) => f.write_str(digits),
            Self::String(text) => write!(f, "{}", quoted(text)),
            Self::Array(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}: {value}", comma(index), quoted(key))?;
                }
                f.write_str("}")
            }
        }
    }
}
