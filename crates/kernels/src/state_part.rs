//! How a cache finds out what memory a state uses.

use std::io;

/// A part of a sequence's state, such as one layer's KV cache. Clones share its memory.
pub trait StatePart: Clone + Send + Sync + 'static {
    /// Calls `visit` with the address and the size in bytes of each allocation. The address lets a
    /// prefix cache count only once what several states share.
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize));
}

/// The error for stored bytes that are no part of a state.
pub(crate) fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a stored state is malformed")
}
