//! [`Task`] with its types erased, so that tasks of every kind can share one scheduler.

use std::any::{Any, type_name};

use furcate_core::{AnyState, Job, Piece, Result, check_request_bytes};
use furcate_speculative::Speculating;

use crate::context::TaskContext;
use crate::task::{Prefix, Task};

pub(crate) type AnyOutput = Box<dyn Any + Send>;
pub(crate) type BoxedJob = Box<dyn TaskJob>;

/// Any task's job. Its task gets the real type back through `Any`.
pub(crate) trait TaskJob: Job<AnyState> + Any + Send + Sync {}

impl<J: Job<AnyState> + Any + Send + Sync> TaskJob for J {}

/// The methods of [`Task`]. Each takes a job that the same task has started.
pub(crate) trait AnyTask: Send + Sync {
    /// Also refuses a job that would not fit in memory even alone.
    fn start(&self, context: &TaskContext) -> Result<(BoxedJob, Prefix)>;
    fn generation<'a>(&self, job: &'a mut BoxedJob) -> Option<&'a mut Speculating<AnyState>>;
    fn take_piece(&self, job: &mut BoxedJob) -> Option<Piece>;
    fn finish(&self, job: BoxedJob) -> Result<AnyOutput>;
}

impl<T: Task> AnyTask for T {
    fn start(&self, context: &TaskContext) -> Result<(BoxedJob, Prefix)> {
        let _span = tracing::debug_span!("prepare", task = type_name::<T>()).entered();
        let job = Task::start(self, context)?;
        check_request_bytes(job.peak_bytes(), context.limits().memory_bytes)?;
        let prefix = self.prefix(&job);
        Ok((Box::new(job), prefix))
    }

    fn generation<'a>(&self, job: &'a mut BoxedJob) -> Option<&'a mut Speculating<AnyState>> {
        <T as Task>::generation(downcast(job))
    }

    fn take_piece(&self, job: &mut BoxedJob) -> Option<Piece> {
        <T as Task>::take_piece(downcast(job))
    }

    fn finish(&self, job: BoxedJob) -> Result<AnyOutput> {
        let job: Box<dyn Any> = job;
        let job = job.downcast().expect("a task gets the job that it started");
        Ok(Box::new(Task::finish(self, *job)?))
    }
}

fn downcast<J: Any>(job: &mut BoxedJob) -> &mut J {
    let job: &mut dyn Any = job.as_mut();
    job.downcast_mut()
        .expect("a task gets the job that it started")
}
