//! The part of a job that drafting reads and writes.

use furcate_core::{Decoding, State};

use crate::acceptance::Acceptance;
use crate::drafter::DraftMemory;
use crate::tree::Tree;

pub(crate) struct Sequence<S: State> {
    pub decoding: Decoding<S>,
    /// One entry for each drafter, from the sequence's first round on.
    pub drafters: Vec<DrafterState>,
    /// `None` until a round has drafted for the next pass.
    pub draft: Option<Draft>,
    /// Whether drafters must keep it out of their caches.
    pub is_private: bool,
}

/// What is kept about one drafter for one sequence.
pub(crate) struct DrafterState {
    pub acceptance: Acceptance,
    pub memory: DraftMemory,
    /// False if the drafter has failed, or its memory does not fit in this round.
    pub is_enabled: bool,
}

/// What was drafted for the next pass.
#[derive(Default)]
pub(crate) struct Draft {
    pub tree: Tree,
    /// The nodes that the pass verifies, each after its parent.
    pub to_verify: Vec<usize>,
    /// The rows of the whole pass, if this is the one job that times it.
    pub timed_rows: Option<usize>,
}

impl<S: State> Sequence<S> {
    pub fn new(decoding: Decoding<S>) -> Self {
        Self {
            decoding,
            drafters: Vec::new(),
            draft: None,
            is_private: false,
        }
    }

    pub fn is_in_prefill(&self) -> bool {
        self.decoding.state().is_none()
    }
}
