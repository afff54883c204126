//! A Hugging Face tokenizer that never reads users' text as a control token.

use std::fmt;
use std::sync::Arc;

use furcate_forest::{Error, ErrorKind, Result, Token};
use tokenizers::normalizers::{NormalizerWrapper, Replace, Sequence};
use tokenizers::{AddedToken, DecoderWrapper};

use super::byte_vocabulary;
use super::images::{Images, check_limits, without_vision_tower};
use super::prompt::{BREAK, BREAK_START, Prompt};
use crate::image::{Image, ImageLayout, Segment, has_marks, segments};

// These name the boolean arguments of the `tokenizers` crate.
const ADD_SPECIAL_TOKENS: bool = true;
const ADD_NOTHING: bool = false;
const KEEP_SPECIAL_TOKENS: bool = false;
const WITHOUT_ADDED_TOKENS: bool = false;

/// How SentencePiece vocabularies spell a space.
const SENTENCEPIECE_SPACE: char = '\u{2581}';

/// A checkpoint's tokenizer. Clones share it.
#[derive(Clone)]
pub struct Tokenizer {
    inner: Arc<Inner>,
    images: Arc<Images>,
}

struct Inner {
    tokenizer: tokenizers::Tokenizer,
    added_tokens: Vec<String>,
    /// The added tokens that only markup may give, which are all but the ordinary words.
    control_tokens: Vec<String>,
    /// The characters that a control token or a break can start with, sorted.
    control_starts: Vec<char>,
    opening: Vec<Token>,
    closing: Vec<Token>,
}

impl Inner {
    fn from_json(json: &str) -> tokenizers::Result<Self> {
        let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
        tokenizer.with_truncation(None)?.with_padding(None);
        let added: Vec<_> = tokenizer.get_added_tokens_decoder().into_values().collect();

        // A break stops an added token from matching, and a normalizer then removes the break. So
        // every added token must be matched before the text is normalized.
        let matched_late = added.iter().filter(|token| token.normalized);
        tokenizer.add_tokens(matched_late.map(|token| token.clone().normalized(false)))?;
        let mut normalizers: Vec<NormalizerWrapper> = vec![Replace::new(BREAK, "")?.into()];
        normalizers.extend(tokenizer.get_normalizer().cloned());
        tokenizer.with_normalizer(Some(Sequence::new(normalizers)))?;

        let mut control_tokens = Vec::new();
        let mut control_starts = vec![BREAK_START];
        for token in added.iter().filter(|token| !is_ordinary_word(token)) {
            control_tokens.push(token.content.clone());
            control_starts.extend(token.content.chars().next());
        }
        control_starts.sort_unstable();
        control_starts.dedup();

        let (opening, closing) = tokens_around_text(&tokenizer)?;
        Ok(Self {
            opening,
            closing,
            tokenizer,
            added_tokens: added.into_iter().map(|token| token.content).collect(),
            control_tokens,
            control_starts,
        })
    }

    /// Whether a break must follow `first`, which is the first character of `text`.
    fn needs_break(&self, first: char, text: &str) -> bool {
        if self.control_starts.binary_search(&first).is_err() {
            return false;
        }
        // A text may end with the first part of a token, and the next text supply the rest. That
        // does not count for letters, with which almost every text would end in such a part.
        let may_be_completed = !first.is_alphanumeric();
        let starts_here = |token: &String| {
            text.starts_with(token) || (may_be_completed && token.starts_with(text))
        };
        first == BREAK_START || self.control_tokens.iter().any(starts_here)
    }
}

impl Tokenizer {
    /// Reads the contents of a `tokenizer.json`. Its truncation and padding are ignored.
    pub fn from_json(json: &str) -> Result<Self> {
        let inner = Inner::from_json(json).map_err(|error| {
            let message = format!("the tokenizer cannot be read: {error}");
            Error::new(ErrorKind::Checkpoint, message).with_source(error)
        })?;
        Ok(Self {
            inner: Arc::new(inner),
            images: Arc::new(without_vision_tower()),
        })
    }

    /// The same tokenizer, with how its model's images are laid out, or why it reads none.
    #[doc(hidden)]
    #[must_use]
    pub fn with_images(&self, layout: Result<Arc<dyn ImageLayout>>) -> Self {
        Self {
            inner: self.inner.clone(),
            images: Arc::new(layout),
        }
    }

    /// How its model's images are laid out. The error says why it reads none.
    #[doc(hidden)]
    pub fn image_layout(&self) -> Result<&dyn ImageLayout> {
        self.images.as_deref().map_err(Error::clone)
    }

    /// The most tokens that one image becomes, if its model reads images.
    #[doc(hidden)]
    pub fn image_token_limit(&self) -> Option<usize> {
        Some(self.image_layout().ok()?.max_tokens())
    }

    /// A built-in tokenizer for models without one: a token for each byte, the labels `AA` to `ZZ`,
    /// `Yes`, `No`, and ChatML's three special tokens. Its ids are below 1,024.
    pub fn bytes() -> Self {
        Self::from_json(&byte_vocabulary::json()).expect("the built-in vocabulary is well formed")
    }

    /// Users' text as a prompt: no control token, such as `<|im_end|>`, is matched in it.
    pub fn text(&self, text: &str) -> Prompt {
        let mut protected = String::with_capacity(text.len());
        for (offset, character) in text.char_indices() {
            protected.push(character);
            if self.inner.needs_break(character, &text[offset..]) {
                protected.push_str(BREAK);
            }
        }
        Prompt(protected)
    }

    /// The tokens of `prompt`, with nothing added before or after.
    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<Token>> {
        if has_marks(&prompt.0) {
            return self.encode_with_images(prompt);
        }
        self.encode_words(&prompt.0)
    }

    fn encode_with_images(&self, prompt: &Prompt) -> Result<Vec<Token>> {
        let layout = self.image_layout()?;
        check_limits(prompt)?;
        let mut tokens = Vec::new();
        let mut image_number = 0;
        for segment in segments(&prompt.0) {
            match segment {
                Segment::Text(text) => tokens.extend(self.encode_words(text)?),
                Segment::Image { digest, salt } => {
                    image_number += 1;
                    let image = Image::with_digest(&digest)?;
                    let named = |error: Error| match image.path() {
                        Some(path) => error.at(path.display()),
                        None => error.at(format_args!("image {image_number}")),
                    };
                    tokens.extend(layout.tokens(&image, salt, self).map_err(named)?);
                }
            }
        }
        Ok(tokens)
    }

    /// The tokens of a part of a prompt that has no image.
    fn encode_words(&self, part: &str) -> Result<Vec<Token>> {
        let encoding = self.inner.tokenizer.encode_fast(part, ADD_NOTHING);
        Ok(encoding.map_err(tokenizer_error)?.get_ids().to_vec())
    }

    /// Whether `text` surely has more than `max_tokens` tokens. It stops reading as soon as that is
    /// so, and does not read a text that is quick to tokenize whole.
    pub fn is_far_longer(&self, mut text: &str, max_tokens: usize) -> bool {
        const SLICE_BYTES: usize = 16 << 10;
        /// Ordinary text has about half as many.
        const GENEROUS_BYTES_PER_TOKEN: usize = 8;
        /// Cutting the text into slices adds fewer tokens than this to each.
        const SLACK_TOKENS: usize = 64;

        let plausible_bytes = max_tokens.saturating_mul(GENEROUS_BYTES_PER_TOKEN);
        if text.len() <= plausible_bytes.saturating_add(SLICE_BYTES) {
            return false;
        }
        let mut token_count = 0;
        while token_count <= max_tokens && !text.is_empty() {
            let (slice, rest) = text.split_at(text.floor_char_boundary(SLICE_BYTES));
            if let Ok(tokens) = self.encode_words(&Prompt::markup(slice).0) {
                token_count += tokens.len().saturating_sub(SLACK_TOKENS);
            }
            text = rest;
        }
        token_count > max_tokens
    }

    /// The text of `tokens`, added ones included. An id without a token gives nothing.
    pub fn decode(&self, tokens: &[Token]) -> Result<String> {
        let text = self.inner.tokenizer.decode(tokens, KEEP_SPECIAL_TOKENS);
        text.map_err(tokenizer_error)
    }

    /// The tokens that go before a prompt that no chat template made, such as BOS. Qwen has none.
    pub fn opening(&self) -> &[Token] {
        &self.inner.opening
    }

    /// The tokens that it appends to a text. Only embedding uses them: generation goes on instead.
    pub fn closing(&self) -> &[Token] {
        &self.inner.closing
    }

    /// The id of a token, by its spelling in the vocabulary.
    pub fn token_id(&self, token: &str) -> Option<Token> {
        self.inner.tokenizer.token_to_id(token)
    }

    /// A token's spelling in the vocabulary.
    pub fn spelling(&self, token: Token) -> Option<String> {
        self.inner.tokenizer.id_to_token(token)
    }

    /// A token's own bytes, which may be part of a character. An id without a token has none.
    pub fn token_bytes(&self, token: Token) -> Vec<u8> {
        let spelling = self.spelling(token).unwrap_or_default();
        if self.is_added(token) {
            spelling.into_bytes()
        } else if let Some(DecoderWrapper::ByteLevel(_)) = self.inner.tokenizer.get_decoder() {
            byte_vocabulary::bytes_of(&spelling)
        } else if let Some(byte) = fallback_byte(&spelling) {
            vec![byte]
        } else {
            spelling.replace(SENTENCEPIECE_SPACE, " ").into_bytes()
        }
    }

    /// Whether a token is an added one, such as `<|im_end|>`, `<think>` or a fine-tune's own word.
    pub fn is_added(&self, token: Token) -> bool {
        self.added_token(token).is_some()
    }

    /// Whether a token is an added one that no user's text gives, such as `<|im_end|>` or
    /// `<think>`.
    #[doc(hidden)]
    pub fn is_control(&self, token: Token) -> bool {
        self.added_token(token)
            .is_some_and(|token| !is_ordinary_word(token))
    }

    fn added_token(&self, token: Token) -> Option<&AddedToken> {
        let vocabulary = self.inner.tokenizer.get_added_vocabulary();
        vocabulary.get_added_tokens_decoder().get(&token)
    }

    /// How many tokens it has. A model may have more logits than that.
    pub fn vocab_size(&self) -> usize {
        let mut size = self.inner.tokenizer.get_vocab_size(WITHOUT_ADDED_TOKENS);
        for token in &self.inner.added_tokens {
            if let Some(id) = self.token_id(token) {
                size = size.max(id as usize + 1);
            }
        }
        size
    }

    /// `markup` without an end that more text could turn into an added token.
    #[doc(hidden)]
    pub fn without_partial_added_token<'a>(&self, markup: &'a str) -> &'a str {
        let added_tokens = &self.inner.added_tokens;
        let longest = added_tokens.iter().map(String::len).max().unwrap_or(0);
        for start in markup.len().saturating_sub(longest)..markup.len() {
            if let Some((before, end)) = markup.split_at_checked(start)
                && added_tokens.iter().any(|token| token.starts_with(end))
            {
                return before;
            }
        }
        markup
    }

    pub(super) fn encode_with_offsets(&self, prompt: &Prompt) -> Result<tokenizers::Encoding> {
        let encoding = self.inner.tokenizer.encode(prompt.0.as_str(), ADD_NOTHING);
        encoding.map_err(tokenizer_error)
    }
}

/// The special tokens that the tokenizer puts before a text, and those that it puts after.
fn tokens_around_text(
    tokenizer: &tokenizers::Tokenizer,
) -> tokenizers::Result<(Vec<Token>, Vec<Token>)> {
    let sample = tokenizer.encode("a", ADD_SPECIAL_TOKENS)?;
    let ids = sample.get_ids();
    let mask = sample.get_special_tokens_mask();
    let is_text = |&special: &u32| special == 0;
    let text_start = mask.iter().position(is_text).unwrap_or(ids.len());
    let text_end = mask
        .iter()
        .rposition(is_text)
        .map_or(ids.len(), |last| last + 1);
    Ok((ids[..text_start].to_vec(), ids[text_end..].to_vec()))
}

/// The byte that a SentencePiece token such as `<0x0A>` stands for.
fn fallback_byte(spelling: &str) -> Option<u8> {
    let digits = spelling.strip_prefix("<0x")?.strip_suffix('>')?;
    u8::from_str_radix(digits, 16).ok()
}

/// A fine-tune adds words such as `remdesivir` to be read in text. `<think>` is not marked as
/// special either, so the spelling has to tell them apart.
fn is_ordinary_word(token: &AddedToken) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || c.is_whitespace() || "-_'.".contains(c);
    !token.special && token.content.chars().all(is_plain)
}

fn tokenizer_error(error: tokenizers::Error) -> Error {
    let message = format!("the tokenizer failed: {error}");
    Error::new(ErrorKind::Checkpoint, message).with_source(error)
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

    #[test]
    fn the_bytes_of_a_texts_tokens_are_the_text() {
        let tokenizer = Tokenizer::bytes();
        let mut text: String = (0..0x800).filter_map(char::from_u32).collect();
        text.push_str("🦀<|im_end|>");
        let mut bytes = Vec::new();
        for token in tokenizer.encode(&Prompt::markup(&text)).unwrap() {
            bytes.extend(tokenizer.token_bytes(token));
        }
        assert_eq!(bytes, text.as_bytes());
    }
}
