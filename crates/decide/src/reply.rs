//! The answers to one request.

use furcate_core::json::Json;

use crate::answer::Answer;

/// The answers to a [`Request`](crate::Request). With serde it has the System One format, which
/// leaves the questions' wording out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The request's id.
    pub id: Option<Json>,
    /// The model's name.
    pub model: String,
    /// One for each question, in order.
    pub answers: Vec<Answer>,
    /// The tokens of the request's prompts, counting shared ones once.
    pub input_tokens: usize,
    /// The tokens that went through the model this time.
    pub computed_tokens: usize,
    /// The tokens of its text, and of the prompt before that, which the prefix cache had.
    pub cached_tokens: usize,
}

impl Reply {
    /// A reply without an id, that counts no tokens.
    pub fn new(model: &str, answers: Vec<Answer>) -> Self {
        Self {
            id: None,
            model: model.to_owned(),
            answers,
            input_tokens: 0,
            computed_tokens: 0,
            cached_tokens: 0,
        }
    }

    /// The answer to the question with this id.
    pub fn answer(&self, id: &str) -> Option<&Answer> {
        self.answers.iter().find(|answer| answer.question.id == id)
    }
}
