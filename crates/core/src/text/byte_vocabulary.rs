//! The built-in byte-level vocabulary, and GPT-2's way of spelling bytes.

use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const SPECIAL_TOKENS: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];

/// The `tokenizer.json` of `Tokenizer::bytes`.
pub(super) fn json() -> String {
    let mut alphabet: Vec<char> = ByteLevel::alphabet().into_iter().collect();
    alphabet.sort_unstable();
    let mut tokens: Vec<String> = alphabet.into_iter().map(String::from).collect();

    // Each word is merged letter by letter, so all its prefixes are tokens too.
    let mut merges = Vec::new();
    for word in single_token_words() {
        for end in 2..=word.len() {
            let merged = word[..end].to_owned();
            if !tokens.contains(&merged) {
                merges.push(json!(merged.split_at(end - 1)));
                tokens.push(merged);
            }
        }
    }

    let mut added_tokens = Vec::new();
    for (content, id) in SPECIAL_TOKENS.into_iter().zip(tokens.len()..) {
        added_tokens.push(json!({
            "id": id,
            "content": content,
            "special": true,
            "normalized": false,
            "single_word": false,
            "lstrip": false,
            "rstrip": false,
        }));
    }
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let vocab: Map<String, Value> = tokens.into_iter().zip((0..).map(Value::from)).collect();
    json!({
        "added_tokens": added_tokens,
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    })
    .to_string()
}

/// The labels of answers, which must each be one token.
fn single_token_words() -> Vec<String> {
    let mut words = Vec::new();
    for first in 'A'..='Z' {
        for second in 'A'..='Z' {
            words.push(format!("{first}{second}"));
        }
    }
    words.push("Yes".to_owned());
    words.push("No".to_owned());
    words
}

/// The bytes of a token of a byte-level vocabulary. GPT-2's spelling keeps the printable bytes as
/// they are, and numbers the others from U+0100.
pub(super) fn bytes_of(spelling: &str) -> Vec<u8> {
    let byte_of = |letter: char| match u32::from(letter) {
        // The ASCII control characters, and the space.
        code @ 0x100..=0x120 => code - 0x100,
        // Delete, the Latin-1 control characters, and the no-break space.
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        // The soft hyphen.
        0x143 => 0xad,
        code => code,
    };
    let bytes = spelling.chars().map(|letter| byte_of(letter) as u8);
    bytes.collect()
}
