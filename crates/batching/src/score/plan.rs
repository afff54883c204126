//! Turns the log-probabilities of an evaluated trie into each request's scores.

use std::ops::Range;

use furcate_core::json::Json;
use furcate_core::{Result, Usage};
use serde::{Deserialize, Serialize};

use crate::evaluate::Evaluation;

/// How likely each choice of a [`ScoreRequest`](crate::ScoreRequest) is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// The request's id.
    pub id: Option<Json>,
    /// The sum for each choice.
    #[serde(rename = "logprobs")]
    pub log_probs: Vec<f64>,
    /// The log-probability of each token of each choice.
    #[serde(rename = "token_logprobs")]
    pub token_log_probs: Vec<Vec<f32>>,
    /// The choice with the highest sum. A tie goes to the first.
    pub prediction: usize,
    /// The choice with the highest sum divided by its length in characters.
    pub normalized_prediction: usize,
    /// The request's right choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gold: Option<usize>,
}

/// The outcome of several requests.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scored {
    /// One for each request, in order. A bad request fails alone.
    pub results: Vec<Result<Scores>>,
    /// What the model computed.
    pub usage: Usage,
}

/// Joins the outcomes of several batches.
impl FromIterator<Scored> for Scored {
    fn from_iter<I: IntoIterator<Item = Scored>>(batches: I) -> Self {
        let mut joined = Self::default();
        for batch in batches {
            joined.results.extend(batch.results);
            joined.usage += batch.usage;
        }
        joined
    }
}

/// Turns the values of some requests' trie into their scores.
/// [`Scorer::prepare`](crate::Scorer::prepare) makes one.
#[derive(Clone, Debug)]
pub struct ScorePlan {
    pub(super) requests: Vec<Result<PlannedRequest>>,
}

#[derive(Clone, Debug)]
pub(super) struct PlannedRequest {
    pub id: Option<Json>,
    pub gold: Option<usize>,
    /// For each choice, the trie's slots that hold its tokens' log-probabilities.
    pub choice_slots: Vec<Range<usize>>,
    /// For each choice, its length in characters.
    pub choice_characters: Vec<usize>,
}

impl ScorePlan {
    /// The error of the first request that is bad.
    pub fn check(&self) -> Result<()> {
        for request in &self.requests {
            if let Err(error) = request {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    /// The scores. If the evaluation has failed, so does each request.
    pub fn scored(self, evaluation: Result<Evaluation>) -> Scored {
        let mut scored = Scored::default();
        for request in self.requests {
            scored.results.push(match (request, &evaluation) {
                (Ok(request), Ok(evaluation)) => Ok(request.scores(&evaluation.values)),
                (Ok(_), Err(error)) => Err(error.clone()),
                (Err(error), _) => Err(error),
            });
        }
        if let Ok(evaluation) = evaluation {
            scored.usage = evaluation.usage;
        }
        scored
    }
}

impl PlannedRequest {
    fn scores(self, values: &[f32]) -> Scores {
        let mut log_probs: Vec<f64> = Vec::new();
        let mut token_log_probs = Vec::new();
        for slots in self.choice_slots {
            let values = &values[slots];
            log_probs.push(values.iter().copied().map(f64::from).sum());
            token_log_probs.push(values.to_vec());
        }
        let per_character = log_probs
            .iter()
            .zip(self.choice_characters)
            .map(|(log_prob, characters)| log_prob / characters as f64);
        Scores {
            id: self.id,
            prediction: argmax(log_probs.iter().copied()),
            normalized_prediction: argmax(per_character),
            log_probs,
            token_log_probs,
            gold: self.gold,
        }
    }
}

/// The index of the highest value. A tie goes to the first.
fn argmax(values: impl Iterator<Item = f64>) -> usize {
    let mut best_index = 0;
    let mut best_value = None;
    for (index, value) in values.enumerate() {
        if best_value.is_none_or(|best| value > best) {
            best_index = index;
            best_value = Some(value);
        }
    }
    best_index
}
