//! Cuts a forest into chains: plain sequences, each of which one step computes.

use std::ops::Range;

use furcate_forest::pass::{Place, Span};

/// Spans that continue one another.
pub(super) struct Chain {
    pub parent: Place,
    /// Its part of the pass's tokens.
    pub rows: Range<usize>,
    /// How many chains lie between it and its root. Chains of one depth run as a batch.
    pub depth: usize,
}

pub(super) struct Chains {
    pub chains: Vec<Chain>,
    /// For each span, the index of its chain.
    pub of_span: Vec<usize>,
}

impl Chains {
    /// With `joins_spans`, a span and its first child share a chain. The state between them must
    /// then be cut from the chain's last one.
    pub fn new(spans: &[Span], joins_spans: bool) -> Self {
        let mut chains: Vec<Chain> = Vec::new();
        let mut of_span: Vec<usize> = Vec::new();
        for (index, span) in spans.iter().enumerate() {
            // Spans are in depth-first order, so a first child comes right after its parent.
            let is_first_child = matches!(span.parent, Place::Span(parent) if parent + 1 == index);
            if joins_spans && is_first_child {
                chains[of_span[index - 1]].rows.end = span.rows.end;
            } else {
                let depth = match span.parent {
                    Place::Root(_) => 0,
                    Place::Span(parent) => chains[of_span[parent]].depth + 1,
                };
                chains.push(Chain {
                    parent: span.parent,
                    rows: span.rows.clone(),
                    depth,
                });
            }
            of_span.push(chains.len() - 1);
        }
        Self { chains, of_span }
    }

    /// The indices of the chains, a batch for each depth.
    pub fn batches(&self) -> Vec<Vec<usize>> {
        let mut batches: Vec<Vec<usize>> = Vec::new();
        for (index, chain) in self.chains.iter().enumerate() {
            if chain.depth == batches.len() {
                batches.push(Vec::new());
            }
            batches[chain.depth].push(index);
        }
        batches
    }

    pub fn of_row(&self, row: usize) -> usize {
        self.chains.partition_point(|chain| chain.rows.end <= row)
    }
}
