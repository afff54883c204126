//! The thread that loads states from disk. A task that needs one reaches the worker only when its
//! state is in memory, so no pass waits for the disk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use furcate_core::AnyState;
use furcate_core::thread::JoinOnDrop;
use furcate_state_cache::Hold;

use crate::caller::Submission;
use crate::context::TaskContext;
use crate::inboxes::Inboxes;

/// Loaded states wait for their tasks within this fraction of the memory for work in flight.
const MEMORY_FRACTION: usize = 4;
/// While it waits for memory, the loader looks this often whether the task was cancelled.
const CANCELLATION_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Loader {
    queue: Sender<Submission>,
    /// Dropped after `queue`, whose closing ends the thread.
    _thread: JoinOnDrop,
}

/// Keeps a loaded state from being evicted before its task has used it.
pub(crate) struct LoadedState {
    _hold: Hold<AnyState>,
    /// Dropped after the hold, so that the memory is free when the loader hears of it.
    _reservation: Reservation,
}

struct Reservation {
    bytes: usize,
    released: Sender<usize>,
}

/// The memory of the states that were loaded, and that their tasks still hold.
struct Reservations {
    max_bytes: usize,
    reserved_bytes: usize,
    released: Sender<usize>,
    releases: Receiver<usize>,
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

impl Reservations {
    fn new(max_bytes: usize) -> Self {
        let (released, releases) = channel();
        Self {
            max_bytes,
            reserved_bytes: 0,
            released,
            releases,
        }
    }

    /// Waits until `bytes` fit, or are all that is reserved.
    fn reserve(&mut self, bytes: usize, is_cancelled: impl Fn() -> bool) -> Option<Reservation> {
        self.reserved_bytes -= self.releases.try_iter().sum::<usize>();
        while !is_cancelled() {
            if bytes == 0
                || self.reserved_bytes == 0
                || self.reserved_bytes + bytes <= self.max_bytes
            {
                self.reserved_bytes += bytes;
                let released = self.released.clone();
                return Some(Reservation { bytes, released });
            }
            self.reserved_bytes -= self
                .releases
                .recv_timeout(CANCELLATION_INTERVAL)
                .unwrap_or(0);
        }
        None
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.released.send(self.bytes).ok();
    }
}
