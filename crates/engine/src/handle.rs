//! The one way to run work: any thread or async task submits, and one worker runs the passes.

use std::fmt;
use std::sync::Arc;

use furcate_core::thread::JoinOnDrop;
use furcate_core::{Error, Result};
use futures_channel::mpsc::unbounded;

use crate::caller::{Caller, Submission};
use crate::context::TaskContext;
use crate::inboxes::Inboxes;
use crate::loader::Loader;
use crate::sharing::SharedDevice;
use crate::stats::{HandleStats, SharedStats};
use crate::task::Task;
use crate::ticket::Ticket;
use crate::worker::{Worker, WorkerConfig};

/// Runs the [`Task`]s of all its clones in shared forward passes. Each task gets the bits that it
/// would get alone. A handle needs no async runtime, and works inside any.
///
/// Its thread ends with its last clone and ticket. Dropping the last one waits for the pass under way.
#[derive(Clone)]
pub struct Handle {
    inner: Arc<Inner>,
    /// The worker's, but with this handle's salt, adapter and heads.
    context: Arc<TaskContext>,
}

struct Inner {
    config: WorkerConfig,
    stats: SharedStats,
    /// Only a cache with a tier on disk needs one. It sends to the inbox too, so it is dropped first.
    loader: Option<Loader>,
    inboxes: Inboxes,
    /// Dropped after `inboxes`, whose closing ends the threads.
    threads: Vec<JoinOnDrop>,
}

impl Handle {
    /// A handle whose workers run on new threads.
    pub(crate) fn spawn(config: WorkerConfig) -> Self {
        let worker_count = config.context.stage_count;
        let (mut inner, workers) = Inner::new(config, worker_count);
        for worker in workers {
            // If no thread can be started, the worker is dropped, and each ticket reports that.
            inner
                .threads
                .extend(JoinOnDrop::spawn("furcate-engine", move || worker.run()));
        }
        Self::new(inner)
    }

    /// A handle, and the worker that must be stepped for its tasks to run.
    pub(crate) fn without_thread(config: WorkerConfig) -> (Self, Worker) {
        let (inner, mut workers) = Inner::new(config, 1);
        (Self::new(inner), workers.remove(0))
    }

    fn new(inner: Inner) -> Self {
        Self {
            context: Arc::new(inner.config.context.clone()),
            inner: Arc::new(inner),
        }
    }

    /// The same handle for one tenant. Its tasks share passes with all others, but share cached
    /// states, in memory and on disk, only with those of the same salt.
    #[must_use]
    pub fn with_cache_salt(&self, salt: &str) -> Self {
        let context = self.context.with_cache_salt(salt);
        Self {
            inner: self.inner.clone(),
            context: Arc::new(context),
        }
    }

    /// See [`Engine::sharing_passes`](crate::Engine::sharing_passes).
    pub(crate) fn with_context(&self, context: &TaskContext) -> Result<Self> {
        if context.weights_id != self.context.weights_id {
            return Err(Error::input(
                "only engines with the same weights can share passes",
            ));
        }
        let mut context = context.clone();
        // The passes are the handle's, and so are their limits.
        context.limits = self.context.limits.clone();
        Ok(Self {
            inner: self.inner.clone(),
            context: Arc::new(context),
        })
    }

    /// Whether both run their tasks in the same passes, and so have the same counters.
    #[doc(hidden)]
    pub fn shares_passes_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }

    /// Checks and tokenizes a task on this thread, and queues it. The [crate's docs](crate) list
    /// the tasks that come with the engine.
    pub fn submit<T: Task>(&self, task: T) -> Result<Ticket<T::Output>> {
        let (submission, ticket) = self.check(task)?;
        self.enqueue(vec![submission]);
        Ok(ticket)
    }

    /// Submits several tasks before the same pass, but for those that wait for the disk. One that is refused does not stop the others.
    pub fn submit_all<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
    ) -> Vec<Result<Ticket<T::Output>>> {
        let mut submissions = Vec::new();
        let mut tickets = Vec::new();
        for task in tasks {
            match self.check(task) {
                Ok((submission, ticket)) => {
                    submissions.push(submission);
                    tickets.push(Ok(ticket));
                }
                Err(error) => tickets.push(Err(error)),
            }
        }
        self.enqueue(submissions);
        tickets
    }

    /// Submits several tasks before the same pass. If one is refused, none starts.
    ///
    /// `guard`, such as a server's place in its queue, is dropped when the last of them ends or is
    /// cancelled. A caller that is slow to read its results then holds nothing.
    pub fn submit_together<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        guard: impl Send + Sync + 'static,
    ) -> Result<Vec<Ticket<T::Output>>> {
        let guard: Arc<dyn Send + Sync> = Arc::new(guard);
        let mut submissions = Vec::new();
        let mut tickets = Vec::new();
        for task in tasks {
            let (mut submission, ticket) = self.check(task)?;
            submission.caller.guard = Some(guard.clone());
            submissions.push(submission);
            tickets.push(ticket);
        }
        // The tasks could end before this function does, and must then have the last references.
        drop(guard);
        self.enqueue(submissions);
        Ok(tickets)
    }

    /// The model, the tokenizer and the limits.
    pub fn context(&self) -> &TaskContext {
        &self.context
    }

    /// Its counters.
    pub fn stats(&self) -> HandleStats {
        *self.inner.stats.lock()
    }

    /// The drafters' names, joined by `+`: `model`, `self`, `mtp`, `lookup`, or those of your own.
    pub fn drafter(&self) -> &str {
        self.inner.config.speculator.drafter()
    }

    /// Whether drafts are almost never right. A head that drafts so was made for another model.
    pub fn drafts_are_rarely_right(&self) -> bool {
        self.inner.config.speculator.is_rarely_right()
    }

    /// Makes the task's job and its ticket, but queues nothing.
    fn check<T: Task>(&self, task: T) -> Result<(Submission, Ticket<T::Output>)> {
        let (sender, receiver) = unbounded();
        let mut caller = Caller::new(Box::new(task), self.context().clone(), sender);
        let (job, prefix) = caller.start_job()?;
        let submission = Submission {
            caller,
            job,
            prefix,
        };
        Ok((submission, Ticket::new(receiver, self.inner.clone())))
    }

    fn enqueue(&self, mut submissions: Vec<Submission>) {
        self.inner.stats.lock().in_flight += submissions.len();
        if let Some(loader) = &self.inner.loader {
            loader.take_those_on_disk(&mut submissions);
        }
        self.inner.inboxes.send(submissions);
    }
}

impl Inner {
    /// The workers divide the batch, and share the memory.
    fn new(config: WorkerConfig, worker_count: usize) -> (Self, Vec<Worker>) {
        let mut of_each = config.clone();
        if worker_count > 1 {
            let context = &mut of_each.context;
            context.limits.batch_size = context.limits.batch_size.div_ceil(worker_count);
            context.device = Some(Arc::new(SharedDevice::without_turns()));
        }
        let stats = SharedStats::default();
        let mut inboxes = Inboxes::default();
        let new_worker = |_| Worker::new(of_each.clone(), stats.clone(), inboxes.add());
        let workers = (0..worker_count).map(new_worker).collect();
        let inner = Self {
            loader: Loader::spawn(&config.context, inboxes.clone()),
            config,
            stats,
            inboxes,
            threads: Vec::new(),
        };
        (inner, workers)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
