//! The prompts of `extract` questions, and the check of what they found.

use furcate_core::{ChatTemplate, Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer};
use serde_json::json;

use crate::frame::Frame;
use crate::{Answer, Layout, PromptTemplate, Question, ValueFormat};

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

impl Extraction {
    /// Whether the text has the number or the date at all. A small model rather makes one up than
    /// answers null. A string needs no such question, as it is a part of the text.
    pub fn check(question: &Question) -> Option<Question> {
        let asked = format!("{} Does the text say?", question.instructions);
        let id = format!("{}: said", question.id);
        (question.format != ValueFormat::String).then(|| Question::noul(&id, &asked))
    }

    /// Drops a value whose digits `text` lacks, if its check is among `answers` and says no.
    pub fn checked(answer: Answer, text: &str, answers: &[Answer]) -> Answer {
        let check = Self::check(&answer.question);
        let check = answers
            .iter()
            .find(|own| Some(&own.question) == check.as_ref());
        match (check.map(|own| own.probabilities[1]), &answer.value) {
            (Some(no), Some(value))
                if no > 0.5 && !is_written(value, answer.question.format, text) =>
            {
                Answer::from_value(answer.question, None, no)
            }
            _ => answer,
        }
    }
}

/// Whether `text` has a number's digits, between any separators, or a date's year and day.
fn is_written(value: &str, format: ValueFormat, text: &str) -> bool {
    let runs = |separators: &'static str| {
        let runs = text.split(move |own: char| !own.is_ascii_digit() && !separators.contains(own));
        runs.filter(|run| run.contains(|own: char| own.is_ascii_digit()))
    };
    if format == ValueFormat::Date {
        let has = |part: &str| {
            runs("").any(|run| run.trim_start_matches('0') == part.trim_start_matches('0'))
        };
        return (has(&value[..4]) || has(&value[2..4])) && has(&value[8..]);
    }
    let digits = |number: &str| {
        number
            .replace(|own: char| !own.is_ascii_digit(), "")
            .trim_matches('0')
            .to_owned()
    };
    runs(",.'").any(|run| digits(run) == digits(value))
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
        Ok(self
            .frame
            .text(tokenizer, state)?
            .join(&self.ending(tokenizer, question)?))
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
        Ok(asked
            .trim_end()
            .join(&self.frame.turn)
            .join(&Prompt::markup(REPLY)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_if_its_digits_are_written_or_the_model_is_sure_that_the_text_says() {
        let text = "I paid $1,249.50 for two on 5 March 2024.";
        let cases = [
            (ValueFormat::Number, "1249.5", 0.1, true),
            (ValueFormat::Number, "2", 0.9, true),
            (ValueFormat::Number, "0", 0.1, false),
            (ValueFormat::Date, "2024-03-05", 0.1, true),
            (ValueFormat::Date, "2021-01-05", 0.1, false),
        ];
        for (format, value, yes, stays) in cases {
            let question = Question::extract("q", "What?", format);
            let check = Answer::new(Extraction::check(&question).unwrap(), vec![yes, 1.0 - yes]);
            let found = Answer::from_value(question, Some(value.to_owned()), 0.3);
            assert_eq!(
                Extraction::checked(found, text, &[check]).value.is_some(),
                stays,
                "{value}"
            );
        }
    }
}
