//! A thread that its owner waits for.

use std::io;
use std::thread::{self, JoinHandle};

/// Dropping it waits for the thread to end.
pub struct JoinOnDrop(Option<JoinHandle<()>>);

impl JoinOnDrop {
    /// Starts a thread of this name.
    pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let builder = thread::Builder::new().name(name.to_owned());
        Ok(Self(Some(builder.spawn(work)?)))
    }
}

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // A task may hold the last handle, and then this runs on the thread itself.
        if let Some(joined) = self.0.take()
            && joined.thread().id() != thread::current().id()
        {
            joined.join().ok();
        }
    }
}
