//! Keys and values in reference-counted blocks, which states share.

use std::ops::Range;
use std::sync::Arc;

use crate::{Held, List, RowLayout};

/// Positions a block.
pub(crate) const BLOCK: usize = 32;

/// Attention takes the softmax of each run of this many positions by itself, and merges them in order.
pub(crate) const CHUNK: usize = 8 * BLOCK;

/// One layer's keys and values. The last block may hold rows past `len`, which belong to a
/// longer state or to none.
#[derive(Clone, Debug)]
pub struct Blocks<B> {
    /// All but the last, in a list that forks share, so that a clone costs the same at any length.
    full: Option<Arc<Vec<B>>>,
    last: Option<B>,
    pub(crate) len: usize,
}

impl<B> Default for Blocks<B> {
    fn default() -> Self {
        Self {
            full: None,
            last: None,
            len: 0,
        }
    }
}

impl<B: Held> Held for Blocks<B> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        self.iter().for_each(|block| block.allocations(visit));
    }
}

impl<B: Clone> Blocks<B> {
    fn full(&self) -> &[B] {
        self.full.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &B> {
        self.full().iter().chain(&self.last)
    }

    /// The block that has `position`.
    pub(crate) fn at(&self, position: usize) -> &B {
        self.full()
            .get(position / BLOCK)
            .or(self.last.as_ref())
            .expect("the state is not empty")
    }

    pub(crate) fn prefix(&self, len: usize) -> Self {
        assert!(len <= self.len);
        match self
            .full()
            .get(..len.div_ceil(BLOCK))
            .map(<[B]>::split_last)
        {
            None => Self {
                len,
                ..self.clone()
            },
            Some(None) => Self::default(),
            Some(Some((last, full))) => Self {
                full: Some(Arc::new(full.to_vec())),
                last: Some(last.clone()),
                len,
            },
        }
    }

    /// The state of each kept span. `write` puts rows into a block after the positions that it
    /// has, and must copy it first if another state shares it.
    pub(crate) fn append_kv(
        layout: &RowLayout,
        mut past: List<Self>,
        new_block: impl Fn() -> B,
        mut write: impl FnMut(&mut B, usize, Range<usize>),
    ) -> List<Self> {
        let kept: List<_> = layout.kept().collect();
        let first_kept_in = |rows: Range<usize>| {
            let index = kept.partition_point(|(_, span)| span.rows.start < rows.start);
            kept.get(index)
                .filter(|(_, span)| span.rows.start < rows.end)
                .map(|_| index)
        };
        let kept_below =
            |span: usize| first_kept_in(layout.spans()[span].rows.end..layout.subtree(span).end);
        let mut append = |state: &mut Self, mut rows: Range<usize>| {
            while !rows.is_empty() {
                let filled = state.len % BLOCK;
                if let Some(full) = state.last.take_if(|_| filled == 0) {
                    Arc::make_mut(state.full.get_or_insert_default()).push(full);
                }
                let count = rows.len().min(BLOCK - filled);
                write(
                    state.last.get_or_insert_with(&new_block),
                    filled,
                    rows.start..rows.start + count,
                );
                (rows.start, state.len) = (rows.start + count, state.len + count);
            }
        };

        let mut states = List::from_elem(Self::default(), kept.len());
        for (root, tree) in layout.trees() {
            let leads_to_kept = |span| first_kept_in(layout.subtree(span)).is_some();
            layout.carry(
                tree.clone(),
                std::mem::take(&mut past[*root]),
                leads_to_kept,
                |span, state| {
                    let rows = layout.spans()[span].rows.clone();
                    append(state, rows.clone());
                    if let (Some(own), None) = (first_kept_in(rows), kept_below(span)) {
                        states[own] = std::mem::take(state);
                    }
                },
            );
        }
        // A kept ancestor is a prefix of its descendant, so keeping a whole chain copies nothing.
        for (own, &(index, span)) in kept.iter().enumerate().rev() {
            if let Some(below) = kept_below(index) {
                states[own] = states[below].prefix(span.position + span.rows.len());
            }
        }
        states
    }
}
