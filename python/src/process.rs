//! A fork copies an engine's locks and none of its threads, so the child must touch neither.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use furcate_core::{Error, ErrorKind, Result};

/// The process that has started threads, or zero.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// A value that a forked process forgets, and does not drop.
pub struct Unforked<T>(Option<T>);

pub fn claim() {
    OWNER
        .compare_exchange(0, std::process::id(), Ordering::SeqCst, Ordering::SeqCst)
        .ok();
}

pub fn check() -> Result<()> {
    if [0, std::process::id()].contains(&OWNER.load(Ordering::SeqCst)) {
        return Ok(());
    }
    let message = "this process was forked from one that had opened an engine; use threads, \
        or multiprocessing's spawn or forkserver method";
    Err(Error::new(ErrorKind::Unsupported, message))
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for Unforked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if check().is_err() {
            std::mem::forget(self.0.take());
        }
    }
}
