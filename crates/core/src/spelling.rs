//! Finds the fields of a record that were meant as settings, and would be ignored.
//!
//! Records may carry fields of the user's own, so only a name that is close to a setting's counts.

use furcate_forest::{Error, Result};

use crate::json::Json;

/// These are one letter away from a setting, but are more likely to be the user's own fields.
const ORDINARY_WORDS: [&str; 14] = [
    "choice", "feed", "message", "min", "need", "prompts", "reed", "seen", "send", "shop", "speed",
    "step", "tool", "top",
];
/// A misspelling of a name of at least this length may have two typos, and of a shorter name one.
const LONG_NAME_LEN: usize = 10;

/// Refuses a field that is a misspelling of one of `settings`, or one of the `foreign` names that
/// other engines use. Each of those is paired with the setting to use here.
pub fn refuse_misspelt(record: &Json, settings: &[&str], foreign: &[(&str, &str)]) -> Result<()> {
    for (key, value) in record.as_object()? {
        if *value == Json::Null || key.starts_with("x_") || settings.contains(&key.as_str()) {
            continue;
        }
        let normalized = normalize(key);
        let intended = match foreign
            .iter()
            .find(|(name, _)| normalize(name) == normalized)
        {
            Some((_, setting)) => Some(setting),
            None => settings
                .iter()
                .filter(|setting| is_typo_of(key, setting))
                .min_by_key(|setting| typos(key, setting)),
        };
        if let Some(setting) = intended {
            let message = format!(
                "there is no such setting; write {setting:?} or, if the field is your own, \"x_{key}\""
            );
            return Err(Error::input(message).within(key));
        }
    }
    Ok(())
}

fn is_typo_of(key: &str, setting: &str) -> bool {
    // The bound on the length also keeps the edit distance from ever taking long.
    if key.len() > 2 * setting.len() || ORDINARY_WORDS.contains(&key) {
        return false;
    }
    // `prompt2` is a second prompt, and no typo.
    if key.ends_with(|last: char| last.is_ascii_digit()) {
        return false;
    }
    let max_typos = if setting.len() >= LONG_NAME_LEN { 2 } else { 1 };
    typos(key, setting) <= max_typos
}

fn typos(key: &str, setting: &str) -> usize {
    strsim::osa_distance(&normalize(key), &normalize(setting))
}

fn normalize(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_lowercase()
}

#[test]
fn the_nearest_setting_is_named() {
    let foreign = [("json_schema", "response_format")];
    for (key, intended) in [("top-p", "top_p"), ("json-schema", "response_format")] {
        let record = Json::Object(vec![(key.to_owned(), Json::Bool(true))]);
        let error = refuse_misspelt(&record, &["top_k", "top_p"], &foreign).unwrap_err();
        assert!(
            error.to_string().contains(&format!("write {intended:?}")),
            "{error}"
        );
    }
}

#[test]
fn typos_are_refused_and_other_fields_are_not() {
    let check = |key: &str| {
        let record = Json::Object(vec![(key.to_owned(), Json::Bool(true))]);
        let settings = [
            "temperature",
            "top_p",
            "stop",
            "seed",
            "max_tokens",
            "prompt",
        ];
        refuse_misspelt(&record, &settings, &[("max_new_tokens", "max_tokens")])
    };
    for typo in [
        "temprature",
        "Temperature",
        "topP",
        "top-p",
        "stpo",
        "max_token",
        "max_new_tokens",
    ] {
        assert!(check(typo).is_err(), "{typo}");
    }
    for other in [
        "answer",
        "topic",
        "step",
        "speed",
        "prompt2",
        "prompt_id",
        "x_temprature",
        "seed",
    ] {
        assert_eq!(check(other), Ok(()));
    }
}
