//! Cuts a state into the parts that are stored: runs of positions, and then its end.

use furcate_core::{RUN_ALIGNMENT, Result, State, StateCodec};

/// The positions in a run. Changing this changes the version of both formats.
pub(crate) const RUN_TOKENS: usize = 2 * RUN_ALIGNMENT;

/// The whole runs in a state of `len` tokens. The end is the part with this index.
pub(crate) fn run_count(len: usize) -> usize {
    len / RUN_TOKENS
}

pub(crate) fn write_part<S: State>(
    codec: &dyn StateCodec<S>,
    state: &S,
    index: usize,
) -> Result<Vec<u8>> {
    let start = index * RUN_TOKENS;
    if index < run_count(state.len()) {
        codec.write_run(state, start..start + RUN_TOKENS)
    } else {
        codec.write_end(state, start)
    }
}
