//! Brings a tile's queries into shared memory, as A operands.

use cubecl::prelude::*;
use half::f16;

use super::tile::MmaAttentionTile;
use crate::cube::attention::heads::{Heads, Rope};
use crate::cube::attention::kv_storage::to_cache_type;
use crate::cube::attention::rows::TileRows;
use crate::cube::attention::tasks::{QUERY_INDEX, QUERY_ROW, Work};
use crate::cube::math::{Vec2, Vec4};
use crate::cube::mma::{MMA_M, QUAD_SIZE, QUADS, WARP_SIZE, a_fragment};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::LANES;

/// One row's query, before RoPE.
#[derive(CubeType)]
struct Query {
    start: usize,
    /// Its row in the pass.
    row: usize,
    norm_scale: f32,
}

#[cube]
impl Query {
    /// Finds the query of `tile_row`, and describes that row. [`LANES`] threads do this together.
    fn new(
        queries: &Heads,
        rope: &Rope,
        work: &Work,
        task: usize,
        kv_head: usize,
        tile_row: usize,
        rows: &mut TileRows,
        #[comptime] head_size: usize,
    ) -> Query {
        let index = work.query_field(task, tile_row, QUERY_INDEX);
        let start = work.head_index(task, tile_row, kv_head, index) * head_size;
        if (UNIT_POS as usize).is_multiple_of(LANES) {
            rows.describe(work, task, kv_head, tile_row, start);
        }
        let mut reducer = Reducer::new(WARP_SIZE);
        Query {
            start,
            row: work.query_field(task, tile_row, QUERY_ROW),
            norm_scale: queries.norm_scale(rope, start, &mut reducer, head_size),
        }
    }

    /// One vector in f16. It has the scores' scale, so that no score needs multiplying.
    fn rounded(
        &self,
        queries: &Heads,
        rope: &Rope,
        vector: usize,
        #[comptime] head_size: usize,
    ) -> Vec2<u32> {
        let score_scale = Vec4::<f32>::new(comptime!(1.0 / (head_size as f32).sqrt()));
        let rotated = queries.rotated(
            rope,
            self.start,
            self.row,
            vector,
            self.norm_scale,
            head_size,
        );
        Vec2::<u32>::reinterpret(to_cache_type::<f16>(rotated * score_scale))
    }
}

/// The operands are by fragment of rows, then by step of the score, and then by lane.
#[cube]
pub(super) fn stage_queries(
    queries: &Heads,
    rope: &Rope,
    work: &Work,
    task: usize,
    kv_head: usize,
    rows: &mut TileRows,
    #[comptime] tile: MmaAttentionTile,
) -> SharedMemory<Vec4<u32>> {
    let steps = comptime!(tile.score_steps());
    let size = comptime!(tile.head_size);
    let mut staged =
        SharedMemory::<Vec4<u32>>::new(comptime!(tile.row_fragments() * steps * WARP_SIZE));
    // Each run of threads has the two rows of one quad. A warp has four runs, and never splits here.
    let run = UNIT_POS as usize / LANES;
    let fragment = run / QUADS;
    let quad = run % QUADS;
    if fragment < comptime!(tile.row_fragments()) {
        let tile_row = fragment * MMA_M + quad;
        let upper = Query::new(queries, rope, work, task, kv_head, tile_row, rows, size);
        let lower = Query::new(
            queries,
            rope,
            work,
            task,
            kv_head,
            tile_row + QUADS,
            rows,
            size,
        );
        for vector in range_stepped(UNIT_POS as usize % LANES, steps * QUAD_SIZE, LANES) {
            let lane = quad * QUAD_SIZE + vector % QUAD_SIZE;
            staged[(fragment * steps + vector / QUAD_SIZE) * WARP_SIZE + lane] = a_fragment(
                upper.rounded(queries, rope, vector, size),
                lower.rounded(queries, rope, vector, size),
            );
        }
    }
    staged
}
