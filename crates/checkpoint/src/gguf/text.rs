//! Reads the tokenizer, chat template, end tokens and sampling settings in a GGUF file's metadata.

use furcate_core::json::Json;
use furcate_core::{Result, Sampling, Token, Tokenizer};
use serde_json::{Map, Value};

use super::tokenizer::Vocabulary;
use crate::settings::sampling;
use crate::text::{TextConfig, compile_template};

/// Each variable of a chat template, with GGUF's name for the token's role.
const TEMPLATE_VARIABLES: [(&str, &str); 4] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("pad_token", "padding"),
    ("unk_token", "unknown"),
];

/// Each key under `general.sampling`, with its name in a `generation_config.json`.
const SAMPLING_KEYS: [(&str, &str); 5] = [
    ("temp", "temperature"),
    ("top_k", "top_k"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("penalty_repeat", "repetition_penalty"),
];

/// Builds the tokenizer and the chat template that a header's metadata describes.
pub fn read_text(metadata: &Map<String, Value>, vocab_size: usize) -> Result<TextConfig> {
    let vocabulary = Vocabulary::read(metadata, vocab_size)?;
    let tokenizer = vocabulary.tokenizer()?;
    let mut special_tokens = Vec::new();
    for (variable, role) in TEMPLATE_VARIABLES {
        if let Some(token) = vocabulary.special_token(role) {
            special_tokens.push((variable.to_owned(), vocabulary.text(token).to_owned()));
        }
    }
    let chat_template = match vocabulary.setting("chat_template").as_str() {
        Some(source) => compile_template(source, &special_tokens).map(Some),
        None => Ok(None),
    };
    Ok(TextConfig {
        start_token: vocabulary.special_token("bos"),
        end_tokens: end_tokens(&vocabulary, &tokenizer),
        sampling: read_sampling(metadata),
        special_tokens,
        tokenizer,
        chat_template,
    })
}

fn end_tokens(vocabulary: &Vocabulary, tokenizer: &Tokenizer) -> Vec<Token> {
    let mut candidates = vec![
        vocabulary.special_token("eos"),
        vocabulary.special_token("eot"),
        // Most files have room for one end token, and Qwen has two.
        tokenizer.token_id("<|im_end|>"),
        tokenizer.token_id("<|endoftext|>"),
    ];
    if let Some(ids) = vocabulary.setting("ggml.eos_token_ids").as_array() {
        candidates.extend(ids.iter().map(|id| vocabulary.token(id)));
    }
    let mut end_tokens = Vec::new();
    for token in candidates.into_iter().flatten() {
        if !end_tokens.contains(&token) {
            end_tokens.push(token);
        }
    }
    end_tokens
}

fn read_sampling(metadata: &Map<String, Value>) -> Result<Option<Sampling>> {
    let mut generation_config = Map::new();
    for (gguf_key, config_key) in SAMPLING_KEYS {
        if let Some(value) = metadata.get(&format!("general.sampling.{gguf_key}")) {
            generation_config.insert(config_key.to_owned(), value.clone());
        }
    }
    sampling(&Json::parse(&Value::Object(generation_config).to_string())?)
}
