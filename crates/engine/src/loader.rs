//! The thread that loads states from disk. A task that needs one reaches the worker only when its
//! state is in memory, so no pass waits for the disk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use furcate_core::thread::JoinOnDrop;

use crate::caller::Submission;
use crate::context::TaskContext;
use crate::inboxes::Inboxes;
use crate::loaded_state::{LoadedState, Reservations};

/// Loaded states wait for their tasks within this fraction of the memory for work in flight.
const MEMORY_FRACTION: usize = 4;

pub(crate) struct Loader {
    queue: Sender<Submission>,
    /// Dropped after `queue`, whose closing ends the thread.
    _thread: JoinOnDrop,
}

impl Loader {
    /// It is `None` if there is nothing to load from, or no thread to be had.
    pub fn spawn(context: &TaskContext, inboxes: Inboxes) -> Option<Self> {
        if !context.has_disk_cache() {
            return None;
        }
        let mut reservations = Reservations::new(context.limits.memory_bytes / MEMORY_FRACTION);
        let (queue, submissions) = channel::<Submission>();
        let work = move || {
            for mut submission in submissions {
                let load = AssertUnwindSafe(|| load(&submission, &mut reservations));
                // If a codec panics, the task computes its state.
                submission.caller.loaded = catch_unwind(load).unwrap_or(None);
                inboxes.send(vec![submission]);
            }
        };
        let thread = JoinOnDrop::spawn("furcate-loader", work).ok()?;
        Some(Self {
            queue,
            _thread: thread,
        })
    }

    /// Leaves the others, so that they do not queue behind a load.
    pub fn take_those_on_disk(&self, submissions: &mut Vec<Submission>) {
        let is_on_disk = |submission: &mut Submission| {
            let cache = submission.caller.context.cache.as_ref();
            cache.is_some_and(|cache| cache.would_load(submission.prefix.loadable_tokens()))
        };
        for submission in submissions.extract_if(.., is_on_disk) {
            self.queue.send(submission).ok();
        }
    }
}

fn load(submission: &Submission, reservations: &mut Reservations) -> Option<LoadedState> {
    let context = &submission.caller.context;
    let cache = context.cache.as_ref()?;
    let tokens = submission.prefix.loadable_tokens();
    // An earlier task may have loaded the same state, which then takes no more memory.
    let mut bytes = 0;
    if cache.would_load(tokens) {
        bytes = context.model.info().state_bytes(tokens.len());
    }
    let reservation = reservations.reserve(bytes, || submission.caller.has_dropped_ticket())?;
    Some(LoadedState {
        _hold: cache.load(tokens)?,
        _reservation: reservation,
    })
}
