//! The trie itself: its tokens, and the values that are wanted of them.

use std::collections::HashMap;
use std::ops::Range;

use super::path::{Path, PathRead};
use crate::error::{Error, Result};
use crate::info::ModelInfo;
use crate::token::Token;

/// The index of the edge that stands for [`Cursor::START`]. It has no token.
pub(super) const START_EDGE: usize = 0;

/// A place in a [`Trie`]: the end of a sequence of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor(pub(super) usize);

impl Cursor {
    /// The place before any token.
    pub const START: Self = Self(START_EDGE);
}

/// One token of a trie, and what is read after it.
#[derive(Clone, Debug, Default)]
pub(super) struct Edge {
    pub token: Token,
    pub parent: usize,
    /// The length of the sequence that ends with this token.
    depth: usize,
    pub child_count: usize,
    /// The slots that take the log-probability of a given next token.
    log_prob_slots: Vec<usize>,
    /// The slots that take the log-probability of the likeliest next token.
    best_slots: Vec<usize>,
    hidden_reads: Vec<HiddenRead>,
    /// Whether the state after this token is offered to the prefix cache.
    pub is_marked: bool,
}

#[derive(Clone, Debug)]
struct HiddenRead {
    layer: usize,
    slots: Range<usize>,
}

impl Edge {
    pub fn is_read(&self) -> bool {
        !self.log_prob_slots.is_empty()
            || !self.hidden_reads.is_empty()
            || !self.best_slots.is_empty()
    }
}

/// Token sequences merged by their common prefixes, with the log-probabilities wanted of them.
///
/// Each wanted value has a *slot*: its index in the result of the job that evaluates the trie.
#[derive(Clone, Debug)]
pub struct Trie {
    /// Parents come before their children.
    pub(super) edges: Vec<Edge>,
    /// Finds an edge by its parent and its token.
    children: HashMap<(usize, Token), usize>,
    /// The token whose log-probability each slot holds. Other kinds of slot have zero.
    slot_tokens: Vec<Token>,
    depth: usize,
}

impl Default for Trie {
    fn default() -> Self {
        Self::new()
    }
}

impl Trie {
    /// A trie without tokens.
    pub fn new() -> Self {
        Self {
            edges: vec![Edge::default()],
            children: HashMap::new(),
            slot_tokens: Vec::new(),
            depth: 0,
        }
    }

    /// Adds `tokens` after `from`, sharing what is there already, and returns their end.
    pub fn extend(&mut self, from: Cursor, tokens: &[Token]) -> Cursor {
        let mut edge = from.0;
        for &token in tokens {
            edge = self.find_or_add_child(edge, token);
        }
        self.depth = self.depth.max(self.edges[edge].depth);
        Cursor(edge)
    }

    fn find_or_add_child(&mut self, parent: usize, token: Token) -> usize {
        *self.children.entry((parent, token)).or_insert_with(|| {
            self.edges[parent].child_count += 1;
            self.edges.push(Edge {
                token,
                parent,
                depth: self.edges[parent].depth + 1,
                ..Edge::default()
            });
            self.edges.len() - 1
        })
    }

    /// Goes along `tokens` from `from` for as long as the trie has them.
    pub fn follow(&self, from: Cursor, tokens: &[Token]) -> Cursor {
        let mut edge = from.0;
        for &token in tokens {
            match self.children.get(&(edge, token)) {
                Some(&child) => edge = child,
                None => break,
            }
        }
        Cursor(edge)
    }

    /// Asks for the log-probability of each of `tokens` as the one that follows `cursor`, and
    /// returns their slots.
    pub fn read(&mut self, cursor: Cursor, tokens: &[Token]) -> Range<usize> {
        let slots = self.slot_count()..self.slot_count() + tokens.len();
        self.slot_tokens.extend_from_slice(tokens);
        self.edges[cursor.0].log_prob_slots.extend(slots.clone());
        slots
    }

    /// Asks for the log-probability of the likeliest token after `cursor`, and returns its slot.
    pub fn read_best(&mut self, cursor: Cursor) -> usize {
        let slot = self.slot_count();
        self.slot_tokens.push(0);
        self.edges[cursor.0].best_slots.push(slot);
        slot
    }

    /// Asks for the model's last hidden state at `cursor`, before its norm. Each value has a slot.
    #[doc(hidden)]
    pub fn read_hidden(&mut self, cursor: Cursor, info: &ModelInfo) -> Range<usize> {
        let slots = self.slot_count()..self.slot_count() + info.hidden_size;
        self.slot_tokens.resize(slots.end, 0);
        self.edges[cursor.0].hidden_reads.push(HiddenRead {
            layer: info.layers,
            slots: slots.clone(),
        });
        slots
    }

    /// Asks for the log-probability of each token of a continuation, given those before it.
    /// The last token is only predicted, so it is not added.
    pub fn score(&mut self, from: Cursor, continuation: &[Token]) -> Range<usize> {
        let first_slot = self.slot_count();
        let mut cursor = from;
        for (index, &token) in continuation.iter().enumerate() {
            self.read(cursor, &[token]);
            if index + 1 < continuation.len() {
                cursor = self.extend(cursor, &[token]);
            }
        }
        first_slot..self.slot_count()
    }

    /// Adds all of `other` except its marks, and returns the slots that `other`'s have become.
    pub fn merge(&mut self, other: &Self) -> Range<usize> {
        // Where each of `other`'s edges is in this trie.
        let mut cursors = vec![Cursor::START];
        for edge in &other.edges[1..] {
            cursors.push(self.extend(cursors[edge.parent], &[edge.token]));
        }

        let first_slot = self.slot_count();
        let shift = |slot: &usize| first_slot + slot;
        for (source, cursor) in other.edges.iter().zip(cursors) {
            let target = &mut self.edges[cursor.0];
            let log_prob_slots = source.log_prob_slots.iter().map(shift);
            target.log_prob_slots.extend(log_prob_slots);
            target
                .best_slots
                .extend(source.best_slots.iter().map(shift));
            for read in &source.hidden_reads {
                target.hidden_reads.push(HiddenRead {
                    layer: read.layer,
                    slots: shift(&read.slots.start)..shift(&read.slots.end),
                });
            }
        }
        self.slot_tokens.extend(&other.slot_tokens);
        first_slot..self.slot_count()
    }

    /// Says that later requests are likely to start with the tokens up to `cursor`, so that the
    /// state there is offered to the prefix cache.
    pub fn mark(&mut self, cursor: Cursor) {
        self.edges[cursor.0].is_marked = true;
    }

    /// The longest sequence that is marked, if any is.
    #[doc(hidden)]
    pub fn longest_marked(&self) -> Option<Vec<Token>> {
        let marked = (0..self.edges.len()).filter(|&edge| self.edges[edge].is_marked);
        let deepest = marked.max_by_key(|&edge| self.edges[edge].depth)?;
        Some(self.path(Cursor(deepest)).tokens)
    }

    /// How many tokens it holds, counting shared ones once.
    pub fn token_count(&self) -> usize {
        self.edges.len() - 1
    }

    /// How many values are wanted.
    pub fn slot_count(&self) -> usize {
        self.slot_tokens.len()
    }

    /// The length of its longest path.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The end and the length of each path.
    pub fn leaves(&self) -> impl Iterator<Item = (Cursor, usize)> + '_ {
        let edges = self.edges.iter().enumerate().skip(1);
        edges
            .filter(|(_, edge)| edge.child_count == 0)
            .map(|(index, edge)| (Cursor(index), edge.depth))
    }

    /// The sequence that ends at `end`, with everything that is read along it.
    pub fn path(&self, end: Cursor) -> Path {
        let mut path = Path::default();
        let mut edge = end.0;
        while edge != START_EDGE {
            path.tokens.push(self.edges[edge].token);
            path.reads.extend(self.reads_after(edge));
            edge = self.edges[edge].parent;
        }
        path.tokens.reverse();
        path.reads.reverse();
        path
    }

    /// Refuses a trie that the model cannot evaluate.
    pub fn check(&self, info: &ModelInfo) -> Result<()> {
        if self.edges[START_EDGE].is_read() {
            return Err(Error::input(
                "the prompt is empty: a prediction needs a token before it",
            ));
        }
        info.check_length(self.depth)?;
        info.check_prompt(self.edges[1..].iter().map(|edge| edge.token))?;
        info.check_tokens(self.slot_tokens.iter().copied())
    }

    /// Everything that is read after one edge's token.
    pub(super) fn reads_after(&self, edge: usize) -> impl Iterator<Item = PathRead> {
        let edge = &self.edges[edge];
        let row = edge.depth - 1;
        let slots = &edge.log_prob_slots;
        let log_probs = (!slots.is_empty()).then(|| PathRead {
            row,
            tokens: slots.iter().map(|&slot| self.slot_tokens[slot]).collect(),
            slots: slots.clone(),
            layer: None,
        });
        let hidden_states = edge.hidden_reads.iter().map(move |read| PathRead {
            row,
            tokens: Vec::new(),
            slots: read.slots.clone().collect(),
            layer: Some(read.layer),
        });
        let best = edge.best_slots.iter().map(move |&slot| PathRead {
            row,
            tokens: Vec::new(),
            slots: vec![slot],
            layer: None,
        });
        log_probs.into_iter().chain(hidden_states).chain(best)
    }

    /// The edges in depth-first order. The largest subtree of a fork comes last, so the number of
    /// forks that wait for a later subtree is at most the logarithm of the trie's size.
    pub(super) fn depth_first(&self) -> Vec<usize> {
        let mut subtree_size = vec![1; self.edges.len()];
        for (index, edge) in self.edges.iter().enumerate().skip(1).rev() {
            subtree_size[edge.parent] += subtree_size[index];
        }
        let mut by_parent: Vec<usize> = (1..self.edges.len()).collect();
        by_parent.sort_by_key(|&edge| (self.edges[edge].parent, subtree_size[edge]));

        // For each edge, the position in the order where its next child goes.
        let mut next_position = vec![0; self.edges.len()];
        let mut order = vec![0; self.token_count()];
        for edge in by_parent {
            let parent = self.edges[edge].parent;
            order[next_position[parent]] = edge;
            next_position[edge] = next_position[parent] + 1;
            next_position[parent] += subtree_size[edge];
        }
        order
    }
}
