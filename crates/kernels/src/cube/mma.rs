//! NVIDIA's `mma.sync.m16n8k16`: a warp multiplies A (16 by 16) by B (16 by 8), and adds the result
//! to its sums (16 by 8).
//!
//! Unlike a cooperative matrix, it says which thread holds which value. So operands can be made in
//! registers, and need not pass through shared memory. A warp has eight *quads* of four *members*.
//! A word holds two 16-bit values, of neighbouring `k`. Member `m` of quad `q` holds:
//!
//! | Operand | Its four or two registers |
//! |---|---|
//! | A | row `q`, row `q + 8`, both at `k = 2m`; then the same rows at `k = 2m + 8` |
//! | B | column `q` at `k = 2m`; then at `k = 2m + 8` |
//! | Sums | row `q` at columns `2m` and `2m + 1`; then row `q + 8` at those columns |
//!
//! Which input stands at which `k` is free, if A and B agree. The kernels use that to give each
//! thread inputs that are neighbours in memory.

use cubecl::cmma::MmaDefinition;
use cubecl::prelude::*;

use super::math::{Vec2, Vec4};

pub(super) const WARP_SIZE: usize = 32;
pub(super) const QUAD_SIZE: usize = 4;
pub(super) const QUADS: usize = WARP_SIZE / QUAD_SIZE;

pub(super) const MMA_M: usize = 16;
pub(super) const MMA_N: usize = 8;
pub(super) const MMA_K: usize = 16;

/// The index of this thread's warp in its workgroup.
#[cube]
pub(super) fn warp() -> usize {
    UNIT_POS as usize / WARP_SIZE
}

/// The index of this thread in its warp.
#[cube]
pub(super) fn lane() -> usize {
    UNIT_POS as usize % WARP_SIZE
}

/// The index of this thread's quad in its warp.
#[cube]
pub(super) fn quad() -> usize {
    lane() / QUAD_SIZE
}

/// The index of this thread in its quad.
#[cube]
pub(super) fn member() -> usize {
    UNIT_POS as usize % QUAD_SIZE
}

/// Rounds two values to the 16-bit type `E`, and packs them into a word.
#[cube]
pub(super) fn pack<E: Float>(first: f32, second: f32) -> u32 {
    let mut pair = Vec2::<E>::empty();
    pair[0] = E::cast_from(first);
    pair[1] = E::cast_from(second);
    u32::reinterpret(pair)
}

#[cube]
pub(super) fn pair_of(first: u32, second: u32) -> Vec2<u32> {
    let mut pair = Vec2::<u32>::empty();
    pair[0] = first;
    pair[1] = second;
    pair
}

/// A thread's part of A, from its two words of row `q` and its two of row `q + 8`.
///
/// The instruction needs these in four neighbouring registers. If they were loaded in another
/// order, the compiler moves them anew for every instruction. So A is stored in this order.
#[cube]
pub(super) fn a_fragment(upper: Vec2<u32>, lower: Vec2<u32>) -> Vec4<u32> {
    let mut a = Vec4::<u32>::empty();
    a[0] = upper[0];
    a[1] = lower[0];
    a[2] = upper[1];
    a[3] = lower[1];
    a
}

/// The first or the second half of four words.
#[cube]
pub(super) fn half_of(words: Vec4<u32>, #[comptime] half: usize) -> Vec2<u32> {
    pair_of(words[comptime!(2 * half)], words[comptime!(2 * half + 1)])
}

/// One instruction. Every thread of the warp must take part.
#[cube]
pub(super) fn multiply_add<E: Float>(a: Vec4<u32>, b: Vec2<u32>, sums: Vec4) -> Vec4 {
    let mut a_registers = Array::<Vec2<E>>::new(4usize);
    let mut b_registers = Array::<Vec2<E>>::new(2usize);
    let mut sum_registers = Array::<Vec2<f32>>::new(2usize);
    #[unroll]
    for half in 0..2usize {
        a_registers[comptime!(2 * half)] = Vec2::<E>::reinterpret(a[comptime!(2 * half)]);
        a_registers[comptime!(2 * half + 1)] = Vec2::<E>::reinterpret(a[comptime!(2 * half + 1)]);
        b_registers[half] = Vec2::<E>::reinterpret(b[half]);
        let mut pair = Vec2::<f32>::empty();
        pair[0] = sums[comptime!(2 * half)];
        pair[1] = sums[comptime!(2 * half + 1)];
        sum_registers[half] = pair;
    }
    let instruction = MmaDefinition::<E, E, f32>::new(MMA_M, MMA_N, MMA_K);
    let results = instruction.execute(&a_registers, &b_registers, &sum_registers);
    let mut new_sums = Vec4::<f32>::empty();
    #[unroll]
    for half in 0..2usize {
        let pair = results[half];
        new_sums[comptime!(2 * half)] = pair[0];
        new_sums[comptime!(2 * half + 1)] = pair[1];
    }
    new_sums
}

/// `count` sums of zero.
#[cube]
pub(super) fn zero_sums(#[comptime] count: usize) -> Array<Vec4<f32>> {
    let mut sums = Array::<Vec4<f32>>::new(count);
    #[unroll]
    for index in 0..count {
        sums[index] = Vec4::<f32>::new(0.0);
    }
    sums
}
