//! The caller's end of a task: its streamed pieces, and then its result.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use furcate_core::{Error, ErrorKind, Piece, Result};
use futures_channel::mpsc::UnboundedReceiver;
use futures_lite::StreamExt;
use futures_lite::future::{block_on, poll_fn};

use crate::any_task::AnyOutput;

/// What the worker sends to a ticket. The pieces come first.
pub(crate) enum Update {
    Piece(Piece),
    Done(Result<AnyOutput>),
}

/// A task under way. Await it or [`wait`](Self::wait) for its result. Dropping it cancels the task.
#[must_use = "dropping a ticket cancels its task"]
pub struct Ticket<T> {
    updates: UnboundedReceiver<Update>,
    /// Pieces that have arrived, and that the caller has not taken.
    pieces: VecDeque<Piece>,
    result: Option<Result<AnyOutput>>,
    /// Keeps the worker alive. It is dropped after `updates`, so that the last ticket cancels its
    /// task before it waits for the worker's thread to end.
    _handle: Arc<dyn Send + Sync>,
    output: PhantomData<fn() -> T>,
}

impl<T: 'static> Ticket<T> {
    pub(crate) fn new(updates: UnboundedReceiver<Update>, handle: Arc<dyn Send + Sync>) -> Self {
        Self {
            updates,
            pieces: VecDeque::new(),
            result: None,
            _handle: handle,
            output: PhantomData,
        }
    }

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

    /// The next piece, if one has arrived. It never blocks.
    pub fn try_piece(&mut self) -> Option<Piece> {
        self.receive_without_waiting();
        self.pieces.pop_front()
    }

    /// Whether the result has arrived, so that [`wait`](Self::wait) returns at once. Pieces that
    /// were not taken yet can still be.
    pub fn is_done(&mut self) -> bool {
        self.receive_without_waiting();
        self.result.is_some()
    }

    fn receive_without_waiting(&mut self) {
        let mut context = Context::from_waker(Waker::noop());
        while self.result.is_none() && self.poll_update(&mut context).is_ready() {}
    }

    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<Piece>> {
        if self.pieces.is_empty() && self.result.is_none() {
            ready!(self.poll_update(context));
        }
        Poll::Ready(self.pieces.pop_front())
    }

    /// Receives one piece, or the result.
    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match ready!(self.updates.poll_next(context)) {
            Some(Update::Piece(piece)) => self.pieces.push_back(piece),
            Some(Update::Done(result)) => self.result = Some(result),
            None => {
                let error = Error::new(ErrorKind::Device, "the engine's thread is not running");
                self.result = Some(Err(error));
            }
        }
        Poll::Ready(())
    }
}

impl<T: 'static> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        while ready!(self.poll_piece(context)).is_some() {}
        let output = self.result.take().expect("the pieces have ended")?;
        let output = output.downcast().expect("a ticket has its task's type");
        Poll::Ready(Ok(*output))
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
