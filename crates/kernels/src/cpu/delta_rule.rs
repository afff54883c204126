//! The gated delta rule over a forest. One step function serves prompts, decoding and replays,
//! so all three give the same bits.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError};

use super::buffer::{Buffer, Unfilled};
use super::isa::{Isa, LANES, Line, prefetch, with_simd};
use super::lanes::{load, sum_of_squares};
use super::team;
use crate::logged::Logged;
use crate::{Held, List, RowLayout};

/// Columns of a state do not affect each other, so a strip of them stays in the first-level cache
/// through a whole span.
const STRIP: usize = 2 * LANES;
/// A strip of one head's state: a row of it for each dimension of the key.
type Strip = Vec<[Line; 2]>;

/// The checkpoint has the strips of one value head after another's.
pub(super) type Recurrent = Logged<Arc<[Strip]>, Inputs>;
type DeltaRule = crate::DeltaRule<Buffer>;

thread_local! {
    /// The strip that this thread's last task worked in, unless that became a checkpoint.
    static SPARE_STRIP: Cell<Strip> = const { Cell::new(Vec::new()) };
}

/// One token's keys and values, and its [`Gates`].
#[derive(Clone, Debug)]
pub struct Inputs {
    keys_values: Buffer,
    gates: Buffer,
}

#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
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

impl Held for Arc<[Strip]> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(
            Arc::as_ptr(self).addr(),
            self.iter().map(|strip| size_of_val(&strip[..])).sum(),
        );
    }
}

impl Held for Inputs {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        self.keys_values.allocations(visit);
        self.gates.allocations(visit);
    }
}

pub(super) fn run(
    isa: Isa,
    mut x: Buffer,
    [a, b]: [&Buffer; 2],
    rule: &DeltaRule,
    layout: &RowLayout,
    past: &[Recurrent],
) -> (Buffer, List<Recurrent>) {
    let (heads, key_width) = (rule.value_heads, rule.key_heads * rule.key_size);
    normalise(isa, &mut x, rule);
    let gates = gates(a, b, &rule.decay);
    let gates_of = |row: usize| bytemuck::cast_slice::<f32, Gates>(gates.row(row));
    let checkpointed = Logged::checkpointed_spans(layout, past);

    let output = Unfilled::new(layout.rows(), heads * rule.value_size);
    let head_strips = rule.value_size.div_ceil(STRIP);
    let strips = heads * head_strips;
    let new_strips = Mutex::new(Vec::new());
    team::each(layout.trees().len() * strips, |task| {
        let ((root, tree), strip) = (&layout.trees()[task / strips], task % strips);
        let (head, column) = (strip / head_strips, strip % head_strips * STRIP);
        let mut state = SPARE_STRIP.take();
        state.clear();
        state.reserve_exact(rule.key_size);
        match &past[*root].checkpoint {
            Some(strips) => state.extend_from_slice(&strips[strip]),
            None => state.resize(rule.key_size, Default::default()),
        }
        // The next task's strip comes from memory while this one computes.
        let ahead = past[*root]
            .checkpoint
            .as_ref()
            .and_then(|strips| strips.get(strip + 1));
        let ahead = ahead.map_or(state.as_ptr(), Vec::as_ptr);
        // A replay's output is not used, so any query will do.
        let log = past[*root].log.iter().map(|old| {
            let keys_values = old.keys_values.values();
            Step::new(
                rule,
                head,
                keys_values,
                keys_values,
                bytemuck::cast_slice(old.gates.values()),
            )
        });
        advance(
            isa,
            (&mut state, ahead),
            column,
            &log.collect::<List<_>>(),
            &|_, _| {},
        );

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
                advance(
                    isa,
                    (state, ahead),
                    column,
                    &steps.collect::<List<_>>(),
                    &|step, values| {
                        // SAFETY: only this task has these rows and this strip.
                        unsafe {
                            output.write(rows.start + step, head * rule.value_size + column, values)
                        };
                    },
                );
                let is_leaf = layout.subtree(span) == rows;
                if checkpointed[span] {
                    let state = if is_leaf {
                        std::mem::take(state)
                    } else {
                        state.clone()
                    };
                    let mut new_strips = new_strips.lock().unwrap_or_else(PoisonError::into_inner);
                    new_strips.push(((span, strip), state));
                } else if is_leaf {
                    SPARE_STRIP.set(std::mem::take(state));
                }
            },
        );
    });
    let mut new_strips = new_strips
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    new_strips.sort_unstable_by_key(|&(place, _)| place);
    let mut new_strips = new_strips.into_iter().map(|(_, state)| state);
    let checkpoints = checkpointed.iter().map(|&is_checkpointed| {
        is_checkpointed.then(|| new_strips.by_ref().take(strips).collect())
    });
    let kept = Logged::kept(layout, past, checkpoints, |row| Inputs {
        keys_values: Buffer::copy_of_row(&x.row(row)[key_width..]),
        gates: Buffer::copy_of_row(gates.row(row)),
    });
    // SAFETY: the tasks cover every tree, and so every row, for every strip.
    (unsafe { output.finish() }, kept)
}

/// A row of [`Gates`] for each token, by value head.
fn gates(a: &Buffer, b: &Buffer, decay: &Buffer) -> Buffer {
    const GATES: usize = size_of::<Gates>() / size_of::<f32>();
    let [rates, biases] = [decay.row(0), decay.row(1)];
    Buffer::from_zeros(
        [a.rows(), GATES * a.width()],
        GATES,
        |[row, first], values| {
            for (gates, head) in bytemuck::cast_slice_mut(values)
                .iter_mut()
                .zip(first / GATES..)
            {
                *gates = Gates {
                    decay: libm::expf(-rates[head] * softplus(a.row(row)[head] + biases[head])),
                    write: 1.0 / (1.0 + libm::expf(-b.row(row)[head])),
                };
            }
        },
    )
}

fn normalise(isa: Isa, x: &mut Buffer, rule: &DeltaRule) {
    let query_scale = 1.0 / (rule.key_size as f32).sqrt();
    let (key_width, width) = (rule.key_heads * rule.key_size, x.width());
    let unit = if width.is_multiple_of(rule.key_size) {
        rule.key_size
    } else {
        width
    };
    x.update(unit, |[_, first], values| {
        let heads = values
            .chunks_exact_mut(rule.key_size)
            .zip((first..2 * key_width).step_by(rule.key_size));
        with_simd!(isa, simd => for (head, column) in heads {
            let scale = if column < key_width { query_scale } else { 1.0 };
            let scale = scale / (sum_of_squares(simd, head) + 1e-6).sqrt();
            head.iter_mut().for_each(|value| *value *= scale);
        });
    });
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + libm::log1pf(libm::expf(-x.abs()))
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

/// Takes the strip that starts at `column` through `steps`. `emit` gets each step's index and outputs.
fn advance(
    isa: Isa,
    (strip, mut ahead): (&mut Strip, *const [Line; 2]),
    column: usize,
    steps: &[Step],
    emit: &dyn Fn(usize, &[f32]),
) {
    let Some(first) = steps.first() else { return };
    let width = STRIP.min(first.value.len() - column);
    with_simd!(isa, simd => {
        let zeros = [simd.splat(0.0); 2];
        let mut recalled = zeros;
        for (row, &key) in strip.iter().zip(first.key) {
            for (sum, line) in recalled.iter_mut().zip(row) {
                *sum = simd.floats(line.0).mul_add(simd.splat(key), *sum);
            }
        }
        for (index, step) in steps.iter().enumerate() {
            let (Gates { decay, write }, mut changes) = (step.gates, zeros);
            for half in 0..2 {
                let value = load(simd, step.value.get(column + half * LANES..).unwrap_or(&[]), 0.0);
                changes[half] = (value - recalled[half] * decay) * write;
            }
            // One sweep also recalls for the next step, which hides the latency of both sums.
            let (mut read, next_key) = (zeros, steps.get(index + 1).unwrap_or(step).key);
            recalled = zeros;
            for (((row, &key), &query), &next_key) in strip.iter_mut().zip(step.key).zip(step.query).zip(next_key) {
                if index == 0 {
                    prefetch(ahead.cast());
                    prefetch(ahead.cast::<Line>().wrapping_add(1).cast());
                    ahead = ahead.wrapping_add(1);
                }
                for half in 0..2 {
                    let updated = changes[half].mul_add(simd.splat(key), simd.floats(row[half].0) * decay);
                    row[half].0 = updated.to_array();
                    read[half] = updated.mul_add(simd.splat(query), read[half]);
                    recalled[half] = updated.mul_add(simd.splat(next_key), recalled[half]);
                }
            }
            emit(index, &[read[0].to_array(), read[1].to_array()].as_flattened()[..width]);
        }
    });
}
