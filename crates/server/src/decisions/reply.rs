//! A reply from `/v1/decisions`.

use furcate_engine::{Answer, QuestionKind, Reply};
use serde::Serialize;

use super::request::{ChoiceValue, QuestionEcho};
use crate::openai::ResponseUsage;

#[derive(Serialize)]
pub(super) struct DecisionsReply<'a> {
    model: &'a str,
    answers: Vec<NamedAnswer<'a>>,
    usage: ResponseUsage,
}

#[derive(Serialize)]
struct NamedAnswer<'a> {
    #[serde(flatten)]
    answer: WireAnswer<'a>,
    name: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum WireAnswer<'a> {
    /// The model was less sure than the server's `min_probability`.
    Refusal,
    Predicate {
        probability: f64,
    },
    Score {
        score: f64,
        confidence: f64,
        probabilities: Vec<LevelProbability<'a>>,
    },
    Choice {
        choice: &'a ChoiceValue,
        confidence: f64,
        probabilities: Vec<ChoiceProbability<'a>>,
    },
}

#[derive(Serialize)]
struct LevelProbability<'a> {
    value: usize,
    label: &'a str,
    probability: f64,
}

#[derive(Serialize)]
struct ChoiceProbability<'a> {
    value: &'a ChoiceValue,
    probability: f64,
}

impl<'a> DecisionsReply<'a> {
    pub fn new(reply: &'a Reply, echoes: &'a [QuestionEcho]) -> Self {
        let mut answers = Vec::new();
        for (answer, echo) in reply.answers.iter().zip(echoes) {
            answers.push(NamedAnswer {
                answer: WireAnswer::new(answer, &echo.choices),
                name: echo.name.as_deref(),
            });
        }
        Self {
            model: &reply.model,
            answers,
            usage: ResponseUsage::of_input(reply.input_tokens, reply.cached_tokens),
        }
    }
}

impl<'a> WireAnswer<'a> {
    fn new(answer: &'a Answer, choices: &'a [ChoiceValue]) -> Self {
        if answer.unsure {
            return Self::Refusal;
        }
        match answer.question.kind {
            QuestionKind::Noul => Self::Predicate {
                probability: answer.probabilities[0],
            },
            QuestionKind::Score => Self::score(answer),
            _ => Self::choice(answer, choices),
        }
    }

    fn score(answer: &'a Answer) -> Self {
        let mut probabilities = Vec::new();
        for (index, level) in answer.question.options.iter().enumerate() {
            probabilities.push(LevelProbability {
                value: index,
                label: &level.name,
                probability: answer.probabilities[index],
            });
        }
        Self::Score {
            score: answer.score(),
            confidence: answer.confidence(),
            probabilities,
        }
    }

    fn choice(answer: &Answer, choices: &'a [ChoiceValue]) -> Self {
        let mut probabilities = Vec::new();
        for (value, &probability) in choices.iter().zip(&answer.probabilities) {
            probabilities.push(ChoiceProbability { value, probability });
        }
        Self::Choice {
            choice: &choices[answer.best_index()],
            confidence: answer.confidence(),
            probabilities,
        }
    }
}
