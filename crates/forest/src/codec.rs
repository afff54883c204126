//! How a model's states become bytes, for a cache on disk.

use std::ops::Range;

use crate::error::Result;

/// A run of positions starts and ends at a multiple of this.
pub const RUN_ALIGNMENT: usize = 32;

/// Writes and reads a model's states. [`conformance::check`](crate::conformance::check) tests that
/// a state which was read back gives the same bits.
///
/// A state is written as *runs* of positions, and an *end*. A run depends only on the tokens up to
/// its last position, so sequences that start alike share their runs. The end has everything else,
/// such as a recurrent state. Neither may reveal any token but the state's own.
pub trait StateCodec<S>: Send + Sync {
    /// Names everything that changes a bit of a state, such as the weights and the precision. Bytes
    /// are only given to a codec with the key of the one that wrote them.
    fn key(&self) -> Result<String>;

    /// Whether runs alone make a state, like one that was [cut back](crate::State::prefix).
    fn runs_suffice(&self) -> bool;

    /// What `state` holds for `positions`.
    fn write_run(&self, state: &S, positions: Range<usize>) -> Result<Vec<u8>>;

    /// What it holds beside its runs up to the position `from`.
    fn write_end(&self, state: &S, from: usize) -> Result<Vec<u8>>;

    /// Starts to read a state.
    fn reader(&self) -> Box<dyn StateReader<S> + '_>;
}

/// Puts a state together from its runs, in order, and then its end.
pub trait StateReader<S> {
    /// Adds the next run.
    fn read_run(&mut self, bytes: &[u8]) -> Result<()>;

    /// The state. The end may be left out only if [runs suffice](StateCodec::runs_suffice).
    fn finish(self: Box<Self>, end: Option<&[u8]>) -> Result<S>;
}
