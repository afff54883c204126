//! The convolution and the gated delta rule. The host turns each tree into a list of
//! instructions, and eight units take one column of one head's state through it, in registers.

use std::collections::HashMap;
use std::sync::Arc;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::context::{Bound, Context, Floats, launch};
use super::pool::{Pool, SECOND, Slot, Slots};
use super::team::{LANES, Team, UNITS};
use super::values::{at, log_of_one_plus, sigmoid};
use crate::logged::Logged;
use crate::{DeltaRule, Filter, List, Parent, Pick, RowLayout};

pub(super) type Recurrent = Logged<Arc<Slot>, Arc<Slot>>;

/// A tap from before the start of the sequence.
const NOTHING: usize = SECOND - 1;

// Each instruction is followed by its row or its slot.
const STEP: usize = 0;
const REPLAY: usize = 1;
const LOAD: usize = 2;
const STORE: usize = 3;
const CLEAR: usize = 4;

#[cube(launch)]
fn convolve_kernel(
    x: &Array<f32>,
    pool: &Array<f32>,
    taps: &Array<f32>,
    sources: &Array<u32>,
    output: &mut Array<f32>,
    rows: usize,
    channels: usize,
    width: usize,
    silu: u32,
) {
    let row = ABSOLUTE_POS / channels;
    let channel = ABSOLUTE_POS % channels;
    if row < rows {
        let mut sum = 0.0f32;
        for tap in 0..width {
            let from = at(sources, row * width + tap);
            let mut value = 0.0f32;
            if from < NOTHING {
                value = x[from * channels + channel];
            } else if from >= SECOND {
                value = pool[(from - SECOND) * channels + channel];
            }
            sum = fma(taps[tap * channels + channel], value, sum);
        }
        output[ABSOLUTE_POS] = sum * select(silu != 0, sigmoid(sum), 1.0);
    }
}

/// Writes each row's normalised queries and keys, its values, its decays and its write strengths.
/// [`LANES`] units have as many columns as a key head.
#[cube(launch)]
fn prepare(
    x: &Array<f32>,
    a: &Array<f32>,
    b: &Array<f32>,
    constants: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    channels: usize,
    key_width: usize,
    key_size: usize,
    heads: usize,
    #[comptime] plane: usize,
) {
    let width = channels + 2 * heads;
    let runs = width.div_ceil(key_size);
    let row = ABSOLUTE_POS / LANES / runs;
    let start = ABSOLUTE_POS / LANES % runs * key_size;
    let first = start + ABSOLUTE_POS % LANES;
    let end = select(row < rows, usize::min(start + key_size, width), 0);
    let mut squares = 0.0f32;
    for column in range_stepped(first, usize::min(end, 2 * key_width), LANES) {
        let value = x[row * channels + column];
        squares = fma(value, value, squares);
    }
    let mut team = Team::new(plane);
    squares = team.sum(squares, LANES);
    let length = f32::sqrt((squares + 1e-6) * select(start < key_width, key_size as f32, 1.0));
    for column in range_stepped(first, end, LANES) {
        output[row * width + column] = if column < channels {
            x[row * channels + column] / select(column < 2 * key_width, length, 1.0)
        } else if column < channels + heads {
            let head = column - channels;
            let input = a[row * heads + head] + constants[heads + head];
            let softplus = f32::max(input, 0.0) + log_of_one_plus(f32::exp(-f32::abs(input)));
            f32::exp(-constants[head] * softplus)
        } else {
            sigmoid(b[row * heads + column - channels - heads])
        };
    }
}

/// Where a unit finds its inputs in a prepared row.
#[derive(CubeType)]
struct Columns {
    query: usize,
    key: usize,
    value: usize,
    decay: usize,
    write: usize,
}

/// What a unit needs for one step.
#[derive(CubeType)]
struct Step {
    query: Array<f32>,
    key: Array<f32>,
    /// The value, the decay and the write strength.
    gates: Array<f32>,
}

#[cube]
impl Step {
    fn load(&mut self, rows: &Array<f32>, row: usize, own: &Columns, #[comptime] size: usize) {
        #[unroll]
        for index in 0..comptime!(size.div_ceil(LANES)) {
            let within = index * LANES + UNIT_POS as usize % LANES;
            self.query[index] = select(within < size, rows[row + own.query + within], 0.0);
            self.key[index] = select(within < size, rows[row + own.key + within], 0.0);
        }
        self.gates[0] = rows[row + own.value];
        self.gates[1] = rows[row + own.decay];
        self.gates[2] = rows[row + own.write];
    }
}

#[cube]
fn dot(state: &Array<f32>, other: &Array<f32>, team: &mut Team, #[comptime] share: usize) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for index in 0..share {
        sum = fma(state[index], other[index], sum);
    }
    team.sum(sum, LANES)
}

#[cube(launch)]
fn delta_kernel(
    rows: &Array<f32>,
    log: &Array<f32>,
    states: &mut Array<f32>,
    program: &Array<u32>,
    output: &mut Array<f32>,
    trees: usize,
    key_heads: usize,
    heads: usize,
    value_size: usize,
    sharing: usize,
    #[comptime] size: usize,
    #[comptime] plane: usize,
) {
    let width = heads * value_size;
    let cubes = (width * LANES).div_ceil(UNITS);
    let tree = CUBE_POS / cubes;
    if tree >= trees {
        terminate!();
    }
    let lane = UNIT_POS as usize % LANES;
    let column = (CUBE_POS % cubes * UNITS + UNIT_POS as usize) / LANES;
    let head = column / value_size;
    let query = head / sharing % key_heads * size;
    let gates = 2 * key_heads * size + width;
    let own = Columns {
        query,
        key: key_heads * size + query,
        value: 2 * key_heads * size + column,
        decay: gates + head,
        write: gates + heads + head,
    };
    let share = comptime!(size.div_ceil(LANES));
    let mut team = Team::new(plane);
    let mut state = Array::<f32>::new(share);
    let mut step = Step {
        query: Array::<f32>::new(share),
        key: Array::<f32>::new(share),
        gates: Array::<f32>::new(3usize),
    };
    for counter in range_stepped(at(program, tree), at(program, tree + 1), 2usize) {
        let instruction = at(program, counter);
        let operand = at(program, counter + 1);
        if instruction <= REPLAY {
            if instruction == STEP {
                step.load(rows, operand * (gates + 2 * heads), &own, size);
            } else {
                step.load(log, operand * (gates + 2 * heads), &own, size);
            }
            let decay = step.gates[1];
            let recalled = dot(&state, &step.key, &mut team, share);
            let change = fma(-recalled, decay, step.gates[0]) * step.gates[2];
            #[unroll]
            for index in 0..share {
                state[index] = fma(change, step.key[index], state[index] * decay);
            }
            let read = dot(&state, &step.query, &mut team, share);
            if instruction == STEP && lane == 0 && column < width {
                output[operand * width + column] = read;
            }
        } else {
            #[unroll]
            for index in 0..share {
                let within = index * LANES + lane;
                let place = (operand * width + column) * size + within;
                let exists = within < size && column < width;
                if instruction != STORE {
                    state[index] = select(instruction == LOAD && exists, states[place], 0.0);
                } else if exists {
                    states[place] = state[index];
                }
            }
        }
    }
}

/// The instructions of all trees, after a list of where each tree's start, and each span's
/// checkpoint. The slots in which forks wait must be held until the launch.
struct Program {
    words: Vec<usize>,
    checkpoints: Vec<Option<Arc<Slot>>>,
    waiting: Vec<Arc<Slot>>,
}

impl Program {
    fn new(layout: &RowLayout, past: &[Recurrent], slots: &Arc<Slots>) -> Self {
        let checkpoints = Logged::checkpointed_spans(layout, past)
            .into_iter()
            .map(|has| has.then(|| slots.take()));
        let trees = layout.trees().len();
        let mut program = Self {
            words: vec![0; trees + 1],
            checkpoints: checkpoints.collect(),
            waiting: Vec::new(),
        };
        for (index, (root, tree)) in layout.trees().iter().enumerate() {
            program.words[index] = program.words.len();
            let Logged { checkpoint, log } = &past[*root];
            program.words.extend(
                checkpoint
                    .as_ref()
                    .map_or([CLEAR, 0], |slot| [LOAD, slot.index]),
            );
            program
                .words
                .extend(log.iter().flat_map(|slot| [REPLAY, slot.index]));
            program.walk(layout, tree.clone(), slots);
        }
        program.words[trees] = program.words.len();
        program
    }

    fn walk(&mut self, layout: &RowLayout, tree: std::ops::Range<usize>, slots: &Arc<Slots>) {
        let parent = |span: usize| layout.spans()[span].parent;
        let last_child: HashMap<Parent, usize> =
            tree.clone().map(|span| (parent(span), span)).collect();
        // The forks that have a branch to come, innermost last. One of the same depth reuses a slot.
        let (mut forks, first_slot) = (Vec::new(), self.waiting.len());
        for span in tree {
            let is_last = last_child[&parent(span)] == span;
            if forks.last() == Some(&parent(span)) {
                self.words
                    .extend([LOAD, self.waiting[first_slot + forks.len() - 1].index]);
                forks.pop_if(|_| is_last);
            } else if !is_last {
                if self.waiting.len() == first_slot + forks.len() {
                    self.waiting.push(slots.take());
                }
                self.words
                    .extend([STORE, self.waiting[first_slot + forks.len()].index]);
                forks.push(parent(span));
            }
            self.words.extend(
                layout.spans()[span]
                    .rows
                    .clone()
                    .flat_map(|row| [STEP, row]),
            );
            self.words.extend(
                self.checkpoints[span]
                    .iter()
                    .flat_map(|slot| [STORE, slot.index]),
            );
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn convolve(
        &self,
        pool: &Pool,
        x: &Floats<R>,
        &Filter {
            ref taps,
            dilation,
            silu,
        }: &Filter<Floats<R>>,
        layout: &RowLayout,
        past: &[Vec<Arc<Slot>>],
    ) -> Floats<R> {
        let ([width, channels], rows) = (taps.dims(), layout.rows());
        let sources = (0..rows * width).map(|tap| {
            match layout.earlier(tap / width, (width - 1 - tap % width) * dilation, past) {
                Some(Pick::Row(row)) => row,
                Some(Pick::Saved(slot)) => SECOND + slot.index,
                None => NOTHING,
            }
        });
        let (pool, output) = (
            pool.of_width(channels).buffer(self),
            self.unfilled(x.dims()),
        );
        launch!(
            self,
            convolve_kernel,
            (rows * channels).div_ceil(UNITS),
            x.arg(),
            pool.arg(),
            taps.arg(),
            self.table(sources).arg(),
            output.arg(),
            rows,
            channels,
            width,
            silu.into()
        );
        output
    }

    pub fn delta_rule(
        &self,
        pool: &Pool,
        x: &Floats<R>,
        [a, b]: [&Floats<R>; 2],
        rule: &DeltaRule<Floats<R>>,
        layout: &RowLayout,
        past: &[Recurrent],
    ) -> (Floats<R>, List<Recurrent>) {
        let &DeltaRule {
            key_heads,
            key_size,
            value_heads: heads,
            value_size,
            tiled,
            ref decay,
        } = rule;
        let ([rows, channels], width, trees) = (x.dims(), heads * value_size, layout.trees().len());
        let prepared = self.unfilled([rows, channels + 2 * heads]);
        launch!(
            self,
            prepare,
            (rows * (channels + 2 * heads).div_ceil(key_size) * LANES).div_ceil(UNITS),
            x.arg(),
            a.arg(),
            b.arg(),
            decay.arg(),
            prepared.arg(),
            rows,
            channels,
            key_heads * key_size,
            key_size,
            heads,
            self.abilities.plane
        );

        let (log, states) = (
            pool.of_width(channels + 2 * heads),
            pool.of_width(key_size * width),
        );
        let Program {
            words,
            checkpoints,
            waiting,
        } = Program::new(layout, past, &states);
        let (logged, states, output) = (
            log.buffer(self),
            states.buffer(self),
            self.unfilled([rows, width]),
        );
        launch!(
            self,
            delta_kernel,
            trees * (width * LANES).div_ceil(UNITS),
            prepared.arg(),
            logged.arg(),
            states.arg(),
            self.table(words).arg(),
            output.arg(),
            trees,
            key_heads,
            heads,
            value_size,
            if tiled { 1 } else { heads / key_heads },
            key_size,
            self.abilities.plane
        );
        drop(waiting);

        let mut new = Vec::new();
        let kept = Logged::kept(layout, past, checkpoints, |row| {
            new.push_mut((row, log.take())).1.clone()
        });
        self.fill(&prepared, &new);
        (output, kept)
    }
}
