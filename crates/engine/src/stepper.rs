//! A handle whose forward passes you run yourself.

use std::fmt;

use furcate_core::{Result, Usage};

use crate::handle::Handle;
use crate::task::Task;
use crate::ticket::Ticket;
use crate::worker::{Worker, WorkerConfig};

/// A [`Handle`] without a thread: its tasks advance only when you call [`step`](Self::step). A
/// benchmark can then time each pass, and a test can look between two.
///
/// ```
/// use furcate_engine::{Engine, GenerateOptions, GenerateRequest};
///
/// let engine = Engine::load("random:tiny-qwen3")?;
/// let mut stepper = engine.stepper(&GenerateOptions::default());
/// let mut ticket = stepper.submit(GenerateRequest::prompt("Once").with_max_tokens(5))?;
/// let mut text = String::new();
/// while !ticket.is_done() {
///     stepper.step();
///     while let Some(piece) = ticket.try_piece() {
///         text += &piece.text;
///     }
/// }
/// assert_eq!(ticket.wait()?.text, text);
/// # Ok::<(), furcate_engine::Error>(())
/// ```
///
/// Waiting for a ticket that is not done blocks until another thread steps or drops the stepper.
pub struct Stepper {
    handle: Handle,
    worker: Worker,
}

impl Stepper {
    pub(crate) fn new(config: WorkerConfig) -> Self {
        let (handle, worker) = Handle::without_thread(config);
        Self { handle, worker }
    }

    /// The handle whose tasks it runs.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Queues a task. See [`Handle::submit`].
    pub fn submit<T: Task>(&self, task: T) -> Result<Ticket<T::Output>> {
        self.handle.submit(task)
    }

    /// Cancels the tasks whose ticket was dropped, and runs one forward pass for the others. After
    /// a pass has failed, it also runs one for the task that is being retried alone.
    pub fn step(&mut self) {
        self.worker.step();
    }

    /// Whether no task is waiting or running.
    pub fn is_idle(&self) -> bool {
        self.handle.stats().in_flight == 0
    }

    /// Steps until every task has ended.
    pub fn run_until_idle(&mut self) {
        while !self.is_idle() {
            self.step();
        }
    }

    /// Submits `tasks`, steps until every task has ended, and returns their results in order.
    pub fn run_all<T: Task>(
        &mut self,
        tasks: impl IntoIterator<Item = T>,
    ) -> Vec<Result<T::Output>> {
        let tickets = self.handle.submit_all(tasks);
        self.run_until_idle();
        tickets.into_iter().map(|ticket| ticket?.wait()).collect()
    }

    /// What has gone through the model, without the retries after a failed pass.
    pub fn usage(&self) -> Usage {
        self.worker.usage()
    }
}

impl fmt::Debug for Stepper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stepper")
            .field("handle", &self.handle)
            .finish_non_exhaustive()
    }
}
