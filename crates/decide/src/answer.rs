//! The answer to one question, and the figures that follow from its probabilities.

use std::collections::HashMap;

use crate::bounds::Bounds;
use crate::question::{Question, QuestionKind, ValueFormat, YES_INDEX};
use crate::template::Readout;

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
    /// Whether its [probability](Self::probability) is below the minimum that was asked for, or the
    /// model put almost no probability on it, whatever its share among the options.
    pub unsure: bool,
    /// What an `extract` question found.
    pub value: Option<String>,
}

impl Answer {
    /// Takes the softmax of a score for each option.
    pub fn from_scores(question: Question, scores: &[f64]) -> Self {
        Self::new(question, softmax(scores))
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
        let mut by_id = HashMap::new();
        for part in parts {
            by_id.insert(part.question.id.clone(), part);
        }
        let mut take = |part: &Question| by_id.remove(&part.id).expect("each part has an answer");
        let mut answers = Vec::new();
        for question in questions {
            if question.kind == QuestionKind::Tags {
                let tags = question.parts().iter().map(&mut take).collect();
                answers.push(Self::from_tags(question, tags));
            } else {
                answers.push(take(question));
            }
        }
        answers
    }

    /// The answer to a `tags` question, from the answer to a `noul` about each tag.
    fn from_tags(question: &Question, mut tags: Vec<Self>) -> Self {
        let label_masses = tags.iter().filter_map(|tag| tag.label_mass);
        Self {
            question: question.clone(),
            probabilities: tags
                .iter()
                .map(|tag| tag.probabilities[YES_INDEX])
                .collect(),
            label_mass: label_masses.reduce(f64::min),
            fitted: tags.iter().all(|tag| tag.fitted),
            unsure: tags.iter().any(|tag| tag.unsure),
            ..tags.swap_remove(0)
        }
    }

    pub(crate) fn mark_if_unsure(&mut self, min_probability: f64) {
        self.unsure |= self.probability() < min_probability;
    }

    /// The names of the options that are likelier than not, which is the answer to `tags`.
    pub fn tags(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for (option, &probability) in self.question.options.iter().zip(&self.probabilities) {
            if probability > 0.5 {
                names.push(option.name.as_str());
            }
        }
        names
    }

    /// The answer to a `box` question.
    pub fn bounds(&self) -> Option<Bounds> {
        let is_box = self.question.format == ValueFormat::Box;
        Bounds::from_value(self.value.as_ref().filter(|_| is_box)?)
    }

    /// The index of the likeliest option. A tie goes to the first.
    pub fn best_index(&self) -> usize {
        let mut best = 0;
        for (index, &probability) in self.probabilities.iter().enumerate() {
            if probability > self.probabilities[best] {
                best = index;
            }
        }
        best
    }

    /// The name of the likeliest option, or what was extracted. It is empty if nothing was.
    pub fn best(&self) -> &str {
        match self.question.options.get(self.best_index()) {
            Some(option) => &option.name,
            None => self.value.as_deref().unwrap_or_default(),
        }
    }

    /// The probability of the likeliest option. For `tags`, that of the least certain verdict.
    pub fn probability(&self) -> f64 {
        if self.question.kind != QuestionKind::Tags {
            return self.probabilities[self.best_index()];
        }
        let mut lowest = 1.0;
        for &yes in &self.probabilities {
            let certainty = yes.max(1.0 - yes);
            lowest = certainty.min(lowest);
        }
        lowest
    }

    /// The probability of the option with this name.
    pub fn probability_of(&self, name: &str) -> Option<f64> {
        let options = &self.question.options;
        let index = options.iter().position(|option| option.name == name)?;
        Some(self.probabilities[index])
    }

    /// The expected index of the option, which is a `score` question's score.
    pub fn score(&self) -> f64 {
        self.expected_value(|level| level)
    }

    /// From 0 for a guess to 1 for certainty. On a scale, near misses count less than far ones.
    pub fn confidence(&self) -> f64 {
        let option_count = self.probabilities.len();
        let confidence = match self.question.kind {
            QuestionKind::Tags => 2.0 * self.probability() - 1.0,
            QuestionKind::Extract => self.probability(),
            _ if option_count == 1 => 1.0,
            QuestionKind::Score => self.confidence_on_scale(),
            QuestionKind::Noul | QuestionKind::Choice => {
                let chance = 1.0 / option_count as f64;
                (self.probability() - chance) / (1.0 - chance)
            }
        };
        confidence.clamp(0.0, 1.0)
    }

    /// Compares the mean distance from the best level with that of a uniform guess from the middle.
    fn confidence_on_scale(&self) -> f64 {
        let level_count = self.probabilities.len();
        let middle = (level_count as f64 - 1.0) / 2.0;
        let distances = (0..level_count).map(|level| (level as f64 - middle).abs());
        let uniform_deviation = distances.sum::<f64>() / level_count as f64;
        let best = self.best_index() as f64;
        let deviation = self.expected_value(|level| (level - best).abs());
        1.0 - deviation / uniform_deviation
    }

    fn expected_value(&self, value_of_level: impl Fn(f64) -> f64) -> f64 {
        let levels = self.probabilities.iter().enumerate();
        levels
            .map(|(level, probability)| probability * value_of_level(level as f64))
            .sum()
    }
}

pub(crate) fn softmax(scores: &[f64]) -> Vec<f64> {
    let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let mut weights: Vec<f64> = scores.iter().map(|score| (score - max).exp()).collect();
    let total: f64 = weights.iter().sum();
    for weight in &mut weights {
        *weight /= total;
    }
    weights
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The scores are shifted, which the softmax must undo.
    fn answer(question: Question, probabilities: &[f64]) -> Answer {
        let scores: Vec<f64> = probabilities.iter().map(|p| (p / 4.0).ln()).collect();
        Answer::from_scores(question, &scores)
    }

    #[track_caller]
    fn assert_close(found: f64, expected: f64) {
        assert!(
            (found - expected).abs() < 1e-12,
            "{found} is not {expected}"
        );
    }

    #[test]
    fn confidence_and_score_follow_their_formulas() {
        let choice = answer(Question::choice("q", "", ["a", "b"]), &[0.88, 0.12]);
        assert_close(choice.confidence(), 0.76);

        let question = Question::score("q", "", ["a", "b", "c"]);
        let scale = answer(question, &[0.0, 0.95, 0.05]);
        assert_close(scale.score(), 1.05);
        assert_close(scale.confidence(), 0.925);
    }

    #[test]
    fn a_tie_goes_to_the_first_option_and_a_single_one_is_certain() {
        let tie = answer(Question::choice("q", "", ["a", "b", "c"]), &[0.2, 0.4, 0.4]);
        assert_eq!(tie.best(), "b");

        let single = answer(Question::choice("q", "", ["a"]), &[1.0]);
        assert_eq!(single.confidence(), 1.0);
    }
}
