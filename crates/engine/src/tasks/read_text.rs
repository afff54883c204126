//! The task of computing a state, and nothing else.

use std::sync::Arc;

use furcate_core::{AnyState, Forest, Job, KeepId, Output, Result, State, Token};

use crate::context::TaskContext;
use crate::task::Task;

pub(crate) struct ReadText {
    pub tokens: Arc<[Token]>,
    /// It has read a prefix of the tokens, but not all.
    pub start: AnyState,
}

pub(crate) struct ReadTextJob {
    tokens: Arc<[Token]>,
    /// A pass takes the state, so that it can extend it in place.
    state: Option<AnyState>,
    planned: usize,
    pending: Option<KeepId>,
    peak_bytes: usize,
}

impl Task for ReadText {
    type Job = ReadTextJob;
    type Output = AnyState;

    fn start(&self, context: &TaskContext) -> Result<ReadTextJob> {
        Ok(ReadTextJob {
            tokens: self.tokens.clone(),
            state: Some(self.start.clone()),
            planned: self.start.len(),
            pending: None,
            peak_bytes: context.model().info().state_bytes(self.tokens.len()),
        })
    }

    fn finish(&self, job: ReadTextJob) -> Result<AnyState> {
        Ok(job.state.expect("the job is done"))
    }
}

impl Job<AnyState> for ReadTextJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        let count = token_budget.min(self.demand());
        let root = forest.root(self.state.take().expect("each pass is absorbed"));
        let end = forest.extend(root, &self.tokens[self.planned..][..count]);
        self.planned += count;
        self.pending = Some(forest.keep(end));
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        self.state = self.pending.take().map(|id| output.take_state(id));
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.demand() == 0
    }

    fn demand(&self) -> usize {
        self.tokens.len() - self.planned
    }

    fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }
}
