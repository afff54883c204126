//! The trait that every language model implements.

use std::sync::Arc;

use crate::codec::StateCodec;
use crate::error::Result;
use crate::forest::Forest;
use crate::info::ModelInfo;
use crate::output::Output;
use crate::state::State;

/// A language model that evaluates forests of token spans.
///
/// Every reading must depend on the tokens of its own path alone, to the last bit.
/// [`conformance::check`](crate::conformance::check) tests that.
pub trait Model: Send + Sync {
    /// What the model remembers of a sequence.
    type State: State;

    /// The model's limits and sizes.
    fn info(&self) -> &ModelInfo;

    /// The state before any token.
    fn empty_state(&self) -> Self::State;

    /// Runs one forward pass. Implementations start with [`Forest::flatten`].
    fn forward(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>>;

    /// As [`forward`](Self::forward), but a read whose logits are not finite may fail alone: see
    /// [`Output::check_reads`]. A scheduler calls this, so that the other jobs in the pass go on.
    fn forward_partial(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>> {
        self.forward(forest)
    }

    /// How its states are written and read. Without this, they cannot be kept on disk.
    fn codec(&self) -> Option<&dyn StateCodec<Self::State>> {
        None
    }
}

impl<M: Model + ?Sized> Model for Arc<M> {
    type State = M::State;

    fn info(&self) -> &ModelInfo {
        (**self).info()
    }

    fn empty_state(&self) -> Self::State {
        (**self).empty_state()
    }

    fn forward(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>> {
        (**self).forward(forest)
    }

    fn forward_partial(&self, forest: Forest<Self::State>) -> Result<Output<Self::State>> {
        (**self).forward_partial(forest)
    }

    fn codec(&self) -> Option<&dyn StateCodec<Self::State>> {
        (**self).codec()
    }
}
