//! A forest as a model sees it: flat rows, in depth-first order.

use std::ops::Range;

use crate::error::Result;
use crate::read::Read;
use crate::token::Token;

/// The end of a root or of a span, by its index in a [`Pass`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// One of [`Pass::roots`].
    Root(usize),
    /// One of [`Pass::spans`].
    Span(usize),
}

/// A row whose prediction is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    /// The last row of one of [`Pass::roots`].
    Root(usize),
    /// One of [`Pass::tokens`].
    Token(usize),
}

/// A run of tokens. It attends to its ancestors and to nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// What it hangs from: a root, or an earlier span.
    pub parent: Place,
    /// Its part of [`Pass::tokens`]. Never empty.
    pub rows: Range<usize>,
    /// How many tokens precede it on its path.
    pub position: usize,
}

/// A checked forest. Trees follow each other, and each span is followed by its descendants.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pass<S> {
    /// The states that the trees start from.
    pub roots: Vec<S>,
    /// The spans, which cover `tokens` in order.
    pub spans: Vec<Span>,
    /// The token of each row.
    pub tokens: Vec<Token>,
    /// What to read.
    pub reads: Vec<(Row, Read)>,
    /// Where to keep states.
    pub kept: Vec<Place>,
}

impl<S> Pass<S> {
    /// For models that wrap another: converts each root.
    pub fn try_map_roots<T>(self, convert: impl FnMut(S) -> Result<T>) -> Result<Pass<T>> {
        let roots = self.roots.into_iter().map(convert).collect::<Result<_>>()?;
        Ok(Pass {
            roots,
            spans: self.spans,
            tokens: self.tokens,
            reads: self.reads,
            kept: self.kept,
        })
    }
}
