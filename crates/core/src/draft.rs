use std::sync::Arc;

use crate::{Model, Read, Reading, Result, Token};

/// A model with a small head that guesses what the model itself will say.
///
/// [`Model::forward`] keeps the head's history in every state, so a cached state can draft at once.
pub trait DraftModel: Model {
    /// What the head remembers of a sequence and of its own guesses.
    type Draft;

    /// Whether the head is loaded. Without it, the other methods fail.
    fn has_head(&self) -> bool;

    /// Starts from a state that has read `tokens`. Without `history`, the head sees only the
    /// state's last hidden row, which shows what the history is worth.
    fn start_draft(
        &self,
        state: &Self::State,
        tokens: &[Token],
        history: bool,
    ) -> Result<Self::Draft>;

    /// A copy of a draft, so that a head can guess along several branches. With `None`, as by
    /// default, it guesses along one.
    fn fork_draft(&self, _draft: &Self::Draft) -> Option<Self::Draft> {
        None
    }

    /// Gives each draft its next token, and reads the head's prediction of the one after.
    fn draft(&self, steps: Vec<(Self::Draft, Token, Read)>) -> Result<Vec<(Self::Draft, Reading)>>;
}

impl<M: DraftModel + ?Sized> DraftModel for Arc<M> {
    type Draft = M::Draft;

    fn has_head(&self) -> bool {
        (**self).has_head()
    }

    fn start_draft(&self, state: &M::State, tokens: &[Token], history: bool) -> Result<M::Draft> {
        (**self).start_draft(state, tokens, history)
    }

    fn fork_draft(&self, draft: &M::Draft) -> Option<M::Draft> {
        (**self).fork_draft(draft)
    }

    fn draft(&self, steps: Vec<(M::Draft, Token, Read)>) -> Result<Vec<(M::Draft, Reading)>> {
        (**self).draft(steps)
    }
}
