//! What the units of one cube work out together. Each unit gets the same result, in a fixed order
//! that no device's subgroups affect.

use cubecl::prelude::*;

pub(super) const LOWEST: f32 = -3.0e38;

#[cube]
pub(super) fn at(table: &Array<u32>, index: usize) -> usize {
    table[index] as usize
}

#[cube]
pub(super) fn total(value: f32, shared: &mut SharedMemory<f32>) -> f32 {
    sync_cube();
    shared[UNIT_POS as usize] = value;
    sync_cube();
    let mut sum = 0.0f32;
    for unit in 0..CUBE_DIM as usize {
        sum += shared[unit];
    }
    sum
}

/// The index that goes with the largest value. A tie goes to the lower one.
#[cube]
pub(super) fn winner(
    value: f32,
    index: usize,
    values: &mut SharedMemory<f32>,
    indices: &mut SharedMemory<u32>,
) -> usize {
    sync_cube();
    values[UNIT_POS as usize] = value;
    indices[UNIT_POS as usize] = index as u32;
    sync_cube();
    let mut best = values[0];
    let mut place = indices[0];
    for unit in 1..CUBE_DIM as usize {
        if values[unit] > best || (values[unit] == best && indices[unit] < place) {
            best = values[unit];
            place = indices[unit];
        }
    }
    place as usize
}

#[cube]
pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + f32::exp(select(x < -80.0, 80.0, -x)))
}
