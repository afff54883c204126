//! When a pool grows and shrinks.
//!
//! A kernel binds a pool as one buffer, so each change of size copies it. A pool therefore always
//! grows by a share of its size, which keeps the copying for each new slot constant on average.

/// Even past the budget, a pool that grows takes one spare slot for each this many that it needs.
const SLOTS_PER_SPARE: usize = 32;
/// A pool shrinks once it has been too large for this many uses in a row. Slots that a pass takes
/// only for a moment would otherwise make it grow and shrink in every pass.
pub(super) const USES_BEFORE_SHRINKING: usize = 16;

/// The memory of all the pools that hold states.
pub(super) struct PoolUsage {
    pub count: usize,
    pub words: usize,
    /// Past this, all together, pools keep at most about one spare slot in sixteen.
    pub budget_words: usize,
    /// What all changes of size have copied.
    pub copied_words: usize,
}

impl Default for PoolUsage {
    fn default() -> Self {
        Self {
            count: 0,
            words: 0,
            budget_words: usize::MAX,
            copied_words: 0,
        }
    }
}

/// The size of one pool's buffer.
#[derive(Default)]
pub(super) struct PoolSize {
    /// How many slots the buffer has.
    pub capacity: usize,
    /// For how many uses in a row it has been too large.
    oversized_uses: usize,
    /// The most slots that one of those uses needed.
    recently_needed: usize,
}

/// `slots`, and the fewest spare ones that make a copy worth while.
pub(super) fn with_spare(slots: usize) -> usize {
    slots + slots.div_ceil(SLOTS_PER_SPARE)
}

impl PoolSize {
    /// Notes a use that needs `slots` of `width` words, and returns the capacity to have for it.
    pub fn wanted(&mut self, slots: usize, width: usize, pools: &PoolUsage) -> usize {
        let is_over_budget = pools.words > pools.budget_words;
        if is_over_budget && self.capacity > with_spare(with_spare(slots)) {
            return self.shrunk(slots);
        }
        self.oversized_uses = 0;
        self.recently_needed = 0;
        if slots > self.capacity {
            self.grown(slots, width, pools)
        } else {
            self.capacity
        }
    }

    /// A pool grows by half while all pools, growing alike, would stay within their budget.
    fn grown(&self, slots: usize, width: usize, pools: &PoolUsage) -> usize {
        if self.capacity == 0 {
            // The first pools to grow cannot know how many others will.
            return slots;
        }
        let words_left = pools.budget_words.saturating_sub(pools.words);
        let fair_growth = words_left / (pools.count + 1) / width;
        let within_budget = (slots * 3 / 2).min(self.capacity.saturating_add(fair_growth));
        within_budget.max(with_spare(slots))
    }

    fn shrunk(&mut self, slots: usize) -> usize {
        self.oversized_uses += 1;
        self.recently_needed = self.recently_needed.max(slots);
        if self.oversized_uses < USES_BEFORE_SHRINKING {
            return self.capacity;
        }
        self.oversized_uses = 0;
        with_spare(std::mem::take(&mut self.recently_needed))
    }
}
