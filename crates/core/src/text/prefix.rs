//! Tokenizes a prefix that several prompts share only once.

use furcate_forest::{Result, Token};
use tokenizers::Encoding;

use super::prompt::Prompt;
use super::tokenizer::Tokenizer;
use crate::image::{Segment, has_marks, segments};

/// How many tokens must follow a cut. The pre-tokenizer's patterns look no further ahead than
/// that: the longest case is a contraction such as `'ll`.
const LOOKAHEAD_TOKENS: usize = 4;

/// The start of several prompts, tokenized once.
///
/// `settled` followed by [`finish`](Self::finish) equals the tokens of the whole prompt, whatever
/// it goes on with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TokenPrefix {
    /// The tokens that nothing after the prefix can change.
    pub settled: Vec<Token>,
    /// The rest of the prefix, a word or two.
    pub rest: Prompt,
}

impl TokenPrefix {
    /// Tokenizes `prefix` up to the last place where the tokenizer is sure to cut.
    pub fn new(tokenizer: &Tokenizer, prefix: &Prompt) -> Result<Self> {
        if !has_marks(&prefix.0) {
            return Self::of_words(tokenizer, prefix);
        }
        // The tokenizer always cuts at the end of an image.
        let last_words = match segments(&prefix.0).last() {
            Some(Segment::Text(words)) => words,
            _ => "",
        };
        let through_last_image = &prefix.0[..prefix.0.len() - last_words.len()];
        let mut settled = tokenizer.encode(&Prompt(through_last_image.to_owned()))?;
        let after = Self::of_words(tokenizer, &Prompt(last_words.to_owned()))?;
        settled.extend(after.settled);
        Ok(Self { settled, ..after })
    }

    fn of_words(tokenizer: &Tokenizer, prefix: &Prompt) -> Result<Self> {
        let encoding = tokenizer.encode_with_offsets(prefix)?;
        if let Some((token_count, rest)) = last_sure_cut(tokenizer, prefix, &encoding) {
            let (settled, rest_tokens) = encoding.get_ids().split_at(token_count);
            // This fails for a tokenizer that treats the start of its input specially.
            if tokenizer.encode(&rest)? == rest_tokens {
                let settled = settled.to_vec();
                return Ok(Self { settled, rest });
            }
        }
        Ok(Self {
            settled: Vec::new(),
            rest: prefix.clone(),
        })
    }

    /// The tokens after `settled`, when the prefix goes on with `ending`.
    pub fn finish(&self, tokenizer: &Tokenizer, ending: &Prompt) -> Result<Vec<Token>> {
        tokenizer.encode(&self.rest.join(ending))
    }
}

/// The last word boundary that no continuation can move: the number of tokens before it, and the
/// text after it.
fn last_sure_cut(
    tokenizer: &Tokenizer,
    prefix: &Prompt,
    encoding: &Encoding,
) -> Option<(usize, Prompt)> {
    let words = encoding.get_word_ids();
    // An added token may span several words, and what follows could complete one.
    let max_bytes = tokenizer.without_partial_added_token(&prefix.0).len();
    let max_tokens = encoding.len().saturating_sub(LOOKAHEAD_TOKENS);
    for token_count in (1..=max_tokens).rev() {
        let (_, end_byte) = encoding.get_offsets()[token_count - 1];
        let Some((before, rest)) = prefix.0.split_at_checked(end_byte) else {
            continue;
        };
        let ends_word = words[token_count - 1] != words[token_count];
        // How a run of white space is split depends on what follows it, however far away.
        if ends_word && !before.ends_with(char::is_whitespace) && before.len() <= max_bytes {
            return Some((token_count, Prompt(rest.to_owned())));
        }
    }
    None
}
