use std::ops::Range;

use furcate_core::Trie;
use furcate_core::json::Json;

use crate::defaults::Method;
use crate::trained::Scores;
use crate::{Answer, Question, Readout, Reply};

/// The most trunks of a request's prompts: one for each kind of question that is read.
pub(crate) const TRIES: usize = 3;
/// A request's prompts, by their trunks.
pub type Tries = [Trie; TRIES];

/// Turns the values of a request's [`Trie`] into its reply.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) id: Option<Json>,
    pub(crate) questions: Vec<Question>,
    pub(crate) readings: Readings,
    /// The slots of each of its [`Tries`].
    pub(crate) slot_counts: [usize; TRIES],
    pub(crate) input_tokens: usize,
    pub(crate) names_readout: bool,
    pub(crate) min_probability: f64,
}

/// One for each part of each question.
#[derive(Clone, Debug)]
pub(crate) enum Readings {
    Worded(Vec<Worded>),
    Trained(Vec<Scores>),
}

/// A question in furcate's own wording.
#[derive(Clone, Debug)]
pub(crate) struct Worded {
    pub method: Method,
    pub rotations: Rotations,
    /// The same about an empty text, if the method asks that.
    pub baseline: Rotations,
}

/// Each rotation of a question's options: by how many places, and its slots.
pub(crate) type Rotations = Vec<(usize, Slots)>;

/// Where the values of a question's options are.
#[derive(Clone, Debug)]
pub(crate) enum Slots {
    /// One label each.
    Labels(Range<usize>),
    /// The tokens of each option's words.
    Words(Vec<Range<usize>>),
    /// Yes and no, for each.
    Verdicts(Vec<Range<usize>>),
}

impl Plan {
    /// The reply, from the value of each of the trie's slots.
    pub fn reply(self, model: &str, values: &[f32], computed_tokens: usize) -> Reply {
        let of_trie = |index: usize| &values[self.slot_counts[..index].iter().sum()..];
        let parts = self.questions.iter().flat_map(Question::parts).enumerate();
        let answers = parts.map(|(nth, part)| {
            let (mut answer, readout) = match &self.readings {
                Readings::Trained(all) => (
                    all[nth].answer(part, of_trie(all[nth].trie)),
                    Readout::Trained,
                ),
                Readings::Worded(all) => {
                    let answer = all[nth].answer(part, values, of_trie(1));
                    (answer, all[nth].method.readout)
                }
            };
            answer.readout = self.names_readout.then_some(readout);
            answer
        });
        let mut answers = Answer::join_parts(&self.questions, answers);
        answers
            .iter_mut()
            .for_each(|answer| answer.judge(self.min_probability));
        Reply {
            id: self.id,
            input_tokens: self.input_tokens,
            computed_tokens,
            ..Reply::new(model, answers)
        }
    }
}

impl Worded {
    fn answer(&self, question: Question, values: &[f32], baseline_values: &[f32]) -> Answer {
        let (count, debiased) = (question.options.len(), !self.baseline.is_empty());
        let (mut scores, label_mass) = mean_scores(&self.rotations, count, values);
        let (biases, _) = mean_scores(&self.baseline, count, baseline_values);
        for (score, bias) in scores.iter_mut().zip(biases) {
            *score -= self.method.bias_share * bias;
        }
        Answer {
            label_mass,
            debiased,
            ..Answer::from_scores(question, &scores)
        }
    }
}

/// Each option's score, and the probability on any label if labels were read.
fn mean_scores(rotations: &Rotations, count: usize, values: &[f32]) -> (Vec<f64>, Option<f64>) {
    let value = |slot: usize| f64::from(values[slot]);
    let (mut sums, mut label_mass, share) = (vec![0.0; count], None, 1.0 / rotations.len() as f64);
    for (shift, slots) in rotations {
        let mut scores: Vec<f64> = match slots {
            Slots::Labels(labels) => {
                *label_mass.get_or_insert(0.0) += share
                    * labels
                        .clone()
                        .map(|slot| value(slot).exp())
                        .sum::<f64>()
                        .min(1.0);
                labels.clone().map(value).collect()
            }
            Slots::Words(options) => options
                .iter()
                .map(|words| words.clone().map(value).sum())
                .collect(),
            Slots::Verdicts(options) => options
                .iter()
                .map(|pair| value(pair.start) - value(pair.start + 1))
                .collect(),
        };
        scores.rotate_right(*shift);
        sums.iter_mut()
            .zip(scores)
            .for_each(|(sum, score)| *sum += share * score);
    }
    (sums, label_mass)
}
