//! Gives each task to one of a handle's workers.
//!
//! A model in stages has a worker for each, so that as many passes are in flight. Any other has one.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::batch::should_wait;
use crate::caller::Submission;
use crate::task::Prefix;

/// Tasks that share a shorter prefix still go to different workers. Computing it twice costs less
/// than leaving a stage idle.
const MIN_TOKENS_WORTH_JOINING: usize = 128;

#[derive(Clone, Default)]
pub(crate) struct Inboxes(Vec<Inbox>);

#[derive(Clone)]
struct Inbox {
    sender: Sender<Vec<Submission>>,
    /// Each of the worker's tasks holds a clone, so the count of references measures its load.
    load: Arc<()>,
    /// The last long prompt that it got.
    last_prefix: Arc<Mutex<Prefix>>,
}

impl Inboxes {
    /// Adds the inbox of one more worker. Its tasks of one message start before the same pass.
    pub fn add(&mut self) -> Receiver<Vec<Submission>> {
        let (sender, receiver) = channel();
        self.0.push(Inbox {
            sender,
            load: Arc::default(),
            last_prefix: Arc::default(),
        });
        receiver
    }

    pub fn send(&self, submissions: Vec<Submission>) {
        let mut shares = Vec::from_iter(self.0.iter().map(|_| Vec::new()));
        for mut submission in submissions {
            let chosen = self.choose(&submission);
            submission.caller.load = Some(self.0[chosen].load.clone());
            shares[chosen].push(submission);
        }
        for (inbox, share) in self.0.iter().zip(shares) {
            if !share.is_empty() {
                // If the worker is gone, the submissions are dropped, and their tickets report that.
                inbox.sender.send(share).ok();
            }
        }
    }

    /// A task joins the worker that is about to compute its prefix. Any other goes to the
    /// worker with the fewest tasks.
    fn choose(&self, submission: &Submission) -> usize {
        let load_of = |&index: &usize| Arc::strong_count(&self.0[index].load);
        let least_loaded = (0..self.0.len()).min_by_key(load_of).unwrap_or(0);
        let prefix = &submission.prefix;
        let Some(cache) = &submission.caller.context.cache else {
            return least_loaded;
        };
        if self.0.len() == 1 || prefix.tokens.len() < MIN_TOKENS_WORTH_JOINING {
            return least_loaded;
        }
        let computes_it =
            |inbox: &Inbox| should_wait(prefix, [&*inbox.last_prefix()].into_iter(), cache);
        self.0.iter().position(computes_it).unwrap_or_else(|| {
            *self.0[least_loaded].last_prefix() = prefix.clone();
            least_loaded
        })
    }
}

impl Inbox {
    fn last_prefix(&self) -> MutexGuard<'_, Prefix> {
        self.last_prefix
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
