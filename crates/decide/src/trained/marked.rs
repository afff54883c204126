//! Prompts with the two sentinels of decision templates: a mark says where an answer is read, and
//! a split only ends a token. Neither reaches the model.

use furcate_core::{Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer};
use serde_json::Value;

// How templates spell the sentinels.
const MARK_SPELLING: &str = "<|mark|>";
const SPLIT_SPELLING: &str = "<|split|>";

// How prompts hold them. They start with `Prompt::ESCAPE`, so no user's text can hold them.
const MARK: &str = "\u{fdd0}\u{fdd3}";
const SPLIT: &str = "\u{fdd0}\u{fdd4}";

/// A Jinja template that may write sentinels. Those in its variables stay text.
#[derive(Clone, Debug)]
pub(super) struct MarkedTemplate(TextTemplate);

/// A prompt that may hold sentinels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct MarkedPrompt(Prompt);

/// The tokens of a [`MarkedPrompt`], and where its marks were.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct MarkedTokens {
    /// The tokens, without the sentinels.
    pub tokens: Vec<Token>,
    /// The number of tokens before each mark.
    pub marks: Vec<usize>,
}

/// The common prefix of two prompts, tokenized once.
#[derive(Debug, Default)]
pub(super) struct SharedPrefix {
    prefix: String,
    /// The tokens of the prefix that nothing after it can change.
    settled: MarkedTokens,
    /// The end of the prefix, which is tokenized again with each prompt.
    rest: Prompt,
}

impl MarkedTemplate {
    /// Compiles a template. `special_tokens` are its variables such as `eos_token`.
    pub fn new(source: &str, special_tokens: &[(String, String)]) -> Result<Self> {
        let special_tokens: Vec<(&str, &str)> = special_tokens
            .iter()
            .map(|(name, text)| (name.as_str(), text.as_str()))
            .collect();
        let source = Prompt::markup(source)
            .as_raw()
            .replace(MARK_SPELLING, MARK)
            .replace(SPLIT_SPELLING, SPLIT);
        let name = "the decision template";
        TextTemplate::with_special_tokens(name, &Prompt::from_raw(source), &special_tokens)
            .map(Self)
    }

    /// Whether the template uses `variable`.
    pub fn reads(&self, variable: &str) -> bool {
        self.0.reads(variable)
    }

    /// Renders the template. Every string in `variables` stays text.
    pub fn render(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<MarkedPrompt> {
        self.0.render(tokenizer, variables).map(MarkedPrompt)
    }
}

impl MarkedPrompt {
    /// This prompt, with `before` and `after` around it.
    #[must_use]
    pub fn between(&self, before: &Prompt, after: &Prompt) -> Self {
        Self(before.join(&self.0).join(after))
    }

    /// The prompt with its sentinels spelled out, for people to read.
    pub fn spelled_out(&self) -> Prompt {
        let text = self.as_str().replace(MARK, MARK_SPELLING);
        Prompt::from_raw(text.replace(SPLIT, SPLIT_SPELLING))
    }

    fn as_str(&self) -> &str {
        self.0.as_raw()
    }
}

impl MarkedTokens {
    /// Tokenizes and adds `text` up to its last sentinel, and returns the rest.
    fn extend_to_last_sentinel(&mut self, tokenizer: &Tokenizer, text: &str) -> Result<Prompt> {
        let mut rest = text;
        while let Some((section, after)) = rest.split_once(MARK) {
            for piece in section.split(SPLIT) {
                self.push_piece(tokenizer, piece)?;
            }
            self.marks.push(self.tokens.len());
            rest = after;
        }
        while let Some((piece, after)) = rest.split_once(SPLIT) {
            self.push_piece(tokenizer, piece)?;
            rest = after;
        }
        Ok(Prompt::from_raw(rest.to_owned()))
    }

    fn push_piece(&mut self, tokenizer: &Tokenizer, piece: &str) -> Result<()> {
        let tokens = tokenizer.encode(&Prompt::from_raw(piece.to_owned()))?;
        self.tokens.extend(tokens);
        Ok(())
    }
}

impl SharedPrefix {
    /// Finds the common prefix of two prompts, and tokenizes it.
    pub fn new(tokenizer: &Tokenizer, first: &MarkedPrompt, second: &MarkedPrompt) -> Result<Self> {
        let first = first.as_str();
        let byte_pairs = first.bytes().zip(second.as_str().bytes());
        let common_bytes = byte_pairs.take_while(|(a, b)| a == b).count();
        let prefix = &first[..first.floor_char_boundary(common_bytes)];
        // The prefix must not end inside a sentinel, a break or an added token.
        let prefix = tokenizer.without_partial_added_token(prefix.trim_end_matches(Prompt::ESCAPE));

        let mut settled = MarkedTokens::default();
        let last_piece = settled.extend_to_last_sentinel(tokenizer, prefix)?;
        let last_piece = TokenPrefix::new(tokenizer, &last_piece)?;
        settled.tokens.extend(last_piece.settled);
        Ok(Self {
            prefix: prefix.to_owned(),
            settled,
            rest: last_piece.rest,
        })
    }

    /// The tokens that every prompt with this prefix starts with.
    pub fn tokens(&self) -> &[Token] {
        &self.settled.tokens
    }

    /// The tokens of any prompt. If it starts with the prefix, only its ending is tokenized.
    pub fn encode(&self, tokenizer: &Tokenizer, prompt: &MarkedPrompt) -> Result<MarkedTokens> {
        let (mut marked, text) = match prompt.as_str().strip_prefix(&self.prefix) {
            Some(ending) => (self.settled.clone(), [self.rest.as_raw(), ending].concat()),
            None => (MarkedTokens::default(), prompt.as_str().to_owned()),
        };
        let last_piece = marked.extend_to_last_sentinel(tokenizer, &text)?;
        marked.tokens.extend(tokenizer.encode(&last_piece)?);
        Ok(marked)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shared_prefix_changes_no_token_and_text_holds_no_sentinel() {
        let tokenizer = Tokenizer::bytes();
        let markup = "(<\\|mark\\|>|<\\|split\\|>|<\\|im_end\\|>|<\\|im_start\\|>|Y|es|A| ){0,6}";
        let text = "(<\\|mark\\|>|\u{fdd0}|\u{fdd3}|Y|es| ){0,6}";
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        };
        proptest!(config, |(start in markup, text in text, ends in [markup, markup])| {
            let sources = ends.map(|end| format!("{start}{{{{ text }}}}{end}"));
            let prompts = sources.clone().map(|source| {
                let template = MarkedTemplate::new(&source, &[]).unwrap();
                template.render(&tokenizer, &json!({"text": text})).unwrap()
            });
            let [first, second] = &prompts;
            let shared = SharedPrefix::new(&tokenizer, first, second).unwrap();
            for (prompt, source) in prompts.iter().zip(sources) {
                let alone = SharedPrefix::default().encode(&tokenizer, prompt).unwrap();
                prop_assert_eq!(alone.marks.len(), source.matches("<|mark|>").count());
                prop_assert!(tokenizer.decode(&alone.tokens).unwrap().contains(&text));
                prop_assert_eq!(shared.encode(&tokenizer, prompt).unwrap(), alone);
            }
        });
    }
}
