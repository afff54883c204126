use std::ops::AddAssign;

use crate::{Forest, Model, Output, Result, State};

/// Work that takes several forward passes, and can share each of them with other jobs.
///
/// A driver calls `plan`, runs the forest, calls `absorb`, and repeats until the job is done.
pub trait Job<S: State> {
    /// Adds the next piece of work to `forest`: at least one token, and at most `token_budget`,
    /// unless the job's smallest step is larger.
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize);

    /// Takes the results of what was last planned.
    fn absorb(&mut self, output: &mut Output<S>) -> Result<()>;

    /// Whether nothing is left to plan.
    fn is_done(&self) -> bool;

    /// How many tokens the job could plan now. A scheduler serves small demands first.
    fn demand(&self) -> usize {
        usize::MAX
    }

    /// The most memory that the job's states take at any time.
    fn peak_bytes(&self) -> usize {
        0
    }

    /// The memory that it needs now. A job that gives less than its peak must be able to
    /// [`preempt`](Self::preempt).
    fn needed_bytes(&self) -> usize {
        self.peak_bytes()
    }

    /// Drops its states between two passes, if it can compute them again, and says whether it did.
    fn preempt(&mut self) -> bool {
        false
    }

    /// Called between passes when the job is given up, so that it can save its progress.
    fn cancel(&mut self) {}
}

/// What went through a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Forward passes.
    pub passes: usize,
    /// Tokens computed, padding included.
    pub tokens: usize,
    /// The tokens that were padding.
    pub padding: usize,
}

impl Usage {
    /// The usage of one pass over `forest`.
    pub fn of<S: State>(forest: &Forest<S>) -> Self {
        Self {
            passes: 1,
            tokens: forest.token_count(),
            padding: forest.padding_count(),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.passes += other.passes;
        self.tokens += other.tokens;
        self.padding += other.padding;
    }
}

/// Drives one job to its end, in passes of about `token_budget` tokens.
pub fn run<M, J>(model: &M, job: &mut J, token_budget: usize) -> Result<Usage>
where
    M: Model + ?Sized,
    J: Job<M::State> + ?Sized,
{
    let mut usage = Usage::default();
    while !job.is_done() {
        let mut forest = Forest::new();
        job.plan(&mut forest, token_budget.max(1));
        usage += Usage::of(&forest);
        job.absorb(&mut model.forward(forest)?)?;
    }
    Ok(usage)
}
