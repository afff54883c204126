//! The prompts of `extract` questions.

use furcate_core::{ChatTemplate, Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer};
use serde_json::json;

use crate::frame::Frame;
use crate::{Layout, PromptTemplate, Question};

/// The reply's start. A value of JSON and a brace follow it.
const REPLY: &str = "{\"answer\":";

#[derive(Clone, Debug)]
pub(crate) struct Extractor {
    frame: Frame,
    question: TextTemplate,
}

/// The prompts that extract from one text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extraction {
    /// What they all start with, as the other questions do.
    pub text: Vec<Token>,
    /// The rest of each.
    pub endings: Vec<Vec<Token>>,
}

impl Extractor {
    pub fn new(
        tokenizer: &Tokenizer,
        chat_template: Option<&ChatTemplate>,
        template: &PromptTemplate,
    ) -> Result<Self> {
        Ok(Self {
            frame: Frame::new(tokenizer, chat_template, template, Layout::default())?,
            question: TextTemplate::new("extract.question", &template.extraction())?,
        })
    }

    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        state: &str,
        question: &Question,
    ) -> Result<Prompt> {
        Ok(self.frame.text(tokenizer, state)?.join(&self.ending(tokenizer, question)?))
    }

    pub fn prepare(
        &self,
        tokenizer: &Tokenizer,
        state: &str,
        questions: &[Question],
    ) -> Result<Extraction> {
        let text = TokenPrefix::new(tokenizer, &self.frame.text(tokenizer, state)?)?;
        let ending = |question| text.finish(tokenizer, &self.ending(tokenizer, question)?);
        Ok(Extraction {
            endings: questions.iter().map(ending).collect::<Result<_>>()?,
            text: [&self.frame.opening[..], &text.settled].concat(),
        })
    }

    fn ending(&self, tokenizer: &Tokenizer, question: &Question) -> Result<Prompt> {
        let variables =
            json!({"instructions": question.instructions, "format": question.format.to_string()});
        let asked = self.question.render(tokenizer, &variables)?;
        Ok(asked.trim_end().join(&self.frame.turn).join(&Prompt::markup(REPLY)))
    }
}
