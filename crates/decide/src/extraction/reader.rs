//! Makes an answer of the tokens that an extraction generates.
//!
//! The model is told to write the value or "not mentioned", and a grammar lets it write only a
//! value. So its first token shows which of the two it preferred, and the rest what the value is.

use std::borrow::Cow;
use std::sync::Arc;

use furcate_core::image::replace_marks;
use furcate_core::{Token, TokenSet, Tokenizer};

use super::digits::is_written;
use crate::answer::Answer;
use crate::bounds::Bounds;
use crate::question::{Question, ValueFormat, YES_INDEX};

/// The first token of "not mentioned".
const NOT: &str = "not";
/// Rarer ways to say that, as with a template of a user's own. They count only if the text does not
/// have them, so that "Nottingham" can be a value.
const OTHER_NOTHING_WORDS: [&str; 2] = ["Not", "null"];

// Having just read "not mentioned", a model leans towards it. So a value counts as there even if it
// is this many nats less likely. `scripts/extraction_evidence.py` measures the result.
const STRING_HEAD_START: f64 = 1.0;
/// A number or a date whose digits the text has. Any other gets no head start.
const WRITTEN_DIGITS_HEAD_START: f64 = 3.0;

/// What the model did at one position of a value.
#[derive(Debug)]
pub struct ValueStep<'a> {
    /// The token that it wrote.
    pub token: Token,
    /// That token's log-probability.
    pub log_prob: f32,
    /// The likeliest tokens, with theirs.
    pub top: &'a [(Token, f32)],
    /// The tokens that the grammar allowed.
    pub allowed: Option<&'a TokenSet>,
}

/// Follows the generation of one value.
#[derive(Clone, Debug)]
pub struct ValueReader {
    question: Question,
    text: Arc<str>,
    tokenizer: Tokenizer,
    /// How many nats likelier a value's first token was than "not mentioned".
    margin: Option<f64>,
    /// The value's share among all that the grammar allowed.
    share: f64,
    written: Vec<u8>,
    token_count: usize,
}

impl ValueReader {
    /// How many of the likeliest tokens it needs at each position.
    pub const TOP_TOKENS: usize = 20;

    /// The text that ends a box's corners.
    pub const END_OF_BOX: &str = "]";

    /// A reader before the first token.
    pub fn new(question: Question, text: Arc<str>, tokenizer: Tokenizer) -> Self {
        // A mark has digits, which are none of the text's.
        let text = match replace_marks(&text, |_| String::new()) {
            Cow::Owned(words) => words.into(),
            Cow::Borrowed(_) => text.clone(),
        };
        Self {
            question,
            text,
            tokenizer,
            margin: None,
            share: 1.0,
            written: Vec::new(),
            token_count: 0,
        }
    }

    /// The question.
    pub fn question(&self) -> &Question {
        &self.question
    }

    /// The first tokens with which a model says that `text` has no value. No value starts with one.
    pub fn nothing_tokens(tokenizer: &Tokenizer, text: &str) -> Vec<Token> {
        let others = OTHER_NOTHING_WORDS
            .into_iter()
            .filter(|&word| !text.contains(word));
        let words = others.chain([NOT]);
        words.filter_map(|word| tokenizer.token_id(word)).collect()
    }

    /// The text that ends a value.
    pub fn end_of_value(text: &str) -> &'static str {
        if text.contains('"') { "\"." } else { "\"" }
    }

    /// Takes the next token.
    pub fn push(&mut self, step: &ValueStep) {
        if self.margin.is_none() {
            self.margin = Some(self.first_margin(step));
        }
        self.token_count += 1;
        self.share *= self.share_of(step);
        self.written.extend(self.tokenizer.token_bytes(step.token));
    }

    /// Whether the answer is nothing whatever follows, so that generating can stop.
    pub fn is_surely_absent(&self) -> bool {
        let head_start = match self.question.format {
            ValueFormat::Box => return false,
            ValueFormat::String => STRING_HEAD_START,
            _ => WRITTEN_DIGITS_HEAD_START,
        };
        self.margin.is_some_and(|margin| margin + head_start <= 0.0)
    }

    /// The answer. `presence` is that of a head which was fitted on the presence check, and then
    /// decides in the model's place whether the text has the value.
    pub fn into_answer(self, presence: Option<&Answer>) -> Answer {
        if self.question.format == ValueFormat::Box {
            return self.into_box();
        }
        let value = self.value();
        let head_start = match (&value, self.question.format) {
            (_, ValueFormat::String) => STRING_HEAD_START,
            (Some(value), format) if !is_written(value, format, &self.text) => 0.0,
            _ => WRITTEN_DIGITS_HEAD_START,
        };
        let log_odds = self.margin.unwrap_or(f64::NEG_INFINITY) + head_start;
        let is_present = match presence {
            Some(presence) => presence.probabilities[YES_INDEX],
            None => 1.0 / (1.0 + (-log_odds).exp()),
        };
        // The likelier of the two answers wins, as among options.
        let mut answer = match value {
            Some(value) if is_present * self.share > 1.0 - is_present => {
                Answer::from_value(self.question, Some(value), is_present * self.share)
            }
            _ => Answer::from_value(self.question, None, 1.0 - is_present),
        };
        answer.fitted = presence.is_some();
        answer
    }

    /// No model is sure of a coordinate's last digit, so the confidence is the mean share of a token.
    fn into_box(self) -> Answer {
        let written = String::from_utf8_lossy(&self.written);
        let corners = written.split_once(Self::END_OF_BOX);
        let bounds = corners.and_then(|(corners, _)| Bounds::from_model(corners));
        let confidence = match bounds {
            Some(_) => self.share.powf(1.0 / self.token_count as f64),
            None => 0.0,
        };
        let value = bounds.map(|bounds| bounds.to_string());
        Answer::from_value(self.question, value, confidence)
    }

    fn first_margin(&self, step: &ValueStep) -> f64 {
        let nothing_tokens = Self::nothing_tokens(&self.tokenizer, &self.text);
        let mut nothing = 0.0;
        let mut value = step.log_prob;
        for &(token, log_prob) in step.top {
            if nothing_tokens.contains(&token) {
                nothing += f64::from(log_prob).exp();
            } else if self.starts_word_of_text(token) {
                // The model may spell it as the text does, and the grammar does not: "June 2".
                value = value.max(log_prob);
            }
        }
        // A token that is not listed is at most as likely as the last that is.
        let least_listed = step
            .top
            .last()
            .map_or(0.0, |&(_, log_prob)| f64::from(log_prob));
        f64::from(value) - nothing.ln().max(least_listed)
    }

    fn starts_word_of_text(&self, token: Token) -> bool {
        let start = self.tokenizer.token_bytes(token);
        let mut words = self.text.split_whitespace();
        !start.is_empty() && words.any(|word| word.as_bytes().starts_with(&start))
    }

    /// The share of the allowed tokens that spell the same as the one that was written.
    fn share_of(&self, step: &ValueStep) -> f64 {
        let chosen = self.tokenizer.token_bytes(step.token);
        let mut agreeing = f64::from(step.log_prob).exp();
        let mut disagreeing = 0.0;
        for &(token, log_prob) in step.top {
            let is_allowed = step.allowed.is_none_or(|allowed| allowed.contains(token));
            // What is likelier than the greedy choice was banned.
            if token == step.token || !is_allowed || log_prob > step.log_prob {
                continue;
            }
            let other = self.tokenizer.token_bytes(token);
            let both_end = ends_value(&other) && ends_value(&chosen);
            if both_end || other.starts_with(&chosen) || chosen.starts_with(&other) {
                agreeing += f64::from(log_prob).exp();
            } else {
                disagreeing += f64::from(log_prob).exp();
            }
        }
        agreeing / (agreeing + disagreeing).max(f64::MIN_POSITIVE)
    }

    fn value(&self) -> Option<String> {
        let written = String::from_utf8_lossy(&self.written);
        let (value, _) = written.split_once(Self::end_of_value(&self.text))?;
        let value = match self.question.format {
            // Models put a sentence's full stop inside the quotes.
            ValueFormat::String => value.trim().trim_end_matches(['.', ',', ';']).to_owned(),
            _ => value.replace(
                |sign: char| !sign.is_ascii_digit() && sign != '.' && sign != '-',
                "",
            ),
        };
        value.contains(char::is_alphanumeric).then_some(value)
    }
}

fn ends_value(spelling: &[u8]) -> bool {
    matches!(spelling, [b'"', ..] | [b'.' | b',', b'"', ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answer after a model has written `output`, one byte a token. Its first byte had the
    /// probability `first`, beside 0.8 for "not". All later ones were certain.
    fn answer(format: ValueFormat, output: &str, first: f32) -> (Option<String>, f64) {
        let tokenizer = Tokenizer::bytes();
        let question = Question::extract("q", "What?", format);
        let mut reader =
            ValueReader::new(question, "Tesco. It was $1,250.".into(), tokenizer.clone());
        // This tokenizer has no token "not", so the least likely of the listed stands for it.
        let unlisted_bound = [(0, 0.8f32.ln())];
        let tokens = tokenizer.encode(&tokenizer.text(output)).unwrap();
        for (index, token) in tokens.into_iter().enumerate() {
            reader.push(&ValueStep {
                token,
                log_prob: if index == 0 { first.ln() } else { 0.0 },
                top: if index == 0 { &unlisted_bound } else { &[] },
                allowed: None,
            });
        }
        let answer = reader.into_answer(None);
        let probability = (100.0 * answer.probability()).round();
        (answer.value, probability)
    }

    #[test]
    fn a_value_must_be_nearly_as_likely_as_nothing_and_less_so_if_its_digits_are_written() {
        let found = |value: &str, percent| (Some(value.to_owned()), percent);
        assert_eq!(
            answer(ValueFormat::String, "Tesco.\"", 0.4),
            found("Tesco", 58.0)
        );
        assert_eq!(answer(ValueFormat::String, "Tesco\"", 0.1), (None, 75.0));
        assert_eq!(
            answer(ValueFormat::Number, "$1,250\"", 0.1),
            found("1250", 72.0)
        );
        assert_eq!(answer(ValueFormat::Number, "7\"", 0.1), (None, 89.0));
    }
}
