//! The job that evaluates a trie, in as many passes as the token budget needs.

use std::collections::HashMap;

use super::tree::{Cursor, START_EDGE, Trie};
use crate::error::Result;
use crate::forest::{Forest, Node};
use crate::job::Job;
use crate::model::Model;
use crate::output::{KeepId, Output, ReadId};
use crate::state::State;
use crate::store::SharedStore;
use crate::token::Token;

/// Evaluates a [`Trie`], computing each of its tokens once.
///
/// It goes depth first, and between passes holds only the states that still have branches to come.
pub struct TrieJob<S: State> {
    trie: Trie,
    /// The edges, in the order that they are computed in.
    order: Vec<usize>,
    /// How many edges of `order` are planned, or were served by the store.
    planned: usize,
    /// For each edge, how many of its children are not planned yet.
    unplanned_children: Vec<usize>,
    /// The state after each edge that a later pass continues from.
    pub(super) states: HashMap<usize, S>,
    /// The reads of the pass in flight, each after the slots that it fills.
    pending_reads: Vec<(Vec<usize>, ReadId)>,
    /// The states that the pass in flight keeps, each after its edge.
    pending_states: Vec<(usize, KeepId)>,
    store: Option<SharedStore<S>>,
    values: Vec<f32>,
    computed_tokens: usize,
    peak_bytes: usize,
}

impl<S: State> TrieJob<S> {
    /// Checks `trie` against the model's limits. No work is done yet.
    pub fn new<M: Model<State = S> + ?Sized>(model: &M, trie: Trie) -> Result<Self> {
        let info = model.info();
        trie.check(info)?;
        // The open forks all lie on one path and share its KV cache, so each adds only the fixed
        // part of a state.
        let max_open_forks = trie.leaves().count().max(1).ilog2() as usize;
        let peak_bytes = info.state_bytes(trie.depth()) + max_open_forks * info.state_fixed_bytes;
        Ok(Self {
            order: trie.depth_first(),
            planned: 0,
            unplanned_children: trie.edges.iter().map(|edge| edge.child_count).collect(),
            states: HashMap::from([(START_EDGE, model.empty_state())]),
            pending_reads: Vec::new(),
            pending_states: Vec::new(),
            store: None,
            values: vec![f32::NAN; trie.slot_count()],
            computed_tokens: 0,
            peak_bytes,
            trie,
        })
    }

    /// Starts from what `store` has, and offers it the states at marks and at the first fork.
    #[must_use]
    pub fn with_store(mut self, store: SharedStore<S>) -> Self {
        self.store = Some(store);
        self
    }

    /// The log-probability of each slot, once the job is done.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// How many tokens the job has sent through the model.
    pub fn computed_tokens(&self) -> usize {
        self.computed_tokens
    }

    /// The prefix that all its sequences share, as far as a prefix cache could serve it.
    pub fn trunk_tokens(&self) -> Vec<Token> {
        self.tokens_of(self.trunk())
    }

    /// The edges that every path starts with, up to the first one that is read.
    fn trunk(&self) -> &[usize] {
        let edges = &self.trie.edges;
        let is_on_trunk = |edge: usize| {
            let edge = &edges[edge];
            edges[edge.parent].child_count == 1 && !edge.is_read()
        };
        let trunk = self.order.iter().take_while(|&&edge| is_on_trunk(edge));
        // The last edge is left to compute, so that the job's first pass is never empty.
        let max_len = self.order.len().saturating_sub(1);
        &self.order[..trunk.count().min(max_len)]
    }

    /// Skips the prefix that the store has, and marks where a later job could use a state.
    ///
    /// This waits until the first pass, so that it finds what earlier jobs have stored.
    fn resume_from_store(&mut self) {
        let Some(store) = &self.store else {
            return;
        };
        let trunk = self.trunk().to_vec();
        let found = store.lookup(&self.tokens_of(&trunk));
        if let Some(&last) = trunk.last()
            && self.trie.edges[last].child_count > 1
        {
            self.trie.mark(Cursor(last));
        }
        if found.shared > 0 {
            // The trunk forks from a stored sequence here.
            self.trie.mark(Cursor(trunk[found.shared - 1]));
        }
        if let Some(state) = found.state
            && !state.is_empty()
        {
            self.planned = state.len();
            self.states = HashMap::from([(trunk[state.len() - 1], state)]);
        }
    }

    fn tokens_of(&self, edges: &[usize]) -> Vec<Token> {
        let token_of = |&edge: &usize| self.trie.edges[edge].token;
        edges.iter().map(token_of).collect()
    }

    fn should_offer(&self, edge: usize) -> bool {
        self.store.is_some() && self.trie.edges[edge].is_marked
    }

    fn offer(&self, edge: usize, state: &S) {
        if let Some(store) = &self.store {
            store.insert(&self.trie.path(Cursor(edge)).tokens, state);
        }
    }

    /// Starts a tree from the state after `edge`. Its last use hands over the only copy.
    fn add_root(&mut self, forest: &mut Forest<S>, edge: usize) -> Node {
        let state = match self.unplanned_children[edge] {
            0 => self.states.remove(&edge),
            _ => self.states.get(&edge).cloned(),
        };
        forest.root(state.expect("a state is held until its last child is planned"))
    }
}

impl<S: State> Job<S> for TrieJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        if self.planned == 0 {
            self.resume_from_store();
        }
        let count = token_budget.min(self.demand());
        let edges = self.order[self.planned..][..count].to_vec();
        self.planned += count;
        self.computed_tokens += count;
        for &edge in &edges {
            self.unplanned_children[self.trie.edges[edge].parent] -= 1;
        }

        // A span ends at a leaf, at a fork, and where a state is offered to the store.
        let span_continues = |&edge: &usize, _next: &usize| {
            self.trie.edges[edge].child_count == 1 && !self.should_offer(edge)
        };
        let spans: Vec<&[usize]> = edges.chunk_by(span_continues).collect();
        let mut node_ending_at = HashMap::new();
        for span in spans {
            let parent_edge = self.trie.edges[span[0]].parent;
            let last_edge = span[span.len() - 1];
            let parent = *node_ending_at
                .entry(parent_edge)
                .or_insert_with(|| self.add_root(forest, parent_edge));
            let node = forest.extend(parent, &self.tokens_of(span));
            node_ending_at.insert(last_edge, node);
            for (row, &edge) in span.iter().enumerate() {
                for read in self.trie.reads_after(edge) {
                    let id = forest.read(node, row, read.to_read());
                    self.pending_reads.push((read.slots, id));
                }
            }
            if self.unplanned_children[last_edge] > 0 || self.should_offer(last_edge) {
                self.pending_states.push((last_edge, forest.keep(node)));
            }
        }
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        for (slots, id) in self.pending_reads.drain(..) {
            for (&slot, &value) in slots.iter().zip(&output.reading(id).values) {
                self.values[slot] = value;
            }
        }
        for (edge, id) in std::mem::take(&mut self.pending_states) {
            let state = output.take_state(id);
            if self.should_offer(edge) {
                self.offer(edge, &state);
            }
            if self.unplanned_children[edge] > 0 {
                self.states.insert(edge, state);
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.demand() == 0
    }

    fn demand(&self) -> usize {
        self.order.len() - self.planned
    }

    fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    /// Offers the store the deepest state that it holds on the trunk.
    fn cancel(&mut self) {
        for &edge in self.trunk().iter().rev() {
            if let Some(state) = self.states.get(&edge) {
                self.offer(edge, state);
                return;
            }
        }
    }
}
