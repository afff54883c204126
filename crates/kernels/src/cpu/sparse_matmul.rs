//! The matmuls of sparse attention: one query's heads with a chunk of keys or values that lie
//! anywhere in memory. Each sum has one order, whatever the size of the tile that computes it.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use std::marker::PhantomData;

use super::isa::{Floats, Isa, LANES, Line, Simd, Words, prefetch, with_simd};
use super::kv_rounding::rotate_like_keys;
use super::lanes::sum_lanes;
use super::matmul::float::{F16, F32, FloatFormat};
use super::slab::KvInteger;
use super::sparse_kv_cache::scale_of;
use crate::kv_blocks::ATTENTION_CHUNK;
use crate::kv_format::KvFormat;

/// A tile is a square of sums that stays in registers. This is its side with 32 registers.
const LARGE_TILE: usize = 4;
/// Its side with fewer registers.
const SMALL_TILE: usize = 2;

/// One head's number for each position of a chunk.
type ChunkScores = [f32; ATTENTION_CHUNK];

/// A query's heads, padded with zeros to whole vectors and whole tiles.
pub(super) struct QueryHeads {
    isa: Isa,
    lines: Vec<Line>,
    /// The vectors of one head.
    steps: usize,
    /// The format of the keys and values that it is multiplied with.
    kv_format: KvFormat,
}

/// Keys or values of integers, read without their scale.
struct Integers<T>(PhantomData<T>);

impl<T: KvInteger> FloatFormat for Integers<T> {
    type Step = [T; LANES];

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: Self::Step, _: usize, _: Words<S>) -> Floats<S> {
        let mut words = [0; LANES];
        for (word, integer) in words.iter_mut().zip(step) {
            *word = i32::from(integer.into()).cast_unsigned();
        }
        simd.words(words).to_float()
    }
}

/// The first `count` steps of an encoded key or value.
#[inline(always)]
fn steps_of<F: FloatFormat>(encoded: &[u8], count: usize) -> &[F::Step] {
    bytemuck::cast_slice(&encoded[..count * size_of::<F::Step>()])
}

/// Calls a method of [`QueryHeads`] that is generic over the vectors and over the format of the cache.
macro_rules! with_format {
    ($query:ident.$method:ident($($argument:expr),*)) => {
        with_simd!($query.isa, simd => match $query.kv_format {
            KvFormat::F32 => $query.$method::<_, F32>(simd, $($argument),*),
            KvFormat::F16 => $query.$method::<_, F16>(simd, $($argument),*),
            KvFormat::Int16 => $query.$method::<_, Integers<i16>>(simd, $($argument),*),
            KvFormat::Int8 => $query.$method::<_, Integers<i8>>(simd, $($argument),*),
        })
    };
}

impl QueryHeads {
    pub fn new(isa: Isa, heads: &[f32], head_size: usize, kv_format: KvFormat) -> Self {
        let steps = head_size.div_ceil(LANES);
        let padded_heads = (heads.len() / head_size).next_multiple_of(LARGE_TILE);
        let mut lines = vec![Line::default(); padded_heads * steps];
        for (head_lines, head) in lines.chunks_mut(steps).zip(heads.chunks_exact(head_size)) {
            let copy = &mut bytemuck::cast_slice_mut(head_lines)[..head_size];
            copy.copy_from_slice(head);
            rotate_like_keys(kv_format, copy);
        }
        Self {
            isa,
            lines,
            steps,
            kv_format,
        }
    }

    /// For each head, its dot product with each of `keys`. Meanwhile it prefetches `read_next`.
    pub fn dot_products(&self, keys: &[&[u8]], read_next: &[&[u8]]) -> Vec<ChunkScores> {
        let mut dots = vec![[0.0; ATTENTION_CHUNK]; self.lines.len() / self.steps];
        with_format!(self.fill_dot_products(keys, read_next, &mut dots));
        self.apply_scales(&mut dots, keys);
        dots
    }

    /// For each head, the sum of `values` by its `weights`. The weights take in the values' scales.
    pub fn weighted_sums(&self, weights: &mut [ChunkScores], values: &[&[u8]]) -> Vec<Line> {
        self.apply_scales(weights, values);
        let mut sums = vec![Line::default(); self.lines.len()];
        with_format!(self.fill_weighted_sums(weights, values, &mut sums));
        sums
    }

    /// Multiplies each head's number for each position by that position's scale, if it has one.
    fn apply_scales(&self, heads: &mut [ChunkScores], encoded: &[&[u8]]) {
        if !self.kv_format.is_integer() {
            return;
        }
        for (position, encoded) in encoded.iter().enumerate() {
            let scale = scale_of(encoded);
            for head in heads.iter_mut() {
                head[position] *= scale;
            }
        }
    }

    #[inline(always)]
    fn fill_dot_products<S: Simd, F: FloatFormat>(
        &self,
        simd: S,
        keys: &[&[u8]],
        read_next: &[&[u8]],
        dots: &mut [ChunkScores],
    ) {
        // As the condition is a constant, only one arm is compiled.
        if const { S::REGISTERS == 32 } {
            self.dot_product_tiles::<S, F, LARGE_TILE>(simd, keys, read_next, dots);
        } else {
            self.dot_product_tiles::<S, F, SMALL_TILE>(simd, keys, read_next, dots);
        }
    }

    #[inline(always)]
    fn fill_weighted_sums<S: Simd, F: FloatFormat>(
        &self,
        simd: S,
        weights: &[ChunkScores],
        values: &[&[u8]],
        sums: &mut [Line],
    ) {
        if const { S::REGISTERS == 32 } {
            self.weighted_sum_tiles::<S, F, LARGE_TILE>(simd, weights, values, sums);
        } else {
            self.weighted_sum_tiles::<S, F, SMALL_TILE>(simd, weights, values, sums);
        }
    }

    /// A tile is `SIDE` heads by `SIDE` keys.
    #[inline(always)]
    fn dot_product_tiles<S: Simd, F: FloatFormat, const SIDE: usize>(
        &self,
        simd: S,
        keys: &[&[u8]],
        read_next: &[&[u8]],
        dots: &mut [ChunkScores],
    ) {
        let steps = self.steps;
        let unused = simd.splat_word(0);
        let last_key = keys.len() - 1;
        for first_key in (0..keys.len()).step_by(SIDE) {
            // A tile that would pass the end repeats the last key.
            let tile_keys: [&[F::Step]; SIDE] = std::array::from_fn(|key| {
                steps_of::<F>(keys[last_key.min(first_key + key)], steps)
            });
            let tiles = self
                .lines
                .chunks_exact(SIDE * steps)
                .zip(dots.chunks_exact_mut(SIDE));
            for (tile, (head_lines, dots)) in tiles.enumerate() {
                let heads: [&[Line]; SIDE] =
                    std::array::from_fn(|head| &head_lines[head * steps..][..steps]);
                // The first tile prefetches the keys that are two tiles on. The others have their
                // keys in the cache already, and prefetch what is read next.
                let prefetched: [*const F::Step; SIDE] = std::array::from_fn(|key| {
                    let later_key = &keys[last_key.min(first_key + 2 * SIDE + key)];
                    let next = read_next.get(first_key + key).filter(|_| tile > 0);
                    next.unwrap_or(later_key).as_ptr().cast()
                });
                let mut sums = [[simd.splat(0.0); SIDE]; SIDE];
                for step in 0..steps {
                    let mut key_lanes = [simd.splat(0.0); SIDE];
                    for key in 0..SIDE {
                        prefetch(prefetched[key].wrapping_add(step).cast());
                        key_lanes[key] = F::widen(simd, tile_keys[key][step], 0, unused);
                    }
                    for head in 0..SIDE {
                        let query_lanes = simd.floats(heads[head][step].0);
                        for key in 0..SIDE {
                            sums[head][key] = query_lanes.mul_add(key_lanes[key], sums[head][key]);
                        }
                    }
                }
                for head in 0..SIDE {
                    for key in 0..SIDE {
                        dots[head][first_key + key] = sum_lanes(sums[head][key]);
                    }
                }
            }
        }
    }

    /// A tile is `SIDE` heads by `SIDE` vectors of a value's dimensions.
    #[inline(always)]
    fn weighted_sum_tiles<S: Simd, F: FloatFormat, const SIDE: usize>(
        &self,
        simd: S,
        weights: &[ChunkScores],
        values: &[&[u8]],
        output: &mut [Line],
    ) {
        let steps = self.steps;
        let unused = simd.splat_word(0);
        let (weight_tiles, _) = weights.as_chunks::<SIDE>();
        for first_step in (0..steps).step_by(SIDE) {
            // A tile that would pass the end repeats the last vector.
            let tile_steps: [usize; SIDE] =
                std::array::from_fn(|column| (first_step + column).min(steps - 1));
            for (weights, output) in weight_tiles.iter().zip(output.chunks_mut(SIDE * steps)) {
                let mut sums = [[simd.splat(0.0); SIDE]; SIDE];
                // The constant bound spares a check of the index into `weights`.
                for (position, value) in (0..ATTENTION_CHUNK).zip(values) {
                    let value = steps_of::<F>(value, steps);
                    let mut lanes = [simd.splat(0.0); SIDE];
                    for column in 0..SIDE {
                        lanes[column] = F::widen(simd, value[tile_steps[column]], 0, unused);
                    }
                    for head in 0..SIDE {
                        let weight = simd.splat(weights[head][position]);
                        for column in 0..SIDE {
                            sums[head][column] = weight.mul_add(lanes[column], sums[head][column]);
                        }
                    }
                }
                for head in 0..SIDE {
                    for column in 0..SIDE {
                        output[head * steps + tile_steps[column]].0 = sums[head][column].to_array();
                    }
                }
            }
        }
    }
}
