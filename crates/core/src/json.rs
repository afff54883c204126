//! Reads JSON requests so that nothing is lost: a repeated key is an error, numbers keep their
//! digits, objects keep their order, and each error names its field. `serde_json` parses, but its
//! `Value` does none of the first two.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// The largest request that is read.
pub const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 64;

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
    /// Parses one value.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(too_large());
        }
        if depth(text) > MAX_DEPTH {
            return Err(Error::limit(format!(
                "JSON is nested more than {MAX_DEPTH} levels deep"
            )));
        }
        Self::from_raw(serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(syntax)?)
    }

    fn from_raw(raw: &RawValue) -> Result<Self> {
        let child =
            |raw, key: &dyn fmt::Display| Self::from_raw(raw).map_err(|error| error.within(key));
        let text = raw.get();
        let bad_text = |_| Error::input("a \\u escape is half of a surrogate pair; write it whole");
        Ok(match text.as_bytes()[0] {
            b'n' => Self::Null,
            b't' | b'f' => Self::Bool(text == "true"),
            b'"' => Self::String(serde_json::from_str(text).map_err(bad_text)?),
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(syntax)?;
                let items = items
                    .into_iter()
                    .enumerate()
                    .map(|(index, raw)| child(raw, &index));
                Self::Array(items.collect::<Result<_>>()?)
            }
            b'{' => {
                let Entries::<&RawValue>(entries) = serde_json::from_str(text).map_err(bad_text)?;
                refuse_repeated(&entries)?;
                let entries = entries
                    .iter()
                    .map(|(key, raw)| Ok((key.clone(), child(raw, key)?)));
                Self::Object(entries.collect::<Result<_>>()?)
            }
            _ => Self::Number(text.to_owned()),
        })
    }

    /// The member `key` of an object, unless it is missing or null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let mut entries = self.as_object().ok()?.iter();
        entries
            .find(|(name, value)| name == key && *value != Self::Null)
            .map(|(_, value)| value)
    }

    /// Converts the member `key`, if it is there. An error is placed inside that field.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        convert: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.as_object()?;
        self.get(key)
            .map(convert)
            .transpose()
            .map_err(|error| error.within(key))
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
        let mut keys = self.as_object()?.iter().map(|(key, _)| key.as_str());
        match keys.find(|key| !known.contains(key) && !key.starts_with("x_")) {
            Some(key) => Err(Error::input(format!(
                "unknown field {key:?}; use {}",
                known.join(", ")
            ))),
            None => Ok(()),
        }
    }

    /// Converts each item of an array.
    pub fn each<'a, T>(&'a self, mut convert: impl FnMut(&'a Self) -> Result<T>) -> Result<Vec<T>> {
        let Self::Array(items) = self else {
            return Err(self.expected("an array"));
        };
        let items = items.iter().enumerate();
        items
            .map(|(index, item)| convert(item).map_err(|error| error.within(index)))
            .collect()
    }

    /// The members of an object.
    pub fn as_object(&self) -> Result<&[(String, Self)]> {
        match self {
            Self::Object(entries) => Ok(entries),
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

/// Implements `Deserialize` for a type that is read from [`Json`].
#[doc(hidden)]
pub fn deserialize_with<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    read: impl FnOnce(&Json) -> Result<T>,
) -> Result<T, D::Error> {
    read(&Json::deserialize(deserializer)?).map_err(de::Error::custom)
}

fn refuse_repeated<T>(entries: &[(String, T)]) -> Result<()> {
    let mut seen = HashSet::new();
    match entries.iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, _)) => Err(Error::input(format!(
            "{key:?} appears twice; rename or remove one"
        ))),
        None => Ok(()),
    }
}

/// The error for a request of more than [`MAX_BYTES`].
pub fn too_large() -> Error {
    Error::limit(format!(
        "the record is larger than {} MiB; split it",
        MAX_BYTES >> 20
    ))
}

/// How deep brackets nest. Each level is parsed again, so the limit is checked first.
fn depth(text: &str) -> usize {
    let (mut bytes, mut quoted, mut level, mut deepest) = (text.bytes(), false, 0usize, 0);
    while let Some(byte) = bytes.next() {
        match (byte, quoted) {
            (b'"', _) => quoted = !quoted,
            (b'\\', true) => drop(bytes.next()),
            (b'[' | b'{', false) => (level, deepest) = (level + 1, deepest.max(level + 1)),
            (b']' | b'}', false) => level = level.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

fn syntax(error: serde_json::Error) -> Error {
    let place = match error.line() {
        0 | 1 => format!("column {}", error.column()),
        line => format!("line {line} of the record, column {}", error.column()),
    };
    let message = error.to_string();
    let cause = match error.is_eof() {
        true => "it is cut off, or a closing quote or bracket is missing",
        false => message.split(" at line ").next().unwrap_or_default(),
    };
    Error::input(format!("malformed JSON at {place}: {cause}")).with_source(error)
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
            Self::Object(entries) => {
                f.write_str("{")?;
                for (index, (key, value)) in entries.iter().enumerate() {
                    write!(f, "{}{}: {value}", comma(index), quoted(key))?;
                }
                f.write_str("}")
            }
        }
    }
}

/// For serde_json's serializers, which write a number's digits unchanged.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw = RawValue::from_string(self.to_string()).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

/// Unlike [`Json::parse`], this keeps only the digits that 64 bits hold.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Ok(Json::Number(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        Ok(Json::Number(value.to_string()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Json, E> {
        match serde_json::Number::from_f64(value) {
            Some(number) => Ok(Json::Number(number.to_string())),
            None => Err(E::custom("a number must be finite")),
        }
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(Json::String(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Json, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Json::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Json, A::Error> {
        let Entries(entries) = Entries(Vec::new()).visit_map(map)?;
        refuse_repeated(&entries).map_err(de::Error::custom)?;
        Ok(Json::Object(entries))
    }
}

/// An object's members, repeated keys included.
struct Entries<T>(Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_digits_and_text_survive() {
        let text = r#"{"z":12345678901234567890123,"a":[1.10,null,true],"\u00e9":"<\n"}"#;
        let expected = r#"{"z": 12345678901234567890123, "a": [1.10, null, true], "é": "<\n"}"#;
        assert_eq!(Json::parse(text).unwrap().to_string(), expected);
    }

    #[test]
    fn errors_name_the_place() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        let texts = [
            r#"{"a":{"b":1,"b":2}}"#,
            "{\"a\":\n[1,]}",
            "{\"a\":",
            r#"["\ud800"]"#,
            &deep,
        ];
        let messages = texts.map(|text| Json::parse(text).unwrap_err().to_string());
        insta::assert_snapshot!(messages.join("\n"));
    }
}
