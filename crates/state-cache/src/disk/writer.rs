//! The thread that writes states, so that no pass waits for the disk.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};

use furcate_core::thread::JoinOnDrop;
use furcate_core::{State, Token};

use super::budget::Budget;
use super::store::{Problem, Store};
use crate::entries::Salt;
use crate::footprint::{Footprint, bytes_alone};
use crate::sync::lock;

/// The queue may hold this much even if the cache has no memory of its own.
const MIN_QUEUE_BYTES: usize = 256 << 20;

pub(super) struct Writer<S> {
    queue: Sender<Message<S>>,
    progress: Arc<Progress>,
    /// Dropped after `queue`, whose closing ends the thread once all is written.
    _thread: JoinOnDrop,
}

#[derive(Default)]
struct Progress {
    queued: Mutex<Footprint>,
    written_bytes: AtomicUsize,
}

enum Message<S> {
    Write {
        salt: Salt,
        tokens: Vec<Token>,
        state: S,
    },
    /// The receiver learns from the sender's drop that all earlier messages are done.
    Flush(Sender<()>),
}

impl<S: State> Message<S> {
    fn handle(self, store: &Store<S>, budget: &mut Budget, progress: &Progress) {
        let (salt, tokens, state) = match self {
            Self::Write {
                salt,
                tokens,
                state,
            } => (salt, tokens, state),
            Self::Flush(done) => return drop(done),
        };
        match store.write(&salt, &tokens, &state, budget) {
            Ok(bytes) => {
                _ = progress
                    .written_bytes
                    .fetch_add(bytes as usize, Ordering::Relaxed)
            }
            Err(error) => store.report(Problem::NotWritten(error)),
        }
        lock(&progress.queued).remove(&state);
    }
}

impl<S: State> Writer<S> {
    pub fn spawn(store: Arc<Store<S>>, mut budget: Budget) -> io::Result<Self> {
        let (queue, messages) = channel();
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let work = move || {
            for message in messages {
                Message::handle(message, &store, &mut budget, &shared);
            }
        };
        Ok(Self {
            queue,
            progress,
            _thread: JoinOnDrop::spawn("furcate-cache", work)?,
        })
    }

    /// A queued state stays in memory, so it is dropped if the disk is too far behind. The queue may
    /// be as large as the tier in memory, which mostly has the same states.
    pub fn offer(&self, salt: &Salt, tokens: &[Token], state: &S, memory_budget: usize) {
        let max_bytes = memory_budget
            .max(MIN_QUEUE_BYTES)
            .max(2 * bytes_alone(state));
        let mut queued = lock(&self.progress.queued);
        queued.add(state);
        let message = Message::Write {
            salt: salt.clone(),
            tokens: tokens.to_vec(),
            state: state.clone(),
        };
        if queued.bytes() > max_bytes || self.queue.send(message).is_err() {
            queued.remove(state);
        }
    }

    pub fn flush(&self) {
        let (done, wait) = channel();
        self.queue.send(Message::Flush(done)).ok();
        wait.recv().ok();
    }

    pub fn written_bytes(&self) -> usize {
        self.progress.written_bytes.load(Ordering::Relaxed)
    }
}
