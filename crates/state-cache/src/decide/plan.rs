use std::ops::Range;

use furcate_core::json::Json;

use super::{Answer, Question, Reply};

/// Turns the values of a request's [`Trie`](furcate_core::Trie) into its reply.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) id: Option<Json>,
    pub(super) questions: Vec<(Question, Slots)>,
    pub(super) input_tokens: usize,
}

/// Where the values of a question's options are.
#[derive(Clone, Debug)]
pub(super) enum Slots {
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
        let answers = self.questions.into_iter().map(|(question, slots)| {
            let labelled = matches!(slots, Slots::Labels(_));
            let scores: Vec<f64> = match slots {
                Slots::Labels(labels) => labels.map(value).collect(),
                Slots::Words(options) => {
                    options.into_iter().map(|words| words.map(value).sum()).collect()
                }
                Slots::Verdicts(options) => {
                    options.iter().map(|pair| value(pair.start) - value(pair.start + 1)).collect()
                }
            };
            Answer::new(question, &scores, labelled)
        });
        let (id, input_tokens) = (self.id, self.input_tokens);
        Reply {
            id,
            model: model.to_owned(),
            answers: answers.collect(),
            input_tokens,
            computed_tokens,
        }
    }
}
