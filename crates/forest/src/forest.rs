//! The batch of one forward pass, as jobs build it.

use std::ops::Range;

use crate::output::{KeepId, ReadId};
use crate::pass::Place;
use crate::read::Read;
use crate::state::State;
use crate::token::Token;

/// A root or a span of one [`Forest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(Place);

/// A span as it was added, before the forest is put in depth-first order.
#[derive(Debug)]
pub(crate) struct Branch {
    pub parent: Place,
    /// Its part of the forest's tokens.
    pub tokens: Range<usize>,
}

/// A read of one row of a root or a branch.
#[derive(Debug)]
pub(crate) struct RequestedRead {
    pub place: Place,
    pub row: usize,
    pub read: Read,
}

/// The work of one forward pass: spans of tokens, what to read of them, and which states to keep.
///
/// The methods panic on a [`Node`] of another forest or a row outside its span.
#[derive(Debug)]
pub struct Forest<S> {
    pub(crate) roots: Vec<S>,
    pub(crate) branches: Vec<Branch>,
    pub(crate) tokens: Vec<Token>,
    pub(crate) reads: Vec<RequestedRead>,
    pub(crate) kept: Vec<Place>,
    padding: usize,
}

impl<S: State> Default for Forest<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: State> Forest<S> {
    /// An empty forest.
    pub fn new() -> Self {
        Self {
            roots: Vec::new(),
            branches: Vec::new(),
            tokens: Vec::new(),
            reads: Vec::new(),
            kept: Vec::new(),
            padding: 0,
        }
    }

    /// Starts a tree from `state`. Handing over its only copy lets the model extend it in place.
    pub fn root(&mut self, state: S) -> Node {
        self.roots.push(state);
        Node(Place::Root(self.roots.len() - 1))
    }

    /// Hangs `tokens` from the end of `parent`. Without tokens, the result is `parent` itself.
    pub fn extend(&mut self, parent: Node, tokens: &[Token]) -> Node {
        if tokens.is_empty() {
            return parent;
        }
        let start = self.tokens.len();
        self.tokens.extend_from_slice(tokens);
        self.branches.push(Branch {
            parent: parent.0,
            tokens: start..self.tokens.len(),
        });
        Node(Place::Span(self.branches.len() - 1))
    }

    /// Hangs `count` copies of `token` from `parent`, as padding: computed, and never read.
    pub fn pad(&mut self, parent: Node, token: Token, count: usize) -> Node {
        self.padding += count;
        self.extend(parent, &vec![token; count])
    }

    /// Reads the prediction that follows token number `row` of a span. A root has one row.
    pub fn read(&mut self, node: Node, row: usize, read: Read) -> ReadId {
        assert!(row < self.row_count(node), "row {row} is outside its span");
        self.reads.push(RequestedRead {
            place: node.0,
            row,
            read,
        });
        ReadId(self.reads.len() - 1)
    }

    /// Reads the prediction that follows the last token of `node`.
    pub fn read_last(&mut self, node: Node, read: Read) -> ReadId {
        self.read(node, self.row_count(node) - 1, read)
    }

    /// Asks for the state at the end of `node`.
    pub fn keep(&mut self, node: Node) -> KeepId {
        self.kept.push(node.0);
        KeepId(self.kept.len() - 1)
    }

    /// How many tokens the pass computes, padding included.
    pub fn token_count(&self) -> usize {
        self.tokens.len()
    }

    /// How many reads have been asked for.
    pub fn read_count(&self) -> usize {
        self.reads.len()
    }

    /// How many of the tokens are padding.
    pub fn padding_count(&self) -> usize {
        self.padding
    }

    /// How many rows of `node` can be read: one for each token of a span, and one for a root.
    pub fn row_count(&self, node: Node) -> usize {
        match node.0 {
            Place::Root(_) => 1,
            Place::Span(branch) => self.branches[branch].tokens.len(),
        }
    }

    /// Converts each root, or gives `None` if any of them cannot be converted.
    pub(crate) fn try_map_roots<T>(self, convert: impl FnMut(S) -> Option<T>) -> Option<Forest<T>> {
        let roots = self.roots.into_iter().map(convert).collect::<Option<_>>()?;
        Some(Forest {
            roots,
            branches: self.branches,
            tokens: self.tokens,
            reads: self.reads,
            kept: self.kept,
            padding: self.padding,
        })
    }
}
