//! Lays out the rows that a forward pass adds to the MTP head's KV cache.
//!
//! The head's row for a token is made from that token and the model's hidden row of the token before
//! it. So a sequence's first token has no row, and every other lies one position earlier than in the
//! model's own KV cache.

use furcate_core::Token;
use furcate_core::pass::Row;
use furcate_kernels::{Parent, RowLayout, Span};

/// A row for each token on the way to a kept state.
pub(super) struct MtpPrefill {
    pub layout: RowLayout,
    pub tokens: Vec<Token>,
    /// For each token, the model's row before it.
    pub hidden_rows: Vec<Row>,
}

impl MtpPrefill {
    pub fn new(model_layout: &RowLayout, model_tokens: &[Token]) -> Self {
        let model_spans = model_layout.spans();
        let mut leads_to_kept: Vec<bool> = model_spans.iter().map(|span| span.keep).collect();
        for (index, span) in model_spans.iter().enumerate().rev() {
            if let Parent::Span(parent) = span.parent {
                leads_to_kept[parent] |= leads_to_kept[index];
            }
        }

        let mut spans = Vec::new();
        let mut tokens = Vec::new();
        let mut hidden_rows = Vec::new();
        // For each of the model's spans, what its children hang from among the head's spans.
        let mut head_parents = Vec::new();
        for (span, leads_to_kept) in model_spans.iter().zip(leads_to_kept) {
            let parent = match span.parent {
                Parent::Root(_) => span.parent,
                Parent::Span(parent) => head_parents[parent],
            };
            let starts_sequence = span.position == 0;
            let rows = span.rows.start + usize::from(starts_sequence)..span.rows.end;
            if !leads_to_kept || rows.is_empty() {
                head_parents.push(parent);
                continue;
            }
            head_parents.push(Parent::Span(spans.len()));
            spans.push(Span {
                parent,
                rows: tokens.len()..tokens.len() + rows.len(),
                position: span.position.saturating_sub(1),
                keep: span.keep,
            });
            tokens.extend(&model_tokens[rows.clone()]);
            hidden_rows.extend(rows.map(|row| match span.parent {
                _ if row > span.rows.start => Row::Token(row - 1),
                Parent::Root(root) => Row::Root(root),
                Parent::Span(parent) => Row::Token(model_spans[parent].rows.end - 1),
            }));
        }
        Self {
            layout: RowLayout::new(spans),
            tokens,
            hidden_rows,
        }
    }
}
