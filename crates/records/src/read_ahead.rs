//! Reads records ahead of the model, on a thread.

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use furcate_core::Result;

/// How long a pipe may be silent before the records so far are run without waiting for more.
const PATIENCE: Duration = Duration::from_millis(20);

const QUEUED_RECORDS: usize = 4;

/// Reads records on a thread, so that a slow pipe never holds up results that are due.
pub struct ReadAhead<R> {
    records: Receiver<Result<R>>,
    /// A pipe that was silent last time is not waited for again.
    silent: bool,
}

impl<R: Send + 'static> ReadAhead<R> {
    /// Starts reading.
    pub fn new(mut records: impl Iterator<Item = Result<R>> + Send + 'static) -> Self {
        let (sender, receiver) = sync_channel(QUEUED_RECORDS);
        std::thread::spawn(move || records.try_for_each(|record| sender.send(record).ok()));
        Self {
            records: receiver,
            silent: false,
        }
    }

    /// The next record. Unless it may `wait`, `None` also means that none has come yet.
    pub fn take(&mut self, wait: bool) -> Result<Option<R>> {
        if wait {
            self.silent = false;
            return self.records.recv().ok().transpose();
        }
        let timeout = if self.silent {
            Duration::ZERO
        } else {
            PATIENCE
        };
        let record = self.records.recv_timeout(timeout);
        self.silent = matches!(record, Err(RecvTimeoutError::Timeout));
        record.ok().transpose()
    }
}
