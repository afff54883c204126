//! Models and states whose types are erased, so that one engine can run any architecture.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::forest::Forest;
use crate::info::ModelInfo;
use crate::model::Model;
use crate::output::Output;
use crate::state::{Allocation, State};

/// A model of any type. [`erase`] makes one.
pub type AnyModel = dyn Model<State = AnyState>;

/// A state of any type.
pub struct AnyState(Box<dyn ErasedState>);

/// [`State`] in a form that can be a trait object.
trait ErasedState: Any + Send + Sync {
    fn len(&self) -> usize;
    fn prefix(&self, len: usize) -> Option<AnyState>;
    fn fork(&self) -> AnyState;
    fn allocations(&self, visit: &mut dyn FnMut(Allocation));
}

struct ErasedModel<M>(M);

/// Hides the type of `model`, and that of its states.
pub fn erase(model: impl Model + 'static) -> Arc<AnyModel> {
    Arc::new(ErasedModel(model))
}

impl AnyState {
    /// Hides the type of `state`.
    pub fn new(state: impl State) -> Self {
        Self(Box::new(state))
    }

    /// The state, if it is of the type `S`.
    pub fn downcast<S: State>(self) -> Option<S> {
        let state: Box<dyn Any> = self.0;
        let state: Box<S> = state.downcast().ok()?;
        Some(*state)
    }

    /// A reference to the state, if it is of the type `S`.
    pub fn downcast_ref<S: State>(&self) -> Option<&S> {
        let state: &dyn Any = &*self.0;
        state.downcast_ref()
    }
}

impl<M: Model> Model for ErasedModel<M> {
    type State = AnyState;

    fn info(&self) -> &ModelInfo {
        self.0.info()
    }

    fn empty_state(&self) -> AnyState {
        AnyState::new(self.0.empty_state())
    }

    fn forward(&self, forest: Forest<AnyState>) -> Result<Output<AnyState>> {
        self.forward_partial(forest)?.whole()
    }

    fn forward_partial(&self, forest: Forest<AnyState>) -> Result<Output<AnyState>> {
        let forest = forest.try_map_roots(AnyState::downcast).ok_or_else(|| {
            Error::input("a state was given to another model than the one that made it")
        })?;
        let output = self.0.forward_partial(forest)?;
        Ok(output.map_states(AnyState::new))
    }
}

impl<S: State> ErasedState for S {
    fn len(&self) -> usize {
        State::len(self)
    }

    fn prefix(&self, len: usize) -> Option<AnyState> {
        State::prefix(self, len).map(AnyState::new)
    }

    fn fork(&self) -> AnyState {
        AnyState::new(self.clone())
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        State::allocations(self, visit);
    }
}

impl Clone for AnyState {
    fn clone(&self) -> Self {
        self.0.fork()
    }
}

impl State for AnyState {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn prefix(&self, len: usize) -> Option<Self> {
        self.0.prefix(len)
    }

    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        self.0.allocations(visit);
    }
}

impl fmt::Debug for AnyState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyState")
            .field("len", &self.0.len())
            .finish_non_exhaustive()
    }
}

#[test]
fn an_erased_model_conforms() {
    let model = erase(crate::toy::ToyModel::default());
    crate::conformance::check(&model, 1).unwrap();
}
