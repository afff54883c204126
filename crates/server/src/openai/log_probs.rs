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
        let top = piece
            .predictions
            .output
            .get(at)
            .map_or(&[][..], |own| &own.top);
        places.push((token, Some(log_prob), top));
    }
    places
}

fn spell(tokenizer: &Tokenizer, token: Token) -> String {
    tokenizer.decode(&[token]).unwrap_or_default()
}

/// Counts the characters of a text whose tokens may cut them.
#[derive(Clone, Default)]
pub(super) struct Offset {
    characters: usize,
    /// The start of a character that is not whole yet.
    pending: Vec<u8>,
}

impl Offset {
    /// Returns the place of the character in which `bytes` begin.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        let is_broken_off =
            !self.pending.is_empty() && bytes.first().is_some_and(|byte| byte & 0xc0 != 0x80);
        let start = self.characters + usize::from(is_broken_off);
        self.pending.extend(bytes);
        let last = self
            .pending
            .utf8_chunks()
            .last()
            .map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let whole = self.pending.len() - if may_go_on { last.len() } else { 0 };
        self.characters += String::from_utf8_lossy(self.pending.drain(..whole).as_slice())
            .chars()
            .count();
        start
    }
}

pub(super) fn of_completion(tokenizer: &Tokenizer, places: &[Place], offset: &mut Offset) -> Value {
    let tokens = Vec::from_iter(places.iter().map(|&(token, ..)| spell(tokenizer, token)));
    let offsets = Vec::from_iter(
        places
            .iter()
            .map(|&(token, ..)| offset.advance(&tokenizer.token_bytes(token))),
    );
    let tops = places.iter().map(|&(token, log_prob, top)| {
        // Parts of characters are all spelled alike. The likeliest comes first, and keeps the key.
        let mut by_text = Map::new();
        for &(token, value) in top.iter().chain([&(token, log_prob?)]) {
            by_text
                .entry(spell(tokenizer, token))
                .or_insert(value.into());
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
    let entry = |token: Token, log_prob: Option<f32>| json!({"token": spell(tokenizer, token), "logprob": log_prob, "bytes": tokenizer.token_bytes(token)});
    let content = places.iter().map(|&(token, log_prob, top)| {
        let mut own = entry(token, log_prob);
        own["top_logprobs"] = top
            .iter()
            .map(|&(token, value)| entry(token, Some(value)))
            .collect();
        own
    });
    json!({"content": Vec::from_iter(content)})
}

#[test]
fn a_token_lies_at_the_character_in_which_it_begins() {
    let mut offset = Offset::default();
    let tokens: [&[u8]; 7] = [
        b"a\xf0\x9f",
        b"\xa6",
        b"\x80b",
        b"\xc3",
        b"c",
        b"\xff",
        b"d",
    ];
    assert_eq!(
        tokens.map(|bytes| offset.advance(bytes)),
        [0, 1, 1, 3, 4, 5, 6]
    );
}
