//! The prompts of `extract` questions, and the check that a value was not made up.

use furcate_core::{ChatTemplate, Prompt, Result, TextTemplate, Token, TokenPrefix, Tokenizer};
use serde_json::json;

use crate::answer::Answer;
use crate::frame::Frame;
use crate::question::{NO_INDEX, Question, ValueFormat};
use crate::template::{Layout, PromptTemplate};

/// The model goes on from this with a JSON value and a closing brace.
const REPLY_START: &str = "{\"answer\":";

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
    /// A `noul` that asks whether the text has the value at all. A small model would rather make
    /// one up than answer null.
    pub fn presence_check(question: &Question) -> Question {
        let id = format!("{}: said", question.id);
        let instructions = format!("{} Does the text say?", question.instructions);
        Question::noul(&id, &instructions)
    }

    /// Drops a value whose digits `text` lacks, if its presence check is among `answers` and says no.
    pub fn drop_if_invented(answer: Answer, text: &str, answers: &[Answer]) -> Answer {
        if let Some(value) = &answer.value
            && let check = Self::presence_check(&answer.question)
            && let Some(verdict) = answers.iter().find(|verdict| verdict.question == check)
            && verdict.probabilities[NO_INDEX] > 0.5
            && !is_written(value, answer.question.format, text)
        {
            return Answer::from_value(answer.question, None, verdict.probabilities[NO_INDEX]);
        }
        answer
    }
}

fn is_written(value: &str, format: ValueFormat, text: &str) -> bool {
    match format {
        ValueFormat::Date => has_date(text, value),
        _ => has_number(text, value),
    }
}

/// Whether `text` has the year and the day of a `YYYY-MM-DD`. The month may be a word in it.
fn has_date(text: &str, date: &str) -> bool {
    let has = |digits: &str| {
        let wanted = digits.trim_start_matches('0');
        digit_runs(text, "").any(|run| run.trim_start_matches('0') == wanted)
    };
    let year = &date[..4];
    let short_year = &date[2..4];
    let day = &date[8..];
    (has(year) || has(short_year)) && has(day)
}

/// Whether `text` has a number with the same significant digits, whatever its separators are.
fn has_number(text: &str, number: &str) -> bool {
    let wanted = significant_digits(number);
    digit_runs(text, ",.'").any(|run| significant_digits(run) == wanted)
}

fn significant_digits(number: &str) -> String {
    let digits = number.replace(|c: char| !c.is_ascii_digit(), "");
    digits.trim_matches('0').to_owned()
}

/// The runs of digits and `separators` in a text that have at least one digit.
fn digit_runs<'a>(text: &'a str, separators: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(move |c: char| !c.is_ascii_digit() && !separators.contains(c))
        .filter(|run| run.contains(|c: char| c.is_ascii_digit()))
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
        let variables = json!({
            "instructions": question.instructions,
            "format": question.format.to_string(),
        });
        let message = self.question_template.render(tokenizer, &variables)?;
        let reply_start = self.frame.turn_change.join(&Prompt::markup(REPLY_START));
        Ok(message.trim_end().join(&reply_start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a value is kept when its presence check says yes with this probability.
    fn is_kept(format: ValueFormat, value: &str, yes: f64) -> bool {
        let text = "I paid $1,249.50 for two on 5 March 2024.";
        let question = Question::extract("q", "What?", format);
        let check = Extraction::presence_check(&question);
        let verdict = Answer::new(check, vec![yes, 1.0 - yes]);
        let found = Answer::from_value(question, Some(value.to_owned()), 0.3);
        let checked = Extraction::drop_if_invented(found, text, &[verdict]);
        checked.value.is_some()
    }

    #[test]
    fn a_value_stays_if_its_digits_are_written_or_the_model_is_sure_that_the_text_says() {
        assert!(is_kept(ValueFormat::Number, "1249.5", 0.1));
        assert!(is_kept(ValueFormat::Number, "2", 0.9));
        assert!(!is_kept(ValueFormat::Number, "0", 0.1));
        assert!(is_kept(ValueFormat::Date, "2024-03-05", 0.1));
        assert!(!is_kept(ValueFormat::Date, "2021-01-05", 0.1));
    }
}
