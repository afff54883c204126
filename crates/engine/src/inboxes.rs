//! Gives each task to one of a handle's workers.
//!
//! A model in stages has a worker for each, so that as many passes are in flight. Any other has one.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::caller::Submission;

#[derive(Clone, Default)]
pub(crate) struct Inboxes(Vec<Inbox>);

#[derive(Clone)]
struct Inbox {
    sender: Sender<Vec<Submission>>,
    /// Each of the worker's tasks holds a clone, so the count of references measures its load.
    load: Arc<()>,
}

impl Inboxes {
    /// Adds the inbox of one more worker. Its tasks of one message start before the same pass.
    pub fn add(&mut self) -> Receiver<Vec<Submission>> {
        let (sender, receiver) = channel();
        let load = Arc::default();
        self.0.push(Inbox { sender, load });
        receiver
    }

    /// Each task goes to the worker that has the fewest.
    pub fn send(&self, submissions: Vec<Submission>) {
        let mut shares = Vec::from_iter(self.0.iter().map(|_| Vec::new()));
        for mut submission in submissions {
            let load_of = |&index: &usize| Arc::strong_count(&self.0[index].load);
            let chosen = (0..self.0.len()).min_by_key(load_of).unwrap_or(0);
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
}
