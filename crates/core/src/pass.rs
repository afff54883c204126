//! A forest as a model sees it: flat rows, in depth-first order.

use std::ops::Range;

use crate::{Error, Forest, ModelInfo, Read, Result, State, Token};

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

/// A run of tokens. It sees its ancestors and nothing else.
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
    /// One token a row.
    pub tokens: Vec<Token>,
    /// What to read.
    pub reads: Vec<(Row, Read)>,
    /// Where to keep states.
    pub kept: Vec<Place>,
}

impl<S> Pass<S> {
    /// For models that wrap another: converts each root.
    pub fn try_map_roots<T>(self, convert: impl FnMut(S) -> Result<T>) -> Result<Pass<T>> {
        let Self {
            roots,
            spans,
            tokens,
            reads,
            kept,
        } = self;
        let roots = roots.into_iter().map(convert).collect::<Result<_>>()?;
        Ok(Pass {
            roots,
            spans,
            tokens,
            reads,
            kept,
        })
    }
}

impl<S: State> Forest<S> {
    /// For models: lays the forest out in rows, and checks it against the model's limits.
    pub fn flatten(self, info: &ModelInfo) -> Result<Pass<S>> {
        info.check_tokens(self.tokens.iter().copied())?;
        let mut spans: Vec<Span> = Vec::with_capacity(self.branches.len());
        let mut tokens = Vec::with_capacity(self.tokens.len());
        let mut span_of = vec![0; self.branches.len()];
        for index in self.depth_first() {
            let branch = &self.branches[index];
            let (parent, position) = match branch.parent {
                Place::Root(root) => (Place::Root(root), self.roots[root].len()),
                Place::Span(parent) => {
                    let above = &spans[span_of[parent]];
                    (
                        Place::Span(span_of[parent]),
                        above.position + above.rows.len(),
                    )
                }
            };
            info.check_length(position + branch.tokens.len())?;
            let start = tokens.len();
            tokens.extend_from_slice(&self.tokens[branch.tokens.clone()]);
            span_of[index] = spans.len();
            spans.push(Span {
                parent,
                rows: start..tokens.len(),
                position,
            });
        }

        let reads = self.reads.into_iter().map(|(place, row, read)| {
            read.check(info)?;
            match place {
                Place::Root(root) if self.roots[root].is_empty() => Err(Error::input(
                    "an empty state cannot be read; extend it by a token first",
                )),
                Place::Root(root) => Ok((Row::Root(root), read)),
                Place::Span(span) => Ok((Row::Token(spans[span_of[span]].rows.start + row), read)),
            }
        });
        let reads = reads.collect::<Result<_>>()?;
        let kept = self.kept.into_iter().map(|place| match place {
            Place::Root(root) => Place::Root(root),
            Place::Span(span) => Place::Span(span_of[span]),
        });
        Ok(Pass {
            kept: kept.collect(),
            roots: self.roots,
            spans,
            tokens,
            reads,
        })
    }

    fn depth_first(&self) -> Vec<usize> {
        let mut below_root = vec![Vec::new(); self.roots.len()];
        let mut below_branch = vec![Vec::new(); self.branches.len()];
        for (index, branch) in self.branches.iter().enumerate() {
            match branch.parent {
                Place::Root(root) => below_root[root].push(index),
                Place::Span(parent) => below_branch[parent].push(index),
            }
        }
        let mut waiting: Vec<usize> = below_root.into_iter().flatten().rev().collect();
        let mut order = Vec::with_capacity(self.branches.len());
        while let Some(index) = waiting.pop() {
            order.push(index);
            waiting.extend(below_branch[index].iter().rev());
        }
        order
    }
}
