//! Rounds one head's query, key or value to integers with a scale.
//!
//! Attention sums their products in 32 bits. The bounds here keep every sum from overflowing, so
//! the sums are exact, and no order or instruction set changes them.

use smallvec::{SmallVec, smallvec};

use super::isa::{LANES, Simd};
use super::lanes::{int16_scale, load, max_abs, round_to_int16};
use crate::hadamard::{self, MAX_GROUP, MIN_GROUP};
use crate::kv_format::KvFormat;

/// The largest L2 norms of a rounded key and query. By Cauchy-Schwarz their dot product fits in 32 bits,
/// with room for what rounding adds.
const MAX_KEY_NORM: f32 = 32_700.0;
const MAX_QUERY_NORM: f32 = 65_400.0;
/// Values have 15 bits, which leaves 17 for the sum of the weights that they are mixed by.
const MAX_INT16_VALUE: f32 = 16_383.0;
/// The largest such sum, with room for rounding each weight of a chunk up.
pub(super) const MAX_WEIGHT_SUM: f32 = 130_900.0;
const MAX_INT8: f32 = 127.0;
/// Large enough that a softmax weight times a scale is a normal number.
const MIN_SCALE: f32 = 1e-20;
/// The heads of published models fit on the stack.
const USUAL_HEAD_SIZE: usize = 256;

/// A rounded head, and the room to round it in.
pub(super) struct RoundedHead {
    format: KvFormat,
    /// A copy of the head, rotated if the format wants that.
    floats: SmallVec<[f32; USUAL_HEAD_SIZE]>,
    /// These are padded with zeros to whole vectors.
    pub integers: SmallVec<[i16; USUAL_HEAD_SIZE]>,
    /// What one step of the integers is worth.
    pub scale: f32,
}

impl RoundedHead {
    pub fn new(format: KvFormat, head_size: usize) -> Self {
        let integers = smallvec![0; head_size.next_multiple_of(LANES)];
        Self {
            format,
            floats: smallvec![0.0; head_size],
            integers,
            scale: 0.0,
        }
    }

    #[inline(always)]
    pub fn round_query<S: Simd>(&mut self, simd: S, query: &[f32]) {
        self.floats.copy_from_slice(query);
        rotate_like_keys(self.format, &mut self.floats);
        self.round(simd, int16_scale(simd, &self.floats, MAX_QUERY_NORM));
    }

    #[inline(always)]
    pub fn round_key<S: Simd>(&mut self, simd: S, key: &[f32]) {
        self.floats.copy_from_slice(key);
        rotate_like_keys(self.format, &mut self.floats);
        let scale = match self.format {
            KvFormat::Int8 => max_abs(simd, &self.floats) / MAX_INT8,
            _ => int16_scale(simd, &self.floats, MAX_KEY_NORM),
        };
        self.round(simd, scale);
    }

    #[inline(always)]
    pub fn round_value<S: Simd>(&mut self, simd: S, value: &[f32]) {
        self.floats.copy_from_slice(value);
        let max_integer = if self.format == KvFormat::Int8 {
            MAX_INT8
        } else {
            MAX_INT16_VALUE
        };
        self.round(simd, max_abs(simd, value) / max_integer);
    }

    #[inline(always)]
    fn round<S: Simd>(&mut self, simd: S, scale: f32) {
        // Unlike `max`, this keeps NaN, which carries a broken input through to the result.
        self.scale = scale.clamp(MIN_SCALE, f32::INFINITY);
        let inverse = self.scale.recip();
        let (vectors, _) = self.integers.as_chunks_mut::<LANES>();
        for (integers, values) in vectors.iter_mut().zip(self.floats.chunks(LANES)) {
            *integers = round_to_int16(simd, load(simd, values, 0.0), inverse);
        }
    }
}

/// Keys have a few dimensions that are far larger than the rest, which 8 bits cannot afford. So
/// for that format keys and queries are both rotated, which leaves their dot products as they are.
#[inline(always)]
pub(super) fn rotate_like_keys(format: KvFormat, head: &mut [f32]) {
    // A group is the largest power of two that divides the head.
    let group_len = MAX_GROUP.min(1 << head.len().trailing_zeros());
    if format == KvFormat::Int8 && group_len >= MIN_GROUP {
        for group in head.chunks_exact_mut(group_len) {
            hadamard::rotate(group);
        }
    }
}
