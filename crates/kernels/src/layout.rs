use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// A row of this pass, or one that an earlier pass saved.
#[allow(missing_docs, reason = "see above")]
pub enum Pick<'a, S> {
    Row(usize),
    Saved(&'a S),
}

/// What a span hangs from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parent {
    /// A saved state, by its index in a mixer's `past`.
    Root(usize),
    /// An earlier span.
    Span(usize),
}

/// A run of rows that follow each other in one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    /// What it hangs from.
    pub parent: Parent,
    /// Its rows. Never empty.
    pub rows: Range<usize>,
    /// The position of its first row in the sequence.
    pub position: usize,
    /// Whether the state at its end is returned.
    pub keep: bool,
}

/// How flat rows form trees. Trees follow each other, and a span's descendants follow it.
#[derive(Clone, Debug)]
pub struct RowLayout {
    spans: Vec<Span>,
    /// Each root that has spans, with its part of `spans`.
    trees: Vec<(usize, Range<usize>)>,
    /// For each span, the row after its last descendant.
    reach: Vec<usize>,
    span_of_row: Vec<usize>,
}

impl RowLayout {
    /// Indexes `spans`, which must be in depth-first order and cover the rows in turn.
    pub fn new(spans: Vec<Span>) -> Self {
        let mut trees: Vec<(usize, Range<usize>)> = Vec::new();
        let mut span_of_row = Vec::new();
        for (index, span) in spans.iter().enumerate() {
            assert!(span.rows.start == span_of_row.len() && !span.rows.is_empty());
            span_of_row.resize(span.rows.end, index);
            match (span.parent, trees.last_mut()) {
                (Parent::Root(root), Some((last, tree))) if root == *last => tree.end += 1,
                (Parent::Root(root), _) => trees.push((root, index..index + 1)),
                (Parent::Span(_), tree) => tree.expect("a tree starts at a root").1.end += 1,
            }
        }
        let mut reach: Vec<usize> = spans.iter().map(|span| span.rows.end).collect();
        for (index, span) in spans.iter().enumerate().rev() {
            if let Parent::Span(parent) = span.parent {
                reach[parent] = reach[parent].max(reach[index]);
            }
        }
        Self {
            spans,
            trees,
            reach,
            span_of_row,
        }
    }

    /// The spans, in order.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.span_of_row.len()
    }

    /// The position of `row` in its sequence.
    pub fn position(&self, row: usize) -> usize {
        let span = &self.spans[self.span_of(row)];
        span.position + row - span.rows.start
    }

    /// The spans whose states a mixer returns, in the order that it returns them.
    pub fn kept(&self) -> impl DoubleEndedIterator<Item = (usize, &Span)> {
        self.spans.iter().enumerate().filter(|(_, span)| span.keep)
    }

    pub(crate) fn trees(&self) -> &[(usize, Range<usize>)] {
        &self.trees
    }

    /// The rows of a span and of all its descendants.
    pub(crate) fn subtree(&self, span: usize) -> Range<usize> {
        self.spans[span].rows.start..self.reach[span]
    }

    /// The row that comes `back` places before `row` in its sequence, if that goes back so far.
    /// `past` has each root's last rows.
    pub fn earlier<'a, S>(
        &self,
        mut row: usize,
        mut back: usize,
        past: &'a [Vec<S>],
    ) -> Option<Pick<'a, S>> {
        loop {
            let span = &self.spans[self.span_of(row)];
            let within = row - span.rows.start;
            if back <= within {
                return Some(Pick::Row(row - back));
            }
            back -= within + 1;
            match span.parent {
                Parent::Root(root) => return past[root].iter().nth_back(back).map(Pick::Saved),
                Parent::Span(parent) => row = self.spans[parent].rows.end - 1,
            }
        }
    }

    /// The root of `row`, and the rows that lead from there to it, with itself.
    pub(crate) fn path(&self, mut row: usize) -> (usize, Vec<usize>) {
        let mut rows = Vec::new();
        loop {
            let span = &self.spans[self.span_of(row)];
            rows.extend((span.rows.start..=row).rev());
            match span.parent {
                Parent::Span(parent) => row = self.spans[parent].rows.end - 1,
                Parent::Root(root) => {
                    rows.reverse();
                    return (root, rows);
                }
            }
        }
    }

    pub(crate) fn span_of(&self, row: usize) -> usize {
        self.span_of_row[row]
    }

    /// Carries a value down a tree, copying it only where a branch is still to come.
    /// `visit` advances the value over one span. A span that is not `wanted` is skipped, and its
    /// descendants must not be wanted either.
    pub(crate) fn carry<T: Clone>(
        &self,
        tree: Range<usize>,
        start: T,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, &mut T),
    ) {
        let slot = |span: usize| match self.spans[span].parent {
            Parent::Root(_) => 0,
            Parent::Span(parent) => parent - tree.start + 1,
        };
        // A step of decoding has one span below its root, and then allocates nothing here.
        let mut children: SmallVec<[usize; 2]> = smallvec![0; tree.len() + 1];
        for span in tree.clone().filter(|&span| wanted(span)) {
            children[slot(span)] += 1;
        }
        let mut values: SmallVec<[Option<T>; 2]> = smallvec![None; tree.len() + 1];
        values[0] = Some(start);
        for span in tree.clone().filter(|&span| wanted(span)) {
            let (above, own) = (slot(span), span - tree.start + 1);
            children[above] -= 1;
            let value = if children[above] == 0 {
                values[above].take()
            } else {
                values[above].clone()
            };
            let mut value = value.expect("a parent comes before its children");
            visit(span, &mut value);
            if children[own] > 0 {
                values[own] = Some(value);
            }
        }
    }
}
