//! The same questions about many texts.

use furcate_batching::Strategy;
use furcate_core::Result;
use furcate_decide::{Decider, Layout, Question, Reply, Request};
use furcate_heads::{Example, Quality};
use futures_lite::future::block_on;

use crate::engine::Engine;

/// The texts that [`Engine::measure`] answers together.
const BATCH_TEXTS: usize = 32;

impl<M: ?Sized> Engine<M> {
    /// Asks the same questions about each text, in the order that computes least.
    pub fn decide_texts(
        &self,
        decider: &Decider,
        texts: &[&str],
        questions: &[Question],
        strategy: Strategy,
    ) -> Vec<Result<Reply>> {
        block_on(self.decide_texts_async(decider, texts, questions, strategy))
    }

    /// As [`decide_texts`](Self::decide_texts), but does not block. Dropping it cancels the work.
    pub async fn decide_texts_async(
        &self,
        decider: &Decider,
        texts: &[&str],
        questions: &[Question],
        strategy: Strategy,
    ) -> Vec<Result<Reply>> {
        let ask = |questions: &[Question]| {
            let requests = texts
                .iter()
                .map(|text| Request::new(*text, questions.to_vec()));
            self.decide_all_async(decider, requests.collect(), strategy)
        };
        let ([first, rest @ ..], Layout::TextLast) = (questions, decider.layout()) else {
            return ask(questions).await;
        };
        // One question at a time, its start is what all prompts share, and the cache keeps that.
        let mut replies = ask(std::slice::from_ref(first)).await;
        for question in rest.chunks(1) {
            let more = ask(question).await;
            let joined = replies.into_iter().zip(more).map(|(reply, more)| {
                let (mut reply, more) = (reply?, more?);
                reply.answers.extend(more.answers);
                reply.input_tokens += more.input_tokens;
                reply.computed_tokens += more.computed_tokens;
                Ok(reply)
            });
            replies = joined.collect();
        }
        replies
    }

    /// The quality of the answers to each question. `progress` gets the examples that are done. An
    /// error's field starts with `examples` and the index of the one at fault.
    pub fn measure(
        &self,
        decider: &Decider,
        questions: &[Question],
        examples: &[Example],
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Quality>> {
        let (mut qualities, mut done) = (vec![Quality::default(); questions.len()], 0);
        for batch in examples.chunks(BATCH_TEXTS) {
            let texts = Vec::from_iter(batch.iter().map(|example| &example.text[..]));
            let replies = self.decide_texts(decider, &texts, questions, Strategy::Shared);
            for (example, reply) in batch.iter().zip(replies) {
                let reply = reply.map_err(|error| error.within(done).within("examples"))?;
                let answers = reply.answers.iter().zip(&example.labels);
                for (quality, (answer, right)) in qualities.iter_mut().zip(answers) {
                    if let Some(right) = right {
                        quality.add(answer, *right);
                    }
                }
                done += 1;
            }
            progress(done);
        }
        Ok(qualities)
    }
}
