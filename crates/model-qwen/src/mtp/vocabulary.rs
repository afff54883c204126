//! The reduced vocabulary that a published MTP head drafts from by default. Projecting onto the
//! whole vocabulary would be most of a draft's cost.

use std::collections::HashMap;

use furcate_core::{Token, Tokenizer};
use unicode_script::{Script, UnicodeScript};

pub(super) const DEFAULT_SIZE: usize = 96 << 10;
/// One token in this many is taken from the end of the tokenizer, where the added tokens are.
const ADDED_TOKEN_RATIO: usize = 256;

// Tokens are taken by rank, and then by id. A token of a script has a rank between the first two.
const RANK_ALWAYS: f32 = 0.0;
const RANK_RARE_ASCII: f32 = 1.0;
const RANK_PADDING: f32 = 2.0;

/// `size` tokens in ascending order: up to half from ASCII, the same share of every other script,
/// and the added tokens, which come last.
///
/// Among the tokens of one script, the lowest ids are the commonest. But Qwen's first 100,000 are
/// nearly all English and code.
pub(super) fn commonest_of_each_script(
    tokenizer: &Tokenizer,
    vocab_size: usize,
    size: usize,
) -> Vec<Token> {
    let known_tokens = tokenizer.vocab_size();
    let first_added = known_tokens.saturating_sub(size / ADDED_TOKEN_RATIO);
    // ASCII tokens have the key `None`.
    let mut by_script: HashMap<Option<Script>, Vec<Token>> = HashMap::new();
    for token in 0..first_added as Token {
        let text = tokenizer.decode(&[token]).unwrap_or_default();
        let last_non_ascii = text.chars().rfind(|character| !character.is_ascii());
        let script = last_non_ascii.map(|character| character.script());
        by_script.entry(script).or_default().push(token);
    }

    let mut ranks = vec![RANK_PADDING; vocab_size];
    ranks[first_added..known_tokens].fill(RANK_ALWAYS);
    for (script, tokens) in &by_script {
        for (index, &token) in tokens.iter().enumerate() {
            ranks[token as usize] = match script {
                None if index < size / 2 => RANK_ALWAYS,
                None => RANK_RARE_ASCII,
                Some(_) => index as f32 / tokens.len() as f32,
            };
        }
    }
    let mut tokens = Vec::from_iter(0..vocab_size as Token);
    tokens.sort_by(|&a, &b| ranks[a as usize].total_cmp(&ranks[b as usize]));
    tokens.truncate(size);
    tokens.sort_unstable();
    tokens
}

#[test]
fn each_script_keeps_its_commonest_tokens() {
    let characters = |first: u32, count| {
        (first..first + count)
            .filter_map(char::from_u32)
            .map(String::from)
    };
    let ascii = (0..600).map(|index| format!("w{index}"));
    let words = ascii
        .chain(characters(0x4e00, 400))
        .chain(characters(0x410, 40))
        .chain(["<a>".into(), "<b>".into()]);
    let vocab = serde_json::Map::from_iter(words.zip(0..).map(|(word, id)| (word, id.into())));
    let json =
        serde_json::json!({"model": {"type": "WordLevel", "vocab": vocab, "unk_token": "w0"}});
    let tokenizer = Tokenizer::from_json(&json.to_string()).unwrap();
    let expected = [0..256, 600..831, 1000..1023, 1040..1042]
        .into_iter()
        .flatten();
    assert_eq!(
        commonest_of_each_script(&tokenizer, 1100, 512),
        Vec::from_iter(expected)
    );
}
