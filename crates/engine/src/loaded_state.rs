//! Bounds the memory of states that came from disk, and wait for their tasks.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use furcate_core::AnyState;
use furcate_state_cache::Hold;

/// While it waits for memory, the loader looks this often whether the task was cancelled.
const CANCELLATION_INTERVAL: Duration = Duration::from_millis(50);

/// Keeps a loaded state from being evicted before its task has used it.
pub(crate) struct LoadedState {
    pub _hold: Hold<AnyState>,
    /// Dropped after the hold, so that the memory is free when the loader hears of it.
    pub _reservation: Reservation,
}

pub(crate) struct Reservation {
    bytes: usize,
    released: Sender<usize>,
}

/// The memory of the states that were loaded, and that their tasks still hold.
pub(crate) struct Reservations {
    max_bytes: usize,
    reserved_bytes: usize,
    released: Sender<usize>,
    releases: Receiver<usize>,
}

impl Reservations {
    pub fn new(max_bytes: usize) -> Self {
        let (released, releases) = channel();
        Self {
            max_bytes,
            reserved_bytes: 0,
            released,
            releases,
        }
    }

    /// Waits until `bytes` fit, or are all that is reserved.
    pub fn reserve(
        &mut self,
        bytes: usize,
        is_cancelled: impl Fn() -> bool,
    ) -> Option<Reservation> {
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
