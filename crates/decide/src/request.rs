use std::collections::HashSet;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};

use crate::question::{is_structured, text};
use crate::{Question, QuestionKind};

const MAX_QUESTIONS: usize = 1024;
const ATTACHMENTS: [&str; 4] = ["assets", "images", "files", "videos"];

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
    /// Whether the text is an object or an array, as JSON. Decision templates can tell.
    pub(crate) is_structured: bool,
}

impl Request {
    /// A request without an id.
    pub fn new(state: impl Into<String>, questions: impl IntoIterator<Item = Question>) -> Self {
        let questions = questions.into_iter().collect();
        Self {
            id: None,
            state: state.into(),
            questions,
            is_structured: false,
        }
    }

    /// Reads a request in the System One format. Unknown top-level fields are ignored, but
    /// attachments are refused, as the answers would not be about them.
    pub fn from_json(json: &Json) -> Result<Self> {
        let is_attached = |key: &&str| json.get(key).is_some_and(|all| *all != Json::Array(vec![]));
        if let Some(key) = ATTACHMENTS.into_iter().find(is_attached) {
            let message = "this is not implemented; send text only";
            return Err(Error::new(ErrorKind::Unsupported, message).within(key));
        }
        Ok(Self {
            id: json.get("id").cloned(),
            state: json.required("state", text)?,
            questions: json.required("questions", Question::each_from_json)?,
            is_structured: is_structured(json.get("state")),
        })
    }

    /// The same text, with each question replaced by its [parts](Question::parts).
    #[doc(hidden)]
    pub fn in_parts(&self) -> Self {
        let questions = self.questions.iter().flat_map(Question::parts).collect();
        Self {
            id: self.id.clone(),
            state: self.state.clone(),
            questions,
            ..*self
        }
    }

    /// Refuses a request without questions or options, with too many, or with the same one twice.
    pub fn check(&self) -> Result<()> {
        let is_tags = |question: &&Question| question.kind == QuestionKind::Tags;
        let tags = || self.questions.iter().filter(is_tags);
        let more: usize = tags().map(|own| own.options.len().saturating_sub(1)).sum();
        let count = self.questions.len() + more;
        if count > MAX_QUESTIONS {
            let counted = if more > 0 { " and tags" } else { "" };
            let message = format!(
                "there are {count} questions{counted}, and the limit is {MAX_QUESTIONS}; split the request"
            );
            return Err(Error::limit(message).within("questions"));
        } else if count == 0 {
            return Err(
                Error::input("there are no questions; give at least one").within("questions")
            );
        }
        let mut ids = HashSet::new();
        for question in &self.questions {
            let parts = Some(question)
                .filter(is_tags)
                .map(Question::parts)
                .unwrap_or_default();
            let checked = question.check();
            let mut own = parts.iter().filter(|_| checked.is_ok()).chain([question]);
            if let Some(Question { id, .. }) = own.find(|own| !ids.insert(own.id.clone())) {
                let message = format!("{id:?} appears twice; rename or remove one");
                return Err(Error::input(message).within("questions"));
            }
            checked.map_err(|error| in_question(error.within("criteria"), question))?;
        }
        Ok(())
    }
}

pub(crate) fn in_question(error: Error, question: &Question) -> Error {
    error.within(&question.id).within("questions")
}
