//! Drafts with a model's multi-token-prediction (MTP) head.

use std::collections::HashMap;

use furcate_core::{DraftModel, Error, ErrorKind, Result, Token};

use crate::drafter::{DraftRequest, Drafter};

/// Drafts with a model's own head, feeding each guess back for the next.
#[derive(Clone, Debug)]
pub struct HeadDrafter<M> {
    model: M,
    sees_history: bool,
}

/// The head's state after each node of one sequence's tree, by the node's path.
type HeadStates<M> = HashMap<Vec<Token>, <M as DraftModel>::Draft>;

impl<M: DraftModel + 'static> HeadDrafter<M> {
    /// Refuses a model without a head. To share the model, give it an `Arc`.
    pub fn new(model: M) -> Result<Self> {
        if !model.has_head() {
            let name = &model.info().name;
            let message = format!("{name} has no MTP head loaded; draft by lookup");
            return Err(Error::new(ErrorKind::Checkpoint, message));
        }
        Ok(Self {
            model,
            sees_history: true,
        })
    }

    /// Hides the head's history from it, to measure what that is worth.
    #[must_use]
    pub fn without_history(mut self) -> Self {
        self.sees_history = false;
        self
    }

    /// The head's state just before the last token of a node. A state that cannot be forked serves
    /// only the first child that asks, and the others get `None`.
    fn state_before(
        &self,
        request: &mut DraftRequest<'_, M::State>,
        node_index: usize,
    ) -> Result<Option<M::Draft>> {
        let node = &request.nodes[node_index];
        let Some((_, parent_path)) = node.path.split_last() else {
            let read = &request.tokens[..request.tokens.len() - 1];
            let start = self
                .model
                .start_draft(request.state, read, self.sees_history)?;
            return Ok(Some(start));
        };
        let states = request.round_memory.get_or_default::<HeadStates<M>>();
        let may_have_siblings = node.max_guesses > 1;
        if may_have_siblings
            && let Some(parent) = states.get(parent_path)
            && let Some(fork) = self.model.fork_draft(parent)
        {
            return Ok(Some(fork));
        }
        Ok(states.remove(parent_path))
    }
}

impl<M: DraftModel + 'static> Drafter<M::State> for HeadDrafter<M> {
    fn name(&self) -> &str {
        "mtp"
    }

    fn draft(&self, requests: &mut [DraftRequest<'_, M::State>]) -> Result<()> {
        let mut rows = Vec::new();
        let mut row_owners = Vec::new();
        for (request_index, request) in requests.iter_mut().enumerate() {
            for node_index in 0..request.nodes.len() {
                if let Some(state) = self.state_before(request, node_index)? {
                    let node = &request.nodes[node_index];
                    rows.push((state, node.last_token(), node.read()));
                    row_owners.push((request_index, node_index));
                }
            }
        }
        let results = self.model.draft(rows)?;
        for ((request_index, node_index), (state, reading)) in row_owners.into_iter().zip(results) {
            let request = &mut requests[request_index];
            let node = &mut request.nodes[node_index];
            node.guess_from(&reading);
            let states = request.round_memory.get_or_default::<HeadStates<M>>();
            states.insert(node.path.to_vec(), state);
        }
        Ok(())
    }

    /// The head's input at a node is its own hidden state from the node's parent.
    fn needs_parent_first(&self) -> bool {
        true
    }
}
