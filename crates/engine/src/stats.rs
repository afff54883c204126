//! The counters that a handle's worker keeps, and any thread may read.

use std::ops::AddAssign;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What a [`Handle`](crate::Handle) has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HandleStats {
    /// The tasks that wait or run.
    pub in_flight: usize,
    /// Forward passes.
    pub passes: usize,
    /// The tokens that went through the model.
    pub computed_tokens: usize,
    /// The tokens that were generated.
    pub generated_tokens: usize,
    /// The tasks whose ticket was dropped.
    pub cancelled: usize,
    /// How often a task lost its state for lack of memory.
    pub preemptions: usize,
}

impl AddAssign for HandleStats {
    fn add_assign(&mut self, other: Self) {
        self.in_flight += other.in_flight;
        self.passes += other.passes;
        self.computed_tokens += other.computed_tokens;
        self.generated_tokens += other.generated_tokens;
        self.cancelled += other.cancelled;
        self.preemptions += other.preemptions;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SharedStats(Arc<Mutex<HandleStats>>);

impl SharedStats {
    pub fn lock(&self) -> MutexGuard<'_, HandleStats> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
