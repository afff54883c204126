//! A recurrent state as a checkpoint, and the inputs of the few steps since. States a few tokens
//! apart share the checkpoint, which is what makes keeping each of them cheap.

use crate::{Held, List, Parent, RowLayout};

/// Replaying more steps than this costs more than writing a checkpoint.
const LONGEST_LOG: usize = 6;

#[derive(Clone, Debug)]
pub struct Logged<C, L> {
    /// `None` is all zeros.
    pub(crate) checkpoint: Option<C>,
    pub(crate) log: Vec<L>,
}

impl<C, L> Default for Logged<C, L> {
    fn default() -> Self {
        Self {
            checkpoint: None,
            log: Vec::new(),
        }
    }
}

impl<C: Held, L: Held> Held for Logged<C, L> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        self.checkpoint
            .iter()
            .for_each(|checkpoint| checkpoint.allocations(visit));
        self.log.iter().for_each(|step| step.allocations(visit));
    }
}

impl<C: Clone, L: Clone> Logged<C, L> {
    /// Which spans get a checkpoint: the kept ones that are too far from the last to be logged.
    pub(crate) fn checkpointed_spans(layout: &RowLayout, past: &[Self]) -> List<bool> {
        let mut distances: List<usize> = List::new();
        let spans = layout.spans().iter().map(|span| {
            let before = match span.parent {
                Parent::Root(root) => past[root].log.len(),
                Parent::Span(parent) => distances[parent],
            };
            let checkpointed = span.keep && before + span.rows.len() > LONGEST_LOG;
            distances.push(if checkpointed {
                0
            } else {
                before + span.rows.len()
            });
            checkpointed
        });
        spans.collect()
    }

    /// The state of each kept span, from those spans' `checkpoints`. `log` saves a row's inputs.
    pub(crate) fn kept(
        layout: &RowLayout,
        past: &[Self],
        checkpoints: impl IntoIterator<Item = Option<C>>,
        mut log: impl FnMut(usize) -> L,
    ) -> List<Self> {
        let mut states: List<Option<Self>> = List::new();
        for (span, checkpoint) in layout.spans().iter().zip(checkpoints) {
            let above = match span.parent {
                Parent::Root(root) => Some(&past[root]),
                Parent::Span(parent) => states[parent].as_ref(),
            };
            states.push(if checkpoint.is_some() {
                Some(Self {
                    checkpoint,
                    log: Vec::new(),
                })
            } else {
                let above = above.filter(|above| above.log.len() + span.rows.len() <= LONGEST_LOG);
                above.cloned().map(|mut state| {
                    state.log.extend(span.rows.clone().map(&mut log));
                    state
                })
            });
        }
        layout
            .kept()
            .map(|(span, _)| states[span].take().expect("it is logged or checkpointed"))
            .collect()
    }
}
