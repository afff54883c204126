//! Reductions across the threads of a workgroup.
//!
//! Each is a butterfly: in step `n`, a thread combines its value with that of the thread whose
//! index differs in bit `n`. Values travel by subgroup shuffles where they can, and through shared
//! memory otherwise. The order is the same either way, so the subgroup size changes no result.
//!
//! A reduction can contain barriers, so every thread of the workgroup must take part.

use cubecl::prelude::*;

use super::workgroup::{LANES, WORKGROUP_SIZE};

/// The shared memory that a [`Reducer`] takes.
pub(super) const REDUCER_BYTES: usize = size_of::<u32>() * WORKGROUP_SIZE;

#[derive(CubeType)]
pub(super) struct Reducer {
    /// One word for each thread, for exchanges between subgroups.
    shared: SharedMemory<u32>,
    #[cube(comptime)]
    subgroup_size: usize,
}

#[cube]
impl Reducer {
    pub fn new(#[comptime] subgroup_size: usize) -> Reducer {
        Reducer {
            shared: SharedMemory::<u32>::new(WORKGROUP_SIZE),
            subgroup_size,
        }
    }

    /// Swaps `word` with the thread whose index differs from this one's in the bit `mask`.
    fn exchange(&mut self, word: u32, #[comptime] mask: usize) -> u32 {
        if comptime!(mask < self.subgroup_size) {
            plane_shuffle_xor(word, comptime!(mask as u32))
        } else {
            sync_cube();
            self.shared[UNIT_POS as usize] = word;
            sync_cube();
            self.shared[UNIT_POS as usize ^ mask]
        }
    }

    fn exchange_f32(&mut self, value: f32, #[comptime] mask: usize) -> f32 {
        f32::reinterpret(self.exchange(u32::reinterpret(value), mask))
    }

    /// The sum over each run of `lanes` threads.
    pub fn sum(&mut self, value: f32, #[comptime] lanes: usize) -> f32 {
        let mut sum = value;
        #[unroll]
        for bit in 0..comptime!(lanes.ilog2() as usize) {
            sum += self.exchange_f32(sum, comptime!(1usize << bit));
        }
        sum
    }

    /// The maximum over each run of `lanes` threads.
    pub fn max(&mut self, value: f32, #[comptime] lanes: usize) -> f32 {
        let mut maximum = value;
        #[unroll]
        for bit in 0..comptime!(lanes.ilog2() as usize) {
            maximum = f32::max(
                maximum,
                self.exchange_f32(maximum, comptime!(1usize << bit)),
            );
        }
        maximum
    }

    /// Sums each of `count` values over each run of [`LANES`] threads, and leaves every lane with
    /// a share of the sums: its `values[index]` becomes the sum of `values[LANES * index + lane]`.
    pub fn reduce_scatter(&mut self, values: &mut Array<f32>, #[comptime] count: usize) {
        #[unroll]
        for bit in 0..comptime!(LANES.ilog2() as usize) {
            let mask = comptime!(1usize << bit);
            let keeps_even = (UNIT_POS as usize & mask) == 0;
            // Unrolled barriers take long to compile, so only the shuffles are unrolled.
            let uses_shuffles = comptime!(mask < self.subgroup_size);
            #[unroll(uses_shuffles)]
            for index in 0..comptime!(count / 2 / mask) {
                let even = values[2 * index];
                let odd = values[2 * index + 1];
                let received = self.exchange_f32(select(keeps_even, odd, even), mask);
                values[index] = select(keeps_even, even, odd) + received;
            }
        }
    }

    /// Returns the sum over the threads after this one, and the sum over the whole workgroup.
    pub fn suffix_sum(&mut self, value: u32) -> (u32, u32) {
        let mut after = 0u32;
        let mut total = value;
        #[unroll]
        for bit in 0..comptime!(WORKGROUP_SIZE.ilog2() as usize) {
            let mask = comptime!(1usize << bit);
            let received = self.exchange(total, mask);
            after += select((UNIT_POS as usize & mask) == 0, received, 0);
            total += received;
        }
        (after, total)
    }

    /// The `index` that goes with the workgroup's largest `value`. A tie goes to the lower index.
    pub fn argmax(&mut self, value: f32, index: u32) -> u32 {
        let maximum = self.max(value, WORKGROUP_SIZE);
        let mut lowest = select(value == maximum, index, u32::MAX);
        #[unroll]
        for bit in 0..comptime!(WORKGROUP_SIZE.ilog2() as usize) {
            lowest = u32::min(lowest, self.exchange(lowest, comptime!(1usize << bit)));
        }
        lowest
    }
}
