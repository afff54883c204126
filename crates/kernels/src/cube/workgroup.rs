//! How threads are grouped, in every kernel.

/// The threads of a workgroup.
pub(super) const WORKGROUP_SIZE: usize = 256;

/// How many neighbouring threads usually share one dot product. Each of them is a lane.
pub(super) const LANES: usize = 8;

/// How many neighbouring threads share the sum of one row's squares in a norm.
pub(super) const NORM_LANES: usize = 32;

/// How many rows one workgroup normalises.
pub(super) const NORM_ROWS: usize = WORKGROUP_SIZE / NORM_LANES;

/// How many workgroups hold `threads` threads.
pub(super) fn workgroups_for(threads: usize) -> usize {
    threads.div_ceil(WORKGROUP_SIZE)
}
