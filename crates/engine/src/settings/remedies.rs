//! Says which of the flat settings avoid an error.

use furcate_core::{Error, ErrorDetail};

/// An error's message, followed by the settings that avoid it. `spell` writes a setting's name as
/// the program's users give it, for example as a flag.
pub fn explain(error: &Error, spell: impl Fn(&str) -> String) -> String {
    let options = match error.detail() {
        Some(ErrorDetail::RequestTokens { .. }) => &["max_request_tokens"],
        Some(ErrorDetail::Memory { .. }) => &["memory_bytes"],
        Some(ErrorDetail::Settings(options)) => *options,
        _ => return error.to_string(),
    };
    let settings: Vec<String> = options
        .iter()
        .map(|option| spell(&setting_name(option)))
        .collect();
    format!("{error} ({})", settings.join(", "))
}

/// The flat setting that stands for one of the options that an [`Error`] names.
pub fn setting_name(option: &str) -> String {
    match option {
        "key_values" => "kv".to_owned(),
        "output" => "out".to_owned(),
        "overwrite" => "force".to_owned(),
        "pass_tokens" => "chunk_tokens".to_owned(),
        _ => option.replace("_bytes", "_mb"),
    }
}
