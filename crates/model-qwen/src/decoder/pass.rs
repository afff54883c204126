//! What a forward pass is to compute. Nothing here depends on the device.

use std::iter::repeat_n;

use furcate_core::pass::{self, Place, Row};
use furcate_core::{Error, Read, Result, Token};
use furcate_kernels::{List, Parent, RowLayout, Span};

use super::adapters::RowAdapters;
use super::mtp_prefill::MtpPrefill;
use crate::config::RopePosition;

/// One pass, with a row for each token.
pub(super) struct DecoderPass {
    /// How the rows form trees. It gives each row's index in the KV cache, and what it attends to.
    pub layout: RowLayout,
    pub tokens: Vec<Token>,
    pub adapters: RowAdapters,
    /// Inputs that take the place of some tokens' embeddings.
    pub given_rows: Option<GivenRows>,
    pub positions: RowPositions,
    pub reads: Vec<(Row, Read)>,
    /// The reads of hidden states among `reads`, ordered by layer.
    hidden_reads: Vec<HiddenRead>,
    /// Where states are kept.
    pub kept: Vec<Place>,
    /// How many layers must run. That is fewer than all if only early hidden states are read.
    pub layers_needed: usize,
    /// Whether anything is read after the final norm, or kept.
    pub needs_final_rows: bool,
    /// The rows for which the last layer's output is needed, in ascending order.
    pub output_rows: List<usize>,
    /// What the pass adds to the MTP head's KV cache, if it adds anything.
    pub mtp_prefill: Option<MtpPrefill>,
}

/// The positions that RoPE rotates by. Without images, a row's is its index in the KV cache.
pub(super) struct RowPositions {
    /// One for each row.
    pub own: List<RopePosition>,
    /// For each row, that of the first token of the indexer's group that it would end. `None` means
    /// that a group's positions are consecutive.
    pub group_starts: Option<Vec<RopePosition>>,
}

/// Rows of the first layer's input that the vision tower has computed.
///
/// Only the embedding is replaced. N-gram embeddings and the MTP head still read the rows' token ids.
#[derive(Default)]
pub(super) struct GivenRows {
    /// Which of the pass's rows they are.
    pub rows: Vec<usize>,
    /// `hidden_size` values for each.
    pub values: Vec<f32>,
    /// The same again for each of the first layers, to be added to its output.
    pub deepstack: Vec<Vec<f32>>,
}

/// A read of one row's hidden state.
pub(super) struct HiddenRead {
    /// The layer whose output is read, from 0.
    layer: usize,
    pub row: usize,
    /// Which of the pass's reads it is.
    pub read_index: usize,
}

impl DecoderPass {
    /// A pass over text, for a model of `layer_count` layers.
    pub fn new(
        spans: &[pass::Span],
        tokens: Vec<Token>,
        reads: Vec<(Row, Read)>,
        kept: Vec<Place>,
        layer_count: usize,
    ) -> Result<Self> {
        let layout = row_layout(spans, &kept);
        let hidden_reads = hidden_reads(&reads)?;
        let needs_final_rows = layout.kept().next().is_some() || hidden_reads.len() < reads.len();
        let layers_needed = match hidden_reads.last() {
            _ if tokens.is_empty() => 0,
            Some(deepest) if !needs_final_rows => deepest.layer + 1,
            _ => layer_count,
        };
        let mut output_rows: List<usize> = reads
            .iter()
            .filter_map(|&(row, _)| token_row(row))
            .collect();
        output_rows.extend(layout.kept().map(|(_, span)| span.rows.end - 1));
        output_rows.sort_unstable();
        output_rows.dedup();
        Ok(Self {
            positions: cache_positions(&layout),
            adapters: RowAdapters::Same(None),
            given_rows: None,
            mtp_prefill: None,
            layout,
            tokens,
            reads,
            hidden_reads,
            kept,
            layers_needed,
            needs_final_rows,
            output_rows,
        })
    }

    /// The root that each span descends from.
    pub fn span_roots(&self) -> List<usize> {
        let mut roots = List::new();
        for span in self.layout.spans() {
            roots.push(match span.parent {
                Parent::Root(root) => root,
                Parent::Span(parent) => roots[parent],
            });
        }
        roots
    }

    /// Gives each row the adapter of its root.
    pub fn set_adapters(&mut self, adapter_of_root: impl Fn(usize) -> Option<usize>) {
        let roots = self.span_roots();
        let spans = self.layout.spans().iter().zip(&roots);
        let of_row =
            spans.flat_map(|(span, &root)| repeat_n(adapter_of_root(root), span.rows.len()));
        self.adapters = RowAdapters::new(of_row);
    }

    /// Makes the pass extend the MTP head's KV cache too, for which it needs more output rows.
    pub fn add_mtp_prefill(&mut self) {
        let prefill = MtpPrefill::new(&self.layout, &self.tokens);
        if prefill.tokens.is_empty() {
            return;
        }
        self.output_rows
            .extend(prefill.hidden_rows.iter().copied().filter_map(token_row));
        self.output_rows.sort_unstable();
        self.output_rows.dedup();
        self.mtp_prefill = Some(prefill);
    }

    /// The last row of each kept span.
    pub fn kept_rows(&self) -> impl Iterator<Item = usize> {
        self.layout.kept().map(|(_, span)| span.rows.end - 1)
    }

    pub fn hidden_reads_after(&self, layer: usize) -> &[HiddenRead] {
        let start = self.hidden_reads.partition_point(|read| read.layer < layer);
        let end = self
            .hidden_reads
            .partition_point(|read| read.layer <= layer);
        &self.hidden_reads[start..end]
    }

    /// The indices of the reads that need logits, ordered by their rows.
    pub fn logit_reads(&self) -> List<usize> {
        let needs_logits = |&index: &usize| !matches!(self.reads[index], (_, Read::Hidden(_)));
        let mut indices: List<usize> = (0..self.reads.len()).filter(needs_logits).collect();
        indices.sort_by_key(|&index| self.read_row(index));
        indices
    }

    /// The row that one of `reads` reads.
    pub fn read_row(&self, index: usize) -> Row {
        let (row, _) = self.reads[index];
        row
    }
}

/// Each row's index in its sequence's KV cache.
pub(super) fn cache_positions(layout: &RowLayout) -> RowPositions {
    let own = (0..layout.rows()).map(|row| layout.position(row).into());
    RowPositions {
        own: own.collect(),
        group_starts: None,
    }
}

/// Where `value` stands in a list that has it.
pub(super) fn index_of(ascending: &[usize], value: usize) -> usize {
    ascending.partition_point(|&other| other < value)
}

fn token_row(row: Row) -> Option<usize> {
    match row {
        Row::Token(row) => Some(row),
        Row::Root(_) => None,
    }
}

fn row_layout(spans: &[pass::Span], kept: &[Place]) -> RowLayout {
    let mut layout_spans = Vec::with_capacity(spans.len());
    for span in spans {
        let parent = match span.parent {
            Place::Root(root) => Parent::Root(root),
            Place::Span(parent) => Parent::Span(parent),
        };
        layout_spans.push(Span {
            parent,
            rows: span.rows.clone(),
            position: span.position,
            keep: false,
        });
    }
    for &place in kept {
        if let Place::Span(span) = place {
            layout_spans[span].keep = true;
        }
    }
    RowLayout::new(layout_spans)
}

fn hidden_reads(reads: &[(Row, Read)]) -> Result<Vec<HiddenRead>> {
    let mut hidden_reads = Vec::new();
    for (read_index, (row, read)) in reads.iter().enumerate() {
        let Read::Hidden(layer_number) = read else {
            continue;
        };
        let Some(row) = token_row(*row) else {
            return Err(Error::input(
                "a root has no hidden states to read; read a span",
            ));
        };
        hidden_reads.push(HiddenRead {
            layer: layer_number - 1,
            row,
            read_index,
        });
    }
    hidden_reads.sort_by_key(|read| read.layer);
    Ok(hidden_reads)
}
