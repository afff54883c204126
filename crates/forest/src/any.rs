//! Models and states whose types are erased, so that one engine can run any architecture.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::codec::{StateCodec, StateReader};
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
        let forest = forest
            .try_map_roots(AnyState::downcast)
            .ok_or_else(foreign_state)?;
        let output = self.0.forward_partial(forest)?;
        Ok(output.map_states(AnyState::new))
    }

    fn codec(&self) -> Option<&dyn StateCodec<AnyState>> {
        self.0.codec().map(|_| self as &dyn StateCodec<AnyState>)
    }
}

fn foreign_state() -> Error {
    Error::input("a state was given to another model than the one that made it")
}

impl<M: Model> ErasedModel<M> {
    fn typed_codec(&self) -> &dyn StateCodec<M::State> {
        self.0
            .codec()
            .expect("only a model that has a codec is handed out as one")
    }
}

impl<M: Model> StateCodec<AnyState> for ErasedModel<M> {
    fn key(&self) -> Result<String> {
        self.typed_codec().key()
    }

    fn runs_suffice(&self) -> bool {
        self.typed_codec().runs_suffice()
    }

    fn write_run(&self, state: &AnyState, positions: Range<usize>) -> Result<Vec<u8>> {
        let state = state.downcast_ref().ok_or_else(foreign_state)?;
        self.typed_codec().write_run(state, positions)
    }

    fn write_end(&self, state: &AnyState, from: usize) -> Result<Vec<u8>> {
        let state = state.downcast_ref().ok_or_else(foreign_state)?;
        self.typed_codec().write_end(state, from)
    }

    fn reader(&self) -> Box<dyn StateReader<AnyState> + '_> {
        Box::new(ErasedReader(self.typed_codec().reader()))
    }
}

struct ErasedReader<'a, S>(Box<dyn StateReader<S> + 'a>);

impl<S: State> StateReader<AnyState> for ErasedReader<'_, S> {
    fn read_run(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.read_run(bytes)
    }

    fn finish(self: Box<Self>, end: Option<&[u8]>) -> Result<AnyState> {
        self.0.finish(end).map(AnyState::new)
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
