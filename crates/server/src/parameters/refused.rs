//! The parameters that would change a result, and that a route may not implement.

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};

/// Each has the values, as JSON, that ask for nothing and are taken.
const REFUSED: &[(&str, &[&str])] = &[
    // These belong to another of our routes.
    ("echo", &["false"]),
    ("input", &[]),
    ("logprobs", &["false"]),
    ("messages", &[]),
    ("n", &["1"]),
    ("previous_response_id", &[]),
    ("prompt", &[]),
    ("tool_choice", &[r#""none""#, r#""auto""#]),
    ("tools", &["[]"]),
    ("top_logprobs", &["0"]),
    // OpenAI's and Anthropic's.
    ("audio", &[]),
    ("background", &["false"]),
    ("best_of", &["1"]),
    ("conversation", &[]),
    ("function_call", &[r#""none""#]),
    ("functions", &["[]"]),
    ("mcp_servers", &["[]"]),
    ("modalities", &[r#"["text"]"#]),
    ("suffix", &[r#""""#]),
    // vLLM's.
    ("allowed_token_ids", &[]),
    ("bad_words", &["[]"]),
    ("chat_template", &[]),
    ("guided_grammar", &[]),
    ("include_stop_str_in_output", &["false"]),
    ("min_tokens", &["0"]),
    ("prompt_logprobs", &[]),
    ("stop_token_ids", &["[]"]),
    ("truncate_prompt_tokens", &[]),
    ("use_beam_search", &["false"]),
    // llama.cpp's.
    ("dry_multiplier", &["0"]),
    ("dynatemp_range", &["0"]),
    ("grammar", &[r#""""#]),
    ("lora", &["[]"]),
    ("mirostat", &["0"]),
    ("typical_p", &["1"]),
    ("xtc_probability", &["0"]),
];

pub(super) fn is_known(name: &str) -> bool {
    REFUSED.iter().any(|&(known, _)| known == name)
}

pub(super) fn check(name: &str, value: &Json) -> Result<()> {
    let text = value.to_string();
    // Python writes a float that is whole as `1.0`.
    let text = text.strip_suffix(".0").unwrap_or(&text);
    let asks_for_nothing =
        |&(known, values): &(&str, &[&str])| known == name && values.contains(&text);
    if REFUSED.iter().any(asks_for_nothing) {
        return Ok(());
    }
    let message = "this parameter is not implemented on this route; leave it out";
    Err(Error::new(ErrorKind::Unsupported, message))
}
