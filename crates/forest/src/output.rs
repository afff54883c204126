//! The results of a forward pass, and the handles that find them.

use crate::reading::Reading;

/// Finds a reading in the [`Output`] of the forest that issued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadId(pub(crate) usize);

/// Finds a kept state in the [`Output`] of the forest that issued it.
#[derive(Debug, PartialEq, Eq)]
pub struct KeepId(pub(crate) usize);

/// The readings and the kept states of one forward pass.
#[derive(Debug)]
pub struct Output<S> {
    readings: Vec<Reading>,
    /// A state is `None` once it has been taken.
    states: Vec<Option<S>>,
}

impl<S> Output<S> {
    /// For models: results in the order of the [`Pass`](crate::pass::Pass)'s `reads` and `kept`.
    pub fn new(readings: Vec<Reading>, states: Vec<S>) -> Self {
        Self {
            readings,
            states: states.into_iter().map(Some).collect(),
        }
    }

    /// What was read.
    pub fn reading(&self, id: ReadId) -> &Reading {
        &self.readings[id.0]
    }

    /// Takes a kept state. States that are not taken are freed with the output.
    pub fn take_state(&mut self, id: KeepId) -> S {
        self.states[id.0]
            .take()
            .expect("a KeepId is used once, on its own forest's output")
    }

    /// For models that wrap another: converts each kept state.
    pub fn map_states<T>(self, mut convert: impl FnMut(S) -> T) -> Output<T> {
        let states = self.states.into_iter().map(|state| state.map(&mut convert));
        Output {
            readings: self.readings,
            states: states.collect(),
        }
    }
}
