use std::ops::Range;

use crate::pass::Place;
use crate::{Read, Reading, State, Token};

/// A root or a span of one [`Forest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(Place);

/// Finds a reading in the [`Output`] of the forest that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadId(usize);

/// Finds a kept state in the [`Output`] of the forest that issued it.
#[derive(Debug, PartialEq, Eq)]
pub struct KeepId(usize);

#[derive(Debug)]
pub(crate) struct Branch {
    pub parent: Place,
    pub tokens: Range<usize>,
}

/// The work of one forward pass: spans of tokens, what to read of them, and which states to keep.
///
/// The methods panic on a [`Node`] of another forest or a row outside its span.
#[derive(Debug)]
pub struct Forest<S> {
    pub(crate) roots: Vec<S>,
    pub(crate) branches: Vec<Branch>,
    pub(crate) tokens: Vec<Token>,
    pub(crate) reads: Vec<(Place, usize, Read)>,
    pub(crate) kept: Vec<Place>,
    padding: usize,
}

impl<S: State> Default for Forest<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: State> Forest<S> {
    /// A forest without work.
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
    pub fn read(&mut self, node: Node, row: usize, what: Read) -> ReadId {
        assert!(row < self.rows(node), "row {row} is outside its span");
        self.reads.push((node.0, row, what));
        ReadId(self.reads.len() - 1)
    }

    /// Reads the prediction that follows the last token of `node`.
    pub fn read_last(&mut self, node: Node, what: Read) -> ReadId {
        self.read(node, self.rows(node) - 1, what)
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

    /// How many of the tokens are padding.
    pub fn padding_count(&self) -> usize {
        self.padding
    }

    pub(crate) fn try_map_roots<T>(self, convert: impl FnMut(S) -> Option<T>) -> Option<Forest<T>> {
        let Self {
            roots,
            branches,
            tokens,
            reads,
            kept,
            padding,
        } = self;
        let roots = roots.into_iter().map(convert).collect::<Option<_>>()?;
        Some(Forest {
            roots,
            branches,
            tokens,
            reads,
            kept,
            padding,
        })
    }

    pub(crate) fn rows(&self, node: Node) -> usize {
        match node.0 {
            Place::Root(_) => 1,
            Place::Span(span) => self.branches[span].tokens.len(),
        }
    }
}

/// The readings and the kept states of one forward pass.
#[derive(Debug)]
pub struct Output<S> {
    readings: Vec<Reading>,
    states: Vec<Option<S>>,
}

impl<S> Output<S> {
    /// For models: results in the order of the [`Pass`](crate::pass::Pass)'s `reads` and `kept`.
    pub fn new(readings: Vec<Reading>, states: Vec<S>) -> Self {
        Self {
            readings,
            states: states.into_iter().map(Some).collect(),
        }
    }

    /// What was read.
    pub fn reading(&self, id: ReadId) -> &Reading {
        &self.readings[id.0]
    }

    /// Takes a kept state. States that are not taken are freed with the output.
    pub fn take_state(&mut self, id: KeepId) -> S {
        self.states[id.0]
            .take()
            .expect("a KeepId is used once, on its own forest's output")
    }

    /// For models that wrap another: converts each kept state.
    pub fn map_states<T>(self, mut convert: impl FnMut(S) -> T) -> Output<T> {
        let states = self
            .states
            .into_iter()
            .map(|state| state.map(&mut convert))
            .collect();
        Output {
            readings: self.readings,
            states,
        }
    }
}
