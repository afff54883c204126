//! Work that takes several forward passes, and the simplest way to run it.

use std::ops::AddAssign;

use crate::error::Result;
use crate::forest::Forest;
use crate::model::Model;
use crate::output::Output;
use crate::state::State;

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

    /// The peak memory of the job's states, over its whole life.
    fn peak_bytes(&self) -> usize {
        0
    }

    /// The memory that it needs now. A job that reports less than its peak must be able to
    /// [`preempt`](Self::preempt).
    fn needed_bytes(&self) -> usize {
        self.peak_bytes()
    }

    /// Drops its states between two passes, if it can compute them again, and says whether it did.
    fn preempt(&mut self) -> bool {
        false
    }

    /// Called between passes when the job is abandoned, so that it can save its progress.
    fn cancel(&mut self) {}
}

impl<S: State, J: Job<S> + ?Sized> Job<S> for Box<J> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        (**self).plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        (**self).absorb(output)
    }

    fn is_done(&self) -> bool {
        (**self).is_done()
    }

    fn demand(&self) -> usize {
        (**self).demand()
    }

    fn peak_bytes(&self) -> usize {
        (**self).peak_bytes()
    }

    fn needed_bytes(&self) -> usize {
        (**self).needed_bytes()
    }

    fn preempt(&mut self) -> bool {
        (**self).preempt()
    }

    fn cancel(&mut self) {
        (**self).cancel();
    }
}

/// How much a model has computed.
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
        let mut output = model.forward(forest)?;
        job.absorb(&mut output)?;
    }
    Ok(usage)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::toy::{ToyModel, ToyState};

    /// Computes one token a pass, and overrides every method that has a default.
    struct Countdown {
        model: ToyModel,
        passes_left: usize,
    }

    impl Job<ToyState> for Countdown {
        fn plan(&mut self, forest: &mut Forest<ToyState>, _token_budget: usize) {
            let root = forest.root(self.model.empty_state());
            forest.extend(root, &[1]);
        }

        fn absorb(&mut self, _output: &mut Output<ToyState>) -> Result<()> {
            self.passes_left -= 1;
            Ok(())
        }

        fn is_done(&self) -> bool {
            self.passes_left == 0
        }

        fn demand(&self) -> usize {
            self.passes_left
        }

        fn peak_bytes(&self) -> usize {
            20
        }

        fn needed_bytes(&self) -> usize {
            10
        }

        fn preempt(&mut self) -> bool {
            true
        }

        fn cancel(&mut self) {
            self.passes_left = 2;
        }
    }

    #[test]
    fn a_boxed_job_forwards_every_method() {
        let model = ToyModel::default();
        let mut job: Box<dyn Job<ToyState>> = Box::new(Countdown {
            model: model.clone(),
            passes_left: 5,
        });
        assert_eq!(Job::demand(&job), 5);
        assert_eq!(Job::peak_bytes(&job), 20);
        assert_eq!(Job::needed_bytes(&job), 10);
        assert!(Job::preempt(&mut job));
        Job::cancel(&mut job);
        assert_eq!(run(&model, &mut job, 8).unwrap().tokens, 2);
    }
}
