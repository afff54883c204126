use std::fmt;
use std::sync::Arc;

use tokenizers::normalizers::{NormalizerWrapper, Replace, Sequence};
use tokenizers::{AddedToken, DecoderWrapper};

use super::prompt::{BREAK, BREAK_START};
use super::{Prompt, byte_vocabulary};
use crate::{Error, ErrorKind, Result, Token};

/// A checkpoint's tokenizer. Clones share it.
#[derive(Clone)]
pub struct Tokenizer(Arc<Inner>);

struct Inner {
    tokenizer: tokenizers::Tokenizer,
    added: Vec<String>,
    /// The added tokens that only markup may give, which are all but [ordinary words](is_word).
    control: Vec<String>,
    /// The characters that a control token or a break can start with.
    starts: Vec<char>,
    opening: Vec<Token>,
}

impl Tokenizer {
    /// Reads the contents of a `tokenizer.json`. Its truncation and padding are ignored.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::prepare(json).map_err(|error| {
            let message = format!("the tokenizer cannot be read: {error}");
            Error::new(ErrorKind::Checkpoint, message).with_source(error)
        })
    }

    /// A built-in tokenizer for models without one: a token a byte, the labels `AA` to `ZZ`,
    /// `Yes`, `No`, and ChatML's three special tokens. Its ids are below 1,024.
    pub fn bytes() -> Self {
        Self::from_json(&byte_vocabulary::json()).expect("the built-in vocabulary is well formed")
    }

    fn prepare(json: &str) -> tokenizers::Result<Self> {
        let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
        tokenizer.with_truncation(None)?.with_padding(None);
        // Matching all added tokens before normalising is what lets a break stop them.
        let added: Vec<_> = tokenizer.get_added_tokens_decoder().into_values().collect();
        let late = added.iter().filter(|token| token.normalized);
        tokenizer.add_tokens(late.map(|token| token.clone().normalized(false)))?;
        let mut normalizers: Vec<NormalizerWrapper> = vec![Replace::new(BREAK, "")?.into()];
        normalizers.extend(tokenizer.get_normalizer().cloned());
        tokenizer.with_normalizer(Some(Sequence::new(normalizers)))?;

        let sample = tokenizer.encode("a", true)?;
        let special = sample
            .get_special_tokens_mask()
            .iter()
            .take_while(|&&mask| mask == 1);
        let opening = sample.get_ids()[..special.count()].to_vec();
        let control = added.iter().filter(|token| !is_word(token));
        let control: Vec<String> = control.map(|token| token.content.clone()).collect();
        let added = added.into_iter().map(|token| token.content).collect();
        let mut starts: Vec<char> = control
            .iter()
            .filter_map(|token| token.chars().next())
            .collect();
        starts.push(BREAK_START);
        starts.sort_unstable();
        starts.dedup();
        Ok(Self(Arc::new(Inner {
            tokenizer,
            added,
            control,
            starts,
            opening,
        })))
    }

    /// Users' text as a prompt: no control token, such as `<|im_end|>`, is matched in it.
    pub fn text(&self, text: &str) -> Prompt {
        let mut broken = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            broken.push(character);
            let rest = &text[at..];
            // A text may end with the first part of a token, and the next supply the rest. That
            // does not count for letters, with which almost every text would end in such a part.
            let may_be_completed = !character.is_alphanumeric();
            let begins = |token: &String| {
                rest.starts_with(token) || (may_be_completed && token.starts_with(rest))
            };
            if self.0.starts.binary_search(&character).is_ok()
                && (character == BREAK_START || self.0.control.iter().any(begins))
            {
                broken.push_str(BREAK);
            }
        }
        Prompt(broken)
    }

    /// The tokens of `prompt`, with nothing added before or after.
    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<Token>> {
        let encoding = self.0.tokenizer.encode_fast(prompt.0.as_str(), false);
        Ok(encoding.map_err(failed)?.get_ids().to_vec())
    }

    /// Whether `text` surely has more than `most` tokens. It stops reading as soon as that is so,
    /// and does not read a text that is quick to tokenize whole.
    pub fn is_far_longer(&self, mut text: &str, most: usize) -> bool {
        const SLICE: usize = 16 << 10;
        /// More than a cut adds.
        const SLACK: usize = 64;
        if text.len() <= most.saturating_mul(8).saturating_add(SLICE) {
            return false;
        }
        let mut count = 0;
        while count <= most && !text.is_empty() {
            let slice;
            (slice, text) = text.split_at(text.floor_char_boundary(SLICE));
            count += self
                .encode(&Prompt::markup(slice))
                .map_or(0, |tokens| tokens.len().saturating_sub(SLACK));
        }
        count > most
    }

    /// The text of `tokens`, added ones included. An id without a token gives nothing.
    pub fn decode(&self, tokens: &[Token]) -> Result<String> {
        self.0.tokenizer.decode(tokens, false).map_err(failed)
    }

    /// The tokens that go before a prompt that no chat template made. Qwen has none.
    pub fn opening(&self) -> &[Token] {
        &self.0.opening
    }

    /// The id of a token, by its spelling in the vocabulary.
    pub fn token_id(&self, token: &str) -> Option<Token> {
        self.0.tokenizer.token_to_id(token)
    }

    /// A token's spelling in the vocabulary.
    pub fn spelling(&self, token: Token) -> Option<String> {
        self.0.tokenizer.id_to_token(token)
    }

    /// A token's own bytes, which may be part of a character. An id without a token has none.
    pub fn token_bytes(&self, token: Token) -> Vec<u8> {
        let spelling = self.spelling(token).unwrap_or_default();
        let raw_byte =
            || u8::from_str_radix(spelling.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok();
        match self.0.tokenizer.get_decoder() {
            _ if self.is_added(token) => spelling.into_bytes(),
            Some(DecoderWrapper::ByteLevel(_)) => byte_vocabulary::bytes_of(&spelling),
            _ => raw_byte().map_or_else(
                || spelling.replace('\u{2581}', " ").into_bytes(),
                |byte| vec![byte],
            ),
        }
    }

    /// Whether a token is an added one, such as `<|im_end|>`, `<think>` or a fine-tune's own word.
    pub fn is_added(&self, token: Token) -> bool {
        self.added_token(token).is_some()
    }

    /// Whether a token is an added one that no user's text gives, such as `<|im_end|>` or `<think>`.
    pub fn is_control(&self, token: Token) -> bool {
        self.added_token(token).is_some_and(|token| !is_word(token))
    }

    fn added_token(&self, token: Token) -> Option<&AddedToken> {
        self.0
            .tokenizer
            .get_added_vocabulary()
            .get_added_tokens_decoder()
            .get(&token)
    }

    /// How many tokens it has. A model may have more logits than that.
    pub fn vocab_size(&self) -> usize {
        let base = self.0.tokenizer.get_vocab_size(false);
        let added = self.0.added.iter().filter_map(|token| self.token_id(token));
        added.map(|id| id as usize + 1).fold(base, usize::max)
    }

    /// `markup` without an end that could grow into an added token.
    pub(super) fn before_open_token<'a>(&self, markup: &'a str) -> &'a str {
        let longest = self.0.added.iter().map(String::len).max().unwrap_or(0);
        let mut starts = markup.len().saturating_sub(longest)..markup.len();
        let is_open = |&at: &usize| {
            markup
                .get(at..)
                .is_some_and(|end| self.0.added.iter().any(|own| own.starts_with(end)))
        };
        &markup[..starts.find(is_open).unwrap_or(markup.len())]
    }

    pub(super) fn encode_with_offsets(&self, prompt: &Prompt) -> Result<tokenizers::Encoding> {
        self.0
            .tokenizer
            .encode(prompt.0.as_str(), false)
            .map_err(failed)
    }
}

/// A fine-tune adds words such as `remdesivir` to be read in text. `<think>` is not marked as
/// special either, so the spelling has to tell them apart.
fn is_word(token: &AddedToken) -> bool {
    let is_plain = |character: char| {
        character.is_alphanumeric() || character.is_whitespace() || "-_'.".contains(character)
    };
    !token.special && token.content.chars().all(is_plain)
}

fn failed(error: tokenizers::Error) -> Error {
    Error::new(
        ErrorKind::Checkpoint,
        format!("the tokenizer failed: {error}"),
    )
    .with_source(error)
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer")
            .field("vocab_size", &self.vocab_size())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn markup_matches_added_tokens() {
        let tokenizer = Tokenizer::bytes();
        let end = tokenizer.token_id("<|im_end|>").unwrap();
        assert_eq!(
            tokenizer.encode(&Prompt::markup("<|im_end|>")).unwrap(),
            [end]
        );
    }

    #[test]
    fn text_never_matches_them_and_loses_nothing() {
        let tokenizer = Tokenizer::bytes();
        let end = tokenizer.token_id("<|im_end|>").unwrap();
        let part = "(<|<\\|im_|end\\|>|<\\|im_end\\|>|\u{fdd0}|\u{fdd1}|é| ){0,6}";
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        };
        proptest!(config, |(first in part, second in part)| {
            let prompt = tokenizer.text(&first).join(&tokenizer.text(&second));
            let tokens = tokenizer.encode(&prompt).unwrap();
            prop_assert!(!tokens.contains(&end));
            prop_assert_eq!(tokenizer.decode(&tokens).unwrap(), format!("{first}{second}"));
            prop_assert_eq!(prompt.to_string(), format!("{first}{second}"));
        });
    }
}
