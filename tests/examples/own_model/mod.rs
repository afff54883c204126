//! A model of the user's own: it counts upwards, by a step that its first token sets.

use crate::furcate_core::pass::{Place, Row};
use crate::furcate_core::{Allocation, Forest, Model, ModelInfo, Output, Result, State};

pub struct Counter(ModelInfo);

#[derive(Clone, Default)]
pub struct Count {
    len: usize,
    first: u32,
    last: u32,
}

impl Counter {
    pub fn new() -> Self {
        Self(ModelInfo::new("counter", 64, 1000))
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
        &self.0
    }

    fn empty_state(&self) -> Count {
        Count::default()
    }

    fn forward(&self, forest: Forest<Count>) -> Result<Output<Count>> {
        let pass = forest.flatten(&self.0)?;
        let at = |rows: &[Count], place| match place {
            Place::Root(root) => Count::clone(&pass.roots[root]),
            Place::Span(span) => Count::clone(&rows[pass.spans[span].rows.end - 1]),
        };
        let mut rows = Vec::new();
        for span in &pass.spans {
            let mut count = at(&rows, span.parent);
            for &last in &pass.tokens[span.rows.clone()] {
                count = Count {
                    len: count.len + 1,
                    first: if count.len == 0 { last } else { count.first },
                    last,
                };
                rows.push(count.clone());
            }
        }
        let readings = pass.reads.iter().map(|(row, read)| {
            let count = match *row {
                Row::Root(root) => &pass.roots[root],
                Row::Token(row) => &rows[row],
            };
            let mut logits = [0.0; 64];
            logits[(count.last + count.first) as usize % 64] = 9.0;
            read.answer(&logits, (63.0 + 9f32.exp()).ln())
        });
        let kept = pass.kept.iter().map(|&place| at(&rows, place));
        Ok(Output::new(
            readings.collect::<Result<_>>()?,
            kept.collect(),
        ))
    }
}
