//! Types of fields that several requests have. Each says in an error what it should have been.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use furcate_core::json::Json;
use furcate_core::{Error, Result, Token};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use super::read::JSON_TEXT;

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy)]
pub(crate) struct Count<const MIN: usize, const MAX: usize = { usize::MAX }>(pub usize);

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Count<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        let count = read_count(&json, MIN..=MAX).map_err(de::Error::custom)?;
        Ok(Self(count))
    }
}

/// Reads a whole number whose range depends on the rest of the request.
pub(crate) fn read_count(json: &Json, range: RangeInclusive<usize>) -> Result<usize> {
    if let Json::Number(digits) = json
        && let Ok(count) = digits.parse()
        && range.contains(&count)
    {
        return Ok(count);
    }
    let expected = match range.into_inner() {
        (min, usize::MAX) => format!("a whole number, {min} or more"),
        (min, max) => format!("a whole number from {min} to {max}"),
    };
    Err(json.expected(&expected))
}

/// A token's id. Whether the model has such a token is checked later.
pub(crate) struct TokenId(pub Token);

impl<'de> Deserialize<'de> for TokenId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TokenIdVisitor)
    }
}

struct TokenIdVisitor;

impl Visitor<'_> for TokenIdVisitor {
    type Value = TokenId;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a token id")
    }

    fn visit_u64<E: de::Error>(self, id: u64) -> Result<TokenId, E> {
        match Token::try_from(id) {
            Ok(token) => Ok(TokenId(token)),
            Err(_) => Err(E::invalid_value(Unexpected::Unsigned(id), &self)),
        }
    }
}

/// A role, under its name in a chat.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Role(pub String);

impl TryFrom<String> for Role {
    type Error = Error;

    fn try_from(role: String) -> Result<Self> {
        match role.as_str() {
            "system" | "user" | "assistant" | "tool" => Ok(Self(role)),
            "developer" => Ok(Self("system".to_owned())),
            _ => Err(Error::input(format!(
                "{role:?} is not a role; use system, user, assistant or tool"
            ))),
        }
    }
}

/// A string, or a list of `T` in its place.
pub(crate) enum TextOr<T> {
    Text(String),
    List(Vec<T>),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

struct TextOrVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
    type Value = TextOr<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or an array")
    }

    fn visit_str<E>(self, text: &str) -> Result<TextOr<T>, E> {
        Ok(TextOr::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<TextOr<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::List)
    }
}

/// Any value, as JSON text with the client's order of keys and digits of numbers.
pub(crate) struct JsonText(pub String);

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(JSON_TEXT, JsonTextVisitor)
    }
}

struct JsonTextVisitor;

impl Visitor<'_> for JsonTextVisitor {
    type Value = JsonText;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_str<E>(self, text: &str) -> Result<JsonText, E> {
        Ok(JsonText(text.to_owned()))
    }
}
