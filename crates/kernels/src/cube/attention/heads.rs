//! Applies the QK norm and RoPE to queries and keys, as the attention kernel reads them.

use cubecl::prelude::*;

use crate::cube::math::{Vec4, inverse_rms};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::LANES;

/// In place of an epsilon, this says that the model has no QK norm.
pub(super) const NO_NORM: f32 = -1.0;

/// What queries and keys have in common: each row's angles, and the epsilon of their norms.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Rope {
    cos: Array<f32>,
    sin: Array<f32>,
    /// In each head, column `i` rotates with column `i + pairs`.
    pairs: usize,
    norm_epsilon: f32,
}

/// Queries or keys. In the methods, `start` is the index of a head's first value.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Heads {
    x: Array<f32>,
    norm_weight: Array<f32>,
}

#[cube]
impl Heads {
    /// What the norm multiplies a head by. [`LANES`] threads share one head.
    pub fn norm_scale(
        &self,
        rope: &Rope,
        start: usize,
        reducer: &mut Reducer,
        #[comptime] head_size: usize,
    ) -> f32 {
        let mut lane_squares = 0.0f32;
        for column in range_stepped(UNIT_POS as usize % LANES, head_size, LANES) {
            let value = self.x[start + column];
            lane_squares = fma(value, value, lane_squares);
        }
        let head_squares = reducer.sum(lane_squares, LANES);
        inverse_rms(head_squares, head_size, f32::abs(rope.norm_epsilon))
    }

    fn normed(&self, rope: &Rope, start: usize, column: usize, norm_scale: f32) -> f32 {
        let mut value = self.x[start + column];
        if rope.norm_epsilon >= 0.0 {
            value = value * norm_scale * self.norm_weight[column];
        }
        value
    }

    /// One vector of a head, normed and then rotated by the angles of `row`. It has zeros past the
    /// head's end.
    pub fn rotated(
        &self,
        rope: &Rope,
        start: usize,
        row: usize,
        vector: usize,
        norm_scale: f32,
        #[comptime] head_size: usize,
    ) -> Vec4 {
        let pairs = rope.pairs;
        let mut result = Vec4::<f32>::new(0.0);
        #[unroll]
        for index in 0..4usize {
            let column = 4 * vector + index;
            if column < head_size {
                let mut value = self.normed(rope, start, column, norm_scale);
                if column < 2 * pairs {
                    let is_first_half = column < pairs;
                    let partner_column = select(is_first_half, column + pairs, column - pairs);
                    let partner = self.normed(rope, start, partner_column, norm_scale);
                    let angle = row * pairs + usize::min(column, partner_column);
                    let signed_partner = select(is_first_half, -partner, partner);
                    value = fma(signed_partner, rope.sin[angle], value * rope.cos[angle]);
                }
                result[index] = value;
            }
        }
        result
    }
}
