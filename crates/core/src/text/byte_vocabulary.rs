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

    let special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"].into_iter().zip(tokens.len()..);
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
