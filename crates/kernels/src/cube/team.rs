//! What the units of one cube work out together. They exchange values within their subgroup where
//! they can, and through shared memory otherwise, in one order. Every unit must take part.

use cubecl::prelude::*;

/// The units of every cube.
pub(super) const UNITS: usize = 256;
/// How many units usually share one sum.
pub(super) const LANES: usize = 8;
/// The shared memory that a [`Team`] takes.
pub(super) const TEAM_BYTES: usize = 4 * UNITS;

#[derive(CubeType)]
pub(super) struct Team {
    board: SharedMemory<u32>,
    #[cube(comptime)]
    plane: usize,
}

#[cube]
impl Team {
    pub fn new(#[comptime] plane: usize) -> Team {
        Team {
            board: SharedMemory::<u32>::new(UNITS),
            plane,
        }
    }

    /// The word of the unit whose number differs from this one's in the bit `mask`.
    fn exchange(&mut self, word: u32, #[comptime] mask: usize) -> u32 {
        if comptime!(mask < self.plane) {
            plane_shuffle_xor(word, comptime!(mask as u32))
        } else {
            sync_cube();
            self.board[UNIT_POS as usize] = word;
            sync_cube();
            self.board[UNIT_POS as usize ^ mask]
        }
    }

    fn partner(&mut self, value: f32, #[comptime] mask: usize) -> f32 {
        f32::reinterpret(self.exchange(u32::reinterpret(value), mask))
    }

    /// The sum over each run of `lanes` units.
    pub fn sum(&mut self, value: f32, #[comptime] lanes: usize) -> f32 {
        let mut sum = value;
        #[unroll]
        for bit in 0..comptime!(lanes.ilog2() as usize) {
            sum += self.partner(sum, comptime!(1usize << bit));
        }
        sum
    }

    pub fn max(&mut self, value: f32, #[comptime] lanes: usize) -> f32 {
        let mut top = value;
        #[unroll]
        for bit in 0..comptime!(lanes.ilog2() as usize) {
            top = f32::max(top, self.partner(top, comptime!(1usize << bit)));
        }
        top
    }

    /// Sums `count` values over each run of [`LANES`] units, and deals the sums out: a unit's
    /// value `index` becomes the sum of the values `LANES * index + lane`.
    pub fn deal_sums(&mut self, values: &mut Array<f32>, #[comptime] count: usize) {
        #[unroll]
        for bit in 0..comptime!(LANES.ilog2() as usize) {
            let mask = comptime!(1usize << bit);
            let is_even = (UNIT_POS as usize & mask) == 0;
            // Unrolled barriers take long to compile.
            let shuffles = comptime!(mask < self.plane);
            #[unroll(shuffles)]
            for index in 0..comptime!(count / 2 / mask) {
                let even = values[2 * index];
                let odd = values[2 * index + 1];
                let theirs = self.partner(select(is_even, odd, even), mask);
                values[index] = select(is_even, even, odd) + theirs;
            }
        }
    }

    /// The sum over the units after this one, and over all.
    pub fn sum_after(&mut self, value: u32) -> (u32, u32) {
        let mut after = 0u32;
        let mut all = value;
        #[unroll]
        for bit in 0..comptime!(UNITS.ilog2() as usize) {
            let mask = comptime!(1usize << bit);
            let theirs = self.exchange(all, mask);
            after += select((UNIT_POS as usize & mask) == 0, theirs, 0);
            all += theirs;
        }
        (after, all)
    }

    /// The index that goes with the cube's largest value. A tie goes to the lower one.
    pub fn winner(&mut self, value: f32, index: u32) -> u32 {
        let top = self.max(value, UNITS);
        let mut lowest = select(value == top, index, u32::MAX);
        #[unroll]
        for bit in 0..comptime!(UNITS.ilog2() as usize) {
            lowest = u32::min(lowest, self.exchange(lowest, comptime!(1usize << bit)));
        }
        lowest
    }
}
