//! The scalar attention kernel. A workgroup either writes to the KV cache, or takes one tile of query
//! heads through the chunks of one KV head.

use cubecl::prelude::*;

use super::softmax::{
    Softmax, accumulate_values, compute_scores, merge_partials, output_coordinates,
    scores_to_weights,
};
use super::tile::ScalarTile;
use crate::cube::attention::heads::{Heads, Rope};
use crate::cube::attention::kv_storage::{head_address, write_kv};
use crate::cube::attention::rows::partial_words;
use crate::cube::attention::tasks::{
    QUERY_INDEX, QUERY_ROW, TASK_END, TASK_FIELDS, TASK_FIRST_CHUNK, TASK_HEAD_COUNT,
    TASK_IS_FINAL, Work,
};
use crate::cube::math::Vec4;
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::LANES;
use crate::kv_blocks::ATTENTION_CHUNK;

/// `E` is the type of the KV cache's elements.
#[cube(launch)]
pub(in crate::cube::attention) fn attention_kernel<E: Float>(
    queries: &Heads,
    keys: &Heads,
    values: &Array<f32>,
    rope: &Rope,
    work: &Work,
    pool: &mut Array<Vec4<E>>,
    transient: &mut Array<Vec4<E>>,
    partials: &mut Array<f32>,
    output: &mut Array<f32>,
    #[comptime] tile: ScalarTile,
) {
    let mut reducer = Reducer::new(tile.subgroup_size);
    let kv_heads = work.kv_heads;
    if CUBE_POS < work.write_workgroups {
        write_kv::<E>(
            keys,
            values,
            rope,
            work,
            pool,
            transient,
            &mut reducer,
            tile.head_size,
        );
        terminate!();
    }
    let workgroup = CUBE_POS - work.write_workgroups;
    if workgroup >= work.task_count * kv_heads {
        terminate!();
    }
    let task = work.first_task + workgroup / kv_heads * TASK_FIELDS;
    let kv_head = workgroup % kv_heads;
    let thread = UNIT_POS as usize;
    let head_vectors = comptime!(tile.head_vectors());
    let words_per_partial = comptime!(partial_words(tile.head_size));
    let mut softmax = Softmax::new(tile);

    // Norm and rotate the tile's queries into shared memory, with `LANES` threads for each row.
    let mut staged_queries = SharedMemory::<Vec4<f32>>::new(comptime!(tile.height * head_vectors));
    let tile_row = thread / LANES;
    let query = work.query_field(task, tile_row, QUERY_INDEX);
    let query_start = work.head_index(task, tile_row, kv_head, query) * tile.head_size;
    let norm_scale = queries.norm_scale(rope, query_start, &mut reducer, tile.head_size);
    if tile_row < tile.height {
        let row = work.query_field(task, tile_row, QUERY_ROW);
        for vector in range_stepped(thread % LANES, head_vectors, LANES) {
            staged_queries[tile_row * head_vectors + vector] =
                queries.rotated(rope, query_start, row, vector, norm_scale, tile.head_size);
        }
        if thread.is_multiple_of(LANES) {
            softmax
                .rows
                .describe(work, task, kv_head, tile_row, query_start);
        }
    }
    sync_cube();

    // A final task starts from the chunks that an earlier launch computed.
    let chunk_stride = kv_heads * work.group_size * words_per_partial;
    let first_chunk = work.task_field(task, TASK_FIRST_CHUNK);
    let is_final = work.task_field(task, TASK_IS_FINAL) != 0;
    let per_round = comptime!(tile.outputs_per_round());
    let output_count = comptime!(tile.rounds() * per_round);
    let mut outputs = Array::<f32>::new(output_count);
    let done_chunks = select(is_final, first_chunk, 0);
    merge_partials(
        done_chunks,
        chunk_stride,
        partials,
        &mut softmax,
        &mut outputs,
        tile,
    );

    let end = work.task_field(task, TASK_END);
    for chunk_start in range_stepped(first_chunk * ATTENTION_CHUNK, end, ATTENTION_CHUNK) {
        sync_cube();
        // Positions past the end repeat the last one, and get no weight.
        let location = work.kv_location(task, usize::min(chunk_start + thread, end - 1));
        softmax.locations[thread] = location as u32;
        let key_address = head_address(location, kv_head, kv_heads, head_vectors);
        let key_exists = chunk_start + thread < end;
        compute_scores::<E>(
            &staged_queries,
            pool,
            transient,
            location,
            key_address,
            key_exists,
            &mut softmax,
            tile,
        );
        sync_cube();
        scores_to_weights(chunk_start, &mut softmax, &mut reducer, tile);
        sync_cube();
        let chunk_len = usize::min(end - chunk_start, ATTENTION_CHUNK);
        accumulate_values::<E>(
            pool,
            transient,
            kv_head,
            kv_heads,
            chunk_len,
            &softmax,
            &mut outputs,
            &mut reducer,
            tile,
        );
    }

    // Write the output, or this chunk's partial result.
    let row_count = work.task_field(task, TASK_HEAD_COUNT);
    let partial_offset = first_chunk * chunk_stride;
    #[unroll]
    for index in 0..output_count {
        let (row, column) =
            output_coordinates(comptime!(index / per_round), comptime!(index % per_round));
        if row < row_count && column < tile.head_size {
            if is_final {
                softmax
                    .rows
                    .write_output(output, row, column, outputs[index]);
            } else {
                partials[softmax.rows.partial_start(row, partial_offset) + column] = outputs[index];
            }
        }
    }
    if !is_final && thread < row_count {
        softmax
            .rows
            .finish_partial(partials, thread, partial_offset);
    }
}
