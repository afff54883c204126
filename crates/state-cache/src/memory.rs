//! Counts the memory of a set of states, with what several of them share counted once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use furcate_core::State;

/// How many states hold each allocation, by its id.
#[derive(Default)]
pub(crate) struct ReferenceCounts(HashMap<usize, usize>);

impl ReferenceCounts {
    /// Adds a state, and returns the bytes that no other state held.
    pub fn add(&mut self, state: &impl State) -> usize {
        let mut added_bytes = 0;
        state.allocations(&mut |allocation| {
            let count = self.0.entry(allocation.id).or_insert(0);
            if *count == 0 {
                added_bytes += allocation.bytes;
            }
            *count += 1;
        });
        added_bytes
    }

    /// Removes a state, and returns the bytes that no other state holds.
    pub fn remove(&mut self, state: &impl State) -> usize {
        let mut freed_bytes = 0;
        state.allocations(&mut |allocation| {
            if let Entry::Occupied(mut count) = self.0.entry(allocation.id) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                    freed_bytes += allocation.bytes;
                }
            }
        });
        freed_bytes
    }
}
