//! Routing. Unless experts are on disk, the host never learns where a row went, so it never waits.

use std::collections::BTreeSet;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;

use super::context::{Bound, Context, Floats, launch};
use super::product::{Bands, Tile};
use super::team::{Team, UNITS};
use super::values::{LOWEST, at};

/// Each row's choices of experts, best first.
pub struct Routes {
    rows: usize,
    count: usize,
    experts: usize,
    /// For each choice, its expert.
    chosen: Handle,
    /// For each choice, its row and its place among the choices sorted by expert.
    moves: Handle,
    weights: Handle,
    pub(super) bands: Bands,
}

/// How many of a row's experts come before this one.
#[cube]
fn rank(logits: &Array<f32>, start: usize, experts: usize, expert: usize) -> usize {
    let own = logits[start + expert];
    let mut rank = 0usize;
    for other in 0..experts {
        let theirs = logits[start + other];
        rank += usize::cast_from(theirs > own || (theirs == own && other < expert));
    }
    rank
}

/// A cube has a row, and a unit every 256th of its experts.
#[cube(launch)]
fn choose(
    logits: &Array<f32>,
    chosen: &mut Array<u32>,
    weights: &mut Array<f32>,
    bands: &mut Array<u32>,
    rows: usize,
    experts: usize,
    count: usize,
    band_count: usize,
    #[comptime] renormalise: bool,
    #[comptime] plane: usize,
) {
    if CUBE_POS >= rows {
        terminate!();
    }
    let unit = UNIT_POS as usize;
    let start = CUBE_POS * experts;
    for word in range_stepped(ABSOLUTE_POS, 3 * band_count, rows * UNITS) {
        bands[word] = 0;
    }
    let mut team = Team::new(plane);
    let mut top = f32::new(LOWEST);
    for expert in range_stepped(unit, experts, UNITS) {
        top = f32::max(top, logits[start + expert]);
    }
    top = team.max(top, UNITS);
    let mut sum = 0.0f32;
    for expert in range_stepped(unit, experts, UNITS) {
        if comptime!(!renormalise) || rank(logits, start, experts, expert) < count {
            sum += f32::exp(logits[start + expert] - top);
        }
    }
    sum = team.sum(sum, UNITS);
    for expert in range_stepped(unit, experts, UNITS) {
        let choice = rank(logits, start, experts, expert);
        if choice < count {
            chosen[CUBE_POS * count + choice] = expert as u32;
            weights[CUBE_POS * count + choice] = f32::exp(logits[start + expert] - top) / sum;
        }
    }
}

#[cube(launch)]
fn sort(
    chosen: &Array<u32>,
    moves: &mut Array<u32>,
    bands: &mut Array<u32>,
    choices: usize,
    count: usize,
    band_count: usize,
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
        // Either numbering leaves gaps, but gives no two bands one place.
        let band = 3 * select(
            band_count == choices,
            below + before,
            below / height + expert + before / height,
        );
        bands[band] = expert as u32;
        bands[band + 1] = (below + before) as u32;
        bands[band + 2] = usize::min(same - before, height) as u32;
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
    pub fn route(&self, logits: &Floats<R>, count: usize, renormalise: bool, tile: Tile) -> Routes {
        let [rows, experts] = logits.dims();
        let (choices, height) = (rows * count, tile.rows);
        let band_count = choices.min(choices / height + experts);
        let [chosen, weights, moves, table] =
            [choices, choices, 2 * choices, 3 * band_count].map(|words| self.empty(words));
        launch!(
            self,
            choose,
            rows,
            logits.arg(),
            chosen.arg(),
            weights.arg(),
            table.arg(),
            rows,
            experts,
            count,
            band_count,
            renormalise,
            self.abilities.plane
        );
        launch!(
            self,
            sort,
            choices.div_ceil(UNITS),
            chosen.arg(),
            moves.arg(),
            table.arg(),
            choices,
            count,
            band_count,
            height
        );
        let bands = Bands {
            table,
            count: band_count,
            tile,
        };
        Routes {
            rows,
            count,
            experts,
            chosen,
            moves,
            weights,
            bands,
        }
    }

    pub fn routed_experts(&self, routes: &Routes) -> Vec<usize> {
        let chosen = self.download(vec![routes.chosen.clone()]).concat();
        let chosen = chosen[..routes.rows * routes.count]
            .iter()
            .map(|&expert| expert as usize);
        // Logits that are not numbers leave some choices unwritten.
        BTreeSet::from_iter(chosen.filter(|&expert| expert < routes.experts))
            .into_iter()
            .collect()
    }

    pub fn spread(&self, routes: &Routes, x: &Floats<R>) -> Floats<R> {
        let (choices, width) = (routes.rows * routes.count, x.dims()[1]);
        let output = self.unfilled([choices, width]);
        self.copy(
            [&x.handle(); 2],
            &output.handle(),
            &routes.moves,
            choices,
            width,
        );
        output
    }

    pub fn combine(
        &self,
        Routes {
            rows,
            count,
            moves,
            weights,
            ..
        }: &Routes,
        x: &Floats<R>,
    ) -> Floats<R> {
        let width = x.dims()[1];
        let output = self.unfilled([*rows, width]);
        launch!(
            self,
            combine_kernel,
            (rows * width).div_ceil(UNITS),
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
