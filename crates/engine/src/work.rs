//! Tasks of any kind as jobs of one type, so that they can share passes.

use std::any::Any;
use std::sync::Arc;

use furcate_core::{AnyState, Forest, Job, Output, Piece, Result, check_request_bytes};
use furcate_speculative::Speculating;

use crate::context::TaskContext;
use crate::task::{Prefix, Task};

pub(crate) type AnyOutput = Box<dyn Any + Send>;

/// A request that is tokenized and checked, for [`Generator::start`](crate::Generator::start).
/// Any thread can make one, which keeps that work away from the thread that runs the model.
pub struct Work {
    pub(crate) job: AnyJob,
    pub(crate) prefix: Prefix,
}

pub(crate) struct AnyJob(pub Box<dyn ErasedJob>);

pub(crate) trait ErasedJob: Send + Sync {
    fn job(&self) -> &dyn Job<AnyState>;
    fn job_mut(&mut self) -> &mut dyn Job<AnyState>;
    fn generation(&mut self) -> Option<&mut Speculating<AnyState>>;
    fn take_piece(&mut self) -> Option<Piece>;
    fn finish(self: Box<Self>) -> Result<AnyOutput>;
}

struct Started<T: Task> {
    task: Arc<T>,
    job: T::Job,
}

impl Work {
    pub(crate) fn new<T: Task>(task: Arc<T>, context: &TaskContext) -> Result<Self> {
        let _span = tracing::debug_span!("prepare", task = std::any::type_name::<T>()).entered();
        let job = task.start(context)?;
        check_request_bytes(job.peak_bytes(), context.limits.memory_bytes)?;
        Ok(Self {
            prefix: task.prefix(&job),
            job: AnyJob(Box::new(Started { task, job })),
        })
    }
}

impl<T: Task> ErasedJob for Started<T> {
    fn job(&self) -> &dyn Job<AnyState> {
        &self.job
    }

    fn job_mut(&mut self) -> &mut dyn Job<AnyState> {
        &mut self.job
    }

    fn generation(&mut self) -> Option<&mut Speculating<AnyState>> {
        T::generation(&mut self.job)
    }

    fn take_piece(&mut self) -> Option<Piece> {
        T::take_piece(&mut self.job)
    }

    fn finish(self: Box<Self>) -> Result<AnyOutput> {
        Ok(Box::new(self.task.finish(self.job)?))
    }
}

impl Job<AnyState> for AnyJob {
    fn plan(&mut self, forest: &mut Forest<AnyState>, token_budget: usize) {
        self.0.job_mut().plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<AnyState>) -> Result<()> {
        self.0.job_mut().absorb(output)
    }

    fn is_done(&self) -> bool {
        self.0.job().is_done()
    }

    fn demand(&self) -> usize {
        self.0.job().demand()
    }

    fn peak_bytes(&self) -> usize {
        self.0.job().peak_bytes()
    }

    fn needed_bytes(&self) -> usize {
        self.0.job().needed_bytes()
    }

    fn preempt(&mut self) -> bool {
        self.0.job_mut().preempt()
    }

    fn cancel(&mut self) {
        self.0.job_mut().cancel();
    }
}
