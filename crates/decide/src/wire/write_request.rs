//! Writes requests and questions.

use furcate_core::image::without_marks;
use furcate_core::json::Json;
use serde::{Serialize, Serializer, ser};

use super::assets::{self, WireAsset};
use super::object::Object;
use super::read_request::NOUL_KEYS;
use crate::question::{Candidate, Question, QuestionKind, ValueFormat};
use crate::request::Request;

#[derive(Serialize)]
struct WireRequest<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Json>,
    state: WireText<'a>,
    questions: Object<&'a str, WireQuestion<'a>>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    assets: Object<String, WireAsset>,
}

#[derive(Serialize)]
struct WireQuestion<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    instructions: WireText<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    criteria: Option<Criteria<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Criteria<'a> {
    /// Each option's description, by its name.
    Options(Object<&'a str, Option<WireText<'a>>>),
    Levels(Vec<Json>),
}

/// A text, in the form that it came in.
#[derive(Serialize)]
#[serde(untagged)]
enum WireText<'a> {
    String(&'a str),
    Structured(Json),
}

impl<'a> WireText<'a> {
    /// A structured text that the caller has since changed may no longer be JSON.
    fn new(text: &'a str, is_structured: bool) -> Self {
        if is_structured && let Ok(json) = Json::parse(text) {
            Self::Structured(json)
        } else {
            Self::String(text)
        }
    }

    fn description(option: &'a Candidate) -> Option<Self> {
        let text = option.description.as_ref()?;
        Some(Self::new(text, option.is_structured))
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (request, assets) = assets::detach(self).map_err(ser::Error::custom)?;
        let mut questions = Vec::new();
        for question in &request.questions {
            let wire = WireQuestion::new(question).map_err(ser::Error::custom)?;
            questions.push((question.id.as_str(), wire));
        }
        let wire = WireRequest {
            id: self.id.as_ref(),
            state: WireText::new(&request.state, self.is_structured),
            questions: Object::from_iter(questions),
            assets,
        };
        wire.serialize(serializer)
    }
}

impl<'a> WireQuestion<'a> {
    fn new(question: &'a Question) -> Result<Self, String> {
        let options = &question.options;
        let descriptions = options.iter().map(WireText::description);
        let criteria = match question.kind {
            QuestionKind::Noul => {
                let members = NOUL_KEYS.into_iter().zip(descriptions);
                Some(Criteria::Options(members.collect()))
            }
            QuestionKind::Choice | QuestionKind::Tags => {
                let names = options.iter().map(|option| option.name.as_str());
                Some(Criteria::Options(names.zip(descriptions).collect()))
            }
            QuestionKind::Score => {
                if options.iter().any(|level| level.description.is_some()) {
                    let id = &question.id;
                    return Err(format!(
                        "{id}: the format has no place for a level's description"
                    ));
                }
                Some(Criteria::Levels(options.iter().map(level_json).collect()))
            }
            QuestionKind::Extract => None,
        };
        let is_box = question.format == ValueFormat::Box;
        let is_extract = question.kind == QuestionKind::Extract && !is_box;
        Ok(Self {
            kind: if is_box { "box" } else { question.kind.name() },
            instructions: WireText::new(&question.instructions, question.is_structured),
            criteria,
            format: is_extract.then(|| question.format.to_string()),
        })
    }
}

/// A level of a scale, in the form that it came in.
pub(super) fn level_json(level: &Candidate) -> Json {
    match &level.level {
        Some(structured) => structured.clone(),
        None => Json::String(without_marks(&level.name).into_owned()),
    }
}
