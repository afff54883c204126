//! The gated delta rule over a forest.
//!
//! Each value head has a state `S`, with a row for each dimension of the key. A token updates it to
//! `decay * S + key * write * (value - decay * Sᵀ key)ᵀ`, and its output is `Sᵀ query`. One function
//! does that for prefill, for decoding and for replaying a log, so all three give the same bits.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError};

use super::buffer::{Buffer, UninitBuffer};
use super::isa::{Isa, LANES, Line, prefetch, with_simd};
use super::lanes::{load, sum_of_squares};
use super::thread_pool;
use crate::checkpointed::Checkpointed;
use crate::inputs::{DELTA_NORM_EPSILON, DeltaGates, DeltaRule};
use crate::layout::{List, RowLayout, Tree};
use crate::state_part::StatePart;

/// The columns of a state do not affect each other. So a task takes a strip of this many vectors of
/// them, which stays in the first-level cache through a whole span.
const STRIP_VECTORS: usize = 2;
const STRIP_COLUMNS: usize = STRIP_VECTORS * LANES;

pub(super) type StripRow = [Line; STRIP_VECTORS];
/// A strip of one head's state, with a row for each dimension of the key.
type Strip = Vec<StripRow>;

/// The checkpoint has the strips of one value head after those of another.
pub(super) type RecurrentState = Checkpointed<Arc<[Strip]>, LoggedToken>;

thread_local! {
    /// The memory of the strip that this thread last worked on, unless that became a checkpoint.
    static SPARE_STRIP: Cell<Strip> = const { Cell::new(Vec::new()) };
}

/// What it takes to replay one token.
#[derive(Clone, Debug)]
pub struct LoggedToken {
    pub(super) keys_values: Buffer,
    /// A [`Gates`] for each value head.
    pub(super) gates: Buffer,
}

/// One token's gates for one head, after their activations.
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

/// One strip of the checkpoint at the end of a span.
struct CheckpointStrip {
    span: usize,
    strip_index: usize,
    strip: Strip,
}

/// What the tasks of one pass share.
struct Pass<'a> {
    isa: Isa,
    rule: &'a DeltaRule<Buffer>,
    layout: &'a RowLayout,
    past: &'a [RecurrentState],
    /// The normalised queries and keys, and the values.
    x: &'a Buffer,
    gates: &'a Buffer,
    /// For each span, whether it gets a checkpoint.
    is_checkpointed: &'a [bool],
    output: &'a UninitBuffer,
    checkpoint_strips: &'a Mutex<Vec<CheckpointStrip>>,
}

impl StatePart for Arc<[Strip]> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        let bytes = self.iter().map(|strip| size_of_val(&strip[..])).sum();
        visit(Arc::as_ptr(self).addr(), bytes);
    }
}

impl StatePart for LoggedToken {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        self.keys_values.allocations(visit);
        self.gates.allocations(visit);
    }
}

pub(super) fn run(
    isa: Isa,
    mut x: Buffer,
    gates: DeltaGates<Buffer>,
    rule: &DeltaRule<Buffer>,
    layout: &RowLayout,
    past: &[RecurrentState],
) -> (Buffer, List<RecurrentState>) {
    normalise_queries_and_keys(isa, &mut x, rule);
    let gates = activate_gates(gates, rule);
    let is_checkpointed = Checkpointed::checkpointed_spans(layout, past);
    let output = UninitBuffer::new(layout.rows(), rule.value_heads * rule.value_size);
    let checkpoint_strips = Mutex::new(Vec::new());
    let pass = Pass {
        isa,
        rule,
        layout,
        past,
        x: &x,
        gates: &gates,
        is_checkpointed: &is_checkpointed,
        output: &output,
        checkpoint_strips: &checkpoint_strips,
    };
    let strips = rule.value_heads * strips_per_head(rule);
    thread_pool::for_each(layout.trees().len() * strips, |task| {
        pass.run_strip(&layout.trees()[task / strips], task % strips);
    });

    let mut checkpoint_strips = checkpoint_strips
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    checkpoint_strips.sort_unstable_by_key(|part| (part.span, part.strip_index));
    let mut strips_in_order = checkpoint_strips.into_iter().map(|part| part.strip);
    let mut next_checkpoint = || strips_in_order.by_ref().take(strips).collect();
    let checkpoints = is_checkpointed
        .iter()
        .map(|&has_one| has_one.then(&mut next_checkpoint));
    let states = Checkpointed::kept_states(layout, past, checkpoints, |row| LoggedToken {
        keys_values: Buffer::copy_of_row(&x.row(row)[key_width(rule)..]),
        gates: Buffer::copy_of_row(gates.row(row)),
    });
    // SAFETY: the tasks cover every tree, and so every row, for every strip.
    (unsafe { output.assume_init() }, states)
}

/// The columns of all keys, which are as many as those of all queries.
fn key_width(rule: &DeltaRule<Buffer>) -> usize {
    rule.key_heads * rule.key_size
}

fn strips_per_head(rule: &DeltaRule<Buffer>) -> usize {
    rule.value_size.div_ceil(STRIP_COLUMNS)
}

impl Pass<'_> {
    /// Takes one strip of the state through a whole tree.
    fn run_strip(&self, tree: &Tree, strip_index: usize) {
        let rule = self.rule;
        let head = strip_index / strips_per_head(rule);
        let first_column = strip_index % strips_per_head(rule) * STRIP_COLUMNS;
        let output_column = head * rule.value_size + first_column;
        let past = &self.past[tree.root];

        let mut strip = SPARE_STRIP.take();
        strip.clear();
        strip.reserve_exact(rule.key_size);
        // The next task's strip comes from memory while this one computes.
        let mut prefetched = strip.as_ptr();
        if let Some(checkpoint) = &past.checkpoint {
            strip.extend_from_slice(&checkpoint[strip_index]);
            if let Some(next_strip) = checkpoint.get(strip_index + 1) {
                prefetched = next_strip.as_ptr();
            }
        } else {
            strip.resize(rule.key_size, StripRow::default());
        }

        let logged_steps = past.log.iter().map(|token| {
            let keys_values = token.keys_values.values();
            // A replay's output is not used, so the keys can stand in for its queries.
            Step::new(rule, head, keys_values, keys_values, token.gates.values())
        });
        let logged_steps: List<Step> = logged_steps.collect();
        advance(
            self.isa,
            &mut strip,
            first_column,
            &logged_steps,
            prefetched,
            &|_, _| {},
        );

        let run_span = |span: usize, strip: &mut Strip| {
            let rows = self.layout.spans()[span].rows.clone();
            let steps = rows.clone().map(|row| {
                let (queries, keys_values) = self.x.row(row).split_at(key_width(rule));
                Step::new(rule, head, queries, keys_values, self.gates.row(row))
            });
            let steps: List<Step> = steps.collect();
            let write_output = |step: usize, values: &[f32]| {
                // SAFETY: only this task has these rows and this strip.
                unsafe { self.output.write(rows.start + step, output_column, values) };
            };
            advance(
                self.isa,
                strip,
                first_column,
                &steps,
                prefetched,
                &write_output,
            );
            self.finish_span(span, strip_index, strip);
        };
        self.layout.walk(tree, strip, |_| true, run_span);
    }

    /// Saves the strip if the span gets a checkpoint. At a leaf, the walk does not need it any more.
    fn finish_span(&self, span: usize, strip_index: usize, strip: &mut Strip) {
        let is_leaf = self.layout.subtree(span) == self.layout.spans()[span].rows;
        if self.is_checkpointed[span] {
            let strip = if is_leaf {
                std::mem::take(strip)
            } else {
                strip.clone()
            };
            let mut saved = self
                .checkpoint_strips
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            saved.push(CheckpointStrip {
                span,
                strip_index,
                strip,
            });
        } else if is_leaf {
            SPARE_STRIP.set(std::mem::take(strip));
        }
    }
}

/// For each token, a row with the [`Gates`] of each value head.
fn activate_gates(inputs: DeltaGates<Buffer>, rule: &DeltaRule<Buffer>) -> Buffer {
    const FLOATS_PER_HEAD: usize = size_of::<Gates>() / size_of::<f32>();
    let rates = rule.decay.row(0);
    let biases = rule.decay.row(1);
    let shape = [inputs.decay.rows(), FLOATS_PER_HEAD * inputs.decay.width()];
    Buffer::from_zeros(shape, FLOATS_PER_HEAD, &|row, first_column, floats| {
        let heads: &mut [Gates] = bytemuck::cast_slice_mut(floats);
        for (gates, head) in heads.iter_mut().zip(first_column / FLOATS_PER_HEAD..) {
            let time_step = softplus(inputs.decay.row(row)[head] + biases[head]);
            gates.decay = libm::expf(-rates[head] * time_step);
            gates.write = 1.0 / (1.0 + libm::expf(-inputs.write.row(row)[head]));
        }
    })
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + libm::log1pf(libm::expf(-x.abs()))
}

/// Scales each key to a length of one, and each query to one over the root of its size.
fn normalise_queries_and_keys(isa: Isa, x: &mut Buffer, rule: &DeltaRule<Buffer>) {
    let query_length = 1.0 / (rule.key_size as f32).sqrt();
    let key_width = key_width(rule);
    // A task must start at a head. Unless the values are whole heads too, only a row's start is one.
    let unit = if x.width().is_multiple_of(rule.key_size) {
        rule.key_size
    } else {
        x.width()
    };
    x.update(unit, &|_, first_column, part| {
        let columns = (first_column..2 * key_width).step_by(rule.key_size);
        let heads = part.chunks_exact_mut(rule.key_size).zip(columns);
        with_simd!(isa, simd => for (head, column) in heads {
            let length = if column < key_width { query_length } else { 1.0 };
            let scale = length / (sum_of_squares(simd, head) + DELTA_NORM_EPSILON).sqrt();
            for value in head {
                *value *= scale;
            }
        });
    });
}

impl<'a> Step<'a> {
    /// Picks the parts of the value head `head` from one token's rows.
    fn new(
        rule: &DeltaRule<Buffer>,
        head: usize,
        queries: &'a [f32],
        keys_values: &'a [f32],
        gates: &[f32],
    ) -> Self {
        let key_start = rule.key_head(head) * rule.key_size;
        let (keys, values) = keys_values.split_at(key_width(rule));
        Self {
            query: &queries[key_start..][..rule.key_size],
            key: &keys[key_start..][..rule.key_size],
            value: &values[head * rule.value_size..][..rule.value_size],
            gates: bytemuck::cast_slice(gates)[head],
        }
    }
}

/// Takes the strip that starts at `first_column` of its head through `steps`. `emit` gets each
/// step's index and outputs. The first step also prefetches the strip at `prefetched`.
fn advance(
    isa: Isa,
    strip: &mut Strip,
    first_column: usize,
    steps: &[Step],
    mut prefetched: *const StripRow,
    emit: &dyn Fn(usize, &[f32]),
) {
    let Some(first_step) = steps.first() else {
        return;
    };
    let width = STRIP_COLUMNS.min(first_step.value.len() - first_column);
    with_simd!(isa, simd => {
        let zeros = [simd.splat(0.0); STRIP_VECTORS];
        // This is `Sᵀ key`: the value that the state holds for the key of the coming step.
        let mut recalled = zeros;
        for (row, &key) in strip.iter().zip(first_step.key) {
            for (sum, line) in recalled.iter_mut().zip(row) {
                *sum = simd.floats(line.0).mul_add(simd.splat(key), *sum);
            }
        }
        for (index, step) in steps.iter().enumerate() {
            let Gates { decay, write } = step.gates;
            let mut changes = zeros;
            for vector in 0..STRIP_VECTORS {
                let value = step.value.get(first_column + vector * LANES..).unwrap_or(&[]);
                changes[vector] = (load(simd, value, 0.0) - recalled[vector] * decay) * write;
            }

            // The same sweep also recalls for the next step, which hides the latency of both sums.
            let next_step = steps.get(index + 1).unwrap_or(step);
            let mut outputs = zeros;
            recalled = zeros;
            let rows = strip.iter_mut().zip(step.key).zip(step.query).zip(next_step.key);
            for (((row, &key), &query), &next_key) in rows {
                if index == 0 {
                    for vector in 0..STRIP_VECTORS {
                        prefetch(prefetched.cast::<Line>().wrapping_add(vector).cast());
                    }
                    prefetched = prefetched.wrapping_add(1);
                }
                for vector in 0..STRIP_VECTORS {
                    let decayed = simd.floats(row[vector].0) * decay;
                    let updated = changes[vector].mul_add(simd.splat(key), decayed);
                    row[vector].0 = updated.to_array();
                    outputs[vector] = updated.mul_add(simd.splat(query), outputs[vector]);
                    recalled[vector] = updated.mul_add(simd.splat(next_key), recalled[vector]);
                }
            }
            let [low, high] = outputs;
            emit(index, &[low.to_array(), high.to_array()].as_flattened()[..width]);
        }
    });
}
