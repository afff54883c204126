//! Counts the memory of a set of states, with what several of them share counted once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use furcate_core::State;

#[derive(Default)]
pub(crate) struct Footprint {
    /// How many states hold each allocation, by its id.
    reference_counts: HashMap<usize, usize>,
    bytes: usize,
}

/// The memory of a state that shares nothing.
pub(crate) fn bytes_alone(state: &impl State) -> usize {
    let mut bytes = 0;
    state.allocations(&mut |allocation| bytes += allocation.bytes);
    bytes
}

impl Footprint {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, state: &impl State) {
        state.allocations(&mut |allocation| {
            let count = self.reference_counts.entry(allocation.id).or_insert(0);
            if *count == 0 {
                self.bytes += allocation.bytes;
            }
            *count += 1;
        });
    }

    pub fn remove(&mut self, state: &impl State) {
        state.allocations(&mut |allocation| {
            if let Entry::Occupied(mut count) = self.reference_counts.entry(allocation.id) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                    self.bytes -= allocation.bytes;
                }
            }
        });
    }
}
