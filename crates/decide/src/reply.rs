use std::collections::HashMap;

use furcate_core::json::Json;

use crate::{Question, QuestionKind, Readout};

/// The answers to a [`Request`](crate::Request). With serde it has the System One format, which
/// leaves the questions' wording out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The request's id.
    pub id: Option<Json>,
    /// The model's name.
    pub model: String,
    /// One for each question, in order.
    pub answers: Vec<Answer>,
    /// The tokens of the request's prompts, counting shared ones once.
    pub input_tokens: usize,
    /// The tokens that went through the model this time.
    pub computed_tokens: usize,
}

/// The answer to one question.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// What was asked.
    pub question: Question,
    /// The probability of each of its options. For `tags` each stands alone, and an `extract`
    /// question has one, that of its value.
    pub probabilities: Vec<f64>,
    /// With the `label` readout, how much of its probability the model put on any of the labels.
    /// If that is little, it wanted to say something else, and the answer means little.
    pub label_mass: Option<f64>,
    /// Whether a fitted head gave it.
    pub fitted: bool,
    /// The readout that [`Readout::Auto`] chose.
    pub readout: Option<Readout>,
    /// Whether the model's bias among the options was removed.
    pub debiased: bool,
    /// Whether its [probability](Self::probability) is below the least that was asked for.
    pub unsure: bool,
    /// What an `extract` question found.
    pub value: Option<String>,
}

impl Reply {
    /// A reply without an id, that counts no tokens.
    pub fn new(model: &str, answers: Vec<Answer>) -> Self {
        Self {
            id: None,
            model: model.to_owned(),
            answers,
            input_tokens: 0,
            computed_tokens: 0,
        }
    }

    /// The answer to the question with this id.
    pub fn answer(&self, id: &str) -> Option<&Answer> {
        self.answers.iter().find(|answer| answer.question.id == id)
    }
}

impl Answer {
    /// Takes the softmax of a score for each option.
    pub fn from_scores(question: Question, scores: &[f64]) -> Self {
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights = scores.iter().map(|score| (score - top).exp());
        let total: f64 = weights.clone().sum();
        Self::new(question, weights.map(|weight| weight / total).collect())
    }

    /// The answer to an `extract` question.
    pub fn from_value(question: Question, value: Option<String>, probability: f64) -> Self {
        Self {
            value,
            ..Self::new(question, vec![probability])
        }
    }

    pub(crate) fn new(question: Question, probabilities: Vec<f64>) -> Self {
        Self {
            question,
            probabilities,
            label_mass: None,
            fitted: false,
            readout: None,
            debiased: false,
            unsure: false,
            value: None,
        }
    }

    /// The answers to `questions`, from those to all their [parts](Question::parts) in any order.
    #[doc(hidden)]
    pub fn join_parts(questions: &[Question], parts: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut parts: HashMap<_, _> = parts.map(|own| (own.question.id.clone(), own)).collect();
        let mut take = |id: &str| parts.remove(id).expect("each part has an answer");
        let answers = questions.iter().map(|question| {
            if question.kind != QuestionKind::Tags {
                return take(&question.id);
            }
            let mut own = Vec::from_iter(question.parts().iter().map(|part| take(&part.id)));
            Self {
                question: question.clone(),
                probabilities: own.iter().map(|part| part.probabilities[0]).collect(),
                label_mass: own
                    .iter()
                    .filter_map(|part| part.label_mass)
                    .reduce(f64::min),
                fitted: own.iter().all(|part| part.fitted),
                ..own.swap_remove(0)
            }
        });
        answers.collect()
    }

    pub(crate) fn judge(&mut self, min_probability: f64) {
        self.unsure = self.probability() < min_probability;
    }

    /// The names of the options that are likelier than not, which is the answer to `tags`.
    pub fn tags(&self) -> Vec<&str> {
        let options = self.question.options.iter().zip(&self.probabilities);
        options
            .filter(|(_, p)| **p > 0.5)
            .map(|(option, _)| &option.name[..])
            .collect()
    }

    /// The index of the likeliest option. A tie goes to the first.
    pub fn best_index(&self) -> usize {
        let better = |best: usize, next: usize| {
            if self.probabilities[next] > self.probabilities[best] {
                next
            } else {
                best
            }
        };
        (0..self.probabilities.len()).fold(0, better)
    }

    /// The name of the likeliest option, or what was extracted. Nothing is the empty text.
    pub fn best(&self) -> &str {
        let option = self.question.options.get(self.best_index());
        option
            .map(|option| &option.name)
            .or(self.value.as_ref())
            .map_or("", String::as_str)
    }

    /// The probability of the likeliest option. For `tags`, that of the least certain verdict.
    pub fn probability(&self) -> f64 {
        match self.question.kind {
            QuestionKind::Tags => self
                .probabilities
                .iter()
                .fold(1.0, |least, p| p.max(1.0 - p).min(least)),
            _ => self.probabilities[self.best_index()],
        }
    }

    /// The probability of the option with this name.
    pub fn probability_of(&self, name: &str) -> Option<f64> {
        let index = self
            .question
            .options
            .iter()
            .position(|option| option.name == name)?;
        Some(self.probabilities[index])
    }

    /// The expected index of the option, which is a `score` question's score.
    pub fn score(&self) -> f64 {
        self.mean(|level| level)
    }

    /// From 0 for a guess to 1 for certainty. On a scale, near misses count less than far ones.
    pub fn confidence(&self) -> f64 {
        let (count, best) = (self.probabilities.len(), self.best_index());
        let n = count as f64;
        let confidence = if self.question.kind == QuestionKind::Tags {
            2.0 * self.probability() - 1.0
        } else if self.question.kind == QuestionKind::Extract {
            self.probability()
        } else if count == 1 {
            1.0
        } else if self.question.kind == QuestionKind::Score {
            let uniform_spread = (0..count)
                .map(|level| (level as f64 - (n - 1.0) / 2.0).abs())
                .sum::<f64>()
                / n;
            1.0 - self.mean(|level| (level - best as f64).abs()) / uniform_spread
        } else {
            (self.probabilities[best] - 1.0 / n) / (1.0 - 1.0 / n)
        };
        confidence.clamp(0.0, 1.0)
    }

    fn mean(&self, of: impl Fn(f64) -> f64) -> f64 {
        self.probabilities
            .iter()
            .enumerate()
            .map(|(level, p)| p * of(level as f64))
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(question: Question, probabilities: &[f64]) -> Answer {
        Answer::from_scores(
            question,
            &probabilities
                .iter()
                .map(|p| (p / 4.0).ln())
                .collect::<Vec<_>>(),
        )
    }

    #[test]
    fn confidence_and_score_follow_their_formulas() {
        let choice = answer(Question::choice("q", "", ["a", "b"]), &[0.88, 0.12]);
        let scale = answer(
            Question::score("q", "", ["a", "b", "c"]),
            &[0.0, 0.95, 0.05],
        );
        let found = [choice.confidence(), scale.score(), scale.confidence()];
        for (found, expected) in found.into_iter().zip([0.76, 1.05, 0.925]) {
            assert!(
                (found - expected).abs() < 1e-12,
                "{found} is not {expected}"
            );
        }
    }

    #[test]
    fn a_tie_goes_to_the_first_option_and_a_single_one_is_certain() {
        assert_eq!(
            answer(Question::choice("q", "", ["a", "b", "c"]), &[0.2, 0.4, 0.4]).best(),
            "b"
        );
        assert_eq!(
            answer(Question::choice("q", "", ["a"]), &[1.0]).confidence(),
            1.0
        );
    }
}
