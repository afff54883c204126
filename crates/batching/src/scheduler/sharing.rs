//! What schedulers that share one memory budget tell each other.

/// How much of the budget some jobs take.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryUse {
    /// What the running jobs need.
    pub held_bytes: usize,
    /// What the first waiting job needs, if none is running.
    pub awaited_bytes: usize,
}

/// The other schedulers, as one of them sees them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Others {
    /// Jobs are preempted for what the others hold, and only kept from starting for what they await.
    pub memory: MemoryUse,
    /// If so, passes are as short as those with streams in them.
    pub have_work: bool,
}
