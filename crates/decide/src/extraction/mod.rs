//! The prompts of `extract` questions.

mod digits;
mod reader;

use furcate_core::{ChatTemplate, Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer};
use serde_json::json;

pub use self::reader::{ValueReader, ValueStep};
use crate::frame::Frame;
use crate::question::{Question, ValueFormat};
use crate::template::{Layout, PromptTemplate};

/// The model goes on from this with the value and a closing quote.
const REPLY_START: &str = "The answer is \"";

/// Qwen's vision models were trained on this wording and this JSON.
const BOX_REQUEST: &str = "Report its bbox coordinates in JSON format.";
const BOX_REPLY_START: &str = "```json\n[\n\t{\"bbox_2d\": [";

/// Writes the prompts of `extract` questions.
#[derive(Clone, Debug)]
pub(crate) struct Extractor {
    frame: Frame,
    question_template: TextTemplate,
}

/// The prompts that extract values from one text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extraction {
    /// The tokens that they all start with, as the prompts of the other questions do.
    pub text: Vec<Token>,
    /// The rest of each prompt.
    pub endings: Vec<Vec<Token>>,
}

impl Extraction {
    /// A `noul` that asks whether the text has the value at all. An answer head is fitted on it.
    pub fn presence_check(question: &Question) -> Question {
        let id = format!("{}: said", question.id);
        let instructions = format!("{} Does the text say?", question.instructions);
        Question::noul(&id, &instructions)
    }
}

impl Extractor {
    pub fn new(
        tokenizer: &Tokenizer,
        chat_template: Option<&ChatTemplate>,
        template: &PromptTemplate,
    ) -> Result<Self> {
        Ok(Self {
            frame: Frame::new(tokenizer, chat_template, template, Layout::default())?,
            question_template: TextTemplate::new("extract.question", &template.extract_question())?,
        })
    }

    /// A question's whole prompt.
    pub fn prompt(&self, tokenizer: &Tokenizer, text: &str, question: &Question) -> Result<Prompt> {
        let start = self.frame.through_text(tokenizer, text)?;
        Ok(start.join(&self.ending(tokenizer, question)?))
    }

    pub fn prepare(
        &self,
        tokenizer: &Tokenizer,
        text: &str,
        questions: &[Question],
    ) -> Result<Extraction> {
        let prefix = TokenPrefix::new(tokenizer, &self.frame.through_text(tokenizer, text)?)?;
        let mut endings = Vec::new();
        for question in questions {
            endings.push(prefix.finish(tokenizer, &self.ending(tokenizer, question)?)?);
        }
        Ok(Extraction {
            text: [self.frame.opening_tokens.as_slice(), &prefix.settled].concat(),
            endings,
        })
    }

    /// What follows the text.
    fn ending(&self, tokenizer: &Tokenizer, question: &Question) -> Result<Prompt> {
        if question.format == ValueFormat::Box {
            let instructions = question.instructions.trim();
            let message = tokenizer.text(&format!("Locate: {instructions}\n{BOX_REQUEST}"));
            let reply_start = self
                .frame
                .turn_change
                .join(&Prompt::markup(BOX_REPLY_START));
            return Ok(message.join(&reply_start));
        }
        let variables = json!({
            "instructions": question.instructions,
            "format": question.format.to_string(),
        });
        let message = self.question_template.render(tokenizer, &variables)?;
        let reply_start = self.frame.turn_change.join(&Prompt::markup(REPLY_START));
        Ok(message.trim_end().join(&reply_start))
    }
}
