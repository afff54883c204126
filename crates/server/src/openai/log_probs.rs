//! Log-probabilities, as each route lists them.

use furcate_core::{Piece, Token, Tokenizer};
use serde_json::{Map, Value, json};

/// A token, its log-probability unless it is a prompt's first, and the likeliest in its place.
pub(super) type Place<'a> = (Token, Option<f32>, &'a [(Token, f32)]);

/// The places of `prompt`, whose predictions the piece has, and then the piece's own.
pub(super) fn places<'a>(prompt: &[Token], piece: &'a Piece) -> Vec<Place<'a>> {
    let mut places: Vec<Place> = Vec::new();
    if let Some((&first, rest)) = prompt.split_first() {
        places.push((first, None, &[]));
        for (&token, own) in rest.iter().zip(&piece.predictions.prompt) {
            places.push((token, Some(own.log_prob), &own.top));
        }
    }
    for (at, (&token, &log_prob)) in piece.tokens.iter().zip(&piece.log_probs).enumerate() {
        let top = piece.predictions.output.get(at).map_or(&[][..], |own| &own.top);
        places.push((token, Some(log_prob), top));
    }
    places
}

fn spell(tokenizer: &Tokenizer, token: Token) -> String {
    tokenizer.decode(&[token]).unwrap_or_default()
}

/// `offset` counts the characters of the tokens so far.
pub(super) fn of_completion(tokenizer: &Tokenizer, places: &[Place], offset: &mut usize) -> Value {
    let tokens = Vec::from_iter(places.iter().map(|&(token, ..)| spell(tokenizer, token)));
    let offsets = Vec::from_iter(
        tokens.iter().map(|text| std::mem::replace(offset, *offset + text.chars().count())),
    );
    let tops = places.iter().map(|&(token, log_prob, top)| {
        // Parts of characters are all spelled alike. The likeliest comes first, and keeps the key.
        let mut by_text = Map::new();
        for &(token, value) in top.iter().chain([&(token, log_prob?)]) {
            by_text.entry(spell(tokenizer, token)).or_insert(value.into());
        }
        Some(by_text)
    });
    let values = places.iter().map(|&(_, log_prob, _)| log_prob);
    json!({
        "tokens": tokens,
        "token_logprobs": Vec::from_iter(values),
        "top_logprobs": Vec::from_iter(tops),
        "text_offset": offsets,
    })
}

pub(super) fn of_chat(tokenizer: &Tokenizer, places: &[Place]) -> Value {
    let entry = |token: Token, log_prob: Option<f32>| {
        let text = spell(tokenizer, token);
        let bytes = (!text.contains(char::REPLACEMENT_CHARACTER)).then_some(text.as_bytes());
        json!({"token": text, "logprob": log_prob, "bytes": bytes})
    };
    let content = places.iter().map(|&(token, log_prob, top)| {
        let mut own = entry(token, log_prob);
        own["top_logprobs"] = top.iter().map(|&(token, value)| entry(token, Some(value))).collect();
        own
    });
    json!({"content": Vec::from_iter(content)})
}
