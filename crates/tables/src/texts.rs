//! Asks the same questions about many texts, in the order that computes least.

use std::sync::Arc;

use furcate_core::Result;
use furcate_engine::{Decider, DecisionBatch, Handle, Layout, Question, Reply, Request, Strategy};

/// The texts that are answered together. More would make progress less steady.
pub(crate) const BATCH_TEXTS: usize = 32;

/// A reply for each text. Dropping the future cancels the work.
pub(crate) async fn decide_texts(
    handle: &Handle,
    decider: &Arc<Decider>,
    texts: &[&str],
    questions: &[Question],
    strategy: Strategy,
) -> Vec<Result<Reply>> {
    let batch = |questions: &[Question]| {
        let request = |text: &&str| Request::new(*text, questions.to_vec());
        DecisionBatch::new(decider.clone(), texts.iter().map(request).collect())
            .with_strategy(strategy)
    };
    if decider.layout() != Layout::TextLast || questions.is_empty() {
        return batch(questions).run(handle).await;
    }
    // With the text last, prompts share the question. Asked one at a time, each question is the
    // start of all prompts in its batch, and so enters the prefix cache.
    let mut replies = batch(&questions[..1]).run(handle).await;
    for question in questions[1..].chunks(1) {
        let later_replies = batch(question).run(handle).await;
        let pairs = replies.into_iter().zip(later_replies);
        replies = pairs
            .map(|(reply, later)| Ok(join(reply?, later?)))
            .collect();
    }
    replies
}

fn join(mut reply: Reply, later: Reply) -> Reply {
    reply.answers.extend(later.answers);
    reply.input_tokens += later.input_tokens;
    reply.computed_tokens += later.computed_tokens;
    reply
}
