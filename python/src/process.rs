//! A fork copies an engine's locks and none of its threads, so the child must touch neither.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use furcate_core::{Error, ErrorKind, Result};

const NO_PROCESS: u32 = 0;

/// The id of the process that has opened an engine, and so has started threads.
static OWNER: AtomicU32 = AtomicU32::new(NO_PROCESS);

/// A value that a forked process leaks, because dropping it could wait for a thread or a lock.
pub struct ForkSafe<T>(Option<T>);

/// Notes that this process starts threads, unless one that it was forked from did.
pub fn claim() {
    let process = std::process::id();
    let _ = OWNER.compare_exchange(NO_PROCESS, process, Ordering::SeqCst, Ordering::SeqCst);
}

pub fn is_forked() -> bool {
    let owner = OWNER.load(Ordering::SeqCst);
    owner != NO_PROCESS && owner != std::process::id()
}

pub fn check_not_forked() -> Result<()> {
    if is_forked() {
        let message = "this process was forked from one that had opened an engine; use threads, \
            or multiprocessing's spawn or forkserver method";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

impl<T> ForkSafe<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for ForkSafe<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl<T> Drop for ForkSafe<T> {
    fn drop(&mut self) {
        if is_forked() {
            std::mem::forget(self.0.take());
        }
    }
}
