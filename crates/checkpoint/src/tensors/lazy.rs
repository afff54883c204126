//! A value that is read from a file on first use.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

/// Data that all of a matrix's rows need, because it is not stored row by row. Clones share it, and
/// a read that fails is tried again next time.
pub(super) struct Lazy<T> {
    slot: Arc<Mutex<Option<Arc<T>>>>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self {
            slot: Arc::default(),
        }
    }
}

impl<T> Clone for Lazy<T> {
    fn clone(&self) -> Self {
        Self {
            slot: self.slot.clone(),
        }
    }
}

impl<T> Lazy<T> {
    pub fn get_or_read(&self, read: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
        let mut slot = self.slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = &*slot {
            return Ok(value.clone());
        }
        let value = Arc::new(read()?);
        *slot = Some(value.clone());
        Ok(value)
    }
}
