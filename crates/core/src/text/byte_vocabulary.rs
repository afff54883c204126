use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

/// The `tokenizer.json` of [`Tokenizer::bytes`](super::Tokenizer::bytes).
pub(super) fn json() -> String {
    let mut alphabet: Vec<char> = ByteLevel::alphabet().into_iter().collect();
    alphabet.sort_unstable();
    let mut tokens: Vec<String> = alphabet.into_iter().map(String::from).collect();

    let pairs = ('A'..='Z').flat_map(|first| ('A'..='Z').map(move |next| format!("{first}{next}")));
    let mut merges = Vec::new();
    for word in pairs.chain(["Yes".into(), "No".into()]) {
        let mut spelled = word[..1].to_owned();
        for letter in word.chars().skip(1) {
            let merge = (spelled.clone(), letter);
            spelled.push(letter);
            if !tokens.contains(&spelled) {
                tokens.push(spelled.clone());
                merges.push(merge);
            }
        }
    }

    let special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        .into_iter()
        .zip(tokens.len()..);
    let added = special.map(|(content, id)| {
        json!({"id": id, "content": content, "special": true, "normalized": false,
               "single_word": false, "lstrip": false, "rstrip": false})
    });
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let vocab: Map<String, Value> = tokens.into_iter().zip((0..).map(Value::from)).collect();
    json!({
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    })
    .to_string()
}

/// GPT-2's spelling keeps the printable bytes, and numbers the others from U+0100.
pub(super) fn bytes_of(spelling: &str) -> Vec<u8> {
    let byte = |letter: char| match u32::from(letter) {
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        code => code,
    };
    spelling.chars().map(|letter| byte(letter) as u8).collect()
}

#[test]
fn the_bytes_of_a_texts_tokens_are_the_text() {
    let tokenizer = super::Tokenizer::bytes();
    let text = String::from_iter((0..0x800).filter_map(char::from_u32)) + "🦀<|im_end|>";
    let tokens = tokenizer.encode(&super::Prompt::markup(&text)).unwrap();
    assert!(
        tokens
            .into_iter()
            .flat_map(|token| tokenizer.token_bytes(token))
            .eq(text.bytes())
    );
}
