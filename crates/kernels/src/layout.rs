//! How the flat rows of a forward pass form a forest of sequences.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// A short list, such as one item for each sequence or for each projection. A decode step makes
/// hundreds of these, so up to eight items need no allocation.
pub type List<T> = SmallVec<[T; 8]>;

/// Where a row of activations is found.
pub enum RowSource<'a, R> {
    /// In the current pass, at this index.
    Current(usize),
    /// In a state, where an earlier pass cached it.
    Cached(&'a R),
}

/// What a span continues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parent {
    /// A state from an earlier pass, by its index in a token mixer's `past`.
    Root(usize),
    /// An earlier span of this pass.
    Span(usize),
}

/// A run of rows that follow each other in one sequence.
#[derive(Clone, Debug)]
pub struct Span {
    /// What it continues.
    pub parent: Parent,
    /// Its rows. Never empty.
    pub rows: Range<usize>,
    /// The position of its first row in the sequence.
    pub position: usize,
    /// Whether token mixers return the state at its end.
    pub keep: bool,
}

/// The spans that descend from one root.
#[derive(Clone, Debug)]
pub(crate) struct Tree {
    pub root: usize,
    pub spans: Range<usize>,
}

/// How flat rows form trees. Trees follow each other, and a span's descendants follow it.
#[derive(Clone, Debug)]
pub struct RowLayout {
    spans: Vec<Span>,
    trees: Vec<Tree>,
    /// For each span, the row after its last descendant.
    subtree_ends: Vec<usize>,
    span_of_row: Vec<usize>,
}

impl RowLayout {
    /// Indexes `spans`, which must be in depth-first order and cover the rows in turn.
    pub fn new(spans: Vec<Span>) -> Self {
        let mut trees: Vec<Tree> = Vec::new();
        let mut span_of_row = Vec::new();
        for (index, span) in spans.iter().enumerate() {
            assert!(span.rows.start == span_of_row.len() && !span.rows.is_empty());
            span_of_row.resize(span.rows.end, index);
            match (span.parent, trees.last_mut()) {
                (Parent::Root(root), Some(tree)) if root == tree.root => tree.spans.end += 1,
                (Parent::Root(root), _) => trees.push(Tree {
                    root,
                    spans: index..index + 1,
                }),
                (Parent::Span(_), Some(tree)) => tree.spans.end += 1,
                (Parent::Span(_), None) => panic!("a tree starts at a root"),
            }
        }

        let mut subtree_ends: Vec<usize> = spans.iter().map(|span| span.rows.end).collect();
        for (index, span) in spans.iter().enumerate().rev() {
            if let Parent::Span(parent) = span.parent {
                subtree_ends[parent] = subtree_ends[parent].max(subtree_ends[index]);
            }
        }
        Self {
            spans,
            trees,
            subtree_ends,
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

    /// The spans whose states a token mixer returns, with their indices, in the order of those states.
    pub fn kept(&self) -> impl DoubleEndedIterator<Item = (usize, &Span)> {
        self.spans.iter().enumerate().filter(|(_, span)| span.keep)
    }

    pub(crate) fn trees(&self) -> &[Tree] {
        &self.trees
    }

    pub(crate) fn span_of(&self, row: usize) -> usize {
        self.span_of_row[row]
    }

    /// The rows of a span and of all its descendants.
    pub(crate) fn subtree(&self, span: usize) -> Range<usize> {
        self.spans[span].rows.start..self.subtree_ends[span]
    }

    /// The row that comes `back` positions before `row` in its sequence. `past` has the last rows of
    /// each root, and the result is `None` if those do not reach back so far.
    pub fn earlier<'a, R>(
        &self,
        mut row: usize,
        mut back: usize,
        past: &'a [Vec<R>],
    ) -> Option<RowSource<'a, R>> {
        loop {
            let span = &self.spans[self.span_of(row)];
            let rows_before = row - span.rows.start;
            if back <= rows_before {
                return Some(RowSource::Current(row - back));
            }
            back -= rows_before + 1;
            match span.parent {
                Parent::Root(root) => {
                    return past[root].iter().nth_back(back).map(RowSource::Cached);
                }
                Parent::Span(parent) => row = self.spans[parent].rows.end - 1,
            }
        }
    }

    /// The root of `row`, and the rows that lead from that root to `row`, which is the last of them.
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

    /// Walks down a tree with a state, which is cloned only where another branch still needs it.
    ///
    /// `visit` advances the state over one span. A span that is not `wanted` is skipped, and its
    /// descendants must not be wanted either.
    pub(crate) fn walk<T: Clone>(
        &self,
        tree: &Tree,
        root_state: T,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, &mut T),
    ) {
        // The nodes are the root, and then the tree's spans.
        const ROOT_NODE: usize = 0;
        let nodes = tree.spans.len() + 1;
        let node_of = |span: usize| span - tree.spans.start + 1;
        let parent_of = |span: usize| match self.spans[span].parent {
            Parent::Root(_) => ROOT_NODE,
            Parent::Span(parent) => node_of(parent),
        };
        let wanted_spans = || tree.spans.clone().filter(|&span| wanted(span));

        // A decode step has two nodes, and so allocates nothing here.
        let mut children_left: SmallVec<[usize; 2]> = smallvec![0; nodes];
        let mut states: SmallVec<[Option<T>; 2]> = smallvec![None; nodes];
        for span in wanted_spans() {
            children_left[parent_of(span)] += 1;
        }
        states[ROOT_NODE] = Some(root_state);

        for span in wanted_spans() {
            let parent = parent_of(span);
            children_left[parent] -= 1;
            let state = if children_left[parent] == 0 {
                states[parent].take()
            } else {
                states[parent].clone()
            };
            let mut state = state.expect("a parent comes before its children");
            visit(span, &mut state);
            if children_left[node_of(span)] > 0 {
                states[node_of(span)] = Some(state);
            }
        }
    }
}
