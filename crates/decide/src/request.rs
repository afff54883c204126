//! A text, and the questions about it.

use std::collections::HashSet;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::question::{Question, QuestionKind, appears_twice};

/// Each option of a `tags` question counts as a question.
const MAX_QUESTIONS: usize = 1024;

/// Questions about one text. With serde it has the System One format.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// Comes back in the reply.
    pub id: Option<Json>,
    /// The text. System One calls it the state.
    pub state: String,
    /// The questions. They do not see each other, unless a decision model was trained so.
    pub questions: Vec<Question>,
    /// Whether the text came as a JSON object or array. Decision templates can tell.
    pub(crate) is_structured: bool,
}

impl Request {
    /// A request without an id.
    pub fn new(state: impl Into<String>, questions: impl IntoIterator<Item = Question>) -> Self {
        Self {
            id: None,
            state: state.into(),
            questions: questions.into_iter().collect(),
            is_structured: false,
        }
    }

    /// The same text, with each question replaced by its [parts](Question::parts).
    #[doc(hidden)]
    pub fn in_parts(&self) -> Self {
        self.with_questions(self.questions.iter().flat_map(Question::parts).collect())
    }

    pub(crate) fn with_questions(&self, questions: Vec<Question>) -> Self {
        Self {
            id: self.id.clone(),
            state: self.state.clone(),
            questions,
            is_structured: self.is_structured,
        }
    }

    /// Refuses a request without questions or options, with too many, or with the same one twice.
    pub fn check(&self) -> Result<()> {
        self.check_count()
            .map_err(|error| error.within("questions"))?;
        let mut ids = HashSet::new();
        let mut claim_id = |id: &str| {
            if ids.insert(id.to_owned()) {
                Ok(())
            } else {
                Err(appears_twice(id).within("questions"))
            }
        };
        for question in &self.questions {
            let options_checked = question.check_options();
            // A repeated tag repeats an id too, but it is better reported as a fault of the options.
            if question.kind == QuestionKind::Tags && options_checked.is_ok() {
                for part in question.parts() {
                    claim_id(&part.id)?;
                }
            }
            claim_id(&question.id)?;
            options_checked.map_err(|error| in_question(error.within("criteria"), question))?;
        }
        Ok(())
    }

    fn check_count(&self) -> Result<()> {
        let mut count = 0;
        for question in &self.questions {
            count += match question.kind {
                QuestionKind::Tags => question.options.len().max(1),
                _ => 1,
            };
        }
        if count == 0 {
            return Err(Error::input("there are no questions; give at least one"));
        }
        if count > MAX_QUESTIONS {
            let counted = if count > self.questions.len() {
                "questions and tags"
            } else {
                "questions"
            };
            return Err(Error::limit(format!(
                "there are {count} {counted}, and the limit is {MAX_QUESTIONS}; split the request"
            )));
        }
        Ok(())
    }
}

/// Places an error at `questions.ID` of a request.
pub(crate) fn in_question(error: Error, question: &Question) -> Error {
    error.within(&question.id).within("questions")
}
