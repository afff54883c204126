use std::collections::HashSet;
use std::fmt;

use furcate_core::json::Json;
use furcate_core::{Error, Result, named_enum};

use crate::Request;

const MAX_OPTIONS: usize = 1024;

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
    /// Whether the instructions are an object or an array, as JSON. Decision templates can tell.
    pub(crate) is_structured: bool,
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
    }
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

/// A possible answer.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// Its own words.
    pub name: String,
    /// What it means.
    pub description: Option<String>,
    /// A level as the request gave it, where that was not a string.
    pub(crate) level: Option<Json>,
    /// Whether the description is an object or an array, as JSON.
    pub(crate) is_structured: bool,
}

// A `.resume` file holds a hash of these two texts, so they must stay as they are.

impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Question");
        fields.field("id", &self.id).field("kind", &self.kind);
        fields
            .field("instructions", &self.instructions)
            .field("options", &self.options);
        if self.kind == QuestionKind::Extract {
            fields.field("format", &self.format);
        }
        fields.finish()
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Candidate");
        fields
            .field("name", &self.name)
            .field("description", &self.description);
        fields.field("level", &self.level).finish()
    }
}

impl Candidate {
    fn describe(&mut self, about: Option<&Json>) -> Result<()> {
        self.description = about.map(text).transpose()?;
        self.is_structured = is_structured(about);
        Ok(())
    }

    pub(crate) fn from_level(json: &Json) -> Result<Self> {
        Ok(Self {
            level: json.as_str().is_err().then(|| json.clone()),
            ..text(json)?.into()
        })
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
        Self {
            format,
            ..Self::new(id, QuestionKind::Extract, instructions, [""; 0])
        }
    }

    /// What the model is asked: for `tags` a `noul` about each option, with the id `ID: OPTION`,
    /// and otherwise the question itself.
    pub fn parts(&self) -> Vec<Self> {
        if self.kind != QuestionKind::Tags {
            return vec![self.clone()];
        }
        let part = |Candidate {
                        name, description, ..
                    }: &Candidate| {
            let about = description
                .as_ref()
                .map(|own| format!(" ({own})"))
                .unwrap_or_default();
            let asked = format!("{} Does \"{name}\"{about} apply?", self.instructions);
            Self::noul(&format!("{}: {name}", self.id), asked.trim_start())
        };
        self.options.iter().map(part).collect()
    }

    fn new(
        id: &str,
        kind: QuestionKind,
        instructions: &str,
        options: impl IntoIterator<Item: Into<Candidate>>,
    ) -> Self {
        let options = options.into_iter().map(Into::into).collect();
        let (id, instructions) = (id.to_owned(), instructions.to_owned());
        Self {
            id,
            kind,
            instructions,
            options,
            format: Default::default(),
            is_structured: false,
        }
    }

    /// Reads an object of questions by id, bare or as the `questions` of a request, and checks them.
    pub fn all_from_json(json: &Json) -> Result<Vec<Self>> {
        let is_question = |json: &Json| json.get("type").is_some_and(|kind| kind.as_str().is_ok());
        let all = json
            .get("questions")
            .filter(|inner| !is_question(inner))
            .unwrap_or(json);
        let request = Request::new(
            "",
            Self::each_from_json(all).map_err(|error| error.within("questions"))?,
        );
        request.check().map(|()| request.questions)
    }

    /// The index of the option that a person's label names. Letter case and the spaces around it
    /// do not count, and `1.0` is `1`. A `noul` also takes true, false, y, n, 1 and 0.
    pub fn option_index(&self, label: &str) -> Option<usize> {
        let names = || self.options.iter().map(|option| &option.name);
        if let Some(index) = names().position(|name| name == label) {
            return Some(index);
        }
        let label = folded(label);
        let alike = names()
            .enumerate()
            .filter(|(_, name)| folded(name) == label);
        let alike: Vec<usize> = alike.map(|(index, _)| index).collect();
        match (&alike[..], self.kind, label.as_str()) {
            ([index], ..) => Some(*index),
            ([], QuestionKind::Noul, "true" | "y" | "1") => Some(0),
            ([], QuestionKind::Noul, "false" | "n" | "0") => Some(1),
            _ => None,
        }
    }

    pub(crate) fn each_from_json(json: &Json) -> Result<Vec<Self>> {
        json.as_object()?
            .iter()
            .map(|(id, json)| Self::from_json(id, json).map_err(|error| error.within(id)))
            .collect()
    }

    fn from_json(id: &str, json: &Json) -> Result<Self> {
        let extracts = json
            .get("type")
            .is_some_and(|kind| kind.as_str() == Ok("extract"));
        json.refuse_unknown(&[
            "type",
            "instructions",
            if extracts { "format" } else { "criteria" },
        ])?;
        let instructions = json.optional("instructions", text)?.unwrap_or_default();
        let question = match json.required("type", Json::as_str)? {
            "noul" => {
                let mut question = Self::noul(id, &instructions);
                json.optional("criteria", |criteria| {
                    criteria.refuse_unknown(&["true", "false"])?;
                    for (option, key) in question.options.iter_mut().zip(["true", "false"]) {
                        option
                            .describe(criteria.get(key))
                            .map_err(|error| error.within(key))?;
                    }
                    Ok(())
                })?;
                question
            }
            "choice" => Self::choice(id, &instructions, json.required("criteria", named_options)?),
            "tags" => Self::tags(id, &instructions, json.required("criteria", named_options)?),
            "score" => {
                let levels = json.required("criteria", |all| all.each(Candidate::from_level))?;
                Self::score(id, &instructions, levels)
            }
            "extract" => {
                let format = json.optional("format", |format| format.as_str()?.parse())?;
                Self::extract(id, &instructions, format.unwrap_or_default())
            }
            other => {
                let types = "noul, choice, score, tags or extract";
                return Err(
                    Error::input(format!("{other:?} is not a type; use {types}")).within("type"),
                );
            }
        };
        Ok(Self {
            is_structured: is_structured(json.get("instructions")),
            ..question
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        let count = self.options.len();
        let mut names = HashSet::new();
        if count > MAX_OPTIONS {
            Err(Error::limit(format!(
                "there are {count} options, and the limit is {MAX_OPTIONS}; split the question"
            )))
        } else if self.kind == QuestionKind::Extract {
            if count == 0 {
                Ok(())
            } else {
                Err(Error::input("an extraction has no options"))
            }
        } else if count == 0 {
            Err(Error::input("there are no options; give at least one"))
        } else if self.kind == QuestionKind::Noul && count != 2 {
            Err(Error::input("a noul has two options, yes and no"))
        } else if let Some(option) = self
            .options
            .iter()
            .find(|option| !names.insert(&option.name))
        {
            Err(Error::input(format!(
                "{:?} appears twice; rename or remove one",
                option.name
            )))
        } else {
            Ok(())
        }
    }
}

fn named_options(criteria: &Json) -> Result<Vec<Candidate>> {
    let Json::Object(options) = criteria else {
        let example = r#"an object of options, such as {"a": null, "b": "what b means"}"#;
        return Err(criteria.expected(example));
    };
    let option = |(name, about): &(String, Json)| {
        let mut option = Candidate::from(name.clone());
        let described = option.describe(Some(about).filter(|about| **about != Json::Null));
        described
            .map(|()| option)
            .map_err(|error| error.within(name))
    };
    options.iter().map(option).collect()
}

/// The object or the array that [`text`] made this of, if it did, and otherwise a string.
pub(crate) fn as_written(text: &str, is_structured: bool) -> Json {
    let parsed = is_structured.then(|| Json::parse(text).ok()).flatten();
    parsed.unwrap_or_else(|| Json::String(text.to_owned()))
}

/// A string as it is, and an object or an array as JSON in its written order.
pub(crate) fn text(json: &Json) -> Result<String> {
    match json {
        Json::String(text) => Ok(text.clone()),
        Json::Object(_) | Json::Array(_) => Ok(json.to_string()),
        _ => Err(json.expected("a string, an object or an array")),
    }
}

pub(crate) fn is_structured(json: Option<&Json>) -> bool {
    matches!(json, Some(Json::Object(_) | Json::Array(_)))
}

/// A label without what spreadsheets and pandas add to it.
fn folded(label: &str) -> String {
    let label = label.trim().trim_start_matches('\'');
    match label.parse::<f64>() {
        Ok(number) if number.is_finite() => number.to_string(),
        _ => label.to_lowercase(),
    }
}
