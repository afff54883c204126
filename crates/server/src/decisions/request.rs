//! A request to `/v1/decisions`, and its translation to the engine's.

use std::fmt;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::{Candidate, Question, Request};
use serde::{Deserialize, Serialize};

use crate::generation::{Content, ImageUrl};
use crate::wire::{self, JsonText, TextOr};

#[derive(Deserialize)]
pub(super) struct DecisionsRequest {
    input: TextOr<InputItem>,
    questions: Vec<WireQuestion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum InputItem {
    Message {
        role: Text,
        content: Text,
    },
    FunctionCall {
        call_id: Text,
        name: Text,
        arguments: Text,
    },
    CustomToolCall {
        call_id: Text,
        name: Text,
        input: Text,
    },
    #[serde(alias = "custom_tool_call_output")]
    FunctionCallOutput {
        call_id: Text,
        output: Text,
    },
}

/// A string, or parts, which get a line each.
#[derive(Deserialize)]
#[serde(from = "TextOr<Part>")]
struct Text(Content);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    #[serde(alias = "output_text")]
    InputText {
        text: String,
    },
    Refusal {
        refusal: String,
    },
    InputJson {
        data: JsonText,
    },
    InputImage {
        image_url: ImageUrl,
    },
}

#[derive(Deserialize)]
#[serde(rename = "question", rename_all = "snake_case")]
enum WireQuestion {
    Predicate {
        name: Option<String>,
        instructions: Text,
    },
    Choice {
        name: Option<String>,
        instructions: Text,
        choices: Vec<Choice>,
    },
    Score {
        name: Option<String>,
        instructions: Text,
        levels: Vec<Level>,
    },
}

#[derive(Deserialize)]
struct Choice {
    value: ChoiceValue,
    description: Option<Text>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(untagged, try_from = "Json")]
pub(super) enum ChoiceValue {
    Text(String),
    Bool(bool),
}

#[derive(Deserialize)]
struct Level {
    label: Text,
    description: Option<Text>,
}

/// What an answer repeats of its question.
pub(super) struct QuestionEcho {
    pub name: Option<String>,
    /// Empty unless the question is a choice.
    pub choices: Vec<ChoiceValue>,
}

impl DecisionsRequest {
    pub fn read(json: &Json) -> Result<Self> {
        wire::read_tagged(json, |enum_name, given_type| {
            let error = if enum_name == "question" {
                let message =
                    format!("{given_type:?} is not a type; use predicate, choice or score");
                Error::input(message)
            } else {
                let message = format!("{given_type:?} is not implemented; send text or images");
                Error::new(ErrorKind::Unsupported, message)
            };
            error.within("type")
        })
    }

    /// It borrows, because the request that it makes must find the images still there.
    pub fn translate(&self) -> (Request, Vec<QuestionEcho>) {
        let text = match &self.input {
            TextOr::Text(text) => text.clone(),
            TextOr::List(items) => join_items(items),
        };
        let mut questions = Vec::new();
        let mut echoes = Vec::new();
        for (index, question) in self.questions.iter().enumerate() {
            // Names may be missing or equal, so a question's id is its index. Errors give that too.
            let (question, echo) = question.translate(&index.to_string());
            questions.push(question);
            echoes.push(echo);
        }
        (Request::new(text, questions), echoes)
    }
}

/// The users' words alone or, if there are other items, a transcript that names each speaker.
fn join_items(items: &[InputItem]) -> String {
    let turns: Vec<Turn> = items.iter().map(Turn::from).collect();
    let is_transcript = turns.iter().any(|turn| turn.speaker != "user");
    let mut paragraphs = Vec::new();
    for Turn { speaker, text } in turns {
        if is_transcript {
            paragraphs.push(format!("{speaker}: {text}"));
        } else {
            paragraphs.push(text);
        }
    }
    paragraphs.join("\n\n")
}

struct Turn {
    speaker: String,
    text: String,
}

impl From<&InputItem> for Turn {
    fn from(item: &InputItem) -> Self {
        match item {
            InputItem::Message { role, content } => Self {
                speaker: role.to_string(),
                text: content.to_string(),
            },
            InputItem::FunctionCall {
                call_id,
                name,
                arguments: input,
            }
            | InputItem::CustomToolCall {
                call_id,
                name,
                input,
            } => Self {
                speaker: format!("call {call_id} of {name}"),
                text: input.to_string(),
            },
            InputItem::FunctionCallOutput { call_id, output } => Self {
                speaker: format!("result of call {call_id}"),
                text: output.to_string(),
            },
        }
    }
}

impl From<TextOr<Part>> for Text {
    fn from(content: TextOr<Part>) -> Self {
        let parts = match content {
            TextOr::Text(text) => return Self(text.into()),
            TextOr::List(parts) => parts,
        };
        let lines = parts.into_iter().map(|part| match part {
            Part::InputText { text } => Content::from(text),
            Part::Refusal { refusal } => refusal.into(),
            Part::InputJson { data } => data.0.into(),
            Part::InputImage { image_url } => image_url.0.into(),
        });
        Self(Content::join(lines, "\n"))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl WireQuestion {
    fn translate(&self, id: &str) -> (Question, QuestionEcho) {
        let mut values = Vec::new();
        let (name, question) = match self {
            Self::Predicate { name, instructions } => {
                (name, Question::noul(id, &instructions.0.text))
            }
            Self::Choice {
                name,
                instructions,
                choices,
            } => {
                values.extend(choices.iter().map(|choice| choice.value.clone()));
                let options = choices.iter().map(|choice| {
                    candidate(choice.value.option_name(&values), &choice.description)
                });
                (name, Question::choice(id, &instructions.0.text, options))
            }
            Self::Score {
                name,
                instructions,
                levels,
            } => {
                let levels = levels
                    .iter()
                    .map(|level| candidate(level.label.to_string(), &level.description));
                (name, Question::score(id, &instructions.0.text, levels))
            }
        };
        (
            question,
            QuestionEcho {
                name: name.clone(),
                choices: values,
            },
        )
    }
}

fn candidate(name: String, description: &Option<Text>) -> Candidate {
    let mut candidate = Candidate::from(name);
    candidate.description = description.as_ref().map(Text::to_string);
    candidate
}

impl ChoiceValue {
    /// What the model sees. A string gets quotes if a boolean among `choices` reads the same.
    fn option_name(&self, choices: &[Self]) -> String {
        match self {
            Self::Bool(value) => value.to_string(),
            Self::Text(text) => match text.parse() {
                Ok(value) if choices.contains(&Self::Bool(value)) => format!("\"{text}\""),
                _ => text.clone(),
            },
        }
    }
}

impl TryFrom<Json> for ChoiceValue {
    type Error = Error;

    fn try_from(json: Json) -> Result<Self> {
        match json {
            Json::String(text) => Ok(Self::Text(text)),
            Json::Bool(value) => Ok(Self::Bool(value)),
            other => Err(other.expected("a string or a boolean")),
        }
    }
}
