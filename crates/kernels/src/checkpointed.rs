//! A recurrent state, stored as a checkpoint and a log of the inputs of the few steps since.
//!
//! States that are a few tokens apart share their checkpoint. That makes it cheap to keep a state
//! after every draft token, as verification must.

use crate::layout::{List, Parent, RowLayout};
use crate::state_part::StatePart;

/// Replaying more steps than this costs more than writing a checkpoint.
const MAX_LOGGED_STEPS: usize = 6;

/// The state that results from replaying `log` on `checkpoint`.
#[derive(Clone, Debug)]
pub struct Checkpointed<C, L> {
    /// `None` stands for a state of zeros.
    pub(crate) checkpoint: Option<C>,
    pub(crate) log: Vec<L>,
}

impl<C, L> Default for Checkpointed<C, L> {
    fn default() -> Self {
        Self {
            checkpoint: None,
            log: Vec::new(),
        }
    }
}

impl<C: StatePart, L: StatePart> StatePart for Checkpointed<C, L> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.allocations(visit);
        }
        for step in &self.log {
            step.allocations(visit);
        }
    }
}

impl<C: Clone, L: Clone> Checkpointed<C, L> {
    /// For each span, whether it gets a new checkpoint. A kept span does if its log would be too long.
    pub(crate) fn checkpointed_spans(layout: &RowLayout, past: &[Self]) -> List<bool> {
        let mut is_checkpointed = List::with_capacity(layout.spans().len());
        let mut steps_since_checkpoint = List::<usize>::new();
        for span in layout.spans() {
            let steps_before = match span.parent {
                Parent::Root(root) => past[root].log.len(),
                Parent::Span(parent) => steps_since_checkpoint[parent],
            };
            let steps = steps_before + span.rows.len();
            let needs_checkpoint = span.keep && steps > MAX_LOGGED_STEPS;
            is_checkpointed.push(needs_checkpoint);
            steps_since_checkpoint.push(if needs_checkpoint { 0 } else { steps });
        }
        is_checkpointed
    }

    /// The state of each kept span. `checkpoints` has an item for every span, which is `Some` where
    /// [`checkpointed_spans`](Self::checkpointed_spans) said so. `log_row` copies a row's inputs.
    pub(crate) fn kept_states(
        layout: &RowLayout,
        past: &[Self],
        checkpoints: impl IntoIterator<Item = Option<C>>,
        mut log_row: impl FnMut(usize) -> L,
    ) -> List<Self> {
        let mut states: List<Option<Self>> = List::new();
        for (span, checkpoint) in layout.spans().iter().zip(checkpoints) {
            let parent = match span.parent {
                Parent::Root(root) => Some(&past[root]),
                Parent::Span(parent) => states[parent].as_ref(),
            };
            let state = if checkpoint.is_some() {
                Some(Self {
                    checkpoint,
                    log: Vec::new(),
                })
            } else if let Some(parent) = parent
                && parent.log.len() + span.rows.len() <= MAX_LOGGED_STEPS
            {
                let mut state = parent.clone();
                state.log.extend(span.rows.clone().map(&mut log_row));
                Some(state)
            } else {
                // The span is not kept, and any kept descendant has a checkpoint to start from.
                None
            };
            states.push(state);
        }
        layout
            .kept()
            .map(|(span, _)| states[span].take().expect("it is logged or checkpointed"))
            .collect()
    }
}
