//! A model of the user's own: it counts upwards, by a step that its first token sets.

use crate::furcate_core::pass::{Place, Row};
use crate::furcate_core::{Allocation, Forest, Model, ModelInfo, Output, Result, State, Token};

const VOCAB_SIZE: usize = 64;
const CONTEXT_LENGTH: usize = 1000;

/// The logit of the next number. Every other token's is 0.
const NEXT_LOGIT: f32 = 9.0;

pub struct Counter {
    info: ModelInfo,
}

impl Counter {
    pub fn new() -> Self {
        let info = ModelInfo::new("counter", VOCAB_SIZE, CONTEXT_LENGTH);
        Self { info }
    }
}

/// All that the model remembers of a sequence. It stands where a transformer has its KV cache.
#[derive(Clone, Default)]
pub struct Count {
    len: usize,
    step: Token,
    last: Token,
}

impl Count {
    fn push(&mut self, token: Token) {
        if self.len == 0 {
            self.step = token;
        }
        self.last = token;
        self.len += 1;
    }

    fn logits(&self) -> [f32; VOCAB_SIZE] {
        let mut logits = [0.0; VOCAB_SIZE];
        logits[(self.last + self.step) as usize % VOCAB_SIZE] = NEXT_LOGIT;
        logits
    }
}

impl State for Count {
    fn len(&self) -> usize {
        self.len
    }

    fn allocations(&self, _: &mut dyn FnMut(Allocation)) {}
}

impl Model for Counter {
    type State = Count;

    fn info(&self) -> &ModelInfo {
        &self.info
    }

    fn empty_state(&self) -> Count {
        Count::default()
    }

    fn forward(&self, forest: Forest<Count>) -> Result<Output<Count>> {
        // Flattening gives each token a row, and puts every span after its parent.
        let pass = forest.flatten(&self.info)?;
        let state_at = |rows: &[Count], place| match place {
            Place::Root(root) => Count::clone(&pass.roots[root]),
            Place::Span(span) => Count::clone(&rows[pass.spans[span].rows.end - 1]),
        };

        // Compute the state after each token.
        let mut rows = Vec::new();
        for span in &pass.spans {
            let mut state = state_at(&rows, span.parent);
            for &token in &pass.tokens[span.rows.clone()] {
                state.push(token);
                rows.push(state.clone());
            }
        }

        // Answer what the caller wants to read, from the logits and their log-sum-exp.
        let log_sum_exp = ((VOCAB_SIZE - 1) as f32 + NEXT_LOGIT.exp()).ln();
        let mut readings = Vec::new();
        for (row, read) in &pass.reads {
            let state = match *row {
                Row::Root(root) => &pass.roots[root],
                Row::Token(row) => &rows[row],
            };
            readings.push(read.answer(&state.logits(), log_sum_exp)?);
        }

        let kept = pass.kept.iter().map(|&place| state_at(&rows, place));
        Ok(Output::new(readings, kept.collect()))
    }
}
