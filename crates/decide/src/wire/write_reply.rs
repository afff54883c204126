//! Writes replies and answers. The fields that start with `x_` are furcate's additions.

use std::ops::Not;

use furcate_core::json::Json;
use serde::{Serialize, Serializer};

use super::object::Object;
use super::write_request::level_json;
use crate::answer::Answer;
use crate::bounds::Bounds;
use crate::question::{QuestionKind, ValueFormat, YES_INDEX};
use crate::reply::Reply;

#[derive(Serialize)]
struct WireReply<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    x_id: Option<&'a Json>,
    model: &'a str,
    answers: Object<&'a str, &'a Answer>,
    usage: WireUsage,
}

#[derive(Serialize)]
struct WireUsage {
    input_tokens: usize,
    output_tokens: usize,
    x_computed_tokens: usize,
    x_cached_tokens: usize,
}

#[derive(Serialize)]
struct WireAnswer<'a> {
    #[serde(flatten)]
    outcome: Outcome<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    x_readout: Option<String>,
    #[serde(skip_serializing_if = "Not::not")]
    x_fitted: bool,
    #[serde(skip_serializing_if = "Not::not")]
    x_debiased: bool,
    #[serde(skip_serializing_if = "Not::not")]
    x_unsure: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    x_label_mass: Option<f64>,
}

/// The fields that depend on the type of question.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Outcome<'a> {
    Noul {
        /// The probability of yes.
        noul: f64,
    },
    Choice {
        choice: &'a str,
        probabilities: Object<&'a str, f64>,
        confidence: f64,
    },
    /// The keys of both objects are the levels' indices.
    Score {
        score: f64,
        legend: Object<String, Json>,
        probabilities: Object<String, f64>,
        confidence: f64,
    },
    Tags {
        tags: Vec<&'a str>,
        probabilities: Object<&'a str, f64>,
    },
    Extract {
        value: Option<ExtractedValue<'a>>,
        x_probability: f64,
    },
    Box {
        r#box: Option<Bounds>,
        confidence: f64,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum ExtractedValue<'a> {
    String(&'a str),
    /// A number keeps the digits that the model wrote.
    Number(Json),
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ids = self
            .answers
            .iter()
            .map(|answer| answer.question.id.as_str());
        let usage = WireUsage {
            input_tokens: self.input_tokens,
            // Answers are read from the model, not generated.
            output_tokens: 0,
            x_computed_tokens: self.computed_tokens,
            x_cached_tokens: self.cached_tokens,
        };
        let wire = WireReply {
            x_id: self.id.as_ref(),
            model: &self.model,
            answers: ids.zip(&self.answers).collect(),
            usage,
        };
        wire.serialize(serializer)
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let wire = WireAnswer {
            outcome: Outcome::new(self),
            x_readout: self.readout.map(|readout| readout.to_string()),
            x_fitted: self.fitted,
            x_debiased: self.debiased,
            x_unsure: self.unsure,
            x_label_mass: self.label_mass,
        };
        wire.serialize(serializer)
    }
}

impl<'a> Outcome<'a> {
    fn new(answer: &'a Answer) -> Self {
        let options = &answer.question.options;
        let names = options.iter().map(|option| option.name.as_str());
        let indices = || (0..).map(|index: usize| index.to_string());
        let probabilities = answer.probabilities.iter().copied();
        match answer.question.kind {
            QuestionKind::Noul => Self::Noul {
                noul: answer.probabilities[YES_INDEX],
            },
            QuestionKind::Choice => Self::Choice {
                choice: answer.best(),
                probabilities: names.zip(probabilities).collect(),
                confidence: answer.confidence(),
            },
            QuestionKind::Score => Self::Score {
                score: answer.score(),
                legend: indices().zip(options.iter().map(level_json)).collect(),
                probabilities: indices().zip(probabilities).collect(),
                confidence: answer.confidence(),
            },
            QuestionKind::Tags => Self::Tags {
                tags: answer.tags(),
                probabilities: names.zip(probabilities).collect(),
            },
            QuestionKind::Extract if answer.question.format == ValueFormat::Box => Self::Box {
                r#box: answer.bounds(),
                confidence: answer.confidence(),
            },
            QuestionKind::Extract => Self::Extract {
                value: ExtractedValue::new(answer),
                x_probability: answer.probability(),
            },
        }
    }
}

impl<'a> ExtractedValue<'a> {
    fn new(answer: &'a Answer) -> Option<Self> {
        let value = answer.value.as_ref()?;
        Some(match answer.question.format {
            ValueFormat::Number => Self::Number(Json::Number(value.clone())),
            _ => Self::String(value),
        })
    }
}
