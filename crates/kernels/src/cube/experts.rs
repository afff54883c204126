//! Routing. The host never learns where a row went, so it never waits.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::context::{Bound, Context, Floats, launch};
use super::elementwise::UNITS;
use super::linear::Tiles;
use super::reductions::{LOWEST, at};

/// Each row's choices of experts, best first.
pub struct Routes {
    rows: usize,
    count: usize,
    /// For each choice, its row and its place among the choices sorted by expert.
    moves: Handle,
    weights: Handle,
    pub(super) tiles: Tiles,
}

#[cube(launch)]
fn choose(
    logits: &Array<f32>,
    chosen: &mut Array<u32>,
    weights: &mut Array<f32>,
    tiles: &mut Array<u32>,
    rows: usize,
    experts: usize,
    count: usize,
    tile_count: usize,
    #[comptime] renormalise: bool,
) {
    let row = ABSOLUTE_POS;
    if row >= rows {
        terminate!();
    }
    for word in range_stepped(row, 3 * tile_count, rows) {
        tiles[word] = 0;
    }
    let mut last_logit = f32::new(3.0e38);
    let mut last = 0usize;
    let mut top = 0.0f32;
    let mut sum = 0.0f32;
    for choice in 0..count {
        let mut best_logit = f32::new(LOWEST);
        let mut best = 0usize;
        for expert in 0..experts {
            let logit = logits[row * experts + expert];
            if logit > best_logit && (logit < last_logit || (logit == last_logit && expert > last))
            {
                best_logit = logit;
                best = expert;
            }
        }
        last_logit = best_logit;
        last = best;
        top = select(choice == 0, best_logit, top);
        let weight = f32::exp(logits[row * experts + best] - top);
        chosen[row * count + choice] = best as u32;
        weights[row * count + choice] = weight;
        sum += weight;
    }
    if comptime!(!renormalise) {
        sum = 0.0;
        for expert in 0..experts {
            sum += f32::exp(logits[row * experts + expert] - top);
        }
    }
    for choice in row * count..(row + 1) * count {
        weights[choice] /= sum;
    }
}

#[cube(launch)]
fn sort(
    chosen: &Array<u32>,
    moves: &mut Array<u32>,
    tiles: &mut Array<u32>,
    choices: usize,
    count: usize,
    tile_count: usize,
    height: usize,
) {
    let own = ABSOLUTE_POS;
    if own >= choices {
        terminate!();
    }
    let expert = at(chosen, own);
    let mut below = 0usize;
    let mut before = 0usize;
    let mut same = 0usize;
    for other in 0..choices {
        let theirs = at(chosen, other);
        below += usize::cast_from(theirs < expert);
        same += usize::cast_from(theirs == expert);
        before += usize::cast_from(theirs == expert && other < own);
    }
    moves[2 * own] = (own / count) as u32;
    moves[2 * own + 1] = (below + before) as u32;
    if before.is_multiple_of(height) {
        // Either numbering leaves gaps, but gives no two tiles one place.
        let tile = 3 * select(
            tile_count == choices,
            below + before,
            below / height + expert + before / height,
        );
        tiles[tile] = expert as u32;
        tiles[tile + 1] = (below + before) as u32;
        tiles[tile + 2] = usize::min(same - before, height) as u32;
    }
}

#[cube(launch)]
fn combine_kernel(
    x: &Array<f32>,
    moves: &Array<u32>,
    weights: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    count: usize,
    width: usize,
) {
    let row = ABSOLUTE_POS / width;
    if row < rows {
        let mut sum = 0.0f32;
        for choice in row * count..(row + 1) * count {
            sum = fma(
                weights[choice],
                x[at(moves, 2 * choice + 1) * width + ABSOLUTE_POS % width],
                sum,
            );
        }
        output[ABSOLUTE_POS] = sum;
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn route(&self, logits: &Floats<R>, count: usize, renormalise: bool) -> Routes {
        let [rows, experts] = logits.dims();
        let (choices, height) = (rows * count, Tiles::height(rows * count / experts));
        let tile_count = choices.min(choices / height + experts);
        let [chosen, weights, moves, table] =
            [choices, choices, 2 * choices, 3 * tile_count].map(|words| self.empty(words));
        launch!(
            self,
            choose,
            rows.div_ceil(UNITS),
            UNITS,
            logits.arg(),
            chosen.arg(),
            weights.arg(),
            table.arg(),
            rows,
            experts,
            count,
            tile_count,
            renormalise
        );
        launch!(
            self,
            sort,
            choices.div_ceil(UNITS),
            UNITS,
            chosen.arg(),
            moves.arg(),
            table.arg(),
            choices,
            count,
            tile_count,
            height
        );
        Routes { rows, count, moves, weights, tiles: Tiles { table, count: tile_count, height } }
    }

    pub fn spread(&self, routes: &Routes, x: &Floats<R>) -> Floats<R> {
        let (choices, width) = (routes.rows * routes.count, x.dims()[1]);
        let output = self.unfilled([choices, width]);
        self.copy([&x.handle(); 2], &output.handle(), &routes.moves, choices, width);
        output
    }

    pub fn combine(
        &self,
        Routes { rows, count, moves, weights, .. }: &Routes,
        x: &Floats<R>,
    ) -> Floats<R> {
        let width = x.dims()[1];
        let output = self.unfilled([*rows, width]);
        launch!(
            self,
            combine_kernel,
            (rows * width).div_ceil(UNITS),
            UNITS,
            x.arg(),
            moves.arg(),
            weights.arg(),
            output.arg(),
            *rows,
            *count,
            width
        );
        output
    }
}
