//! What a model with a draft head offers to speculative decoding.

use std::sync::Arc;

use crate::error::Result;
use crate::model::Model;
use crate::read::Read;
use crate::reading::Reading;
use crate::token::Token;

/// A model with a small draft head, such as an MTP head, that predicts the model's next tokens.
///
/// [`Model::forward`] keeps the head's KV cache in every state, so a cached state can draft at once.
pub trait DraftModel: Model {
    /// What the head remembers of a sequence and of the tokens that it has drafted.
    type Draft;

    /// Whether the head is loaded. Without it, the other methods fail.
    fn has_head(&self) -> bool;

    /// Starts from a state that has read `tokens`. Without `history`, the head sees only the
    /// state's last hidden row and not its KV cache, which is for measuring what that cache adds.
    fn start_draft(
        &self,
        state: &Self::State,
        tokens: &[Token],
        history: bool,
    ) -> Result<Self::Draft>;

    /// A copy of a draft, so that the head can draft a tree. With `None`, the default, it drafts a
    /// single chain.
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
