//! A text, and the questions about it.

use std::borrow::Cow;
use std::collections::HashSet;

use furcate_core::image::{Segment, segments, with_salt};
use furcate_core::json::Json;
use furcate_core::{Error, Image, Result};

use crate::question::{Question, QuestionKind, ValueFormat, appears_twice};

/// Each option of a `tags` question counts as a question.
const MAX_QUESTIONS: usize = 1024;

/// Questions about one text. With serde it has the System One format.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// Comes back in the reply.
    pub id: Option<Json>,
    /// The text. System One calls it the state. An image stands in it, or in a question, as its
    /// [mark](Image::mark).
    pub state: String,
    /// The questions. They do not see each other, unless a decision model was trained so.
    pub questions: Vec<Question>,
    /// Whether the text came as a JSON object or array. Decision templates can tell.
    pub(crate) is_structured: bool,
    /// Keeps the images that it was made with.
    pub(crate) images: Vec<Image>,
}

impl Request {
    /// A request without an id.
    pub fn new(state: impl Into<String>, questions: impl IntoIterator<Item = Question>) -> Self {
        let mut request = Self {
            id: None,
            state: state.into(),
            questions: questions.into_iter().collect(),
            is_structured: false,
            images: Vec::new(),
        };
        let images = request.texts_mut().flat_map(|text| Image::all_in(text));
        request.images = images.collect();
        request
    }

    /// The same request, with `images` before its text.
    #[must_use]
    pub fn with_images(mut self, images: &[Image]) -> Self {
        self.put_images_first(images);
        self
    }

    pub(crate) fn put_images_first(&mut self, images: &[Image]) {
        if images.is_empty() {
            return;
        }
        let marks = String::from_iter(images.iter().map(Image::mark));
        self.state.insert_str(0, &marks);
        self.is_structured = false;
        self.images.extend_from_slice(images);
    }

    /// The same request, whose images share nothing with those of another `salt`.
    #[doc(hidden)]
    pub fn with_image_salt(&self, salt: &str) -> Cow<'_, Self> {
        if salt.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut salted = self.clone();
        for text in salted.texts_mut() {
            if let Cow::Owned(changed) = with_salt(text, salt) {
                *text = changed;
            }
        }
        Cow::Owned(salted)
    }

    /// The texts in which an image can stand.
    pub(crate) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let mut texts = vec![&mut self.state];
        for question in &mut self.questions {
            texts.push(&mut question.instructions);
            for option in &mut question.options {
                texts.extend(&mut option.description);
                // Only a scale's answer does without the names of its options.
                if question.kind == QuestionKind::Score {
                    texts.push(&mut option.name);
                }
            }
        }
        texts.into_iter()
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
            images: self.images.clone(),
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

    /// Refuses a `box` question unless there is one image to place the box in.
    #[doc(hidden)]
    pub fn check_boxes(&self) -> Result<()> {
        let is_image = |segment: &Segment| matches!(segment, Segment::Image { .. });
        let count = segments(&self.state).filter(is_image).count();
        let mut questions = self.questions.iter();
        match questions.find(|question| question.format == ValueFormat::Box) {
            Some(question) if count != 1 => {
                let message = format!("a box needs one image in the state, and there are {count}");
                Err(in_question(Error::input(message), question))
            }
            _ => Ok(()),
        }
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
