mod job;

use std::collections::HashMap;
use std::ops::Range;

pub use job::TrieJob;

use crate::{Error, ModelInfo, Read, Result, Token};

/// How many tokens two sequences start with alike.
pub fn common_length(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// A place in a [`Trie`]: the end of a sequence of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor(usize);

impl Cursor {
    /// The place before any token.
    pub const START: Self = Self(0);
}

#[derive(Clone, Debug, Default)]
struct Edge {
    token: Token,
    parent: usize,
    depth: usize,
    children: usize,
    /// The slots that are read after this token.
    slots: Vec<usize>,
    /// The layers whose hidden state is read at this token, each with its slots.
    hidden: Vec<(usize, Range<usize>)>,
    /// The slots that take the log-probability of the likeliest token after this one.
    best: Vec<usize>,
    marked: bool,
}

impl Edge {
    fn is_read(&self) -> bool {
        !self.slots.is_empty() || !self.hidden.is_empty() || !self.best.is_empty()
    }
}

/// Token sequences merged by their common starts, with the log-probabilities wanted of them.
///
/// Each wanted value has a *slot*: its index in the result of the job that evaluates the trie.
#[derive(Clone, Debug)]
pub struct Trie {
    /// Parents come before their children. The first edge stands for [`Cursor::START`].
    edges: Vec<Edge>,
    child: HashMap<(usize, Token), usize>,
    /// The token whose log-probability each slot holds. Those that name none have zero.
    slots: Vec<Token>,
    depth: usize,
}

/// A whole sequence of a [`Trie`], from the start to a leaf.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Path {
    /// Its tokens.
    pub tokens: Vec<Token>,
    /// What is read along it, by row.
    pub reads: Vec<PathRead>,
}

/// The log-probabilities wanted after one row of a [`Path`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathRead {
    /// An index into the path's tokens.
    pub row: usize,
    /// The tokens whose log-probabilities are wanted. Without any, it is the likeliest one's.
    pub tokens: Vec<Token>,
    /// The slot of each.
    pub slots: Vec<usize>,
    /// The layer whose hidden state fills the slots instead, if there is one.
    pub layer: Option<usize>,
}

impl PathRead {
    /// What a forest must read to fill its slots.
    pub fn what(&self) -> Read {
        match self.layer {
            Some(layer) => Read::Hidden(layer),
            None if self.tokens.is_empty() => Read::TopK(1),
            None => Read::LogProbs(self.tokens.clone()),
        }
    }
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
            child: HashMap::new(),
            slots: Vec::new(),
            depth: 0,
        }
    }

    /// Adds `tokens` after `from`, sharing what is there already, and returns their end.
    pub fn extend(&mut self, from: Cursor, tokens: &[Token]) -> Cursor {
        let mut at = from.0;
        for &token in tokens {
            let parent = at;
            at = *self.child.entry((parent, token)).or_insert_with(|| {
                let depth = self.edges[parent].depth + 1;
                self.edges[parent].children += 1;
                self.edges.push(Edge {
                    token,
                    parent,
                    depth,
                    ..Edge::default()
                });
                self.edges.len() - 1
            });
        }
        self.depth = self.depth.max(self.edges[at].depth);
        Cursor(at)
    }

    /// Goes along `tokens` from `from` for as long as the trie has them.
    pub fn follow(&self, from: Cursor, tokens: &[Token]) -> Cursor {
        let step = |at: usize, token: &Token| self.child.get(&(at, *token)).copied().ok_or(at);
        let (Ok(at) | Err(at)) = tokens.iter().try_fold(from.0, step);
        Cursor(at)
    }

    /// Asks for the log-probability of each of `tokens` as the one that follows `at`.
    pub fn read(&mut self, at: Cursor, tokens: &[Token]) -> Range<usize> {
        let slots = self.slots.len()..self.slots.len() + tokens.len();
        self.slots.extend_from_slice(tokens);
        self.edges[at.0].slots.extend(slots.clone());
        slots
    }

    /// Asks for the log-probability of the likeliest token to follow `at`, and returns its slot.
    pub fn read_best(&mut self, at: Cursor) -> usize {
        self.edges[at.0].best.push(self.slots.len());
        self.slots.push(0);
        self.slots.len() - 1
    }

    /// Asks for the model's last hidden state at `at`, before its norm, a value a slot.
    #[doc(hidden)]
    pub fn read_hidden(&mut self, at: Cursor, info: &ModelInfo) -> Range<usize> {
        let slots = self.slots.len()..self.slots.len() + info.hidden_size;
        self.slots.resize(slots.end, 0);
        self.edges[at.0].hidden.push((info.layers, slots.clone()));
        slots
    }

    /// Asks for the log-probability of each token of a continuation, given those before it.
    /// The last one is only predicted, so it is not added.
    pub fn score(&mut self, from: Cursor, continuation: &[Token]) -> Range<usize> {
        let (start, mut at) = (self.slots.len(), from);
        for (index, &token) in continuation.iter().enumerate() {
            self.read(at, &[token]);
            if index + 1 < continuation.len() {
                at = self.extend(at, &[token]);
            }
        }
        start..self.slots.len()
    }

    /// Adds all of `other` but its marks, and returns the slots that its own have become.
    pub fn merge(&mut self, other: &Self) -> Range<usize> {
        let (first, mut places) = (self.slots.len(), vec![Cursor::START]);
        for edge in &other.edges[1..] {
            places.push(self.extend(places[edge.parent], &[edge.token]));
        }
        for (edge, place) in other.edges.iter().zip(places) {
            let own = &mut self.edges[place.0];
            own.slots.extend(edge.slots.iter().map(|slot| first + slot));
            own.best.extend(edge.best.iter().map(|slot| first + slot));
            for (layer, slots) in &edge.hidden {
                own.hidden
                    .push((*layer, first + slots.start..first + slots.end));
            }
        }
        self.slots.extend(&other.slots);
        first..self.slots.len()
    }

    /// Says that later requests are likely to start with the tokens up to `at`.
    pub fn mark(&mut self, at: Cursor) {
        self.edges[at.0].marked = true;
    }

    /// How many tokens it holds, counting shared ones once.
    pub fn token_count(&self) -> usize {
        self.edges.len() - 1
    }

    /// How many values are wanted.
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// The length of its longest path.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The end and the length of each path.
    pub fn leaves(&self) -> impl Iterator<Item = (Cursor, usize)> + '_ {
        let edges = self.edges.iter().enumerate().skip(1);
        edges
            .filter(|(_, edge)| edge.children == 0)
            .map(|(at, edge)| (Cursor(at), edge.depth))
    }

    /// The sequence that ends at `end`, with everything that is read along it.
    pub fn path(&self, end: Cursor) -> Path {
        let mut path = Path::default();
        let mut at = end.0;
        while at != 0 {
            let edge = &self.edges[at];
            path.tokens.push(edge.token);
            path.reads.extend(self.reads(at));
            at = edge.parent;
        }
        path.tokens.reverse();
        path.reads.reverse();
        path
    }

    /// Refuses a trie that the model cannot evaluate.
    pub fn check(&self, info: &ModelInfo) -> Result<()> {
        if self.edges[0].is_read() {
            return Err(Error::input(
                "the prompt is empty: a prediction needs a token before it",
            ));
        }
        info.check_length(self.depth)?;
        info.check_tokens(self.edges[1..].iter().map(|edge| edge.token))?;
        info.check_tokens(self.slots.iter().copied())
    }

    fn reads(&self, at: usize) -> impl Iterator<Item = PathRead> {
        let Edge {
            depth,
            slots,
            hidden,
            best,
            ..
        } = &self.edges[at];
        let read = move |tokens, slots, layer| PathRead {
            row: depth - 1,
            tokens,
            slots,
            layer,
        };
        let tokens = Vec::from_iter(slots.iter().map(|&slot| self.slots[slot]));
        let log_probs = (!slots.is_empty()).then(|| read(tokens, slots.clone(), None));
        let hidden = hidden
            .iter()
            .map(move |(layer, slots)| read(Vec::new(), slots.clone().collect(), Some(*layer)));
        let best = best
            .iter()
            .map(move |&slot| read(Vec::new(), vec![slot], None));
        log_probs.into_iter().chain(hidden).chain(best)
    }

    /// The edges depth first. The largest branch of a fork comes last, so the forks that wait
    /// for a later branch number at most the logarithm of the trie's size.
    fn walk(&self) -> Vec<usize> {
        let mut size = vec![1; self.edges.len()];
        for (at, edge) in self.edges.iter().enumerate().skip(1).rev() {
            size[edge.parent] += size[at];
        }
        let mut by_parent: Vec<usize> = (1..self.edges.len()).collect();
        by_parent.sort_by_key(|&at| (self.edges[at].parent, size[at]));
        // Where the next child of each edge goes.
        let mut next = vec![0; self.edges.len()];
        let mut order = vec![0; self.token_count()];
        for at in by_parent {
            let parent = self.edges[at].parent;
            order[next[parent]] = at;
            next[at] = next[parent] + 1;
            next[parent] += size[at];
        }
        order
    }
}
