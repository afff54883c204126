//! Finds the fields of a record that were meant as settings, and would be ignored.
//!
//! Records may carry fields of the user's own, so only a name that is close to a setting's counts.

use crate::json::Json;
use crate::{Error, Result};

/// Words of their own, which are one letter away from a setting.
const WORDS: [&str; 14] = [
    "choice", "feed", "message", "min", "need", "prompts", "reed", "seen", "send", "shop", "speed",
    "step", "tool", "top",
];
/// In a name this long, two slips are still a slip.
const LONG_NAME: usize = 10;

/// Refuses a field that is a misspelling of one of `settings`, or one of the `foreign` names that
/// other engines use. Each of those comes with the setting to use here.
pub fn refuse_misspelt(record: &Json, settings: &[&str], foreign: &[(&str, &str)]) -> Result<()> {
    for (key, value) in record.as_object()? {
        if *value == Json::Null || key.starts_with("x_") || settings.contains(&key.as_str()) {
            continue;
        }
        let translated = foreign
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, setting)| setting);
        let meant =
            translated.or_else(|| settings.iter().find(|setting| is_slip_for(key, setting)));
        if let Some(setting) = meant {
            let message = format!(
                "there is no such setting; write {setting:?} or, if the field is your own, \"x_{key}\""
            );
            return Err(Error::input(message).within(key));
        }
    }
    Ok(())
}

fn is_slip_for(key: &str, setting: &str) -> bool {
    let most_slips = if setting.len() >= LONG_NAME { 2 } else { 1 };
    // This also keeps the comparison from ever taking long.
    if key.len() > 2 * setting.len() || WORDS.contains(&key) {
        return false;
    }
    let letters = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let key = letters(key);
    // `prompt2` is a second prompt.
    let is_numbered = key.ends_with(|last: char| last.is_ascii_digit());
    !is_numbered && strsim::osa_distance(&key, &letters(setting)) <= most_slips
}

#[test]
fn slips_are_refused_and_other_fields_are_not() {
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
    for slip in [
        "temprature",
        "Temperature",
        "topP",
        "top-p",
        "stpo",
        "max_token",
        "max_new_tokens",
    ] {
        assert!(check(slip).is_err(), "{slip}");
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
