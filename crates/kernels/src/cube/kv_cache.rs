//! The host's side of the paged KV cache: where a pass puts its new keys and values.
//!
//! A *location* is one token's place in a block: `block * KV_BLOCK + offset`. With [`IN_POOL`]
//! added, the block is a slot of the pool. Otherwise it is in a transient buffer, which holds the
//! rows that no state keeps, and which lasts for one operation.

use std::collections::BTreeMap;
use std::ops::{Range, RangeFrom};
use std::sync::Arc;

use super::pool::{IN_POOL, Slot, SlotPool};
use crate::kv_blocks::{KV_BLOCK, KvBlocks};
use crate::{List, RowLayout};

pub(super) type KvCache = KvBlocks<Arc<Slot>>;

/// What a pass must write, and the caches that result.
pub(super) struct KvWrites {
    /// The cache of each kept span.
    pub kept: List<KvCache>,
    /// For each location to write, its source: a row of the pass, or a location in the pool.
    pub sources: BTreeMap<usize, usize>,
    /// A location that has each row's keys and values.
    pub row_locations: Vec<usize>,
    /// How many of those locations are in the transient buffer.
    pub transient_rows: usize,
    // The launches still read these, so their slots must not be reused before then.
    _copied_blocks: Vec<Arc<Slot>>,
    _ending_caches: Vec<KvCache>,
}

fn locations_of(block: &Slot) -> RangeFrom<usize> {
    IN_POOL + block.index * KV_BLOCK..
}

impl KvWrites {
    /// Appends the rows of `layout` to `past`. This only takes slots, and launches nothing.
    pub fn plan(pool: &Arc<SlotPool>, layout: &RowLayout, past: List<KvCache>) -> Self {
        let mut ending_caches = Vec::new();
        for tree in layout.trees() {
            let spans = &layout.spans()[tree.spans.clone()];
            if spans.iter().all(|span| !span.keep) {
                ending_caches.push(past[tree.root].clone());
            }
        }

        let mut sources = BTreeMap::new();
        let mut copied_blocks = Vec::new();
        let write = |block: &mut Arc<Slot>, filled: usize, rows: Range<usize>| {
            // A block that another state shares is copied on write.
            if Arc::strong_count(block) > 1 {
                let shared = std::mem::replace(block, pool.take_slot());
                for (from, to) in locations_of(&shared).zip(locations_of(block)).take(filled) {
                    // All writes run at once, so none may read what another one writes.
                    let source = sources.get(&from).copied().unwrap_or(from);
                    sources.insert(to, source);
                }
                copied_blocks.push(shared);
            }
            sources.extend(locations_of(block).skip(filled).zip(rows));
        };
        let kept = KvBlocks::append(layout, past, || pool.take_slot(), write);

        let mut pool_locations = vec![None; layout.rows()];
        for (&location, &source) in &sources {
            if source < IN_POOL {
                pool_locations[source].get_or_insert(location);
            }
        }
        let mut transient_rows = 0;
        let locate = |(row, pool_location): (usize, Option<usize>)| {
            pool_location.unwrap_or_else(|| {
                let location = transient_rows;
                sources.insert(location, row);
                transient_rows += 1;
                location
            })
        };
        let row_locations = pool_locations.into_iter().enumerate().map(locate).collect();
        Self {
            kept,
            sources,
            row_locations,
            transient_rows,
            _copied_blocks: copied_blocks,
            _ending_caches: ending_caches,
        }
    }
}
