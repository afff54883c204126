//! The device's side of the paged KV cache: how a block lies in memory, and its reads and writes.
//!
//! A block has its keys and then its values: by head, then by vector of four columns, and then by
//! position. So threads that have neighbouring positions load neighbouring vectors.

use cubecl::prelude::*;

use super::heads::{Heads, Rope};
use super::tasks::Work;
use crate::cube::math::{Vec4, read_usize};
use crate::cube::pool::IN_POOL;
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::{LANES, WORKGROUP_SIZE};
use crate::kv_blocks::KV_BLOCK;

/// How many KV heads, of any rows, one workgroup writes.
pub(super) const HEADS_PER_WORKGROUP: usize = WORKGROUP_SIZE / LANES;

const F16_MAX: f32 = 65504.0;

/// The index of a head's first vector at `location`. Its later vectors follow at a stride of
/// [`KV_BLOCK`]. The value heads are numbered after the key heads, from `kv_heads` on.
#[cube]
pub(super) fn head_address(
    location: usize,
    head: usize,
    kv_heads: usize,
    #[comptime] head_vectors: usize,
) -> usize {
    let block = location % IN_POOL / KV_BLOCK;
    (block * 2 * kv_heads + head) * head_vectors * KV_BLOCK + location % KV_BLOCK
}

/// Reads one vector from the buffer that has `location`. An earlier launch must have written it.
#[cube]
pub(super) fn read_stored<E: Float>(
    pool: &Array<Vec4<E>>,
    transient: &Array<Vec4<E>>,
    location: usize,
    address: usize,
) -> Vec4<E> {
    if location < IN_POOL {
        transient.read_unchecked(address)
    } else {
        pool.read_unchecked(address)
    }
}

/// The same in f32.
#[cube]
pub(super) fn read_kv<E: Float>(
    pool: &Array<Vec4<E>>,
    transient: &Array<Vec4<E>>,
    location: usize,
    address: usize,
) -> Vec4 {
    Vec4::<f32>::cast_from(read_stored::<E>(pool, transient, location, address))
}

/// Converts to the cache's type. For f16 it saturates, as the CPU's `to_half` does.
#[cube]
pub(super) fn to_cache_type<E: Float>(values: Vec4) -> Vec4<E> {
    let mut clamped = values;
    let element_bytes = E::type_size();
    if comptime!(element_bytes == size_of::<half::f16>()) {
        #[unroll]
        for index in 0..4usize {
            let value = values[index];
            let not_too_low = select(value < -F16_MAX, -F16_MAX, value);
            clamped[index] = select(value > F16_MAX, F16_MAX, not_too_low);
        }
    }
    Vec4::<E>::cast_from(clamped)
}

/// Does one workgroup's part of the writes. [`LANES`] threads write one KV head of one location,
/// from a row of the pass or from another location in the pool.
#[cube]
pub(super) fn write_kv<E: Float>(
    keys: &Heads,
    values: &Array<f32>,
    rope: &Rope,
    work: &Work,
    pool: &mut Array<Vec4<E>>,
    transient: &mut Array<Vec4<E>>,
    reducer: &mut Reducer,
    #[comptime] head_size: usize,
) {
    let kv_heads = work.kv_heads;
    let write_count = work.write_count;
    let head_vectors = comptime!(head_size.div_ceil(4));
    let item = CUBE_POS * HEADS_PER_WORKGROUP + UNIT_POS as usize / LANES;
    let kv_head = usize::min(item / write_count, kv_heads - 1);
    let entry = work.first_write + 2 * (item % write_count);
    let source = read_usize(&work.table, entry);
    let target = read_usize(&work.table, entry + 1);
    // Every thread takes part in the norm's reduction, so a copy computes row 0's and ignores it.
    let start = (select(source < IN_POOL, source, 0) * kv_heads + kv_head) * head_size;
    let norm_scale = keys.norm_scale(rope, start, reducer, head_size);
    if item < write_count * kv_heads {
        for vector in range_stepped(UNIT_POS as usize % LANES, head_vectors, LANES) {
            // Half 0 of a block has the keys, and half 1 the values.
            #[unroll]
            for half in 0..2usize {
                let head = half * kv_heads + kv_head;
                let mut data = Vec4::<f32>::new(0.0);
                if source >= IN_POOL {
                    let source_head = head_address(source, head, kv_heads, head_vectors);
                    data = Vec4::<f32>::cast_from(pool[source_head + vector * KV_BLOCK]);
                } else if comptime!(half == 0) {
                    data = keys.rotated(rope, start, source, vector, norm_scale, head_size);
                } else {
                    #[unroll]
                    for index in 0..4usize {
                        if 4 * vector + index < head_size {
                            data[index] = values[start + 4 * vector + index];
                        }
                    }
                }
                let stored = to_cache_type::<E>(data);
                let address =
                    head_address(target, head, kv_heads, head_vectors) + vector * KV_BLOCK;
                if target < IN_POOL {
                    transient[address] = stored;
                } else {
                    pool[address] = stored;
                }
            }
        }
    }
}
