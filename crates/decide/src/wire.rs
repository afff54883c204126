//! Requests and replies with serde, in the System One format.

use furcate_core::json::{Json, deserialize_with};
use furcate_core::{Error, Result};
use serde::ser::{self, Serialize, SerializeMap, Serializer};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::question::as_written;
use crate::{Answer, Candidate, Question, QuestionKind, Reply, Request, ValueFormat};

/// A question without its id, which is its key.
struct Body<'a>(&'a Question);

/// A text, and whether it stands for an object or an array.
struct Written<'a>(&'a str, bool);

impl Serialize for Written<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match as_written(self.0, self.1) {
            Json::String(text) => text.serialize(serializer),
            other => other.serialize(serializer),
        }
    }
}

fn level(option: &Candidate) -> Json {
    option
        .level
        .clone()
        .unwrap_or_else(|| Json::String(option.name.clone()))
}

impl Serialize for Body<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Question {
            id,
            kind,
            instructions,
            options,
            format,
            is_structured,
        } = self.0;
        let descriptions = options.iter().map(|option| {
            option
                .description
                .as_ref()
                .map(|text| Written(text, option.is_structured))
        });
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", kind.name())?;
        map.serialize_entry("instructions", &Written(instructions, *is_structured))?;
        match kind {
            QuestionKind::Noul => {
                let criteria = ["true", "false"].into_iter().zip(descriptions);
                map.serialize_entry("criteria", &Members(criteria))?;
            }
            QuestionKind::Extract => map.serialize_entry("format", &format.to_string())?,
            QuestionKind::Choice | QuestionKind::Tags => {
                let names = options.iter().map(|option| &option.name);
                map.serialize_entry("criteria", &Members(names.zip(descriptions)))?;
            }
            QuestionKind::Score if descriptions.flatten().next().is_some() => {
                let message = format!("{id}: the format has no place for a level's description");
                return Err(ser::Error::custom(message));
            }
            QuestionKind::Score => {
                map.serialize_entry("criteria", &Vec::from_iter(options.iter().map(level)))?;
            }
        }
        map.end()
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(id) = &self.id {
            map.serialize_entry("id", id)?;
        }
        map.serialize_entry("state", &Written(&self.state, self.is_structured))?;
        let questions = self
            .questions
            .iter()
            .map(|question| (&question.id, Body(question)));
        map.serialize_entry("questions", &Members(questions))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, Self::from_json)
    }
}

/// Serialises pairs as an object, in their order.
struct Members<I>(I);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Members<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let options = self.question.options.iter();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", self.question.kind.name())?;
        match self.question.kind {
            QuestionKind::Noul => map.serialize_entry("noul", &self.probabilities[0])?,
            QuestionKind::Choice => {
                let names = options.map(|option| &option.name);
                map.serialize_entry("choice", self.best())?;
                map.serialize_entry("probabilities", &Members(names.zip(&self.probabilities)))?;
                map.serialize_entry("confidence", &self.confidence())?;
            }
            QuestionKind::Score => {
                let levels = (0..).map(|level: usize| level.to_string());
                let legend = options.map(level);
                map.serialize_entry("score", &self.score())?;
                map.serialize_entry("legend", &Members(levels.clone().zip(legend)))?;
                map.serialize_entry("probabilities", &Members(levels.zip(&self.probabilities)))?;
                map.serialize_entry("confidence", &self.confidence())?;
            }
            QuestionKind::Tags => {
                let names = options.map(|option| &option.name);
                map.serialize_entry("tags", &self.tags())?;
                map.serialize_entry("probabilities", &Members(names.zip(&self.probabilities)))?;
            }
            QuestionKind::Extract => {
                match self
                    .value
                    .clone()
                    .filter(|_| self.question.format == ValueFormat::Number)
                {
                    Some(digits) => map.serialize_entry("value", &Json::Number(digits))?,
                    None => map.serialize_entry("value", &self.value)?,
                }
                map.serialize_entry("x_probability", &self.probability())?;
            }
        }
        if let Some(readout) = self.readout {
            map.serialize_entry("x_readout", &readout.to_string())?;
        }
        let flags = [
            ("x_fitted", self.fitted),
            ("x_debiased", self.debiased),
            ("x_unsure", self.unsure),
        ];
        for (name, _) in flags.into_iter().filter(|(_, is_set)| *is_set) {
            map.serialize_entry(name, &true)?;
        }
        if let Some(mass) = self.label_mass {
            map.serialize_entry("x_label_mass", &mass)?;
        }
        map.end()
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(id) = &self.id {
            map.serialize_entry("x_id", id)?;
        }
        map.serialize_entry("model", &self.model)?;
        let answers = self
            .answers
            .iter()
            .map(|answer| (&answer.question.id, answer));
        map.serialize_entry("answers", &Members(answers))?;
        // Answers are read from the model, not generated.
        let usage = json!({
            "input_tokens": self.input_tokens,
            "output_tokens": 0,
            "x_computed_tokens": self.computed_tokens,
        });
        map.serialize_entry("usage", &usage)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, read_reply)
    }
}

fn read_reply(json: &Json) -> Result<Reply> {
    let mut answers = Vec::new();
    for (id, answer) in json.required("answers", Json::as_object)? {
        answers.push(read_answer(id, answer).map_err(|error| error.within(id).within("answers"))?);
    }
    let count = |key: &str| -> Result<usize> {
        let count = json.optional("usage", |usage| usage.optional(key, |n| n.to("a count")))?;
        Ok(count.flatten().unwrap_or(0))
    };
    Ok(Reply {
        id: json.get("x_id").cloned(),
        model: json.required("model", Json::as_str)?.to_owned(),
        answers,
        input_tokens: count("input_tokens")?,
        computed_tokens: count("x_computed_tokens")?,
    })
}

fn read_answer(id: &str, json: &Json) -> Result<Answer> {
    let number = |json: &Json| json.to::<f64>("a probability");
    let kind = json.required("type", Json::as_str)?;
    let is_set = |name| json.get(name) == Some(&Json::Bool(true));
    let (format, value) = match json.get("value") {
        Some(Json::Number(digits)) => (ValueFormat::Number, Some(digits.clone())),
        _ => (
            ValueFormat::String,
            json.optional("value", Json::as_str)?.map(str::to_owned),
        ),
    };
    let (question, probabilities) = if kind == "extract" {
        (
            Question::extract(id, "", format),
            vec![json.required("x_probability", number)?],
        )
    } else if kind == "noul" {
        let yes = json.required("noul", number)?;
        (Question::noul(id, ""), vec![yes, 1.0 - yes])
    } else {
        let listed = json.required("probabilities", Json::as_object)?;
        let question = match kind {
            "choice" => Question::choice(id, "", listed.iter().map(|(name, _)| &name[..])),
            "tags" => Question::tags(id, "", listed.iter().map(|(name, _)| &name[..])),
            "score" => {
                let legend = json.required("legend", Json::as_object)?;
                let levels = legend.iter().map(|(_, level)| Candidate::from_level(level));
                Question::score(id, "", levels.collect::<Result<Vec<_>>>()?)
            }
            other => return Err(Error::input(format!("{other:?} is not a type")).within("type")),
        };
        (
            question,
            listed
                .iter()
                .map(|(_, value)| number(value))
                .collect::<Result<_>>()?,
        )
    };
    if probabilities.len() != question.options.len().max(1) {
        return Err(Error::input("each option needs one").within("probabilities"));
    }
    Ok(Answer {
        question,
        probabilities,
        label_mass: json.optional("x_label_mass", number)?,
        fitted: is_set("x_fitted"),
        readout: json
            .optional("x_readout", Json::as_str)?
            .and_then(|name| name.parse().ok()),
        debiased: is_set("x_debiased"),
        unsure: is_set("x_unsure"),
        value,
    })
}
