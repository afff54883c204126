//! Asks the same questions about many texts, as the work on tables does.

use std::sync::Arc;

use furcate_batching::Strategy;
use furcate_core::Result;
use furcate_decide::{Decider, Layout, Question, Reply, Request};
use furcate_heads::{Example, Quality};
use futures_lite::future::block_on;

use crate::handle::Handle;
use crate::tasks::DecisionBatch;

/// [`measure`] answers this many texts together.
const BATCH_TEXTS: usize = 32;

/// Asks the same questions about each text, in the order that computes least. A bad text fails
/// alone. Dropping the future cancels the work.
pub async fn decide_texts(
    handle: &Handle,
    decider: &Decider,
    texts: &[&str],
    questions: &[Question],
    strategy: Strategy,
) -> Vec<Result<Reply>> {
    let decider = Arc::new(decider.clone());
    let ask = |questions: &[Question]| {
        let requests = texts
            .iter()
            .map(|&text| Request::new(text, questions.to_vec()));
        let batch = DecisionBatch::new(decider.clone(), requests.collect());
        batch.with_strategy(strategy).run(handle)
    };
    if decider.layout() != Layout::TextLast || questions.is_empty() {
        return ask(questions).await;
    }
    // With the text last, all prompts of one question start alike. Asked one question at a time,
    // that start is the trunk of the batch, and the prefix cache keeps it for the next batch.
    let (first, others) = questions.split_at(1);
    let mut replies = ask(first).await;
    for question in others.chunks(1) {
        let more = ask(question).await;
        let pairs = replies.into_iter().zip(more);
        replies = pairs.map(|(reply, more)| Ok(join(reply?, more?))).collect();
    }
    replies
}

fn join(mut reply: Reply, more: Reply) -> Reply {
    reply.answers.extend(more.answers);
    reply.input_tokens += more.input_tokens;
    reply.computed_tokens += more.computed_tokens;
    reply
}

/// The quality of the answers to each question. It blocks, and `progress` gets the number of
/// examples that are done. An error's field starts with `examples` and the index of the one at fault.
pub fn measure(
    handle: &Handle,
    decider: &Decider,
    questions: &[Question],
    examples: &[Example],
    progress: &mut dyn FnMut(usize),
) -> Result<Vec<Quality>> {
    let mut qualities = vec![Quality::default(); questions.len()];
    let mut done = 0;
    for batch in examples.chunks(BATCH_TEXTS) {
        let texts: Vec<&str> = batch.iter().map(|example| example.text.as_str()).collect();
        let replies = block_on(decide_texts(
            handle,
            decider,
            &texts,
            questions,
            Strategy::Shared,
        ));
        for (example, reply) in batch.iter().zip(replies) {
            let reply = reply.map_err(|error| error.within(done).within("examples"))?;
            let labelled_answers = reply.answers.iter().zip(&example.labels);
            for (quality, (answer, label)) in qualities.iter_mut().zip(labelled_answers) {
                if let Some(label) = label {
                    quality.add(answer, *label);
                }
            }
            done += 1;
        }
        progress(done);
    }
    Ok(qualities)
}
