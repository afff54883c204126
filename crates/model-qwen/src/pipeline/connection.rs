//! The pipeline's conversation with its stages: opening them, and sending them work with its notes.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use furcate_core::{Error, ErrorKind, Result};

use super::link::Link;
use super::message::{Assignment, Message, StageReport, Work};
use super::state::Ledger;

/// How often in a row the stages may be lost while they load.
const MAX_LOADS: usize = 8;

/// Notes wait this long for a pass to take them along, and then go by themselves.
const NOTE_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Connection {
    pub link: Link,
    pub ledger: Arc<Ledger>,
    assignment: Assignment,
    /// What the stages' weights must have.
    fingerprint: String,
    opened: Mutex<Option<Opened>>,
    /// Held from taking the notes until they are sent, so that none overtakes the work that it follows.
    sending: Mutex<()>,
}

struct Opened {
    epoch: u64,
    reports: Vec<StageReport>,
}

/// The reply to a message.
pub(super) struct Pending(Receiver<Vec<u8>>);

impl Connection {
    pub fn new(link: Link, ledger: Ledger, assignment: Assignment, fingerprint: String) -> Self {
        Self {
            link,
            ledger: Arc::new(ledger),
            assignment,
            fingerprint,
            opened: Mutex::default(),
            sending: Mutex::default(),
        }
    }

    /// The current epoch, once the stages have loaded their layers in it.
    pub fn open(&self) -> Result<u64> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let mut loads = 0;
        loop {
            let epoch = self.link.epoch()?;
            if opened.as_ref().is_some_and(|opened| opened.epoch == epoch) {
                return Ok(epoch);
            }
            if loads == MAX_LOADS {
                let message = format!(
                    "a stage died {MAX_LOADS} times while it loaded, perhaps for lack of memory; use more stages"
                );
                return Err(Error::new(ErrorKind::Device, message));
            }
            loads += 1;
            self.send(epoch, Work::Open(self.assignment.clone()), ());
            if let Some(reports) = self.reports(epoch)? {
                self.check(&reports, opened.as_ref())?;
                *opened = Some(Opened { epoch, reports });
            }
        }
    }

    /// `None` if the epoch ends first.
    pub fn reports(&self, epoch: u64) -> Result<Option<Vec<StageReport>>> {
        match self.send(epoch, Work::Report(Vec::new()), ()).wait()? {
            Some(Work::Report(reports)) => Ok(Some(reports)),
            _ => Ok(None),
        }
    }

    /// Another copy of the weights, or a restart on another kind of device, would change results silently.
    fn check(&self, reports: &[StageReport], earlier: Option<&Opened>) -> Result<()> {
        for (index, report) in reports.iter().enumerate() {
            let stage = index + 1;
            if report.fingerprint != self.fingerprint {
                let message = format!("stage {stage} has other weights under the model's name");
                return Err(Error::new(ErrorKind::Checkpoint, message));
            }
            let before = earlier.map_or(report, |opened| &opened.reports[index]);
            if before.arithmetic != report.arithmetic {
                let before = &before.arithmetic;
                let now = &report.arithmetic;
                let message = format!("stage {stage} ran as {before}, and has come back as {now}");
                return Err(Error::new(ErrorKind::Device, message));
            }
        }
        Ok(())
    }

    /// `inputs` keep what the work starts from. They are dropped here, so that the stages hear of
    /// that with the work itself, and can extend a state in place.
    pub fn send<T>(&self, epoch: u64, work: Work, inputs: T) -> Pending {
        let _sending = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        drop(inputs);
        // A message of an ended epoch is thrown away, and the notes may be about the next one.
        let notes = match self.link.epoch() {
            Ok(current) if current == epoch => std::mem::take(&mut *self.ledger.notes()),
            _ => Vec::new(),
        };
        Pending(self.link.send(epoch, Message { notes, work }.to_bytes()))
    }

    /// Frees dropped states while the engine is idle. It runs until the link is closed.
    pub fn send_waiting_notes(&self) {
        while let Ok(epoch) = self.link.epoch() {
            let ledger = &self.ledger;
            let is_empty = |notes: &mut Vec<_>| notes.is_empty();
            let waited = ledger
                .has_notes
                .wait_timeout_while(ledger.notes(), NOTE_DELAY, is_empty);
            if waited.is_ok_and(|(notes, _)| !notes.is_empty()) {
                std::thread::sleep(NOTE_DELAY);
                if !ledger.notes().is_empty() && self.link.is_idle() {
                    self.send(epoch, Work::Nothing, ());
                }
            }
        }
    }
}

impl Pending {
    /// `None` if the epoch ends first.
    pub fn wait(self) -> Result<Option<Work>> {
        let Ok(reply) = self.0.recv() else {
            return Ok(None);
        };
        match Message::from_bytes(&reply)?.work {
            Work::Failed(error) => Err(error.into()),
            work => Ok(Some(work)),
        }
    }
}
