//! Prompts with the two sentinels of decision templates: a mark says where an answer is read, and
//! a split only ends a token. Neither reaches the model.

#![allow(missing_docs, reason = "it only joins furcate's own crates")]

use serde_json::Value;

use super::prompt::BREAK_START;
use super::{Prompt, TextTemplate, TokenPrefix, Tokenizer};
use crate::{Result, Token};

// No text holds these, because a break follows each of its own `BREAK_START`s.
const MARK: &str = "\u{fdd0}\u{fdd3}";
const SPLIT: &str = "\u{fdd0}\u{fdd4}";
const SPELLINGS: [(&str, &str); 2] = [("<|mark|>", MARK), ("<|split|>", SPLIT)];

/// A Jinja template that may write sentinels. Those in its variables stay text.
#[derive(Clone, Debug)]
pub struct MarkedTemplate(TextTemplate);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MarkedPrompt(Prompt);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MarkedTokens {
    pub tokens: Vec<Token>,
    /// The count of tokens before each mark.
    pub marks: Vec<usize>,
}

/// What two prompts start with alike, tokenized once.
#[derive(Debug, Default)]
pub struct SharedStart {
    start: String,
    pub settled: MarkedTokens,
    rest: Prompt,
}

impl MarkedTemplate {
    pub fn new(source: &str, special_tokens: &[(&str, &str)]) -> Result<Self> {
        let hide = |source: String, (spelling, own): (&str, &str)| source.replace(spelling, own);
        let source = Prompt(SPELLINGS.into_iter().fold(Prompt::markup(source).0, hide));
        TextTemplate::with_tokens("the decision template", source, special_tokens).map(Self)
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.0.reads(variable)
    }

    pub fn render(&self, tokenizer: &Tokenizer, variables: &Value) -> Result<MarkedPrompt> {
        self.0.render(tokenizer, variables).map(MarkedPrompt)
    }
}

impl MarkedPrompt {
    #[must_use]
    pub fn between(&self, before: &Prompt, after: &Prompt) -> Self {
        Self(before.join(&self.0).join(after))
    }

    /// With the sentinels spelled out, for people.
    pub fn shown(&self) -> Prompt {
        let show = |text: String, (spelling, own): (&str, &str)| text.replace(own, spelling);
        Prompt(SPELLINGS.into_iter().fold(self.0.0.clone(), show))
    }
}

impl MarkedTokens {
    /// Adds all of `text` up to its last sentinel, and returns the rest.
    fn add_pieces(&mut self, tokenizer: &Tokenizer, text: &str) -> Result<Prompt> {
        let mut rest = "";
        let mut sections = text.split(MARK).peekable();
        while let Some(section) = sections.next() {
            let (ends_in_mark, mut pieces) = (
                sections.peek().is_some(),
                Vec::from_iter(section.split(SPLIT)),
            );
            if !ends_in_mark {
                rest = pieces.pop().unwrap_or_default();
            }
            for piece in pieces {
                self.tokens
                    .extend(tokenizer.encode(&Prompt(piece.to_owned()))?);
            }
            self.marks.extend(ends_in_mark.then_some(self.tokens.len()));
        }
        Ok(Prompt(rest.to_owned()))
    }
}

impl SharedStart {
    pub fn of(tokenizer: &Tokenizer, [first, second]: [&MarkedPrompt; 2]) -> Result<Self> {
        let (first, second) = (&first.0.0, &second.0.0);
        let alike = first
            .bytes()
            .zip(second.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        let start = first[..first.floor_char_boundary(alike)].trim_end_matches(BREAK_START);
        let (start, mut settled) = (tokenizer.before_open_token(start), MarkedTokens::default());
        let last = TokenPrefix::new(tokenizer, &settled.add_pieces(tokenizer, start)?)?;
        settled.tokens.extend(last.settled);
        Ok(Self {
            start: start.to_owned(),
            settled,
            rest: last.rest,
        })
    }

    /// The tokens of any prompt. One that has this start costs only its own part.
    pub fn encode(&self, tokenizer: &Tokenizer, prompt: &MarkedPrompt) -> Result<MarkedTokens> {
        let (mut all, text) = match prompt.0.0.strip_prefix(&self.start) {
            Some(own) => (self.settled.clone(), [&self.rest.0[..], own].concat()),
            None => (MarkedTokens::default(), prompt.0.0.clone()),
        };
        let rest = all.add_pieces(tokenizer, &text)?;
        all.tokens.extend(tokenizer.encode(&rest)?);
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shared_start_changes_no_token_and_text_holds_no_sentinel() {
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
            let shared = SharedStart::of(&tokenizer, prompts.each_ref()).unwrap();
            for (prompt, source) in prompts.iter().zip(sources) {
                let alone = SharedStart::default().encode(&tokenizer, prompt).unwrap();
                prop_assert_eq!(alone.marks.len(), source.matches("<|mark|>").count());
                prop_assert!(tokenizer.decode(&alone.tokens).unwrap().contains(&text));
                prop_assert_eq!(shared.encode(&tokenizer, prompt).unwrap(), alone);
            }
        });
    }
}
