//! Splits a request into the tokens of its context and those of each choice.
//!
//! A token may span the end of the context and the start of a choice. So each choice is tokenized
//! joined to the context, and is scored from the longest prefix that all the results share with it.

use std::ops::Range;

use furcate_core::{
    Cursor, Input, Prompt, Result, Token, TokenPrefix, Tokenizer, Trie, common_length,
};

use super::request::ScoreRequest;

pub(super) struct TokenizedRequest {
    pub context: Vec<Token>,
    pub choices: Vec<Vec<Token>>,
}

impl TokenizedRequest {
    /// `empty_context` stands in for a context without tokens.
    pub fn new(
        tokenizer: &Tokenizer,
        request: &ScoreRequest,
        empty_context: Token,
    ) -> Result<Self> {
        let mut tokenized = match &request.context {
            Input::Text(text) => Self::with_text_context(tokenizer, text, &request.choices)?,
            ids => {
                let choices = request
                    .choices
                    .iter()
                    .map(|choice| choice.encode(tokenizer));
                Self {
                    context: ids.encode(tokenizer)?,
                    choices: choices.collect::<Result<_>>()?,
                }
            }
        };
        if tokenized.context.is_empty() {
            tokenized.context.push(empty_context);
        }
        Ok(tokenized)
    }

    fn with_text_context(tokenizer: &Tokenizer, text: &str, inputs: &[Input]) -> Result<Self> {
        // White space belongs to the word after it, so it moves to the choices.
        let (body, space) = text.split_at(text.trim_end().len());
        let prefix = TokenPrefix::new(tokenizer, &Prompt::markup(body))?;
        let finish_with = |ending: &str| prefix.finish(tokenizer, &Prompt::markup(ending));

        // The context's last few tokens, which a choice may change.
        let mut context_tail = finish_with("")?;
        let mut choices = Vec::with_capacity(inputs.len());
        for input in inputs {
            let choice = match input {
                Input::Text(text) => finish_with(&format!("{space}{text}"))?,
                ids => [finish_with(space)?, ids.encode(tokenizer)?].concat(),
            };
            context_tail.truncate(common_length(&context_tail, &choice));
            choices.push(choice);
        }
        for choice in &mut choices {
            choice.drain(..context_tail.len());
        }
        let context = [tokenizer.opening(), &prefix.settled, &context_tail].concat();
        Ok(Self { context, choices })
    }

    /// Adds the request to `trie`, and returns the slots of each choice.
    pub fn add_to(&self, trie: &mut Trie) -> Vec<Range<usize>> {
        let end_of_context = trie.extend(Cursor::START, &self.context);
        self.choices
            .iter()
            .map(|choice| trie.score(end_of_context, choice))
            .collect()
    }
}

/// The length that a choice's score is normalized by.
pub(super) fn character_count(tokenizer: &Tokenizer, choice: &Input) -> Result<usize> {
    if let Input::Text(text) = choice {
        return Ok(text.chars().count());
    }
    let text = tokenizer.decode(&choice.encode(tokenizer)?)?;
    // Ids that the tokenizer lacks have no text, and the count is used as a divisor.
    Ok(text.chars().count().max(1))
}
