//! The worker's end of a task: streams to its ticket, and can start the task again.

use std::sync::Arc;

use furcate_core::random::fresh_seed;
use furcate_core::{PartLengths, Piece, Result};
use futures_channel::mpsc::UnboundedSender;

use crate::any_task::{AnyOutput, AnyTask, BoxedJob};
use crate::context::TaskContext;
use crate::loaded_state::LoadedState;
use crate::task::Prefix;
use crate::ticket::Update;

/// Whoever waits for a task.
pub(crate) struct Caller {
    pub task: Box<dyn AnyTask>,
    /// Dropped as soon as the task ends. See `Handle::submit_together`.
    pub guard: Option<Arc<dyn Send + Sync>>,
    /// It has the task's seed, and its salt for the cache.
    pub context: TaskContext,
    /// What came from disk for the task. It is held until the prefill has ended.
    pub loaded: Option<LoadedState>,
    /// Counts the task towards its worker's load.
    pub load: Option<Arc<()>>,
    updates: UnboundedSender<Update>,
    /// How much of the output the ticket was sent.
    sent: StreamPosition,
    /// How much the current job has generated. It is behind `sent` after a restart.
    generated: StreamPosition,
}

/// A task whose job is ready to be scheduled.
pub(crate) struct Submission {
    pub caller: Caller,
    pub job: BoxedJob,
    pub prefix: Prefix,
}

#[derive(Clone, Copy, Default)]
struct StreamPosition {
    tokens: usize,
    text_bytes: usize,
    parts: PartLengths,
}

impl Caller {
    pub fn new(
        task: Box<dyn AnyTask>,
        mut context: TaskContext,
        updates: UnboundedSender<Update>,
    ) -> Self {
        context.seed = fresh_seed();
        Self {
            task,
            guard: None,
            context,
            loaded: None,
            load: None,
            updates,
            sent: StreamPosition::default(),
            generated: StreamPosition::default(),
        }
    }

    /// Makes a job that does the task from its beginning. Each such job gives the same output.
    pub fn start_job(&mut self) -> Result<(BoxedJob, Prefix)> {
        self.generated = StreamPosition::default();
        self.task.start(&self.context)
    }

    pub fn has_dropped_ticket(&self) -> bool {
        self.updates.is_closed()
    }

    pub fn sent_tokens(&self) -> usize {
        self.sent.tokens
    }

    /// Sends what is new of a piece. A task that started again repeats itself at first.
    pub fn stream(&mut self, mut piece: Piece) {
        self.loaded = None;
        let repeated = self.sent.saturating_sub(self.generated);
        self.generated.add(StreamPosition::length_of(&piece));
        if self.sent.tokens > 0 {
            piece.predictions.prompt.clear();
        }
        self.sent.add(self.generated.saturating_sub(self.sent));

        remove_first(&mut piece.tokens, repeated.tokens);
        remove_first(&mut piece.log_probs, repeated.tokens);
        remove_first(&mut piece.predictions.output, repeated.tokens);
        let repeated_bytes = piece.text.floor_char_boundary(repeated.text_bytes);
        piece.text.drain(..repeated_bytes);
        piece.parts = piece.parts.after(repeated.parts);
        if !piece.tokens.is_empty() || !piece.text.is_empty() {
            // If the ticket is gone, the next step cancels the task.
            self.updates.unbounded_send(Update::Piece(piece)).ok();
        }
    }

    /// Frees the task and its guard, calls `before_sending`, and only then sends the result. A
    /// caller that has its result therefore finds everything free for its next request.
    pub fn finish(self, result: Result<AnyOutput>, before_sending: impl FnOnce()) {
        drop(self.guard);
        drop(self.task);
        drop(self.loaded);
        drop(self.context);
        before_sending();
        self.updates.unbounded_send(Update::Done(result)).ok();
    }
}

impl StreamPosition {
    fn length_of(piece: &Piece) -> Self {
        Self {
            tokens: piece.tokens.len(),
            text_bytes: piece.text.len(),
            parts: piece.parts.lengths(),
        }
    }

    fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.text_bytes += other.text_bytes;
        self.parts += other.parts;
    }

    fn saturating_sub(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(other.tokens),
            text_bytes: self.text_bytes.saturating_sub(other.text_bytes),
            parts: self.parts.saturating_sub(other.parts),
        }
    }
}

fn remove_first<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..count.min(items.len()));
}
