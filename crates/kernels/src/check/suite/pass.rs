//! The description of one forward pass of a check.

use std::ops::Range;

use crate::layout::{Parent, RowLayout, Span};

/// One forward pass, whose inputs are made up.
pub(crate) struct Pass {
    pub layout: RowLayout,
    /// Each row's inputs follow from its id, so rows with the same id have the same inputs.
    pub ids: Vec<usize>,
    /// For each root, the index of a state that the pass before kept. In the first pass, all roots
    /// are empty.
    pub roots: Vec<usize>,
}

impl Pass {
    /// A pass of spans, each with its parent and the ids of its rows, that are all kept. It has two
    /// roots. Both are the kept state number `root_state` of the pass before, of `root_len` tokens.
    pub fn new(spans: &[(Parent, Range<usize>)], root_state: usize, root_len: usize) -> Self {
        let mut laid_out: Vec<Span> = Vec::new();
        let mut ids = Vec::new();
        for (parent, span_ids) in spans {
            let position = match *parent {
                Parent::Root(_) => root_len,
                Parent::Span(parent) => laid_out[parent].position + laid_out[parent].rows.len(),
            };
            laid_out.push(Span {
                parent: *parent,
                rows: ids.len()..ids.len() + span_ids.len(),
                position,
                keep: true,
            });
            ids.extend(span_ids.clone());
        }
        Self {
            layout: RowLayout::new(laid_out),
            ids,
            roots: vec![root_state; 2],
        }
    }
}
