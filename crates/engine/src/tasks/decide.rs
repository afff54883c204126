//! The tasks that ask questions about a text. All three make a `DecideJob`.

use std::slice;
use std::sync::Arc;

use furcate_batching::Strategy;
use furcate_core::Result;
use furcate_core::image::has_marks;
use furcate_decide::{Decider, Layout, Reply, Request};

use super::decide_job::DecideJob;
use super::grouping::{LONG_TEXT_BYTES, groups, run_in_groups};
use crate::context::TaskContext;
use crate::handle::Handle;
use crate::task::{Prefix, Task};

/// A bare request gets the default prompts.
impl Task for Request {
    type Job = DecideJob;
    type Output = Reply;

    fn start(&self, context: &TaskContext) -> Result<DecideJob> {
        DecideJob::single(context, context.default_decider()?, self, Strategy::Shared)
    }

    fn finish(&self, job: DecideJob) -> Result<Reply> {
        job.into_replies(slice::from_ref(self)).remove(0)
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        job.prefix()
    }
}

/// The task of answering a [`Request`] with prompts of your choice.
#[derive(Clone, Debug)]
pub struct Decision {
    decider: Arc<Decider>,
    request: Request,
    strategy: Strategy,
}

impl Decision {
    /// To use one decider for many requests, pass it in an `Arc`.
    pub fn new(decider: impl Into<Arc<Decider>>, request: Request) -> Self {
        Self {
            decider: decider.into(),
            request,
            strategy: Strategy::Shared,
        }
    }

    /// [`Strategy::Shared`], the default, reads the text once. The others recompute it for each
    /// prompt, to the same bits.
    #[must_use]
    pub fn with_strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }
}

impl Task for Decision {
    type Job = DecideJob;
    type Output = Reply;

    fn start(&self, context: &TaskContext) -> Result<DecideJob> {
        DecideJob::single(context, self.decider.clone(), &self.request, self.strategy)
    }

    fn finish(&self, job: DecideJob) -> Result<Reply> {
        self.request.finish(job)
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        job.prefix()
    }
}

/// The task of answering several [`Request`]s in one trie, so that what they share is computed
/// once. A request that is refused gets an error among the replies, and does not stop the others.
///
/// Shared tokens count as computed for the first request, and the texts do not enter the cache.
#[derive(Clone, Debug)]
pub struct DecisionBatch {
    decider: Arc<Decider>,
    requests: Vec<Request>,
    strategy: Strategy,
}

impl DecisionBatch {
    /// Answers these requests with the prompts of `decider`.
    pub fn new(decider: impl Into<Arc<Decider>>, requests: Vec<Request>) -> Self {
        Self {
            decider: decider.into(),
            requests,
            strategy: Strategy::Shared,
        }
    }

    /// See [`Decision::with_strategy`].
    #[must_use]
    pub fn with_strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Submits the batch, and awaits it. A failed forward pass fails the whole batch, so this then
    /// submits each request alone, and only those at fault get an error.
    ///
    /// With a cache on disk, each long text is submitted alone, so that it is stored and loaded.
    pub async fn run(self, handle: &Handle) -> Vec<Result<Reply>> {
        let has_long_text = |request: &Request| {
            let is_long = request.state.len() >= LONG_TEXT_BYTES || has_marks(&request.state);
            is_long && self.decider.layout() != Layout::TextLast
        };
        let groups = groups(
            handle.context(),
            self.strategy,
            &self.requests,
            has_long_text,
        );
        let batch_of = |requests: &[Request]| {
            Self::new(self.decider.clone(), requests.to_vec()).with_strategy(self.strategy)
        };
        let parts = run_in_groups(handle, groups, batch_of, |error| vec![Err(error)]).await;
        parts.into_iter().flatten().collect()
    }
}

impl Task for DecisionBatch {
    type Job = DecideJob;
    type Output = Vec<Result<Reply>>;

    fn start(&self, context: &TaskContext) -> Result<DecideJob> {
        DecideJob::new(context, self.decider.clone(), &self.requests, self.strategy)
    }

    fn finish(&self, job: DecideJob) -> Result<Self::Output> {
        Ok(job.into_replies(&self.requests))
    }

    fn prefix(&self, job: &DecideJob) -> Prefix {
        job.prefix()
    }
}
