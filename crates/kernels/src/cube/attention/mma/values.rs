//! From a chunk's weights to the tile's outputs. Each warp has 32 columns of the head, for some of
//! the rows. A thread has eight neighbouring columns, of rows that are eight apart.

use cubecl::prelude::*;
use half::f16;

use super::scores::Chunk;
use super::tile::{
    MmaAttentionTile, SLICE_FRAGMENTS, SLICE_POSITIONS, THREAD_COLUMNS, WARP_COLUMNS,
};
use crate::cube::attention::kv_storage::{head_address, read_stored};
use crate::cube::attention::rows::{TileRows, merge, rescaling};
use crate::cube::math::{LOWEST, Vec2, Vec4};
use crate::cube::mma::{MMA_M, MMA_N, QUADS, member, multiply_add, pair_of, quad, warp, zero_sums};
use crate::kv_blocks::KV_BLOCK;

/// A thread loads two neighbouring positions of each fragment of a slice.
const THREAD_POSITIONS: usize = 2 * SLICE_FRAGMENTS;

/// The first row of this warp. In a short tile it can be past the end.
#[cube]
pub(super) fn warp_first_row(#[comptime] tile: MmaAttentionTile) -> usize {
    warp() / comptime!(tile.warps_across()) * comptime!(tile.warp_row_fragments() * MMA_M)
}

#[cube]
pub(super) fn thread_row(step: usize, #[comptime] tile: MmaAttentionTile) -> usize {
    warp_first_row(tile) + step * QUADS + quad()
}

#[cube]
pub(super) fn thread_first_column(#[comptime] tile: MmaAttentionTile) -> usize {
    warp() % comptime!(tile.warps_across()) * WARP_COLUMNS + member() * THREAD_COLUMNS
}

/// One column of the vectors of two positions, in one word.
#[cube]
fn column_of(first: Vec2<u32>, second: Vec2<u32>, #[comptime] column: usize) -> u32 {
    let first_word = first[comptime!(column / 2)];
    let second_word = second[comptime!(column / 2)];
    if comptime!(column.is_multiple_of(2)) {
        (first_word & 0xffff) | (second_word << 16)
    } else {
        (first_word >> 16) | (second_word & 0xffff_0000u32)
    }
}

/// Sums the weighted values of the chunk's first `len` positions. There is a fragment for each
/// sixteen rows and, within those, for each column of a quad's vector.
#[cube]
pub(super) fn sum_values(
    pool: &Array<Vec4<f16>>,
    transient: &Array<Vec4<f16>>,
    kv_head: usize,
    kv_heads: usize,
    chunk: &Chunk,
    len: usize,
    #[comptime] tile: MmaAttentionTile,
) -> Array<Vec4<f32>> {
    let head_vectors = comptime!(tile.head_vectors());
    let loads = comptime!(tile.slices_in_flight());
    let mut sums = zero_sums(comptime!(4 * tile.warp_row_fragments()));
    // Columns past the head's end are never written, so any vector will do for them.
    let own_vector = warp() % comptime!(tile.warps_across()) * QUADS + quad();
    let vector_offset = usize::min(own_vector, head_vectors - 1) * KV_BLOCK;
    let slices = select(
        warp_first_row(tile) < tile.height,
        len.div_ceil(SLICE_POSITIONS),
        0,
    );
    for first_slice in range_stepped(0usize, slices, loads) {
        let first_position = first_slice * SLICE_POSITIONS + 2 * member();
        let mut values = Array::<Vec2<u32>>::new(comptime!(loads * THREAD_POSITIONS));
        #[unroll]
        for index in 0..comptime!(loads * THREAD_POSITIONS) {
            let position = first_position + comptime!(index / 2 * MMA_N + index % 2);
            let location = chunk.locations[position] as usize;
            let head = head_address(location, kv_heads + kv_head, kv_heads, head_vectors);
            let value = read_stored::<f16>(pool, transient, location, head + vector_offset);
            values[index] = Vec2::<u32>::reinterpret(value);
        }
        // One instruction takes half of a slice, of which a thread has four positions.
        #[unroll]
        for step in 0..comptime!(2 * loads) {
            let mut operands = Array::<Vec2<u32>>::new(4usize);
            #[unroll]
            for column in 0..4usize {
                operands[column] = pair_of(
                    column_of(
                        values[comptime!(4 * step)],
                        values[comptime!(4 * step + 1)],
                        column,
                    ),
                    column_of(
                        values[comptime!(4 * step + 2)],
                        values[comptime!(4 * step + 3)],
                        column,
                    ),
                );
            }
            #[unroll]
            for rows in 0..comptime!(tile.warp_row_fragments()) {
                let fragment = warp_first_row(tile) / MMA_M + rows;
                let weights = chunk.weights[chunk.weights_index(2 * first_slice + step, fragment)];
                #[unroll]
                for column in 0..4usize {
                    let index = comptime!(4 * rows + column);
                    sums[index] = multiply_add::<f16>(weights, operands[column], sums[index]);
                }
            }
        }
    }
    sums
}

/// Merges a chunk's sums into this thread's outputs, which are by row and then by column.
#[cube]
pub(super) fn merge_sums(
    sums: &Array<Vec4<f32>>,
    rows: &TileRows,
    outputs: &mut Array<f32>,
    #[comptime] tile: MmaAttentionTile,
) {
    if warp_first_row(tile) < tile.height {
        #[unroll]
        for step in 0..comptime!(tile.thread_rows()) {
            let row = thread_row(step, tile);
            #[unroll]
            for column in 0..THREAD_COLUMNS {
                let fragment = sums[comptime!(step / 2 * 4 + column % 4)];
                let sum = fragment[comptime!(step % 2 * 2 + column / 4)];
                let index = comptime!(step * THREAD_COLUMNS + column);
                outputs[index] = rows.merge_value(row, outputs[index], sum);
            }
        }
    }
}

/// Returns this thread's outputs after the first `chunks` chunks, and starts `rows` likewise. Those
/// chunks' partial results lie `chunk_stride` words apart.
#[cube]
pub(super) fn merge_partials(
    chunks: usize,
    chunk_stride: usize,
    partials: &Array<f32>,
    rows: &mut TileRows,
    #[comptime] tile: MmaAttentionTile,
) -> Array<f32> {
    let output_count = comptime!(tile.thread_rows() * THREAD_COLUMNS);
    let mut outputs = Array::<f32>::new(output_count);
    #[unroll]
    for index in 0..output_count {
        outputs[index] = 0.0;
    }
    let first_column = thread_first_column(tile);
    if warp_first_row(tile) < tile.height && first_column < tile.head_size {
        #[unroll]
        for step in 0..comptime!(tile.thread_rows()) {
            let row = thread_row(step, tile);
            let mut maximum = f32::new(LOWEST);
            let mut total = 0.0f32;
            for chunk in 0..chunks {
                let start = rows.partial_start(row, chunk * chunk_stride);
                let chunk_maximum = partials[start + tile.head_size];
                let new_maximum = f32::max(maximum, chunk_maximum);
                let old_scale = rescaling(maximum, new_maximum);
                let new_scale = rescaling(chunk_maximum, new_maximum);
                total = merge(
                    total,
                    old_scale,
                    partials[start + tile.head_size + 1],
                    new_scale,
                );
                maximum = new_maximum;
                #[unroll]
                for column in 0..THREAD_COLUMNS {
                    let index = comptime!(step * THREAD_COLUMNS + column);
                    let value = partials[start + first_column + column];
                    outputs[index] = merge(outputs[index], old_scale, value, new_scale);
                }
            }
            if first_column == 0 {
                rows.maxima[row] = maximum;
                rows.totals[row] = total;
            }
        }
    }
    outputs
}
