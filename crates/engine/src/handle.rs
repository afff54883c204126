//! The one way to run work: any thread or async task submits, and one thread runs the passes.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll, ready};
use std::thread::{self, JoinHandle};

use furcate_batching::Schedule;
use furcate_core::{AnyState, Error, ErrorKind, Piece, Result};
use furcate_speculative::Speculator;
use futures_channel::mpsc::{UnboundedReceiver, unbounded};
use futures_lite::StreamExt;
use futures_lite::future::{block_on, poll_fn};

use crate::batch::Update;
use crate::context::TaskContext;
use crate::task::Task;
use crate::work::{AnyOutput, Work};
use crate::worker::{Caller, HandleStats, Restart, SharedStats, Streamed, Worker};

/// Runs the [`Task`]s of all its clones in shared forward passes. Each gets the bits that it would
/// get alone. It needs no async runtime, and works inside any.
///
/// Its thread ends with its last clone and ticket. Dropping that waits for the pass under way.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    context: TaskContext,
    speculator: Speculator<AnyState>,
    stats: SharedStats,
    inbox: Sender<Vec<(Work, Caller)>>,
    /// After `inbox`, whose closing ends it.
    _thread: Joining,
}

struct Joining(Option<JoinHandle<()>>);

/// A task that is checked and tokenized, for [`Handle::start`].
#[must_use = "it runs only once it is started"]
pub struct Prepared<T> {
    work: Work,
    restart: Restart,
    held: Vec<Box<dyn Any + Send>>,
    output: PhantomData<fn() -> T>,
}

/// A task under way. Await it or [`wait`](Self::wait) for its result. Dropping it cancels the task.
#[must_use = "dropping a ticket cancels its task"]
pub struct Ticket<T> {
    updates: UnboundedReceiver<Update>,
    result: Option<Result<AnyOutput>>,
    /// After `updates`, so that the last ticket cancels its task before it waits for the thread.
    _handle: Handle,
    output: PhantomData<fn() -> T>,
}

impl Handle {
    pub(crate) fn spawn(
        context: TaskContext,
        schedule: Schedule,
        speculator: Speculator<AnyState>,
    ) -> Self {
        let ((inbox, orders), stats) = (channel(), SharedStats::default());
        let worker = Worker {
            context: context.clone(),
            schedule,
            speculator: speculator.clone(),
            stats: stats.clone(),
        };
        // Without a thread, each ticket says so.
        let thread = thread::Builder::new().name("furcate-engine".to_owned());
        let thread = Joining(thread.spawn(move || worker.run(&orders)).ok());
        Self(Arc::new(Shared {
            context,
            speculator,
            stats,
            inbox,
            _thread: thread,
        }))
    }

    /// Checks and tokenizes a task on this thread, and queues it: a `GenerateRequest`, a `Request`,
    /// a `Decision`, a `ScoreRequest`, or a [`Task`] of your own.
    pub fn submit<T: Task>(&self, task: T) -> Result<Ticket<T::Output>> {
        Ok(self.start([self.prepare(task)?]).remove(0))
    }

    /// The first half of [`submit`](Self::submit), for tasks that start together or not at all.
    pub fn prepare<T: Task>(&self, task: T) -> Result<Prepared<T::Output>> {
        let task = Arc::new(task);
        Ok(Prepared {
            work: Work::new(task.clone(), &self.0.context)?,
            restart: Box::new(move |context| Work::new(task.clone(), context)),
            held: Vec::new(),
            output: PhantomData,
        })
    }

    /// Queues tasks that this handle has prepared, all before the same pass.
    pub fn start<T>(&self, tasks: impl IntoIterator<Item = Prepared<T>>) -> Vec<Ticket<T>> {
        let (mut orders, mut tickets) = (Vec::new(), Vec::new());
        for Prepared {
            work,
            restart,
            held,
            output,
        } in tasks
        {
            let ((sender, updates), nothing) = (unbounded(), Streamed::default());
            let caller = Caller {
                restart,
                updates: sender,
                held,
                sent: nothing,
                made: nothing,
            };
            orders.push((work, caller));
            tickets.push(Ticket {
                updates,
                result: None,
                _handle: self.clone(),
                output,
            });
        }
        if !orders.is_empty() {
            self.0.stats.lock().in_flight += orders.len();
            self.0.inbox.send(orders).ok();
        }
        tickets
    }

    /// As [`submit`](Self::submit) for each task, but those that are good start together.
    pub fn submit_all<T: Task>(
        &self,
        tasks: impl IntoIterator<Item = T>,
    ) -> Vec<Result<Ticket<T::Output>>> {
        let mut good = Vec::new();
        let checked = tasks
            .into_iter()
            .map(|task| self.prepare(task).map(|task| good.push(task)));
        let checked: Vec<Result<()>> = checked.collect();
        let mut tickets = self.start(good).into_iter();
        let mut next_ticket = || tickets.next().expect("each good task has a ticket");
        checked
            .into_iter()
            .map(|checked| checked.map(|()| next_ticket()))
            .collect()
    }

    /// The model, the tokenizer and the limits.
    pub fn context(&self) -> &TaskContext {
        &self.0.context
    }

    /// Its counters.
    pub fn stats(&self) -> HandleStats {
        *self.0.stats.lock()
    }

    /// The drafters' names, joined by `+`: `model`, `self`, `mtp`, `lookup`, or that of your own.
    pub fn drafter(&self) -> &str {
        self.0.speculator.drafter()
    }

    /// Whether drafts are almost never right. A head that drafts so was made for another model.
    pub fn drafts_are_rarely_right(&self) -> bool {
        self.0.speculator.is_rarely_right()
    }
}

impl Drop for Joining {
    fn drop(&mut self) {
        // A task may hold the last handle.
        if let Some(thread) = self
            .0
            .take_if(|own| own.thread().id() != thread::current().id())
        {
            thread.join().ok();
        }
    }
}

impl<T> Prepared<T> {
    /// Holds `guard`, such as a place in a queue, until the task ends or is cancelled. A caller
    /// that is slow to read its result then holds nothing.
    pub fn holding(mut self, guard: impl Send + 'static) -> Self {
        self.held.push(Box::new(guard));
        self
    }
}

impl<T: 'static> Ticket<T> {
    /// Blocks until the task has ended.
    pub fn wait(self) -> Result<T> {
        block_on(self)
    }

    /// The next piece of generated text, or `None` once the result is ready.
    pub async fn next_piece(&mut self) -> Option<Piece> {
        poll_fn(|context| self.poll_piece(context)).await
    }

    /// As [`next_piece`](Self::next_piece), but blocks.
    pub fn wait_for_piece(&mut self) -> Option<Piece> {
        block_on(self.next_piece())
    }

    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<Piece>> {
        if self.result.is_none() {
            self.result = Some(match ready!(self.updates.poll_next(context)) {
                Some(Update::Piece(piece)) => return Poll::Ready(Some(piece)),
                Some(Update::Done(result)) => result,
                None => Err(Error::new(
                    ErrorKind::Device,
                    "the engine's thread is not running",
                )),
            });
        }
        Poll::Ready(None)
    }
}

impl<T: 'static> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        while ready!(self.poll_piece(context)).is_some() {}
        let output = self.result.take().expect("the pieces have ended")?;
        Poll::Ready(Ok(*output
            .downcast()
            .expect("a ticket has its task's type")))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Prepared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
