//! Log-probabilities, as each route lists them.

use furcate_core::{Piece, Token, Tokenizer};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum LogProbs {
    /// Each list has one entry for each position.
    Completion {
        tokens: Vec<String>,
        token_logprobs: Vec<Option<f64>>,
        /// From a token's text to its log-probability, likeliest first.
        top_logprobs: Vec<Option<Map<String, Value>>>,
        text_offset: Vec<usize>,
    },
    Chat {
        content: Vec<ChatPosition>,
    },
}

#[derive(Serialize)]
pub(super) struct ChatPosition {
    #[serde(flatten)]
    chosen: ChatToken,
    top_logprobs: Vec<ChatToken>,
}

#[derive(Serialize)]
struct ChatToken {
    token: String,
    logprob: Option<f64>,
    bytes: Vec<u8>,
}

/// A token of the text, and the likeliest ones in its place.
pub(super) struct Position<'a> {
    token: Token,
    /// A prompt's first token has none.
    log_prob: Option<f32>,
    top: &'a [(Token, f32)],
}

/// The positions of `prompt`, whose predictions the piece has, and then those of the piece.
pub(super) fn positions<'a>(prompt: &[Token], piece: &'a Piece) -> Vec<Position<'a>> {
    let mut positions = Vec::new();
    if let Some((&first, rest)) = prompt.split_first() {
        positions.push(Position {
            token: first,
            log_prob: None,
            top: &[],
        });
        for (&token, prediction) in rest.iter().zip(&piece.predictions.prompt) {
            positions.push(Position {
                token,
                log_prob: Some(prediction.log_prob),
                top: &prediction.top,
            });
        }
    }
    for (index, (&token, &log_prob)) in piece.tokens.iter().zip(&piece.log_probs).enumerate() {
        let prediction = piece.predictions.output.get(index);
        positions.push(Position {
            token,
            log_prob: Some(log_prob),
            top: prediction.map_or(&[], |prediction| &prediction.top),
        });
    }
    positions
}

impl LogProbs {
    pub fn of_completion(
        tokenizer: &Tokenizer,
        positions: &[Position],
        offset: &mut TextOffset,
    ) -> Self {
        let mut tokens = Vec::new();
        let mut token_logprobs = Vec::new();
        let mut top_logprobs = Vec::new();
        let mut text_offset = Vec::new();
        for position in positions {
            tokens.push(text_of(tokenizer, position.token));
            token_logprobs.push(position.log_prob.map(f64::from));
            top_logprobs.push(top_by_text(tokenizer, position));
            text_offset.push(offset.advance(&tokenizer.token_bytes(position.token)));
        }
        Self::Completion {
            tokens,
            token_logprobs,
            top_logprobs,
            text_offset,
        }
    }

    pub fn of_chat(tokenizer: &Tokenizer, positions: &[Position]) -> Self {
        let entry = |token: Token, log_prob: Option<f32>| ChatToken {
            token: text_of(tokenizer, token),
            logprob: log_prob.map(f64::from),
            bytes: tokenizer.token_bytes(token),
        };
        let mut content = Vec::new();
        for position in positions {
            let top = position.top.iter();
            content.push(ChatPosition {
                chosen: entry(position.token, position.log_prob),
                top_logprobs: top
                    .map(|&(token, log_prob)| entry(token, Some(log_prob)))
                    .collect(),
            });
        }
        Self::Chat { content }
    }
}

/// The likeliest tokens and the chosen one. `None` for a prompt's first token.
fn top_by_text(tokenizer: &Tokenizer, position: &Position) -> Option<Map<String, Value>> {
    let chosen = (position.token, position.log_prob?);
    let mut by_text = Map::new();
    for &(token, log_prob) in position.top.iter().chain([&chosen]) {
        // Parts of characters all have the same text. The likeliest comes first, and keeps the key.
        let text = text_of(tokenizer, token);
        by_text.entry(text).or_insert(log_prob.into());
    }
    Some(by_text)
}

fn text_of(tokenizer: &Tokenizer, token: Token) -> String {
    tokenizer.decode(&[token]).unwrap_or_default()
}

/// Counts the characters of a text whose tokens may cut them.
#[derive(Clone, Default)]
pub(super) struct TextOffset {
    characters: usize,
    /// The start of a character that is not whole yet.
    pending: Vec<u8>,
}

impl TextOffset {
    /// Adds a token's bytes, and returns the index of the character in which they begin.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        // Pending bytes that this token does not continue become one replacement character.
        let abandons_pending =
            !self.pending.is_empty() && bytes.first().is_some_and(|&byte| !is_continuation(byte));
        let start = self.characters + usize::from(abandons_pending);

        self.pending.extend(bytes);
        let finished_length = self.pending.len() - unfinished_length(&self.pending);
        let finished = self.pending.drain(..finished_length);
        self.characters += String::from_utf8_lossy(finished.as_slice()).chars().count();
        start
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}

/// How many of the last bytes start a character that further bytes could finish.
fn unfinished_length(bytes: &[u8]) -> usize {
    let Some(last_chunk) = bytes.utf8_chunks().last() else {
        return 0;
    };
    let tail = last_chunk.invalid();
    match str::from_utf8(tail) {
        Err(error) if error.error_len().is_none() => tail.len(),
        _ => 0,
    }
}

#[test]
fn a_token_lies_at_the_character_in_which_it_begins() {
    let mut offset = TextOffset::default();
    let tokens: [&[u8]; 7] = [
        b"a\xf0\x9f",
        b"\xa6",
        b"\x80b",
        b"\xc3",
        b"c",
        b"\xff",
        b"d",
    ];
    let offsets = tokens.map(|bytes| offset.advance(bytes));
    assert_eq!(offsets, [0, 1, 1, 3, 4, 5, 6]);
}
