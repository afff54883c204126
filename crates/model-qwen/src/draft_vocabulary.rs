//! The tokens that a published head chooses among by default.

use std::collections::HashMap;

use furcate_core::{Token, Tokenizer};
use unicode_script::{Script, UnicodeScript};

pub(crate) const USUAL_SIZE: usize = 96 << 10;

/// `size` tokens in ascending order: up to half from ASCII, the same share of every other script,
/// and the added tokens, which come last.
///
/// Among the tokens of one script, the lowest ids are the commonest. But Qwen's first 100,000 are
/// nearly all English and code.
pub(crate) fn of_all_scripts(tokenizer: &Tokenizer, vocab_size: usize, size: usize) -> Vec<Token> {
    let (known, mut scripts) = (tokenizer.vocab_size(), HashMap::<_, Vec<Token>>::new());
    for token in 0..known.saturating_sub(size / 256) as Token {
        let text = tokenizer.decode(&[token]).unwrap_or_default();
        let script = text
            .chars()
            .rfind(|own| !own.is_ascii())
            .map(|own| own.script());
        scripts.entry(script).or_default().push(token);
    }
    // Lower ranks are taken first, and then lower ids.
    let mut ranks = vec![2.0; vocab_size];
    ranks[known.saturating_sub(size / 256)..known].fill(0.0);
    for (script, tokens) in &scripts {
        for (place, &token) in tokens.iter().enumerate() {
            ranks[token as usize] = match script {
                None::<Script> => {
                    if place < size / 2 {
                        0.0
                    } else {
                        1.0
                    }
                }
                Some(_) => place as f32 / tokens.len() as f32,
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
    let words = |first: u32, count| {
        (first..first + count)
            .filter_map(char::from_u32)
            .map(String::from)
    };
    let ascii = (0..600).map(|nth| format!("w{nth}"));
    let all = ascii
        .chain(words(0x4e00, 400))
        .chain(words(0x410, 40))
        .chain(["<a>".into(), "<b>".into()]);
    let vocab = serde_json::Map::from_iter(all.zip(0..).map(|(word, id)| (word, id.into())));
    let json =
        serde_json::json!({"model": {"type": "WordLevel", "vocab": vocab, "unk_token": "w0"}});
    let tokenizer = Tokenizer::from_json(&json.to_string()).unwrap();
    let expected = [0..256, 600..831, 1000..1023, 1040..1042]
        .into_iter()
        .flatten();
    assert_eq!(
        of_all_scripts(&tokenizer, 1100, 512),
        Vec::from_iter(expected)
    );
}
