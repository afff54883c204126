//! How the fields of settings are deserialized and checked.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use furcate_core::{Error, Result};
use serde::{Deserialize, Deserializer, de};

/// The range of a count that has no natural limit.
pub const ANY_COUNT: RangeInclusive<usize> = 1..=u32::MAX as usize;

/// Refuses a value outside `range`. `None` is a setting that was not given.
pub fn check_range<T: PartialOrd + Display>(
    setting: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    match value {
        Some(value) if !range.contains(&value) => {
            let (min, max) = range.into_inner();
            let message = format!("must be from {min} to {max}, not {value}");
            Err(Error::input(message).within(setting))
        }
        _ => Ok(()),
    }
}

/// Deserializes a choice, such as a device, from its name.
pub fn by_name<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let name = String::deserialize(deserializer)?;
    name.parse().map_err(de::Error::custom)
}

/// As [`by_name`], for a choice that may be null.
pub fn optional_by_name<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    let name = Option::<String>::deserialize(deserializer)?;
    let choice = name.map(|name| name.parse()).transpose();
    choice.map_err(de::Error::custom)
}

/// Deserializes a list of texts. One text alone is a list too.
pub fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a text, or a list of texts")]
    enum Texts {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
    })
}

/// Deserializes a boolean, or a word such as `on` or `off`.
pub(super) fn on_or_off<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<bool>, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    let word = value.to_string().to_lowercase();
    match word.trim_matches('"') {
        "null" => Ok(None),
        "true" | "on" | "yes" | "y" | "t" | "1" => Ok(Some(true)),
        "false" | "off" | "no" | "n" | "f" | "0" => Ok(Some(false)),
        _ => Err(de::Error::custom(format!(
            "expected on or off, found {value}"
        ))),
    }
}
