//! Attention over a forest. Keys and values are read where they lie, once for a group of queries.
//!
//! A query's scores are laid out by absolute position, and its sums run in that order, so it does
//! not matter how its path is cut into blocks and spans.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

use super::buffer::{Buffer, Unfilled};
use super::key_values::{KeyValues, Slab};
use super::lanes::{LANES, Line, exp, largest, load, store, total};
use super::linear::{even_parts, prefetch};
use super::packed::{F16, Format, panel_width};
use super::team;
use crate::blocks::{BLOCK, to_half};
use crate::{Heads, Layout};

/// How many query vectors share one reading of the keys and values.
const TASK_VECTORS: usize = 48;

/// Up to a block of keys and values, and the query vectors that see them.
struct Piece<'a> {
    positions: Range<usize>,
    keys_values: [&'a [f32]; 2],
    /// Whether they are a block's, and then whether each word holds two f16.
    saved: Option<bool>,
    key_stride: usize,
    seen_by: Range<usize>,
}

#[derive(Default)]
struct Scratch {
    queries: Vec<f32>,
    scores: Vec<f32>,
    mixed: Vec<f32>,
    widened: Vec<f32>,
}

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

pub(super) fn attend(
    level: Level,
    queries: &Buffer,
    query_rows: &[usize],
    fresh: &[Buffer; 2],
    heads: Heads,
    layout: &Layout,
    past: &[KeyValues],
) -> Buffer {
    let (group, size) = (heads.query / heads.key_value, heads.size);
    // Room to read a whole panel from any row, in an odd number of lines to spread over the cache.
    let slab = Slab { positions: ((layout.rows() + BLOCK).div_ceil(LANES) | 1) * LANES, size };
    let slabs = team::map(heads.key_value, 64 / layout.rows() + 1, |head| {
        let mut lines = vec![Line::default(); slab.lines()];
        slab.fill(
            &mut lines,
            |value| if heads.half { to_half(value).to_f32() } else { value },
            0,
            fresh,
            head,
            0..layout.rows(),
        );
        lines
    });

    let mut tasks = Vec::new();
    for (root, tree) in layout.trees() {
        let spans = &layout.spans()[tree.clone()];
        let asked = among(query_rows, spans[0].rows.start..spans[spans.len() - 1].rows.end);
        for head in 0..heads.key_value {
            for part in even_parts(asked.len(), (TASK_VECTORS / group).max(1)) {
                tasks.push((
                    &past[*root],
                    tree,
                    head,
                    asked.start + part.start..asked.start + part.end,
                ));
            }
        }
    }
    let covered: usize = tasks.iter().map(|(.., part)| part.len()).sum();
    assert!(query_rows.is_sorted() && covered == query_rows.len() * heads.key_value);

    let output = Unfilled::new(query_rows.len(), heads.query * size);
    team::each(tasks.len(), |task| {
        let (mut scratch, (past, tree, head, part)) = (SCRATCH.take(), tasks[task].clone());
        let rows = &query_rows[part.clone()];
        let saved = past.slabs(head, heads).map(|(positions, lines)| Piece {
            positions,
            keys_values: bytemuck::cast_slice(lines)
                .split_at(size * BLOCK / if heads.half { 2 } else { 1 })
                .into(),
            saved: Some(heads.half),
            key_stride: BLOCK,
            seen_by: 0..rows.len() * group,
        });
        let mut pieces: Vec<Piece> = saved.collect();
        for index in tree.clone() {
            let (span, reach) = (&layout.spans()[index], layout.subtree(index).end);
            for first in span.rows.clone().step_by(BLOCK) {
                let seen_by = among(rows, first..reach);
                if seen_by.is_empty() {
                    break;
                }
                let end = span.rows.end.min(first + BLOCK).min(rows[seen_by.end - 1] + 1);
                pieces.push(Piece {
                    positions: layout.position(first)..layout.position(end - 1) + 1,
                    keys_values: slab.starting_at(&slabs[head], first),
                    saved: None,
                    key_stride: slab.positions,
                    seen_by: seen_by.start * group..seen_by.end * group,
                });
            }
        }

        let columns = head * group * size..(head + 1) * group * size;
        scratch.queries.clear();
        part.clone().for_each(|query| scratch.queries.extend(&queries.row(query)[columns.clone()]));
        let lens =
            rows.iter().flat_map(|&row| std::iter::repeat_n(layout.position(row) + 1, group));
        let lens: Vec<usize> = lens.collect();
        dispatch!(level, simd => scratch.mix(simd, &pieces, &lens, slab));
        for (vector, mixed) in scratch.mixed.chunks_exact(slab.value_stride()).enumerate() {
            let (row, column) =
                (part.start + vector / group, columns.start + vector % group * size);
            // SAFETY: only this task has these rows and this head.
            unsafe { output.write(row, column, &mixed[..size]) };
        }
        SCRATCH.set(scratch);
    });
    // SAFETY: the tasks cover every query row and head, as asserted above.
    unsafe { output.finish() }
}

/// The indices of those of the ascending `rows` that lie in `range`.
fn among(rows: &[usize], range: Range<usize>) -> Range<usize> {
    rows.partition_point(|&row| row < range.start)..rows.partition_point(|&row| row < range.end)
}

impl Scratch {
    /// Fills `mixed`. Each query vector attends to as many positions as `lens` says.
    #[inline(always)]
    fn mix<S: Simd>(&mut self, simd: S, pieces: &[Piece], lens: &[usize], slab: Slab) {
        let (size, value_stride) = (slab.size, slab.value_stride());
        let longest = lens.iter().copied().max().unwrap_or(0);
        let stride = ((longest + BLOCK).div_ceil(LANES) | 1) * LANES;
        self.scores.resize(lens.len() * stride, 0.0);
        self.mixed.clear();
        self.mixed.resize(lens.len() * value_stride, 0.0);

        // A piece writes whole panels. The next piece of each path overwrites the excess.
        for (index, Piece { positions, key_stride, seen_by, .. }) in pieces.iter().enumerate() {
            let keys = fetch(simd, &pieces[index..], 0, &mut self.widened);
            let queries = (&self.queries[seen_by.start * size..], size);
            let scores = (&mut self.scores[seen_by.start * stride + positions.start..], stride);
            let shape = [seen_by.len(), size, positions.len()];
            product::<S, false>(simd, queries, (keys, *key_stride), scores, shape);
        }

        let scale = 1.0 / (size as f32).sqrt();
        let mut totals = Vec::with_capacity(lens.len());
        for (scores, &len) in self.scores.chunks_exact_mut(stride).zip(lens) {
            let (seen, later) = scores.split_at_mut(len.next_multiple_of(LANES));
            seen[len..].fill(f32::NEG_INFINITY);
            later.fill(0.0);
            let top = largest(simd, seen);
            let mut sums = f32x16::splat(simd, 0.0);
            for chunk in seen.chunks_exact_mut(LANES) {
                let weights = exp(simd, (load(simd, chunk, 0.0) - top) * scale);
                sums += weights;
                store(weights, chunk);
            }
            totals.push(total(sums));
        }

        // Positions after a query's own have weight zero, and leave its sums as they are.
        for (index, Piece { positions, seen_by, .. }) in pieces.iter().enumerate() {
            let values = fetch(simd, &pieces[index..], 1, &mut self.widened);
            let weights = (&self.scores[seen_by.start * stride + positions.start..], stride);
            let mixed = (&mut self.mixed[seen_by.start * value_stride..], value_stride);
            let shape = [seen_by.len(), positions.len(), size];
            product::<S, true>(simd, weights, (values, value_stride), mixed, shape);
        }
        for (mixed, total) in self.mixed.chunks_exact_mut(value_stride).zip(totals) {
            let share = 1.0 / total;
            mixed.iter_mut().for_each(|value| *value *= share);
        }
    }
}

/// The first piece's keys or values, in f32. Blocks lie apart, so this also starts on the next.
#[inline(always)]
fn fetch<'a, S: Simd>(
    simd: S,
    pieces: &[Piece<'a>],
    which: usize,
    widened: &'a mut Vec<f32>,
) -> &'a [f32] {
    let own = pieces[0].keys_values[which];
    let next = pieces
        .get(1)
        .filter(|next| next.saved.is_some())
        .map_or(&[][..], |next| next.keys_values[which]);
    if pieces[0].saved != Some(true) {
        next.iter().step_by(LANES).for_each(|line| prefetch(std::ptr::from_ref(line).cast()));
        return own;
    }
    widened.resize(2 * own.len(), 0.0);
    let lanes = S::f32s::LEN;
    for (index, (halves, wide)) in
        own.chunks_exact(lanes).zip(widened.chunks_exact_mut(2 * lanes)).enumerate()
    {
        prefetch(
            if next.is_empty() { own } else { next }.as_ptr().wrapping_add(index * lanes).cast(),
        );
        let [low, high] = F16::widen(simd, bytemuck::cast_slice(halves), S::u32s::splat(simd, 0));
        low.store_slice(&mut wide[..lanes]);
        high.store_slice(&mut wide[lanes..]);
    }
    widened
}

/// `c = a · b`, or `c += a · b`, on matrices given with their strides. The columns are rounded
/// up to whole panels.
#[inline(always)]
fn product<S: Simd, const ADD: bool>(
    simd: S,
    (a, a_stride): (&[f32], usize),
    (b, b_stride): (&[f32], usize),
    (c, c_stride): (&mut [f32], usize),
    [rows, depth, columns]: [usize; 3],
) {
    for column in (0..columns).step_by(panel_width(simd)) {
        for part in even_parts(rows, 6) {
            let (a, b) = ((&a[part.start * a_stride..], a_stride), (&b[column..], b_stride));
            let c = (&mut c[part.start * c_stride + column..], c_stride);
            match part.len() {
                1 => tile::<S, ADD, 1>(simd, a, b, c, depth),
                2 => tile::<S, ADD, 2>(simd, a, b, c, depth),
                3 => tile::<S, ADD, 3>(simd, a, b, c, depth),
                4 => tile::<S, ADD, 4>(simd, a, b, c, depth),
                5 => tile::<S, ADD, 5>(simd, a, b, c, depth),
                _ => tile::<S, ADD, 6>(simd, a, b, c, depth),
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges keep the sums in registers")]
fn tile<S: Simd, const ADD: bool, const ROWS: usize>(
    simd: S,
    (a, a_stride): (&[f32], usize),
    (b, b_stride): (&[f32], usize),
    (c, c_stride): (&mut [f32], usize),
    depth: usize,
) {
    let lanes = S::f32s::LEN;
    assert!(depth > 0 && (ROWS - 1) * a_stride + depth <= a.len());
    assert!((depth - 1) * b_stride + 2 * lanes <= b.len());
    let mut sums = [[S::f32s::splat(simd, 0.0); 2]; ROWS];
    if ADD {
        for row in 0..ROWS {
            let (low, high) = c[row * c_stride..][..2 * lanes].split_at(lanes);
            sums[row] = [S::f32s::from_slice(simd, low), S::f32s::from_slice(simd, high)];
        }
    }
    for step in 0..depth {
        // SAFETY: within `b`, as asserted above.
        let panel = unsafe { b.get_unchecked(step * b_stride..step * b_stride + 2 * lanes) };
        let (low, high) = panel.split_at(lanes);
        let (low, high) = (S::f32s::from_slice(simd, low), S::f32s::from_slice(simd, high));
        for row in 0..ROWS {
            // SAFETY: within `a`, as asserted above.
            let value = S::f32s::splat(simd, unsafe { *a.get_unchecked(row * a_stride + step) });
            sums[row] = [
                value.mul_add_precise(low, sums[row][0]),
                value.mul_add_precise(high, sums[row][1]),
            ];
        }
    }
    for row in 0..ROWS {
        let (low, high) = c[row * c_stride..][..2 * lanes].split_at_mut(lanes);
        sums[row][0].store_slice(low);
        sums[row][1].store_slice(high);
    }
}
