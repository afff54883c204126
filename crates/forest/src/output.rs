//! The results of a forward pass, and the handles that find them.

use std::ops::Range;

use crate::error::Result;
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
    /// Only a partial pass has any that failed.
    readings: Vec<Result<Reading>>,
    /// A state is `None` once it has been taken.
    states: Vec<Option<S>>,
}

impl<S> Output<S> {
    /// For models: results in the order of the [`Pass`](crate::pass::Pass)'s `reads` and `kept`.
    pub fn new(readings: Vec<Reading>, states: Vec<S>) -> Self {
        Self::partial(readings.into_iter().map(Ok).collect(), states)
    }

    /// The same for [`forward_partial`](crate::Model::forward_partial), where a read may have failed.
    pub fn partial(readings: Vec<Result<Reading>>, states: Vec<S>) -> Self {
        Self {
            readings,
            states: states.into_iter().map(Some).collect(),
        }
    }

    /// Gives the first error among these reads, which are numbered as the forest got them.
    pub fn check_reads(&self, reads: Range<usize>) -> Result<()> {
        let mut readings = self.readings.iter().take(reads.end).skip(reads.start);
        match readings.find_map(|reading| reading.as_ref().err()) {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Itself, unless any read has failed.
    pub fn whole(self) -> Result<Self> {
        self.check_reads(0..self.readings.len())?;
        Ok(self)
    }

    /// What was read. In the output of a partial pass, [check](Self::check_reads) the read first.
    pub fn reading(&self, id: ReadId) -> &Reading {
        let reading = self.readings[id.0].as_ref();
        reading.expect("the reads of a partial pass are checked first")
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
