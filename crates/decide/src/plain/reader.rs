//! Turns the log-probabilities that plain prompts read into an answer.

use std::ops::Range;

use super::auto::Method;
use crate::answer::Answer;
use crate::question::Question;
use crate::template::Readout;

/// Knows where one question's values are, and makes its answer of them.
#[derive(Clone, Debug)]
pub(crate) struct PlainReader {
    pub(super) method: Method,
    pub(super) rotations: Vec<Rotation>,
    /// The same rotations about the empty text. There are none unless the method removes bias.
    pub(super) baseline: Vec<Rotation>,
}

/// A question with its options in one order.
#[derive(Clone, Debug)]
pub(super) struct Rotation {
    /// By how many places the options were rotated to the left.
    pub shift: usize,
    pub slots: OptionSlots,
}

/// The trie's slots that hold the log-probabilities for a question's options.
#[derive(Clone, Debug)]
pub(super) enum OptionSlots {
    /// A slot for each option's label.
    Labels(Range<usize>),
    /// For each option, a slot for each token of its words.
    Words(Vec<Range<usize>>),
    /// For each option, a slot for yes and one for no.
    YesNo(Vec<Range<usize>>),
}

impl PlainReader {
    pub fn readout(&self) -> Readout {
        self.method.readout
    }

    pub fn answer(&self, question: Question, values: &[f32], baseline_values: &[f32]) -> Answer {
        let option_count = question.options.len();
        let mut scores = mean_scores(&self.rotations, option_count, values);
        let biases = mean_scores(&self.baseline, option_count, baseline_values);
        for (score, bias) in scores.iter_mut().zip(biases) {
            *score -= self.method.bias_share * bias;
        }
        Answer {
            label_mass: mean_label_mass(&self.rotations, values),
            debiased: !self.baseline.is_empty(),
            ..Answer::from_scores(question, &scores)
        }
    }
}

impl OptionSlots {
    /// A score for each option, in the order that the prompt has them in.
    fn scores(&self, values: &[f32]) -> Vec<f64> {
        let log_prob = |slot: usize| f64::from(values[slot]);
        let total = |tokens: &Range<usize>| tokens.clone().map(log_prob).sum();
        let log_odds = |yes_no: &Range<usize>| log_prob(yes_no.start) - log_prob(yes_no.start + 1);
        match self {
            Self::Labels(labels) => labels.clone().map(log_prob).collect(),
            Self::Words(options) => options.iter().map(total).collect(),
            Self::YesNo(options) => options.iter().map(log_odds).collect(),
        }
    }
}

/// Each option's score, averaged over the rotations. Without rotations, all are zero.
fn mean_scores(rotations: &[Rotation], option_count: usize, values: &[f32]) -> Vec<f64> {
    let weight = 1.0 / rotations.len() as f64;
    let mut means = vec![0.0; option_count];
    for rotation in rotations {
        let mut scores = rotation.slots.scores(values);
        scores.rotate_right(rotation.shift);
        for (mean, score) in means.iter_mut().zip(scores) {
            *mean += weight * score;
        }
    }
    means
}

/// The probability on any of the labels, averaged over the rotations, if labels were read.
fn mean_label_mass(rotations: &[Rotation], values: &[f32]) -> Option<f64> {
    let weight = 1.0 / rotations.len() as f64;
    let mut mean = 0.0;
    for rotation in rotations {
        let OptionSlots::Labels(labels) = &rotation.slots else {
            return None;
        };
        let log_probs = values[labels.clone()].iter();
        let mass: f64 = log_probs.map(|&log_prob| f64::from(log_prob).exp()).sum();
        mean += weight * mass.min(1.0);
    }
    Some(mean)
}
