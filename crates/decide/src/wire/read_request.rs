//! Reads requests and questions.

use furcate_core::json::{Json, deserialize_with};
use furcate_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Deserializer};

use super::assets;
use crate::question::{Candidate, Question};
use crate::request::Request;

/// The fields in which System One takes anything but text and images.
const ATTACHMENT_KEYS: [&str; 2] = ["files", "videos"];
/// The keys of a `noul`'s criteria, in the order of its options.
pub(super) const NOUL_KEYS: [&str; 2] = ["true", "false"];

impl Request {
    /// Reads a request in the System One format. Unknown top-level fields are ignored, but
    /// files and videos are refused, as the answers would not be about them.
    pub fn from_json(json: &Json) -> Result<Self> {
        let no_attachments = Json::Array(Vec::new());
        for key in ATTACHMENT_KEYS {
            if json.get(key).is_some_and(|value| *value != no_attachments) {
                let message = "this is not implemented; send text or images";
                return Err(Error::new(ErrorKind::Unsupported, message).within(key));
            }
        }
        if json
            .get("image")
            .and_then(|image| image.as_str().ok())
            .is_some_and(|text| text.starts_with("data:"))
        {
            return Err(
                Error::input("this would go unread; put it into the list `images`").within("image"),
            );
        }
        let mut request = Self {
            id: json.get("id").cloned(),
            state: match json.get("images") {
                Some(_) => json.optional("state", read_text)?.unwrap_or_default(),
                None => json.required("state", read_text)?,
            },
            questions: json.required("questions", read_questions)?,
            is_structured: is_structured(json.get("state")),
            images: Vec::new(),
        };
        assets::attach(&mut request, json)?;
        Ok(request)
    }
}

impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}

impl Question {
    /// Reads an object of questions by id, bare or as the `questions` of a request, and checks them.
    pub fn all_from_json(json: &Json) -> Result<Vec<Self>> {
        // A bare object may have a question whose id is "questions".
        let is_question = |json: &Json| matches!(json.get("type"), Some(Json::String(_)));
        let by_id = match json.get("questions") {
            Some(inner) if !is_question(inner) => inner,
            _ => json,
        };
        let questions = read_questions(by_id).map_err(|error| error.within("questions"))?;
        let request = Request::new("", questions);
        request.check()?;
        Ok(request.questions)
    }
}

fn read_questions(by_id: &Json) -> Result<Vec<Question>> {
    let mut questions = Vec::new();
    for (id, json) in by_id.as_object()? {
        questions.push(read_question(id, json).map_err(|error| error.within(id))?);
    }
    Ok(questions)
}

fn read_question(id: &str, json: &Json) -> Result<Question> {
    let known_keys: &[&str] = match json.get("type").and_then(|kind| kind.as_str().ok()) {
        Some("extract") => &["type", "instructions", "format"],
        Some("box") => &["type", "instructions"],
        _ => &["type", "instructions", "criteria"],
    };
    json.refuse_unknown(known_keys)?;
    let instructions = &json
        .optional("instructions", read_text)?
        .unwrap_or_default();
    let mut question = match json.required("type", Json::as_str)? {
        "noul" => {
            let mut question = Question::noul(id, instructions);
            json.optional("criteria", |criteria| {
                describe_noul(&mut question, criteria)
            })?;
            question
        }
        "choice" => Question::choice(id, instructions, json.required("criteria", read_options)?),
        "tags" => Question::tags(id, instructions, json.required("criteria", read_options)?),
        "score" => {
            let levels = json.required("criteria", |levels| levels.each(read_level))?;
            Question::score(id, instructions, levels)
        }
        "extract" => {
            let format = json.optional("format", |format| format.as_str()?.parse())?;
            Question::extract(id, instructions, format.unwrap_or_default())
        }
        "box" => Question::locate(id, instructions),
        other => {
            let message =
                format!("{other:?} is not a type; use noul, choice, score, tags, extract or box");
            return Err(Error::input(message).within("type"));
        }
    };
    question.is_structured = is_structured(json.get("instructions"));
    Ok(question)
}

fn describe_noul(question: &mut Question, criteria: &Json) -> Result<()> {
    criteria.refuse_unknown(&NOUL_KEYS)?;
    for (option, key) in question.options.iter_mut().zip(NOUL_KEYS) {
        criteria.optional(key, |description| describe(option, description))?;
    }
    Ok(())
}

/// A list of names, or an object of descriptions by name.
fn read_options(criteria: &Json) -> Result<Vec<Candidate>> {
    if let Json::Array(_) = criteria {
        return criteria.each(|name| Ok(name.as_str()?.into()));
    }
    let Json::Object(members) = criteria else {
        let example = r#"the options, such as ["a", "b"] or {"a": null, "b": "what b means"}"#;
        return Err(criteria.expected(example));
    };
    let mut options = Vec::new();
    for (name, description) in members {
        let mut option = Candidate::from(name.clone());
        if *description != Json::Null {
            describe(&mut option, description).map_err(|error| error.within(name))?;
        }
        options.push(option);
    }
    Ok(options)
}

fn describe(option: &mut Candidate, description: &Json) -> Result<()> {
    option.description = Some(read_text(description)?);
    option.is_structured = is_structured(Some(description));
    Ok(())
}

/// Reads one level of a scale.
pub(super) fn read_level(json: &Json) -> Result<Candidate> {
    let mut level = Candidate::from(read_text(json)?);
    if is_structured(Some(json)) {
        level.level = Some(json.clone());
    }
    Ok(level)
}

/// A string as it is, and an object or an array as JSON in its written order.
fn read_text(json: &Json) -> Result<String> {
    match json {
        Json::String(text) => Ok(text.clone()),
        Json::Object(_) | Json::Array(_) => Ok(json.to_string()),
        _ => Err(json.expected("a string, an object or an array")),
    }
}

fn is_structured(json: Option<&Json>) -> bool {
    matches!(json, Some(Json::Object(_) | Json::Array(_)))
}
