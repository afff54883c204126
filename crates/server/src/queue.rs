//! Bounds the requests that wait or run.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct Queue {
    capacity: usize,
    free_slots: Arc<Semaphore>,
}

/// A request's slot in the queue. Its tasks hold it, so a client that reads slowly holds none.
pub(crate) struct Admission {
    _slot: OwnedSemaphorePermit,
    /// When the request's body had arrived.
    pub admitted_at: Instant,
    /// The request's `cache_salt`, once its body is parsed.
    pub cache_salt: Option<String>,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        let capacity = capacity.min(Semaphore::MAX_PERMITS);
        Self {
            capacity,
            free_slots: Arc::new(Semaphore::new(capacity)),
        }
    }

    pub fn is_full(&self) -> bool {
        self.free_slots.available_permits() == 0
    }

    pub fn in_flight(&self) -> usize {
        self.capacity - self.free_slots.available_permits()
    }

    /// `None` if it is full.
    pub fn admit(&self) -> Option<Admission> {
        Some(Admission {
            _slot: self.free_slots.clone().try_acquire_owned().ok()?,
            admitted_at: Instant::now(),
            cache_salt: None,
        })
    }
}

#[test]
fn a_queue_without_a_limit_counts_only_its_requests() {
    let queue = Queue::new(usize::MAX);
    assert_eq!(queue.in_flight(), 0);
    let _admission = queue.admit().unwrap();
    assert_eq!(queue.in_flight(), 1);
}
