//! Small helpers for the host's side of the kernels.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A failed pass unwinds, and the next pass must still get the lock. So poisoning is ignored.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Cuts `0..len` into ranges of `max_len`. Only the last can be shorter.
pub(super) fn split_range(
    len: usize,
    max_len: usize,
) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let starts = (0..len).step_by(max_len);
    starts.map(move |start| start..len.min(start + max_len))
}
