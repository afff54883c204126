use super::{Prompt, Tokenizer};
use crate::{Result, Token};

/// How many tokens must follow a cut. Split patterns look no further ahead than that: the
/// longest case is a contraction such as `'ll`.
const LOOKAHEAD: usize = 4;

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
        let encoding = tokenizer.encode_with_offsets(prefix)?;
        let (tokens, words, offsets) = (
            encoding.get_ids(),
            encoding.get_word_ids(),
            encoding.get_offsets(),
        );
        // An added token may span several words, and what follows could complete one.
        let last_cut = tokenizer.before_open_token(&prefix.0).len();
        let cut = (1..=tokens.len().saturating_sub(LOOKAHEAD))
            .rev()
            .find_map(|count| {
                let (before, rest) = prefix.0.split_at_checked(offsets[count - 1].1)?;
                // A run of white space is split by what follows it, however far away.
                let ends_word =
                    words[count - 1] != words[count] && !before.ends_with(char::is_whitespace);
                (ends_word && before.len() <= last_cut).then(|| (count, Prompt(rest.to_owned())))
            });
        Ok(match cut {
            // A tokenizer that treats the start of its input specially cannot be cut.
            Some((count, rest)) if tokenizer.encode(&rest)? == tokens[count..] => Self {
                settled: tokens[..count].to_vec(),
                rest,
            },
            _ => Self {
                settled: Vec::new(),
                rest: prefix.clone(),
            },
        })
    }

    /// The tokens after `settled`, when the prefix goes on with `ending`.
    pub fn finish(&self, tokenizer: &Tokenizer, ending: &Prompt) -> Result<Vec<Token>> {
        tokenizer.encode(&self.rest.join(ending))
    }
}
