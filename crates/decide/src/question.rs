//! A question, and its possible answers.

use std::collections::HashSet;
use std::fmt;

use furcate_core::json::Json;
use furcate_core::{Error, Result, named_enum};

const MAX_OPTIONS: usize = 1024;
/// The index of yes among a `noul`'s options.
pub(crate) const YES_INDEX: usize = 0;
/// The index of no among a `noul`'s options.
pub(crate) const NO_INDEX: usize = 1;

/// One question, and its possible answers.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// Names the answer. It never reaches the model.
    pub id: String,
    /// What kind of answer it has.
    pub kind: QuestionKind,
    /// What is asked.
    pub instructions: String,
    /// The possible answers. A `noul` has yes, then no.
    pub options: Vec<Candidate>,
    /// What an `extract` question's value is.
    pub format: ValueFormat,
    /// Whether the instructions came as a JSON object or array. Decision templates can tell.
    pub(crate) is_structured: bool,
    /// For the `noul` about one tag: the same as a choice whose only option is that tag.
    pub(crate) tag_as_choice: Option<Box<Question>>,
}

/// The `type` of a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuestionKind {
    /// Yes or no.
    Noul,
    /// One of several options.
    Choice,
    /// A place on a scale, whose levels are the options.
    Score,
    /// Any number of its options.
    Tags,
    /// A value from the text, or nothing. It has no options.
    Extract,
}

named_enum! {
    /// What is extracted.
    pub enum ValueFormat {
        /// A part of the text, as it stands there.
        #[default]
        String = "string",
        /// A decimal number.
        Number = "number",
        /// A day, as `2024-03-09`.
        Date = "date",
        /// A rectangle in an image: see [`Answer::bounds`](crate::Answer::bounds).
        Box = "box",
    }
}

/// A possible answer.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// Its own words.
    pub name: String,
    /// What it means.
    pub description: Option<String>,
    /// A level of a scale as the request gave it, if that was an object or an array.
    pub(crate) level: Option<Json>,
    /// Whether the description came as a JSON object or array.
    pub(crate) is_structured: bool,
}

impl QuestionKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Noul => "noul",
            Self::Choice => "choice",
            Self::Score => "score",
            Self::Tags => "tags",
            Self::Extract => "extract",
        }
    }
}

impl Question {
    /// A question whose answer is yes or no.
    pub fn noul(id: &str, instructions: &str) -> Self {
        Self::new(id, QuestionKind::Noul, instructions, ["Yes", "No"])
    }

    /// A question whose answer is one of `options`.
    pub fn choice(
        id: &str,
        instructions: &str,
        options: impl IntoIterator<Item: Into<Candidate>>,
    ) -> Self {
        Self::new(id, QuestionKind::Choice, instructions, options)
    }

    /// A question whose answer lies on the scale of `levels`, lowest first.
    pub fn score(
        id: &str,
        instructions: &str,
        levels: impl IntoIterator<Item: Into<Candidate>>,
    ) -> Self {
        Self::new(id, QuestionKind::Score, instructions, levels)
    }

    /// A question whose answer is any number of `options`.
    pub fn tags(
        id: &str,
        instructions: &str,
        options: impl IntoIterator<Item: Into<Candidate>>,
    ) -> Self {
        Self::new(id, QuestionKind::Tags, instructions, options)
    }

    /// A question whose answer is a value from the text, or nothing.
    pub fn extract(id: &str, instructions: &str, format: ValueFormat) -> Self {
        let no_options: [Candidate; 0] = [];
        Self {
            format,
            ..Self::new(id, QuestionKind::Extract, instructions, no_options)
        }
    }

    /// A question whose answer is where something is in the request's image.
    pub fn locate(id: &str, instructions: &str) -> Self {
        Self::extract(id, instructions, ValueFormat::Box)
    }

    fn new(
        id: &str,
        kind: QuestionKind,
        instructions: &str,
        options: impl IntoIterator<Item: Into<Candidate>>,
    ) -> Self {
        Self {
            id: id.to_owned(),
            kind,
            instructions: instructions.to_owned(),
            options: options.into_iter().map(Into::into).collect(),
            format: ValueFormat::default(),
            tag_as_choice: None,
            is_structured: false,
        }
    }

    /// What the model is asked: for `tags` a `noul` about each option, with the id `ID: OPTION`,
    /// and otherwise the question itself.
    pub fn parts(&self) -> Vec<Self> {
        if self.kind != QuestionKind::Tags {
            return vec![self.clone()];
        }
        self.options.iter().map(|tag| self.about_tag(tag)).collect()
    }

    fn about_tag(&self, tag: &Candidate) -> Self {
        let name = &tag.name;
        let description = match &tag.description {
            Some(description) => format!(" ({description})"),
            None => String::new(),
        };
        let instructions = format!("{} Does \"{name}\"{description} apply?", self.instructions);
        let id = format!("{}: {name}", self.id);
        let as_choice = Self::choice(&id, &self.instructions, [tag.clone()]);
        Self {
            tag_as_choice: Some(Box::new(as_choice)),
            ..Self::noul(&id, instructions.trim_start())
        }
    }

    /// The index of the option that a person's label names. Letter case and the spaces around it
    /// do not count, and `1.0` is `1`. A `noul` also takes true, false, y, n, 1 and 0.
    pub fn option_index(&self, label: &str) -> Option<usize> {
        if let Some(index) = self.options.iter().position(|option| option.name == label) {
            return Some(index);
        }
        let label = normalize_label(label);
        let mut matches = Vec::new();
        for (index, option) in self.options.iter().enumerate() {
            if normalize_label(&option.name) == label {
                matches.push(index);
            }
        }
        match (matches.as_slice(), self.kind, label.as_str()) {
            ([index], ..) => Some(*index),
            ([], QuestionKind::Noul, "true" | "y" | "1") => Some(YES_INDEX),
            ([], QuestionKind::Noul, "false" | "n" | "0") => Some(NO_INDEX),
            _ => None,
        }
    }

    pub(crate) fn check_options(&self) -> Result<()> {
        let count = self.options.len();
        if count > MAX_OPTIONS {
            return Err(Error::limit(format!(
                "there are {count} options, and the limit is {MAX_OPTIONS}; split the question"
            )));
        }
        match (self.kind, count) {
            (QuestionKind::Extract, 0) => return Ok(()),
            (QuestionKind::Extract, _) => return Err(Error::input("an extraction has no options")),
            (_, 0) => return Err(Error::input("there are no options; give at least one")),
            (QuestionKind::Noul, 1 | 3..) => {
                return Err(Error::input("a noul has two options, yes and no"));
            }
            _ => {}
        }
        let mut names = HashSet::new();
        for option in &self.options {
            if !names.insert(&option.name) {
                return Err(appears_twice(&option.name));
            }
        }
        Ok(())
    }
}

pub(crate) fn appears_twice(name: &str) -> Error {
    let name = furcate_core::image::without_marks(name);
    Error::input(format!("{name:?} appears twice; rename or remove one"))
}

/// A label without what spreadsheets and pandas add to it.
fn normalize_label(label: &str) -> String {
    let label = label.trim().trim_start_matches('\'');
    match label.parse::<f64>() {
        Ok(number) if number.is_finite() => number.to_string(),
        _ => label.to_lowercase(),
    }
}

impl From<&str> for Candidate {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<String> for Candidate {
    fn from(name: String) -> Self {
        Self {
            name,
            description: None,
            level: None,
            is_structured: false,
        }
    }
}

/// A name and its description.
impl From<(&str, &str)> for Candidate {
    fn from((name, description): (&str, &str)) -> Self {
        Self {
            description: Some(description.to_owned()),
            ..name.into()
        }
    }
}

// A `.resume` file holds a hash of the two `Debug` texts below, so they must stay as they are.

impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Question");
        fields.field("id", &self.id);
        fields.field("kind", &self.kind);
        fields.field("instructions", &self.instructions);
        fields.field("options", &self.options);
        if self.kind == QuestionKind::Extract {
            fields.field("format", &self.format);
        }
        fields.finish()
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Candidate")
            .field("name", &self.name)
            .field("description", &self.description)
            .field("level", &self.level)
            .finish()
    }
}
