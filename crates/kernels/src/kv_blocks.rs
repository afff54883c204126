//! A paged KV cache: keys and values lie in reference-counted blocks, which sequences share.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::layout::{List, RowLayout};
use crate::state_part::{StatePart, malformed};

/// The positions in a block of the KV cache.
pub(crate) const KV_BLOCK: usize = 32;

/// Attention takes the softmax of each run of this many positions by itself, and merges the runs in
/// order. So the order of its sums depends on nothing but the positions.
pub(crate) const ATTENTION_CHUNK: usize = 8 * KV_BLOCK;

/// One sequence's keys and values in one layer, in blocks of the type `B`.
///
/// The last block may hold positions past `len`, which belong to a longer sequence or to none.
#[derive(Clone, Debug)]
pub struct KvBlocks<B> {
    /// All blocks but the last. Forks share the list, so that a clone costs the same at any length.
    full: Option<Arc<Vec<B>>>,
    last: Option<B>,
    /// The number of positions.
    pub(crate) len: usize,
}

impl<B> Default for KvBlocks<B> {
    fn default() -> Self {
        Self {
            full: None,
            last: None,
            len: 0,
        }
    }
}

impl<B: StatePart> StatePart for KvBlocks<B> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        for block in self.iter() {
            block.allocations(visit);
        }
    }
}

impl<B: Clone> KvBlocks<B> {
    fn full_blocks(&self) -> &[B] {
        self.full.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &B> {
        self.full_blocks().iter().chain(&self.last)
    }

    /// The block that holds `position`.
    pub(crate) fn block_at(&self, position: usize) -> &B {
        self.full_blocks()
            .get(position / KV_BLOCK)
            .or(self.last.as_ref())
            .expect("the cache is not empty")
    }

    /// The cache of the first `len` positions. It shares its blocks with this one.
    pub(crate) fn prefix(&self, len: usize) -> Self {
        assert!(len <= self.len);
        let Some(blocks) = self.full_blocks().get(..len.div_ceil(KV_BLOCK)) else {
            // The prefix ends within the last block.
            return Self {
                len,
                ..self.clone()
            };
        };
        let Some((last, full)) = blocks.split_last() else {
            return Self::default();
        };
        Self {
            full: Some(Arc::new(full.to_vec())),
            last: Some(last.clone()),
            len,
        }
    }

    /// The blocks that [`write_kv`](crate::StoreStates::write_kv) writes, and the length of a cache
    /// that ends with them.
    pub(crate) fn blocks_between(&self, start: usize, end: Option<usize>) -> (Range<usize>, usize) {
        let whole_blocks_end = end.map_or(usize::MAX, |end| end / KV_BLOCK * KV_BLOCK);
        // A layer without attention has an empty cache.
        let len = self.len.min(whole_blocks_end);
        (start.min(len) / KV_BLOCK..len.div_ceil(KV_BLOCK), len)
    }

    /// Appends blocks to a cache of whole blocks, which then has `len` positions.
    pub(crate) fn extend_to(&mut self, len: usize, blocks: Vec<B>) -> io::Result<()> {
        let block_count = self.len / KV_BLOCK + blocks.len();
        if !self.len.is_multiple_of(KV_BLOCK) || len.div_ceil(KV_BLOCK) != block_count {
            return Err(malformed());
        }
        for block in blocks {
            if let Some(full_block) = self.last.replace(block) {
                Arc::make_mut(self.full.get_or_insert_default()).push(full_block);
            }
        }
        self.len = len;
        Ok(())
    }

    /// Appends a pass's rows to the `past`, and returns the cache of each kept span.
    ///
    /// `write(block, filled, rows)` puts rows into a block after its first `filled` positions. It
    /// must first copy the block if another cache shares it.
    pub(crate) fn append(
        layout: &RowLayout,
        mut past: List<Self>,
        new_block: impl Fn() -> B,
        mut write: impl FnMut(&mut B, usize, Range<usize>),
    ) -> List<Self> {
        let kept: List<_> = layout.kept().collect();
        // These two give an index into `kept`.
        let first_kept_in = |rows: Range<usize>| {
            let index = kept.partition_point(|(_, span)| span.rows.start < rows.start);
            let (_, span) = kept.get(index)?;
            (span.rows.start < rows.end).then_some(index)
        };
        let first_kept_descendant =
            |span: usize| first_kept_in(layout.spans()[span].rows.end..layout.subtree(span).end);

        // First come the kept spans that have no kept descendants.
        let mut caches = List::from_elem(Self::default(), kept.len());
        for tree in layout.trees() {
            let root_cache = std::mem::take(&mut past[tree.root]);
            let leads_to_kept = |span| first_kept_in(layout.subtree(span)).is_some();
            layout.walk(tree, root_cache, leads_to_kept, |span, cache| {
                let rows = &layout.spans()[span].rows;
                cache.push_rows(rows.clone(), &new_block, &mut write);
                if let Some(index) = first_kept_in(rows.clone())
                    && first_kept_descendant(span).is_none()
                {
                    caches[index] = std::mem::take(cache);
                }
            });
        }
        // A kept ancestor is a prefix of its descendant, so keeping a whole chain copies no block.
        for (index, &(span_index, span)) in kept.iter().enumerate().rev() {
            if let Some(descendant) = first_kept_descendant(span_index) {
                caches[index] = caches[descendant].prefix(span.position + span.rows.len());
            }
        }
        caches
    }

    fn push_rows(
        &mut self,
        mut rows: Range<usize>,
        new_block: &impl Fn() -> B,
        write: &mut impl FnMut(&mut B, usize, Range<usize>),
    ) {
        while !rows.is_empty() {
            let filled = self.len % KV_BLOCK;
            if filled == 0
                && let Some(full_block) = self.last.take()
            {
                Arc::make_mut(self.full.get_or_insert_default()).push(full_block);
            }
            let count = rows.len().min(KV_BLOCK - filled);
            let block = self.last.get_or_insert_with(new_block);
            write(block, filled, rows.start..rows.start + count);
            rows.start += count;
            self.len += count;
        }
    }
}
