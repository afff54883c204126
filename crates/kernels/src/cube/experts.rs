//! A mixture of experts: routing rows to experts, dispatching them, and combining the results.
//!
//! An *assignment* is one of a row's `top_k` choices of an expert. Unless experts are loaded from
//! disk, the host never learns the assignments, and so never waits for the device.

use std::collections::BTreeSet;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::math::{LOWEST, read_usize};
use super::matmul::operands::{
    ROW_TILE_EXPERT, ROW_TILE_FIELDS, ROW_TILE_FIRST_ROW, ROW_TILE_ROWS,
};
use super::matmul::{MatmulTile, RowTiles};
use super::reduce::Reducer;
use super::workgroup::{WORKGROUP_SIZE, workgroups_for};

/// The assignments of all rows, row by row and best first.
pub struct Routes {
    rows: usize,
    top_k: usize,
    /// For each assignment, its expert.
    experts: Handle,
    /// For each assignment, its row and then its index when all are sorted by expert.
    moves: Handle,
    /// For each assignment, its routing weight.
    weights: Handle,
    pub(super) row_tiles: RowTiles,
}

const SIGN_BIT: u32 = 1 << 31;

/// A number that sorts as `value` does. NaN gets a place too, so that every row has all its
/// assignments, and a row that is not finite cannot disturb the sorting of the others.
#[cube]
fn sort_key(value: f32) -> u32 {
    let bits = u32::reinterpret(value);
    let magnitude = bits % SIGN_BIT;
    select(bits < SIGN_BIT, magnitude + SIGN_BIT, SIGN_BIT - magnitude)
}

/// How many experts come before `expert` in the row of logits at `start`. A tie goes to the lower.
#[cube]
fn expert_rank(logits: &Array<f32>, start: usize, expert_count: usize, expert: usize) -> usize {
    let key = sort_key(logits[start + expert]);
    let mut rank = 0usize;
    for other in 0..expert_count {
        let other_key = sort_key(logits[start + other]);
        rank += usize::cast_from(other_key > key || (other_key == key && other < expert));
    }
    rank
}

/// A workgroup takes the softmax of one row, and writes that row's assignments. It also helps to
/// clear `row_tiles`, which [`sort_kernel`] fills only in part.
#[cube(launch)]
fn top_k_kernel(
    logits: &Array<f32>,
    experts: &mut Array<u32>,
    weights: &mut Array<f32>,
    row_tiles: &mut Array<u32>,
    rows: usize,
    expert_count: usize,
    top_k: usize,
    row_tile_count: usize,
    #[comptime] renormalise: bool,
    #[comptime] subgroup_size: usize,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let thread = UNIT_POS as usize;
    let start = CUBE_POS * expert_count;
    let row_tile_words = ROW_TILE_FIELDS * row_tile_count;
    for word in range_stepped(ABSOLUTE_POS, row_tile_words, rows * WORKGROUP_SIZE) {
        row_tiles[word] = 0;
    }
    let mut reducer = Reducer::new(subgroup_size);
    let mut maximum = f32::new(LOWEST);
    for expert in range_stepped(thread, expert_count, WORKGROUP_SIZE) {
        maximum = f32::max(maximum, logits[start + expert]);
    }
    maximum = reducer.max(maximum, WORKGROUP_SIZE);
    let mut total = 0.0f32;
    for expert in range_stepped(thread, expert_count, WORKGROUP_SIZE) {
        if comptime!(!renormalise) || expert_rank(logits, start, expert_count, expert) < top_k {
            total += f32::exp(logits[start + expert] - maximum);
        }
    }
    total = reducer.sum(total, WORKGROUP_SIZE);
    for expert in range_stepped(thread, expert_count, WORKGROUP_SIZE) {
        let rank = expert_rank(logits, start, expert_count, expert);
        if rank < top_k {
            let assignment = CUBE_POS * top_k + rank;
            experts[assignment] = expert as u32;
            weights[assignment] = f32::exp(logits[start + expert] - maximum) / total;
        }
    }
}

/// A counting sort by expert, in which a workgroup places one expert's assignments and writes its
/// row tiles. The order among those assignments is fixed, but is not that of their rows.
#[cube(launch)]
fn sort_kernel(
    experts: &Array<u32>,
    moves: &mut Array<u32>,
    row_tiles: &mut Array<u32>,
    assignments: usize,
    expert_count: usize,
    top_k: usize,
    row_tile_count: usize,
    tile_rows: usize,
    #[comptime] subgroup_size: usize,
) {
    let expert = CUBE_POS;
    if expert >= expert_count {
        terminate!();
    }
    let thread = UNIT_POS as usize;
    let mut to_lower_experts = 0u32;
    let mut to_this_expert = 0u32;
    for assignment in range_stepped(thread, assignments, WORKGROUP_SIZE) {
        let chosen = read_usize(experts, assignment);
        to_lower_experts += u32::cast_from(chosen < expert);
        to_this_expert += u32::cast_from(chosen == expert);
    }
    let mut reducer = Reducer::new(subgroup_size);
    let (_in_later_threads, expert_start) = reducer.suffix_sum(to_lower_experts);
    let (thread_start, expert_rows) = reducer.suffix_sum(to_this_expert);
    let expert_start = expert_start as usize;
    let expert_rows = expert_rows as usize;

    let mut sorted_index = expert_start + thread_start as usize;
    for assignment in range_stepped(thread, assignments, WORKGROUP_SIZE) {
        if read_usize(experts, assignment) == expert {
            moves[2 * assignment] = (assignment / top_k) as u32;
            moves[2 * assignment + 1] = sorted_index as u32;
            sorted_index += 1;
        }
    }

    // Both ways to number the tiles leave gaps, but neither gives two tiles one number.
    let first_tile = select(
        row_tile_count == assignments,
        expert_start,
        expert_start / tile_rows + expert,
    );
    for tile in range_stepped(thread, expert_rows.div_ceil(tile_rows), WORKGROUP_SIZE) {
        let entry = ROW_TILE_FIELDS * (first_tile + tile);
        let rows_before = tile * tile_rows;
        row_tiles[entry + ROW_TILE_EXPERT] = expert as u32;
        row_tiles[entry + ROW_TILE_FIRST_ROW] = (expert_start + rows_before) as u32;
        row_tiles[entry + ROW_TILE_ROWS] = usize::min(expert_rows - rows_before, tile_rows) as u32;
    }
}

/// A thread sums one column of one row's experts, best first.
#[cube(launch)]
fn combine_kernel(
    x: &Array<f32>,
    moves: &Array<u32>,
    weights: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    top_k: usize,
    width: usize,
) {
    let row = ABSOLUTE_POS / width;
    if row < rows {
        let mut sum = 0.0f32;
        for assignment in row * top_k..(row + 1) * top_k {
            let sorted_index = read_usize(moves, 2 * assignment + 1);
            let value = x[sorted_index * width + ABSOLUTE_POS % width];
            sum = fma(weights[assignment], value, sum);
        }
        output[ABSOLUTE_POS] = sum;
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn route(
        &self,
        logits: &GpuTensor<R>,
        top_k: usize,
        renormalise: bool,
        tile: MatmulTile,
    ) -> Routes {
        let [rows, expert_count] = logits.dims();
        let assignments = rows * top_k;
        // The host cannot count the row tiles, so it launches as many as there could be. Each
        // expert has at most one that is not full.
        let row_tile_count = assignments.min(assignments / tile.rows() + expert_count);
        let experts = self.scratch(assignments);
        let weights = self.scratch(assignments);
        let moves = self.scratch(2 * assignments);
        let row_tiles = self.scratch(ROW_TILE_FIELDS * row_tile_count);
        launch!(
            self,
            rows,
            top_k_kernel(
                logits.arg(),
                experts.arg(),
                weights.arg(),
                row_tiles.arg(),
                rows,
                expert_count,
                top_k,
                row_tile_count,
                renormalise,
                self.capabilities.subgroup_size
            )
        );
        launch!(
            self,
            expert_count,
            sort_kernel(
                experts.arg(),
                moves.arg(),
                row_tiles.arg(),
                assignments,
                expert_count,
                top_k,
                row_tile_count,
                tile.rows(),
                self.capabilities.subgroup_size
            )
        );
        Routes {
            rows,
            top_k,
            experts,
            moves,
            weights,
            row_tiles: RowTiles {
                table: row_tiles,
                count: row_tile_count,
                tile,
            },
        }
    }

    /// Waits for the device, and returns the experts that have rows, in order.
    pub fn routed_experts(&self, routes: &Routes) -> Vec<usize> {
        let words = self.download(vec![routes.experts.clone()]).concat();
        let chosen = &words[..routes.rows * routes.top_k];
        let experts: BTreeSet<usize> = chosen.iter().map(|&expert| expert as usize).collect();
        experts.into_iter().collect()
    }

    /// Copies each row once for each of its assignments, sorted by expert.
    pub fn dispatch(&self, routes: &Routes, x: &GpuTensor<R>) -> GpuTensor<R> {
        let assignments = routes.rows * routes.top_k;
        let [_, width] = x.dims();
        let output = self.empty_tensor([assignments, width]);
        self.copy_rows(
            [&x.handle(); 2],
            &output.handle(),
            &routes.moves,
            assignments,
            width,
        );
        output
    }

    pub fn combine(&self, routes: &Routes, x: &GpuTensor<R>) -> GpuTensor<R> {
        let [_, width] = x.dims();
        let output = self.empty_tensor([routes.rows, width]);
        launch!(
            self,
            workgroups_for(routes.rows * width),
            combine_kernel(
                x.arg(),
                routes.moves.arg(),
                routes.weights.arg(),
                output.arg(),
                routes.rows,
                routes.top_k,
                width
            )
        );
        output
    }
}
