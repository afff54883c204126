//! Where a sequence has its images, which decides the RoPE position of each of its tokens.
//!
//! With M-RoPE, a tile's tokens take the positions of their rows and columns, and the text after it
//! goes on from the largest of those. So a token's position falls behind its index.

use std::io;
use std::sync::Arc;

use furcate_kernels::{PartReader, PartWriter};

use crate::config::RopePosition;

/// A run of tokens that are one tile.
#[derive(Clone, Copy)]
pub(super) struct ImageSpan {
    /// The index of its first token.
    pub start: usize,
    rows: usize,
    columns: usize,
    /// The M-RoPE position of that token.
    first_position: usize,
}

impl ImageSpan {
    pub fn end(&self) -> usize {
        self.start + self.rows * self.columns
    }
}

/// In ascending order. A sequence without images allocates nothing.
#[derive(Clone, Default)]
pub(super) struct ImageSpans(Option<Arc<[ImageSpan]>>);

impl ImageSpans {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Those that start before `index`.
    fn before(&self, index: usize) -> &[ImageSpan] {
        let spans = self.0.as_deref().unwrap_or_default();
        &spans[..spans.partition_point(|span| span.start < index)]
    }

    /// The tile that the token at `index` is part of.
    pub fn containing(&self, index: usize) -> Option<ImageSpan> {
        let last = *self.before(index + 1).last()?;
        (index < last.end()).then_some(last)
    }

    /// Adds a tile after all the others.
    pub fn push(&mut self, start: usize, rows: usize, columns: usize) {
        let span = ImageSpan {
            start,
            rows,
            columns,
            first_position: self.position(start).time,
        };
        let spans = self.before(start).iter().copied().chain([span]);
        self.0 = Some(spans.collect());
    }

    /// Those of the sequence's first `len` tokens.
    pub fn prefix(&self, len: usize) -> Self {
        let spans = self.before(len);
        Self((!spans.is_empty()).then(|| spans.into()))
    }

    /// The M-RoPE position of the token at `index`.
    pub fn position(&self, index: usize) -> RopePosition {
        let Some(span) = self.before(index + 1).last() else {
            return index.into();
        };
        let first = span.first_position;
        match index.checked_sub(span.end()) {
            Some(tokens_after) => (first + span.rows.max(span.columns) + tokens_after).into(),
            None => RopePosition {
                time: first,
                row: first + (index - span.start) / span.columns,
                column: first + (index - span.start) % span.columns,
            },
        }
    }

    /// Writes those that start from `start` on, and before `end`.
    pub fn write(&self, start: usize, end: usize, writer: &mut PartWriter) {
        let spans = &self.before(end)[self.before(start).len()..];
        writer.count(spans.len());
        for span in spans {
            writer.count(span.start);
            writer.count(span.rows);
            writer.count(span.columns);
        }
    }

    /// Adds what [`write`](Self::write) wrote.
    pub fn read(&mut self, reader: &mut PartReader) -> io::Result<()> {
        let read_span =
            |reader: &mut PartReader| Ok([reader.count()?, reader.count()?, reader.count()?]);
        for [start, rows, columns] in reader.list(read_span)? {
            self.push(start, rows, columns);
        }
        Ok(())
    }
}
