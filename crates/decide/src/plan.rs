//! The second half of a request: from the values that the model gave to the reply.

use furcate_core::json::Json;

use crate::answer::Answer;
use crate::min_probability::MinProbability;
use crate::plain::{PLAIN_BASELINE_TRIE, PLAIN_TEXT_TRIE, PlainReader};
use crate::question::Question;
use crate::reply::Reply;
use crate::template::Readout;
use crate::trained::TrainedReader;
use crate::tries::MAX_TRIES;

/// Turns the values of a request's [`Trie`](furcate_core::Trie) into its reply.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) id: Option<Json>,
    pub(crate) questions: Vec<Question>,
    pub(crate) readers: Readers,
    /// How many slots each of the request's tries has.
    pub(crate) slot_counts: [usize; MAX_TRIES],
    pub(crate) input_tokens: usize,
    /// Whether the answers say which readout gave them, because the caller did not choose it.
    pub(crate) reports_readout: bool,
    pub(crate) min_probability: MinProbability,
}

/// A reader for each [part](Question::parts) of each question.
#[derive(Clone, Debug)]
pub(crate) enum Readers {
    Plain(Vec<PlainReader>),
    Trained(Vec<TrainedReader>),
}

impl Plan {
    /// The reply, from the value of each of the trie's slots.
    pub fn reply(self, model: &str, values: &[f32], computed_tokens: usize) -> Reply {
        let parts = self.questions.iter().flat_map(Question::parts).enumerate();
        let part_answers = parts.map(|(index, part)| self.answer_part(index, part, values));
        let mut answers = Answer::join_parts(&self.questions, part_answers);
        for answer in &mut answers {
            answer.mark_if_unsure(self.min_probability.of(&answer.question.id));
        }
        Reply {
            id: self.id,
            input_tokens: self.input_tokens,
            computed_tokens,
            ..Reply::new(model, answers)
        }
    }

    fn answer_part(&self, index: usize, part: Question, values: &[f32]) -> Answer {
        let values_of = |trie: usize| {
            let first_slot: usize = self.slot_counts[..trie].iter().sum();
            &values[first_slot..]
        };
        let (mut answer, readout) = match &self.readers {
            Readers::Plain(readers) => {
                let reader = &readers[index];
                let baseline_values = values_of(PLAIN_BASELINE_TRIE);
                let answer = reader.answer(part, values_of(PLAIN_TEXT_TRIE), baseline_values);
                (answer, reader.readout())
            }
            Readers::Trained(readers) => {
                let reader = &readers[index];
                let answer = reader.answer(part, values_of(reader.trie));
                (answer, Readout::Trained)
            }
        };
        answer.readout = self.reports_readout.then_some(readout);
        answer
    }
}
