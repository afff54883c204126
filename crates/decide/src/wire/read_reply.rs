//! Reads replies. The format leaves the questions' wording out, so that comes back empty.

use furcate_core::json::{Json, deserialize_with};
use furcate_core::{Error, Result};
use serde::{Deserialize, Deserializer};

use super::read_request::read_level;
use crate::answer::Answer;
use crate::bounds::Bounds;
use crate::question::{Question, ValueFormat};
use crate::reply::Reply;

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_with(deserializer, read_reply)
    }
}

fn read_reply(json: &Json) -> Result<Reply> {
    let mut answers = Vec::new();
    for (id, answer) in json.required("answers", Json::as_object)? {
        let answer = read_answer(id, answer).map_err(|error| error.within(id).within("answers"))?;
        answers.push(answer);
    }
    let token_count = |key: &str| -> Result<usize> {
        let count = json.optional("usage", |usage| usage.optional(key, |n| n.to("a count")))?;
        Ok(count.flatten().unwrap_or(0))
    };
    Ok(Reply {
        id: json.get("x_id").cloned(),
        model: json.required("model", Json::as_str)?.to_owned(),
        answers,
        input_tokens: token_count("input_tokens")?,
        computed_tokens: token_count("x_computed_tokens")?,
        cached_tokens: token_count("x_cached_tokens")?,
    })
}

fn read_answer(id: &str, json: &Json) -> Result<Answer> {
    let mut answer = match json.required("type", Json::as_str)? {
        "extract" => read_extracted(id, json)?,
        "box" => {
            let bounds: Option<Bounds> = json.optional("box", |bounds| bounds.to("four edges"))?;
            let value = bounds.map(|bounds| bounds.to_string());
            let confidence = json.required("confidence", read_probability)?;
            Answer::from_value(Question::locate(id, ""), value, confidence)
        }
        "noul" => {
            let yes = json.required("noul", read_probability)?;
            Answer::new(Question::noul(id, ""), vec![yes, 1.0 - yes])
        }
        kind => read_with_options(id, kind, json)?,
    };
    let is_set = |key| json.get(key) == Some(&Json::Bool(true));
    answer.fitted = is_set("x_fitted");
    answer.debiased = is_set("x_debiased");
    answer.unsure = is_set("x_unsure");
    answer.label_mass = json.optional("x_label_mass", read_probability)?;
    // A later furcate may name a readout that this one does not know.
    let readout = json.optional("x_readout", Json::as_str)?;
    answer.readout = readout.and_then(|name| name.parse().ok());
    Ok(answer)
}

fn read_extracted(id: &str, json: &Json) -> Result<Answer> {
    let (format, value) = match json.get("value") {
        Some(Json::Number(digits)) => (ValueFormat::Number, Some(digits.as_str())),
        _ => (ValueFormat::String, json.optional("value", Json::as_str)?),
    };
    Ok(Answer::from_value(
        Question::extract(id, "", format),
        value.map(str::to_owned),
        json.required("x_probability", read_probability)?,
    ))
}

fn read_with_options(id: &str, kind: &str, json: &Json) -> Result<Answer> {
    let members = json.required("probabilities", Json::as_object)?;
    let names = members.iter().map(|(name, _)| name.as_str());
    let question = match kind {
        "choice" => Question::choice(id, "", names),
        "tags" => Question::tags(id, "", names),
        "score" => {
            let mut levels = Vec::new();
            for (_, level) in json.required("legend", Json::as_object)? {
                levels.push(read_level(level)?);
            }
            Question::score(id, "", levels)
        }
        _ => return Err(Error::input(format!("{kind:?} is not a type")).within("type")),
    };
    let mut probabilities = Vec::new();
    for (_, probability) in members {
        probabilities.push(read_probability(probability)?);
    }
    if probabilities.len() != question.options.len().max(1) {
        return Err(Error::input("each option needs one").within("probabilities"));
    }
    Ok(Answer::new(question, probabilities))
}

fn read_probability(json: &Json) -> Result<f64> {
    json.to("a probability")
}
