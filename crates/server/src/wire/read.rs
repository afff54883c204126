//! Reads serde structs from a parsed body, with errors that name the field at fault.
//!
//! The body is parsed once, into a [`Json`], which refuses repeated keys and keeps the order of
//! keys and the digits of numbers. The libraries read their fields from the same value.
//!
//! Two rules differ from `serde_json`'s:
//! - A struct's member that is `null` counts as absent.
//! - An enum is an object whose `type` names the variant. Do not write `#[serde(tag = "type")]`,
//!   `untagged` or `flatten` on a request: serde buffers those, and the path to an error is lost.

use std::fmt;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, IntoDeserializer, Unexpected,
    Visitor,
};
use serde_path_to_error::Segment;

/// A newtype of this name gets its value as JSON text, with the digits that the client wrote.
pub(super) const JSON_TEXT: &str = "JsonText";
/// An object without a `type` is the variant of one of these names, if its enum has one.
const DEFAULT_TYPES: [&str; 2] = ["message", "text"];

/// Makes the error for an object whose `type` is none of its enum's variants.
type UnknownType = fn(enum_name: &str, given_type: &str) -> Error;

/// Reads a request that holds no enum. Members that `T` lacks are ignored.
pub(crate) fn read<T: DeserializeOwned>(json: &Json) -> Result<T> {
    read_tagged(json, |_, given_type| {
        Error::input(format!("{given_type:?} is not a type")).within("type")
    })
}

/// Reads a request that holds enums. Each format words an unknown `type` in its own way.
pub(crate) fn read_tagged<T: DeserializeOwned>(
    json: &Json,
    unknown_type: UnknownType,
) -> Result<T> {
    serde_path_to_error::deserialize(Reader { json, unknown_type }).map_err(with_path)
}

fn with_path(failure: serde_path_to_error::Error<ReadError>) -> Error {
    let mut error = failure.inner().0.clone();
    for segment in failure.path().iter().rev() {
        match segment {
            Segment::Seq { index } => error = error.within(index),
            Segment::Map { key } => error = error.within(key),
            // A variant's fields lie beside its `type`, so its name is no part of the path.
            Segment::Enum { .. } | Segment::Unknown => {}
        }
    }
    error
}

/// Words serde's errors as the libraries word theirs.
#[derive(Debug)]
struct ReadError(Error);

impl de::Error for ReadError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Error::input(message.to_string()))
    }

    fn missing_field(field: &'static str) -> Self {
        Self(Error::input("this field is required").within(field))
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_value(found, expected)
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Unit => "null".to_owned(),
            Unexpected::Bool(value) => value.to_string(),
            Unexpected::Unsigned(number) => number.to_string(),
            Unexpected::Signed(number) => number.to_string(),
            Unexpected::Float(number) => format!("{number:?}"),
            Unexpected::Str(_) => "a string".to_owned(),
            Unexpected::Seq => "an array".to_owned(),
            Unexpected::Map => "an object".to_owned(),
            other => other.to_string(),
        };
        Self::custom(format_args!("expected {expected}, found {found}"))
    }
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for ReadError {}

/// One value of the body, as a serde deserializer.
#[derive(Clone, Copy)]
struct Reader<'a> {
    json: &'a Json,
    unknown_type: UnknownType,
}

impl<'a> Reader<'a> {
    fn child(self, json: &'a Json) -> Self {
        Self { json, ..self }
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = ReadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.json {
            Json::Null => visitor.visit_unit(),
            Json::Bool(value) => visitor.visit_bool(*value),
            Json::String(text) => visitor.visit_str(text),
            Json::Number(digits) => {
                let Ok(number) = digits.parse::<serde_json::Number>() else {
                    return Err(self.json.expected("a number that fits in 64 bits").into());
                };
                if let Some(unsigned) = number.as_u64() {
                    visitor.visit_u64(unsigned)
                } else if let Some(signed) = number.as_i64() {
                    visitor.visit_i64(signed)
                } else {
                    visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN))
                }
            }
            Json::Array(items) => {
                let items = items.iter().map(|item| self.child(item));
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            Json::Object(members) => {
                let members = members
                    .iter()
                    .map(|(key, value)| (key.as_str(), self.child(value)));
                visitor.visit_map(MapDeserializer::new(members))
            }
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.json {
            Json::Bool(value) => visitor.visit_bool(*value),
            other => Err(other.expected("true or false").into()),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.json {
            Json::Array(_) => self.deserialize_any(visitor),
            other => Err(other.expected("an array").into()),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        match self.json {
            Json::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        if name == JSON_TEXT {
            visitor.visit_string(self.json.to_string())
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let members = self.json.as_object()?.iter();
        let present = members
            .filter(|(_, value)| *value != Json::Null)
            .map(|(key, value)| (key.as_str(), self.child(value)));
        visitor.visit_map(MapDeserializer::new(present))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        let given_type = self.json.optional("type", Json::as_str)?;
        let default_type = DEFAULT_TYPES
            .into_iter()
            .find(|default| variants.contains(default));
        let Some(variant) = given_type.or(default_type) else {
            return Err(de::Error::missing_field("type"));
        };
        if !variants.contains(&variant) {
            return Err((self.unknown_type)(name, variant).into());
        }
        visitor.visit_enum(TaggedObject {
            variant,
            object: self,
        })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ReadError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct tuple tuple_struct map identifier
    }
}

impl IntoDeserializer<'_, ReadError> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// An object, and the variant that its `type` names.
struct TaggedObject<'a> {
    variant: &'a str,
    object: Reader<'a>,
}

impl<'de, 'a> de::EnumAccess<'de> for TaggedObject<'a> {
    type Error = ReadError;
    type Variant = Reader<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Reader<'a>), ReadError> {
        let variant = seed.deserialize(StrDeserializer::<ReadError>::new(self.variant))?;
        Ok((variant, self.object))
    }
}

impl<'de> de::VariantAccess<'de> for Reader<'_> {
    type Error = ReadError;

    fn unit_variant(self) -> Result<(), ReadError> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, ReadError> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, ReadError> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ReadError> {
        self.deserialize_struct("", fields, visitor)
    }
}
