//! Turns the log-probabilities that plain prompts read into an answer.

use std::ops::Range;

use super::auto::Method;
use crate::answer::Answer;
use crate::question::{Question, QuestionKind};
use crate::template::Readout;

/// An answer is unsure if the model put less than this on its label. It wanted to say something else.
const MIN_LABEL_PROBABILITY: f64 = 1e-2;
/// The same for the first token of an option's words. The model has not seen the options, and has
/// many ways to say one, so it gives even a right one as little as 1e-9.
const MIN_WORD_PROBABILITY: f64 = 1e-10;

/// Knows where one question's values are, and makes its answer of them.
#[derive(Clone, Debug)]
pub(crate) struct PlainReader {
    pub(super) method: Method,
    pub(super) rotations: Vec<Rotation>,
    /// The same rotations about the empty text. There are none unless the method removes bias.
    pub(super) baseline: Vec<Rotation>,
    /// Whether the question is a `noul` about a tag, of which only the tag's words were scored.
    pub(super) is_tag_by_name: bool,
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
        let option_count = if self.is_tag_by_name {
            1
        } else {
            question.options.len()
        };
        let mut scores = mean_scores(&self.rotations, option_count, values);
        let biases = mean_scores(&self.baseline, option_count, baseline_values);
        for (score, bias) in scores.iter_mut().zip(biases) {
            *score -= self.method.bias_share * bias;
        }
        if self.is_tag_by_name {
            // The debiased score is the log-odds of yes, so no has a score of zero.
            scores.push(0.0);
        }
        let mut answer = Answer::from_scores(question, &scores);
        answer.label_mass = mean_label_mass(&self.rotations, values);
        answer.debiased = !self.baseline.is_empty();
        let best = answer.best_index();
        answer.unsure = !self.is_tag_by_name
            && self.rotations.iter().all(|rotation| {
                let place = (best + option_count - rotation.shift) % option_count;
                rotation
                    .slots
                    .is_negligible(place, answer.question.kind, values)
            });
        answer
    }
}

impl OptionSlots {
    /// Whether the model put almost no probability on the option at this place of the prompt.
    fn is_negligible(&self, place: usize, kind: QuestionKind, values: &[f32]) -> bool {
        let probability = |slot: usize| f64::from(values[slot]).exp();
        match self {
            Self::Labels(labels) => probability(labels.start + place) < MIN_LABEL_PROBABILITY,
            Self::Words(options) => {
                // Yes and no are what a model says of its own accord, as it does a label.
                let minimum = match kind {
                    QuestionKind::Noul => MIN_LABEL_PROBABILITY,
                    _ => MIN_WORD_PROBABILITY,
                };
                let mut first_token = options[place].clone().take(1);
                first_token.any(|slot| probability(slot) < minimum)
            }
            Self::YesNo(options) => {
                options[place].clone().map(probability).sum::<f64>() < MIN_LABEL_PROBABILITY
            }
        }
    }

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
