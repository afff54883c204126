use std::collections::HashSet;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

const MAX_QUESTIONS: usize = 1024;
const MAX_OPTIONS: usize = 1024;

/// Questions about one text. With serde it has the System One format.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// Comes back in the reply.
    pub id: Option<Json>,
    /// The text. System One calls it the state.
    pub state: String,
    /// The questions. They do not see each other.
    pub questions: Vec<Question>,
}

/// One question, and its possible answers.
#[derive(Clone, Debug, PartialEq)]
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
}

/// A possible answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// Its own words.
    pub name: String,
    /// What it means.
    pub description: Option<String>,
    /// A level as the request gave it, where that was not a string.
    pub(crate) level: Option<Json>,
}

impl Candidate {
    pub(crate) fn from_level(json: &Json) -> Result<Self> {
        Ok(Self { level: json.as_str().is_err().then(|| json.clone()), ..text(json)?.into() })
    }
}

impl From<&str> for Candidate {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<String> for Candidate {
    fn from(name: String) -> Self {
        Self { name, description: None, level: None }
    }
}

/// A name and its description.
impl From<(&str, &str)> for Candidate {
    fn from((name, description): (&str, &str)) -> Self {
        Self { description: Some(description.to_owned()), ..name.into() }
    }
}

impl QuestionKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Noul => "noul",
            Self::Choice => "choice",
            Self::Score => "score",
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

    fn new(
        id: &str,
        kind: QuestionKind,
        instructions: &str,
        options: impl IntoIterator<Item: Into<Candidate>>,
    ) -> Self {
        let options = options.into_iter().map(Into::into).collect();
        Self { id: id.to_owned(), kind, instructions: instructions.to_owned(), options }
    }

    /// Reads an object of questions by id, bare or as the `questions` of a request, and checks them.
    pub fn all_from_json(json: &Json) -> Result<Vec<Self>> {
        let is_question = |json: &Json| json.get("type").is_some_and(|kind| kind.as_str().is_ok());
        let all = json.get("questions").filter(|inner| !is_question(inner)).unwrap_or(json);
        let request =
            Request::new("", Self::each_from_json(all).map_err(|error| error.within("questions"))?);
        request.check().map(|()| request.questions)
    }

    /// The index of the option that a person's label names. Letter case and the spaces around it
    /// do not count. A `noul` also takes true, false, y, n, 1 and 0, and a `score` a level's index.
    pub fn option_index(&self, label: &str) -> Option<usize> {
        let fold = |text: &str| text.trim().trim_start_matches('\'').to_lowercase();
        let (names, folded) = (|| self.options.iter().map(|option| &option.name), fold(label));
        let alike: Vec<_> = names().enumerate().filter(|(_, name)| fold(name) == folded).collect();
        names().position(|name| name == label).or(match (&alike[..], self.kind, &folded[..]) {
            ([(index, _)], ..) => Some(*index),
            ([], QuestionKind::Noul, "true" | "y" | "1") => Some(0),
            ([], QuestionKind::Noul, "false" | "n" | "0") => Some(1),
            ([], QuestionKind::Score, index) => {
                index.parse().ok().filter(|&index| index < self.options.len())
            }
            _ => None,
        })
    }

    fn each_from_json(json: &Json) -> Result<Vec<Self>> {
        json.as_object()?
            .iter()
            .map(|(id, json)| Self::from_json(id, json).map_err(|error| error.within(id)))
            .collect()
    }

    fn from_json(id: &str, json: &Json) -> Result<Self> {
        json.refuse_unknown(&["type", "instructions", "criteria"])?;
        let instructions = json.optional("instructions", text)?.unwrap_or_default();
        match json.required("type", Json::as_str)? {
            "noul" => {
                let mut question = Self::noul(id, &instructions);
                json.optional("criteria", |criteria| {
                    criteria.refuse_unknown(&["true", "false"])?;
                    question.options[0].description = criteria.optional("true", text)?;
                    question.options[1].description = criteria.optional("false", text)?;
                    Ok(())
                })?;
                Ok(question)
            }
            "choice" => {
                let option = |(name, about): &(String, Json)| {
                    let description = (*about != Json::Null).then(|| text(about)).transpose();
                    Ok(Candidate {
                        description: description.map_err(|error| error.within(name))?,
                        ..name.clone().into()
                    })
                };
                let options: Vec<_> = json.required("criteria", |criteria| match criteria {
                    Json::Object(options) => options.iter().map(option).collect(),
                    _ => Err(criteria.expected(
                        r#"an object of options, such as {"a": null, "b": "what b means"}"#,
                    )),
                })?;
                Ok(Self::choice(id, &instructions, options))
            }
            "score" => {
                let levels = json.required("criteria", |all| all.each(Candidate::from_level))?;
                Ok(Self::score(id, &instructions, levels))
            }
            other => {
                Err(Error::input(format!("{other:?} is not a type; use noul, choice or score"))
                    .within("type"))
            }
        }
    }

    fn check(&self) -> Result<()> {
        let count = self.options.len();
        let mut names = HashSet::new();
        if count > MAX_OPTIONS {
            Err(Error::limit(format!(
                "there are {count} options, and the limit is {MAX_OPTIONS}; split the question"
            )))
        } else if count == 0 {
            Err(Error::input("there are no options; give at least one"))
        } else if self.kind == QuestionKind::Noul && count != 2 {
            Err(Error::input("a noul has two options, yes and no"))
        } else if let Some(option) = self.options.iter().find(|option| !names.insert(&option.name))
        {
            Err(Error::input(format!("{:?} appears twice; rename or remove one", option.name)))
        } else {
            Ok(())
        }
    }
}

impl Request {
    /// A request without an id.
    pub fn new(state: impl Into<String>, questions: impl IntoIterator<Item = Question>) -> Self {
        Self { id: None, state: state.into(), questions: questions.into_iter().collect() }
    }

    /// Reads a request in the System One format. Unknown top-level fields are ignored.
    pub fn from_json(json: &Json) -> Result<Self> {
        Ok(Self {
            id: json.get("id").cloned(),
            state: json.required("state", text)?,
            questions: json.required("questions", Question::each_from_json)?,
        })
    }

    /// Refuses a request without questions or options, with too many, or with the same one twice.
    pub fn check(&self) -> Result<()> {
        let count = self.questions.len();
        if count > MAX_QUESTIONS {
            let message = format!(
                "there are {count} questions, and the limit is {MAX_QUESTIONS}; split the request"
            );
            return Err(Error::limit(message).within("questions"));
        } else if count == 0 {
            return Err(
                Error::input("there are no questions; give at least one").within("questions")
            );
        }
        let mut ids = HashSet::new();
        for question in &self.questions {
            if !ids.insert(&question.id) {
                let message = format!("{:?} appears twice; rename or remove one", question.id);
                return Err(Error::input(message).within("questions"));
            }
            question.check().map_err(|error| in_question(error.within("criteria"), question))?;
        }
        Ok(())
    }
}

pub(crate) fn in_question(error: Error, question: &Question) -> Error {
    error.within(&question.id).within("questions")
}

/// A string as it is, and an object or an array as JSON in its written order.
fn text(json: &Json) -> Result<String> {
    match json {
        Json::String(text) => Ok(text.clone()),
        Json::Object(_) | Json::Array(_) => Ok(json.to_string()),
        _ => Err(json.expected("a string, an object or an array")),
    }
}
