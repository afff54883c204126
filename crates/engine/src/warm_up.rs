//! Runs passes of every size through a model on a GPU, so that no request waits for a compiler.
//!
//! A kernel is compiled for each tile, and the rows of a pass choose the tiles. No tile is chosen
//! for less than a doubling of the rows, so the powers of two reach them all.

use furcate_batching::Limits;
use furcate_core::{AnyState, DraftModel, Forest, Model, Read, Result, State, Token};
use furcate_model_qwen::{Device, Qwen};

use crate::engine::Engine;

/// Larger passes than this choose no other tiles.
const MAX_ROWS: usize = 8192;
/// Logits are computed for fewer rows than this at a time.
const MAX_READS: usize = 128;
/// Attention splits its work once a sequence has several chunks of 256 positions.
const LONG_CONTEXT: usize = 1024;

impl Engine {
    /// On a GPU, compiles the kernels that requests within the limits will use, which takes seconds.
    /// It leaves nothing in the prefix cache or in a handle's counters.
    pub fn warm_up(&self) -> Result<()> {
        if self.checkpoint().device() == Device::Cpu {
            return Ok(());
        }
        warm_up(&self.model, self.limits())?;
        if let Some(drafter) = &self.drafters.model {
            warm_up(drafter.model(), self.limits())?;
        }
        Ok(())
    }
}

/// The powers of two below `largest`, and then `largest`.
fn sizes_up_to(largest: usize) -> impl Iterator<Item = usize> {
    let powers = std::iter::successors(Some(1), |size| Some(size * 2));
    powers
        .take_while(move |&size| size < largest)
        .chain([largest])
}

fn warm_up(model: &Qwen, limits: &Limits) -> Result<()> {
    let info = model.info();
    let pass_rows = limits.token_budget().min(MAX_ROWS);
    // This leaves room for the tokens that go on from a sequence.
    let affordable = limits.memory_bytes / info.state_token_bytes.max(1);
    let max_len = (info.context_length.min(affordable) / 2).max(1);

    let empty = model.empty_state();
    for rows in sizes_up_to(pass_rows) {
        let len = rows.min(max_len);
        let branches = Branches {
            count: rows / len,
            len,
            reads: rows.min(MAX_READS),
        };
        branches.run(model, &empty)?;
    }

    let context = (LONG_CONTEXT + model.dense_positions().unwrap_or(0)).min(max_len);
    let mut state = empty;
    while state.len() < context {
        state = Branches::one(pass_rows.min(context - state.len())).run(model, &state)?;
    }
    for rows in sizes_up_to(pass_rows.min(max_len).min(MAX_READS)) {
        Branches::one(rows).run(model, &state)?;
    }
    for count in sizes_up_to(limits.batch_size.clamp(1, MAX_READS)) {
        let streams = Branches {
            count,
            len: 1,
            reads: count,
        };
        streams.run(model, &state)?;
        if model.has_head() {
            draft(model, &state, count)?;
        }
    }
    Ok(())
}

/// One pass: spans of one length that hang from one state.
struct Branches {
    count: usize,
    len: usize,
    /// How many of all the rows are read.
    reads: usize,
}

impl Branches {
    fn one(len: usize) -> Self {
        Self {
            count: 1,
            len,
            reads: 1,
        }
    }

    /// Returns the state after the first branch. No other is kept, which bounds the memory.
    fn run(&self, model: &Qwen, state: &AnyState) -> Result<AnyState> {
        let info = model.info();
        let mut forest = Forest::new();
        let root = forest.root(state.clone());
        let tokens: Vec<Token> = (0..self.len)
            .map(|row| (row % info.vocab_size) as Token)
            .collect();
        let spans: Vec<_> = (0..self.count)
            .map(|_| forest.extend(root, &tokens))
            .collect();
        for index in 0..self.reads.min(self.count * self.len) {
            let span = spans[index % self.count];
            let row = self.len - 1 - index / self.count;
            if model.predicts_tokens() {
                forest.read(span, row, Read::TopK(1));
            }
            // Answer heads and decision models read these.
            forest.read(span, row, Read::Hidden(info.layers));
        }
        let kept = forest.keep(spans[0]);
        Ok(model.forward(forest)?.take_state(kept))
    }
}

/// One step of the MTP head, for `count` drafts.
fn draft(model: &Qwen, state: &AnyState, count: usize) -> Result<()> {
    // A rare token in the context takes a path of its own through a reduced vocabulary.
    let rare_token = (model.info().vocab_size - 1) as Token;
    let mut steps = Vec::with_capacity(count);
    for _ in 0..count {
        let draft = model.start_draft(state, &[rare_token], true)?;
        steps.push((draft, rare_token, Read::TopK(1)));
    }
    model.draft(steps).map(drop)
}
