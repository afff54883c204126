//! The counters of both tiers.

/// What a [`StateCache`](crate::StateCache) holds, and how well it has served, under all salts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// How often it was asked for a state.
    pub lookups: usize,
    /// How often it had one.
    pub hits: usize,
    /// The tokens that those states had read, and that were therefore not computed again.
    pub reused_tokens: usize,
    /// The states that it evicted to stay within its budget.
    pub evictions: usize,
    /// The states that it has in memory.
    pub states: usize,
    /// Their size.
    pub bytes: usize,
    /// How much of that is [held](crate::Hold).
    pub held_bytes: usize,
    /// The states that it loaded from disk.
    pub loads: usize,
    /// The tokens that those had read.
    pub loaded_tokens: usize,
    /// What it wrote to disk.
    pub written_bytes: usize,
}
