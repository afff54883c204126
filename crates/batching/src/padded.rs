//! Static batching of a trie's sequences, which is the baseline for prefix sharing.

use std::ops::Range;

use furcate_core::{Cursor, Forest, Job, KeepId, Output, Path, ReadId, Result, State, Token, Trie};

/// Computes each sequence of a trie from its start, in batches that are padded to a rectangle.
pub(crate) struct PaddedJob<S> {
    trie: Trie,
    empty_state: S,
    /// The ends of the sequences that have not started, shortest first.
    waiting: Vec<Cursor>,
    batch_size: usize,
    pad_token: Token,
    /// The batch in flight, longest first.
    batch: Vec<Sequence<S>>,
    /// How many positions of the batch are planned.
    position: usize,
    pub values: Vec<f32>,
}

struct Sequence<S> {
    path: Path,
    /// `None` before the first pass, and while a pass holds it.
    state: Option<S>,
    pending_state: Option<KeepId>,
    /// The reads of the pass in flight, each after its index in the path's reads.
    pending_reads: Vec<(usize, ReadId)>,
}

impl<S: State> PaddedJob<S> {
    pub fn new(empty_state: S, trie: Trie, batch_size: usize, pad_token: Token) -> Self {
        let mut leaves: Vec<_> = trie.leaves().collect();
        leaves.sort_by_key(|&(_, len)| len);
        Self {
            waiting: leaves.into_iter().map(|(leaf, _)| leaf).collect(),
            values: vec![f32::NAN; trie.slot_count()],
            trie,
            empty_state,
            batch_size,
            pad_token,
            batch: Vec::new(),
            position: 0,
        }
    }

    /// The length of the batch's longest sequence.
    fn padded_length(&self) -> usize {
        let longest = self.batch.first();
        longest.map_or(0, |sequence| sequence.path.tokens.len())
    }

    fn start_next_batch(&mut self) {
        self.position = 0;
        self.batch.clear();
        while self.batch.len() < self.batch_size
            && let Some(leaf) = self.waiting.pop()
        {
            self.batch.push(Sequence {
                path: self.trie.path(leaf),
                state: None,
                pending_state: None,
                pending_reads: Vec::new(),
            });
        }
    }
}

impl<S> Sequence<S> {
    /// Its tokens at `positions`, which may reach past its end.
    fn tokens_at(&self, positions: &Range<usize>) -> &[Token] {
        let len = self.path.tokens.len();
        &self.path.tokens[positions.start.min(len)..positions.end.min(len)]
    }
}

impl<S: State> Job<S> for PaddedJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        if self.position == self.padded_length() {
            self.start_next_batch();
        }
        let padded_length = self.padded_length();
        let chunk_length = (token_budget / self.batch.len()).max(1);
        let positions = self.position..padded_length.min(self.position + chunk_length);
        self.position = positions.end;

        for sequence in &mut self.batch {
            let state = sequence.state.take();
            let root = forest.root(state.unwrap_or_else(|| self.empty_state.clone()));
            let tokens = sequence.tokens_at(&positions);
            let padding = positions.len() - tokens.len();
            let node = forest.extend(root, tokens);
            for (index, read) in sequence.path.reads.iter().enumerate() {
                if positions.contains(&read.row) {
                    let id = forest.read(node, read.row - positions.start, read.to_read());
                    sequence.pending_reads.push((index, id));
                }
            }
            let end = forest.pad(node, self.pad_token, padding);
            if positions.end < padded_length {
                sequence.pending_state = Some(forest.keep(end));
            }
        }
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        for sequence in &mut self.batch {
            if let Some(id) = sequence.pending_state.take() {
                sequence.state = Some(output.take_state(id));
            }
            for (index, id) in sequence.pending_reads.drain(..) {
                let slots = &sequence.path.reads[index].slots;
                for (&slot, &value) in slots.iter().zip(&output.reading(id).values) {
                    self.values[slot] = value;
                }
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.waiting.is_empty() && self.position == self.padded_length()
    }
}
