//! Token ids, and sets of them.

use std::sync::Arc;

/// A token id.
pub type Token = u32;

/// The ids from this one on stand for images, and lie outside every vocabulary.
#[doc(hidden)]
pub const FIRST_IMAGE_TOKEN: Token = 1 << 31;

/// The length of the common prefix of two sequences.
pub fn common_length(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

const WORD_BITS: usize = u32::BITS as usize;

/// A set of tokens, as a bit mask. Clones share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenSet(Arc<[u32]>);

impl TokenSet {
    /// Bit `n % 32` of word `n / 32` stands for the token `n`.
    pub fn from_words(words: impl Into<Arc<[u32]>>) -> Self {
        Self(words.into())
    }

    /// What [`from_words`](Self::from_words) takes.
    pub fn words(&self) -> &[u32] {
        &self.0
    }

    /// Whether it has `token`.
    pub fn contains(&self, token: Token) -> bool {
        let token = token as usize;
        has_bit(self.word(token / WORD_BITS), token % WORD_BITS)
    }

    /// Its token, if it has just one.
    pub fn only(&self) -> Option<Token> {
        let mut nonzero_words = self.0.iter().enumerate().filter(|(_, word)| **word != 0);
        let (index, word) = nonzero_words.next()?;
        if !word.is_power_of_two() || nonzero_words.next().is_some() {
            return None;
        }
        Some((index * WORD_BITS) as Token + word.trailing_zeros())
    }

    /// Sets the logits of all other tokens to minus infinity. `logits` starts at `first_token`,
    /// which is a multiple of 32.
    pub(crate) fn mask(&self, first_token: Token, logits: &mut [f32]) {
        let first_word = first_token as usize / WORD_BITS;
        for (logits, index) in logits.chunks_mut(WORD_BITS).zip(first_word..) {
            let word = self.word(index);
            for (bit, logit) in logits.iter_mut().enumerate() {
                // Storing in both cases lets the compiler use a vector select.
                *logit = if has_bit(word, bit) {
                    *logit
                } else {
                    f32::NEG_INFINITY
                };
            }
        }
    }

    /// Tokens past the end of the mask are not in the set.
    fn word(&self, index: usize) -> u32 {
        self.0.get(index).copied().unwrap_or(0)
    }
}

fn has_bit(word: u32, bit: usize) -> bool {
    (word >> bit) & 1 == 1
}
