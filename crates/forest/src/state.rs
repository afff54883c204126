//! What a model remembers of a sequence, and the memory that this takes.

use std::sync::Arc;

/// What a model remembers of a sequence: its KV cache, and any recurrent state. A state is a
/// value: `clone` forks it cheaply.
pub trait State: Clone + Send + Sync + 'static {
    /// How many tokens it has read.
    fn len(&self) -> usize;

    /// Whether it has read nothing.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The state after the first `len` tokens, if the model can go back. Recurrent ones cannot.
    ///
    /// A state that was cut back can be extended, but need not be readable as a root.
    fn prefix(&self, len: usize) -> Option<Self> {
        (len == self.len()).then(|| self.clone())
    }

    /// Calls `visit` with each allocation of the state, so that a cache can count the memory that
    /// several states share only once.
    fn allocations(&self, visit: &mut dyn FnMut(Allocation));
}

/// A piece of memory that states may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Unique among live allocations. An address serves.
    pub id: usize,
    /// Its size in bytes.
    pub bytes: usize,
}

impl Allocation {
    /// Describes an allocation.
    pub fn new(id: usize, bytes: usize) -> Self {
        Self { id, bytes }
    }

    /// Describes what `shared` points to.
    pub fn of<T: ?Sized>(shared: &Arc<T>) -> Self {
        Self::new(Arc::as_ptr(shared).addr(), size_of_val(&**shared))
    }
}
