use std::ops::Range;

use furcate_core::json::Json;

use crate::{Answer, Question, Reply};

/// Turns the values of a request's [`Trie`](furcate_core::Trie) into its reply.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) id: Option<Json>,
    /// Each question, with each rotation of its options: by how many places, and its slots.
    pub(crate) questions: Vec<(Question, Vec<(usize, Slots)>)>,
    pub(crate) input_tokens: usize,
}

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
        let value = |slot: usize| f64::from(values[slot]);
        let answers = self.questions.into_iter().map(|(question, rotations)| {
            let (mut sums, mut label_mass, share) =
                (vec![0.0; question.options.len()], None, 1.0 / rotations.len() as f64);
            for (shift, slots) in rotations {
                let mut scores: Vec<f64> = match slots {
                    Slots::Labels(labels) => {
                        *label_mass.get_or_insert(0.0) += share
                            * labels.clone().map(|slot| value(slot).exp()).sum::<f64>().min(1.0);
                        labels.map(value).collect()
                    }
                    Slots::Words(options) => {
                        options.into_iter().map(|words| words.map(value).sum()).collect()
                    }
                    Slots::Verdicts(options) => options
                        .iter()
                        .map(|pair| value(pair.start) - value(pair.start + 1))
                        .collect(),
                };
                scores.rotate_right(shift);
                sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += share * score);
            }
            Answer { label_mass, ..Answer::from_scores(question, &sums) }
        });
        Reply {
            id: self.id,
            input_tokens: self.input_tokens,
            computed_tokens,
            ..Reply::new(model, answers.collect())
        }
    }
}
