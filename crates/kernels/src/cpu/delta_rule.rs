//! The gated delta rule over a forest. One step function serves prompts, decoding and replays,
//! so all three give the same bits.

use std::sync::Arc;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::buffer::{Buffer, Unfilled};
use super::lanes::{LANES, Line, load, sum_of_squares};
use super::team;
use crate::logged::Logged;
use crate::{Held, Layout};

/// Columns of a state do not affect each other, so a strip of them stays in the first-level cache
/// through a whole span.
const STRIP: usize = 2 * LANES;
/// One head's state: for each strip, a row of it for each dimension of the key.
type HeadState = Vec<[Line; 2]>;

/// The checkpoint is by value head.
pub(super) type Recurrent = Logged<Arc<[HeadState]>, Arc<Inputs>>;
type DeltaRule = crate::DeltaRule<crate::Rows<super::Cpu>>;

#[derive(Debug)]
pub struct Inputs {
    keys_values: Vec<f32>,
    gates: Vec<Gates>,
}

#[derive(Clone, Copy, Debug)]
struct Gates {
    decay: f32,
    write: f32,
}

/// One token's input to one head.
struct Step<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    gates: Gates,
}

impl Held for Arc<[HeadState]> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(Arc::as_ptr(self).addr(), self.iter().map(|head| size_of_val(&head[..])).sum());
    }
}

impl Held for Arc<Inputs> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(
            Arc::as_ptr(self).addr(),
            size_of_val(&self.keys_values[..]) + size_of_val(&self.gates[..]),
        );
    }
}

pub(super) fn run(
    level: Level,
    mut x: Buffer,
    [a, b]: &[Buffer; 2],
    rule: &DeltaRule,
    layout: &Layout,
    past: &[Recurrent],
) -> (Buffer, Vec<Recurrent>) {
    let (heads, key_width) = (rule.value_heads, rule.key_heads * rule.key_size);
    normalise(level, &mut x, rule);
    let decay = Buffer::from(&rule.decay);
    let gates = a.values().iter().zip(b.values()).zip((0..heads).cycle());
    let gates = gates.map(|((a, b), head)| Gates {
        decay: (-decay.row(0)[head] * softplus(a + decay.row(1)[head])).exp(),
        write: 1.0 / (1.0 + (-b).exp()),
    });
    let gates: Vec<Gates> = gates.collect();
    let gates_of = |row: usize| &gates[row * heads..][..heads];
    let checkpointed = Logged::checkpointed_spans(layout, past);

    let output = Unfilled::new(layout.rows(), heads * rule.value_size);
    let tasks = team::map(layout.trees().len() * heads, 1, |task| {
        let ((root, tree), head) = (&layout.trees()[task / heads], task % heads);
        let mut state = match &past[*root].checkpoint {
            Some(heads) => heads[head].clone(),
            None => vec![Default::default(); rule.value_size.div_ceil(STRIP) * rule.key_size],
        };
        // A replay's output is not used, so any query will do.
        let log = past[*root].log.iter();
        let log =
            log.map(|old| Step::new(rule, head, &old.keys_values, &old.keys_values, &old.gates));
        advance(level, &mut state, &log.collect::<Vec<_>>(), |_, _, _| {});

        let mut checkpoints = Vec::new();
        layout.carry(
            tree.clone(),
            state,
            |_| true,
            |span, state| {
                let rows = layout.spans()[span].rows.clone();
                let steps = rows.clone().map(|row| {
                    let (queries, keys_values) = x.row(row).split_at(key_width);
                    Step::new(rule, head, queries, keys_values, gates_of(row))
                });
                advance(level, state, &steps.collect::<Vec<_>>(), |step, column, values| {
                    // SAFETY: only this task has these rows and this head.
                    unsafe {
                        output.write(rows.start + step, head * rule.value_size + column, values)
                    };
                });
                if checkpointed[span] {
                    let is_leaf = layout.subtree(span) == rows;
                    checkpoints
                        .push((span, if is_leaf { std::mem::take(state) } else { state.clone() }));
                }
            },
        );
        checkpoints
    });
    let mut checkpoints = vec![Vec::new(); layout.spans().len()];
    for (span, head) in tasks.into_iter().flatten() {
        checkpoints[span].push(head);
    }

    let checkpoints =
        checkpoints.into_iter().map(|heads| (!heads.is_empty()).then(|| heads.into()));
    let kept = Logged::kept(layout, past, checkpoints, |row| {
        Arc::new(Inputs {
            keys_values: x.row(row)[key_width..].to_vec(),
            gates: gates_of(row).to_vec(),
        })
    });
    // SAFETY: the tasks cover every tree, and so every row, for every head.
    (unsafe { output.finish() }, kept)
}

fn normalise(level: Level, x: &mut Buffer, rule: &DeltaRule) {
    let query_scale = 1.0 / (rule.key_size as f32).sqrt();
    x.update_rows(|_, row| {
        let heads = row.chunks_exact_mut(rule.key_size).take(2 * rule.key_heads);
        dispatch!(level, simd => for (index, head) in heads.enumerate() {
            let scale = if index < rule.key_heads { query_scale } else { 1.0 };
            let scale = scale / (sum_of_squares(simd, head) + 1e-6).sqrt();
            head.iter_mut().for_each(|value| *value *= scale);
        });
    });
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

impl<'a> Step<'a> {
    fn new(
        rule: &DeltaRule,
        head: usize,
        queries: &'a [f32],
        keys_values: &'a [f32],
        gates: &[Gates],
    ) -> Self {
        let key_start = rule.key_head(head) * rule.key_size;
        let (keys, values) = keys_values.split_at(rule.key_heads * rule.key_size);
        Self {
            query: &queries[key_start..][..rule.key_size],
            key: &keys[key_start..][..rule.key_size],
            value: &values[head * rule.value_size..][..rule.value_size],
            gates: gates[head],
        }
    }
}

/// Takes `state` through `steps`. `emit` gets each step's index, a column, and the outputs there.
fn advance(
    level: Level,
    state: &mut HeadState,
    steps: &[Step],
    mut emit: impl FnMut(usize, usize, &[f32]),
) {
    let Some(first) = steps.first() else { return };
    let mut outputs = vec![[[0.0; LANES]; 2]; steps.len()];
    for (strip, column) in state.chunks_exact_mut(first.key.len()).zip((0..).step_by(STRIP)) {
        advance_strip(level, strip, column, steps, &mut outputs);
        let width = STRIP.min(first.value.len() - column);
        for (index, output) in outputs.iter().enumerate() {
            emit(index, column, &output.as_flattened()[..width]);
        }
    }
}

fn advance_strip(
    level: Level,
    strip: &mut [[Line; 2]],
    column: usize,
    steps: &[Step],
    outputs: &mut [[[f32; LANES]; 2]],
) {
    dispatch!(level, simd => for (step, output) in steps.iter().zip(outputs) {
        let Gates { decay, write } = step.gates;
        let zeros = [f32x16::splat(simd, 0.0); 2];
        let mut recalled = zeros;
        for (row, &key) in strip.iter().zip(step.key) {
            for (sum, line) in recalled.iter_mut().zip(row) {
                *sum = f32x16::load_array_ref(simd, &line.0).mul_add_precise(key, *sum);
            }
        }
        let mut changes = zeros;
        for (half, (change, recalled)) in changes.iter_mut().zip(recalled).enumerate() {
            let value = load(simd, step.value.get(column + half * LANES..).unwrap_or(&[]), 0.0);
            *change = (value - recalled * decay) * write;
        }
        let mut read = zeros;
        for ((row, &key), &query) in strip.iter_mut().zip(step.key).zip(step.query) {
            for ((sum, line), change) in read.iter_mut().zip(row).zip(changes) {
                let updated = change.mul_add_precise(key, f32x16::load_array_ref(simd, &line.0) * decay);
                updated.store_array(&mut line.0);
                *sum = updated.mul_add_precise(query, *sum);
            }
        }
        *output = [read[0].to_array(), read[1].to_array()];
    });
}
