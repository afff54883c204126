//! The two ends of a pipeline's messages, between which any transport can stand.

use std::collections::VecDeque;
use std::fmt;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use furcate_core::{Error, ErrorKind, Result};

/// Where a transport gets a pipeline's messages, and brings their replies. Clones share it.
///
/// The transport takes each message from [`next`](Self::next), puts it through [`Stage::run`] of
/// each stage in turn, and [delivers](Self::deliver) the result. It must keep their order. If it
/// loses a stage, it starts a new *epoch* with [`reset`](Self::reset).
///
/// [`Stage::run`]: crate::Stage::run
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    stage_count: usize,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    epoch: u64,
    outgoing: VecDeque<Vec<u8>>,
    /// Who waits for each message in flight. Dropping one tells them that it is lost.
    waiting: VecDeque<Sender<Vec<u8>>>,
    /// Why nothing more can be sent.
    closed: Option<String>,
}

impl Link {
    /// A link to this many stages.
    pub fn new(stage_count: usize) -> Self {
        Self(Arc::new(Shared {
            stage_count,
            queue: Mutex::default(),
            changed: Condvar::new(),
        }))
    }

    /// How many stages its transport has.
    pub fn stage_count(&self) -> usize {
        self.0.stage_count
    }

    /// Waits for a message, and gives it with its epoch. `None` means that the link is closed.
    pub fn next(&self) -> Option<(u64, Vec<u8>)> {
        let mut queue = self.wait_while(|queue| queue.outgoing.is_empty());
        Some((queue.epoch, queue.outgoing.pop_front()?))
    }

    /// Brings the reply to the oldest message in flight. One of an earlier epoch is ignored.
    pub fn deliver(&self, epoch: u64, reply: Vec<u8>) {
        self.change(|queue| {
            if epoch == queue.epoch
                && let Some(waiter) = queue.waiting.pop_front()
            {
                // Nobody waits for a pass that reads nothing.
                waiter.send(reply).ok();
            }
        });
    }

    /// Gives up the messages in flight and all states, and returns the new epoch.
    pub fn reset(&self) -> u64 {
        self.change(|queue| {
            queue.outgoing.clear();
            queue.waiting.clear();
            queue.epoch += 1;
            queue.epoch
        })
    }

    /// Fails all work from now on, for this reason.
    pub fn close(&self, reason: &str) {
        self.change(|queue| {
            queue.closed.get_or_insert_with(|| reason.to_owned());
        });
        self.reset();
    }

    /// The current epoch, unless the link is closed.
    pub(super) fn epoch(&self) -> Result<u64> {
        let queue = self.lock();
        match &queue.closed {
            Some(reason) => Err(Error::new(ErrorKind::Device, reason)),
            None => Ok(queue.epoch),
        }
    }

    /// The receiver gets the reply, or fails if `epoch` ends before that.
    pub(super) fn send(&self, epoch: u64, message: Vec<u8>) -> Receiver<Vec<u8>> {
        let (sender, receiver) = channel();
        self.change(|queue| {
            if epoch == queue.epoch && queue.closed.is_none() {
                queue.outgoing.push_back(message);
                queue.waiting.push_back(sender);
            }
        });
        receiver
    }

    pub(super) fn is_idle(&self) -> bool {
        self.lock().waiting.is_empty()
    }

    /// Waits until one more message would be the only one that no stage is working on.
    pub(super) fn wait_for_room(&self) {
        drop(self.wait_while(|queue| queue.waiting.len() > self.0.stage_count));
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let outcome = change(&mut self.lock());
        self.0.changed.notify_all();
        outcome
    }

    fn wait_while(&self, condition: impl Fn(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        let must_wait = |queue: &mut Queue| queue.closed.is_none() && condition(queue);
        let waited = self.0.changed.wait_while(self.lock(), must_wait);
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Link({} stages)", self.stage_count())
    }
}
