//! The convolution and the gated delta rule. The host turns each tree into a list of
//! instructions, and a unit takes one column of one head's state through it, in registers.

use std::collections::HashMap;
use std::sync::Arc;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::context::{Bound, Context, Floats, launch};
use super::elementwise::UNITS;
use super::pool::{Pool, SECOND, Slot, Slots};
use super::reductions::{at, sigmoid};
use crate::logged::Logged;
use crate::{DeltaRule, Parent, Pick, RowLayout};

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
        output[ABSOLUTE_POS] = sum * sigmoid(sum);
    }
}

/// Writes each row's normalised queries and keys, its values, its decays and its write strengths.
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
) {
    let row = ABSOLUTE_POS / (channels + 2 * heads);
    let column = ABSOLUTE_POS % (channels + 2 * heads);
    if row >= rows {
        terminate!();
    }
    if column < 2 * key_width {
        let start = row * channels + column / key_size * key_size;
        let mut squares = 0.0f32;
        for index in start..start + key_size {
            squares = fma(x[index], x[index], squares);
        }
        let squared_length = (squares + 1e-6) * select(column < key_width, key_size as f32, 1.0);
        output[ABSOLUTE_POS] = x[row * channels + column] / f32::sqrt(squared_length);
    } else if column < channels {
        output[ABSOLUTE_POS] = x[row * channels + column];
    } else if column < channels + heads {
        let head = column - channels;
        let input = a[row * heads + head] + constants[heads + head];
        let softplus = f32::max(input, 0.0) + log_of_one_plus(f32::exp(-f32::abs(input)));
        output[ABSOLUTE_POS] = f32::exp(-constants[head] * softplus);
    } else {
        output[ABSOLUTE_POS] = sigmoid(b[row * heads + column - channels - heads]);
    }
}

/// WGSL has no such function, and its `log` is coarse near one.
#[cube]
pub(super) fn log_of_one_plus(x: f32) -> f32 {
    let series = x * (1.0 - x * (0.5 - x * (1.0 / 3.0 - x * (0.25 - x * 0.2))));
    select(f32::abs(x) < 0.06, series, f32::ln(1.0 + x))
}

/// Where a unit finds its inputs in a prepared row.
#[derive(CubeType)]
struct Columns {
    key: usize,
    value: usize,
    decay: usize,
    write: usize,
}

#[cube]
fn advance(
    state: &mut Array<f32>,
    rows: &Array<f32>,
    row: usize,
    own: &Columns,
    #[comptime] size: usize,
) {
    let decay = rows[row + own.decay];
    let mut recalled = 0.0f32;
    #[unroll]
    for index in 0..size {
        recalled = fma(state[index], rows[row + own.key + index], recalled);
    }
    let change = fma(-recalled, decay, rows[row + own.value]) * rows[row + own.write];
    #[unroll]
    for index in 0..size {
        state[index] = fma(change, rows[row + own.key + index], state[index] * decay);
    }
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
) {
    let width = heads * value_size;
    let tree = ABSOLUTE_POS / width;
    if tree >= trees {
        terminate!();
    }
    let column = ABSOLUTE_POS % width;
    let head = column / value_size;
    let query = head / sharing % key_heads * size;
    let gates = 2 * key_heads * size + width;
    let own = Columns {
        key: key_heads * size + query,
        value: 2 * key_heads * size + column,
        decay: gates + head,
        write: gates + heads + head,
    };
    let mut state = Array::<f32>::new(size);
    for counter in range_stepped(at(program, tree), at(program, tree + 1), 2usize) {
        let instruction = at(program, counter);
        let operand = at(program, counter + 1);
        let row = operand * (gates + 2 * heads);
        let slot = operand * size * width + column;
        if instruction == STEP {
            advance(&mut state, rows, row, &own, size);
            let mut read = 0.0f32;
            #[unroll]
            for index in 0..size {
                read = fma(state[index], rows[row + query + index], read);
            }
            output[operand * width + column] = read;
        } else if instruction == REPLAY {
            advance(&mut state, log, row, &own, size);
        } else if instruction == LOAD {
            #[unroll]
            for index in 0..size {
                state[index] = states[slot + index * width];
            }
        } else if instruction == STORE {
            #[unroll]
            for index in 0..size {
                states[slot + index * width] = state[index];
            }
        } else {
            #[unroll]
            for index in 0..size {
                state[index] = 0.0;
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
            program.words.extend(checkpoint.as_ref().map_or([CLEAR, 0], |slot| [LOAD, slot.index]));
            program.words.extend(log.iter().flat_map(|slot| [REPLAY, slot.index]));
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
                self.words.extend([LOAD, self.waiting[first_slot + forks.len() - 1].index]);
                forks.pop_if(|_| is_last);
            } else if !is_last {
                if self.waiting.len() == first_slot + forks.len() {
                    self.waiting.push(slots.take());
                }
                self.words.extend([STORE, self.waiting[first_slot + forks.len()].index]);
                forks.push(parent(span));
            }
            self.words.extend(layout.spans()[span].rows.clone().flat_map(|row| [STEP, row]));
            self.words.extend(self.checkpoints[span].iter().flat_map(|slot| [STORE, slot.index]));
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn convolve(
        &self,
        pool: &Pool,
        x: &Floats<R>,
        taps: &Floats<R>,
        layout: &RowLayout,
        past: &[Vec<Arc<Slot>>],
    ) -> Floats<R> {
        let ([width, channels], rows) = (taps.dims(), layout.rows());
        let sources = (0..rows * width).map(|tap| {
            match layout.earlier(tap / width, width - 1 - tap % width, past) {
                Some(Pick::Row(row)) => row,
                Some(Pick::Saved(slot)) => SECOND + slot.index,
                None => NOTHING,
            }
        });
        let (pool, output) = (pool.of_width(channels).buffer(self), self.unfilled(x.dims()));
        launch!(
            self,
            convolve_kernel,
            (rows * channels).div_ceil(UNITS),
            UNITS,
            x.arg(),
            pool.arg(),
            taps.arg(),
            self.table(sources).arg(),
            output.arg(),
            rows,
            channels,
            width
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
    ) -> (Floats<R>, Vec<Recurrent>) {
        let &DeltaRule { key_heads, key_size, value_heads: heads, value_size, tiled, ref decay } =
            rule;
        let ([rows, channels], width, trees) = (x.dims(), heads * value_size, layout.trees().len());
        let prepared = self.unfilled([rows, channels + 2 * heads]);
        launch!(
            self,
            prepare,
            (rows * (channels + 2 * heads)).div_ceil(UNITS),
            UNITS,
            x.arg(),
            a.arg(),
            b.arg(),
            decay.arg(),
            prepared.arg(),
            rows,
            channels,
            key_heads * key_size,
            key_size,
            heads
        );

        let (log, states) = (pool.of_width(channels + 2 * heads), pool.of_width(key_size * width));
        let Program { words, checkpoints, waiting } = Program::new(layout, past, &states);
        let (logged, states, output) =
            (log.buffer(self), states.buffer(self), self.unfilled([rows, width]));
        launch!(
            self,
            delta_kernel,
            (trees * width).div_ceil(UNITS),
            UNITS,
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
            key_size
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
