//! The attention kernel on tensor cores. A workgroup either writes to the KV cache, or takes one
//! tile of query heads through the chunks of one KV head.

use cubecl::prelude::*;
use half::f16;

use super::queries::stage_queries;
use super::scores::{Chunk, compute_scores, scores_to_weights};
use super::tile::{MmaAttentionTile, THREAD_COLUMNS};
use super::values::{merge_partials, merge_sums, sum_values, thread_first_column, thread_row};
use crate::cube::attention::heads::{Heads, Rope};
use crate::cube::attention::kv_storage::write_kv;
use crate::cube::attention::rows::{TileRows, partial_words};
use crate::cube::attention::tasks::{
    TASK_END, TASK_FIELDS, TASK_FIRST_CHUNK, TASK_HEAD_COUNT, TASK_IS_FINAL, Work,
};
use crate::cube::math::Vec4;
use crate::cube::mma::WARP_SIZE;
use crate::cube::reduce::Reducer;
use crate::kv_blocks::ATTENTION_CHUNK;

#[cube(launch)]
pub(in crate::cube::attention) fn mma_attention_kernel(
    queries: &Heads,
    keys: &Heads,
    values: &Array<f32>,
    rope: &Rope,
    work: &Work,
    pool: &mut Array<Vec4<f16>>,
    transient: &mut Array<Vec4<f16>>,
    partials: &mut Array<f32>,
    output: &mut Array<f32>,
    #[comptime] tile: MmaAttentionTile,
) {
    let kv_heads = work.kv_heads;
    if CUBE_POS < work.write_workgroups {
        let mut reducer = Reducer::new(WARP_SIZE);
        write_kv::<f16>(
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
    let mut rows = TileRows::new(tile.height, tile.head_size);
    let mut chunk = Chunk::new(tile.height);
    let staged_queries = stage_queries(queries, rope, work, task, kv_head, &mut rows, tile);
    sync_cube();

    // A final task starts from the chunks that an earlier launch computed.
    let chunk_stride = kv_heads * work.group_size * comptime!(partial_words(tile.head_size));
    let first_chunk = work.task_field(task, TASK_FIRST_CHUNK);
    let is_final = work.task_field(task, TASK_IS_FINAL) != 0;
    let done_chunks = select(is_final, first_chunk, 0);
    let mut outputs = merge_partials(done_chunks, chunk_stride, partials, &mut rows, tile);

    let end = work.task_field(task, TASK_END);
    for chunk_start in range_stepped(first_chunk * ATTENTION_CHUNK, end, ATTENTION_CHUNK) {
        // Positions past the end repeat the last one, and get no weight.
        let position = usize::min(chunk_start + thread, end - 1);
        chunk.locations[thread] = work.kv_location(task, position) as u32;
        sync_cube();
        let len = usize::min(end - chunk_start, ATTENTION_CHUNK);
        let scores = compute_scores(
            &staged_queries,
            pool,
            transient,
            kv_head,
            kv_heads,
            &chunk,
            len,
            tile,
        );
        scores_to_weights(&scores, chunk_start, &rows, &mut chunk, tile);
        sync_cube();
        if thread < tile.height {
            rows.merge_chunk(thread, chunk.maximum(thread), chunk.total(thread));
        }
        let sums = sum_values(pool, transient, kv_head, kv_heads, &chunk, len, tile);
        sync_cube();
        merge_sums(&sums, &rows, &mut outputs, tile);
    }

    // Write the output, or this chunk's partial result.
    let row_count = work.task_field(task, TASK_HEAD_COUNT);
    let partial_offset = first_chunk * chunk_stride;
    #[unroll]
    for index in 0..comptime!(tile.thread_rows() * THREAD_COLUMNS) {
        let row = thread_row(comptime!(index / THREAD_COLUMNS), tile);
        let column = thread_first_column(tile) + comptime!(index % THREAD_COLUMNS);
        if row < row_count && column < tile.head_size {
            if is_final {
                rows.write_output(output, row, column, outputs[index]);
            } else {
                partials[rows.partial_start(row, partial_offset) + column] = outputs[index];
            }
        }
    }
    if !is_final && thread < row_count {
        rows.finish_partial(partials, thread, partial_offset);
    }
}
