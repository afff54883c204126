//! The matrix product. Each output is one chain of fused multiply-adds in input order, so it is
//! the same whatever tile computes it.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use burn_flex::Flex;
use burn_tensor::Tensor;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::buffer::{Buffer, Unfilled};
use super::packed::{Bf16, F16, F32, Format, PANEL_GROUP, Packed, panel_width, upper_halves};
use super::{integer, team};
use crate::Precision;

/// Six rows by two vectors, with the operands, fill AVX2's 16 registers.
const TILE_ROWS: usize = 6;
/// The activations that a thread works on at once should stay in its second-level cache.
const BLOCK_BYTES: usize = 256 << 10;
/// How far ahead of its reading a stream of weights is prefetched.
const STREAM_LEAD: usize = 2048;
/// The inputs of one turn of the inner loop: a cache line of 16-bit weights.
const UNROLL: usize = 2;

/// A few rows, interleaved: all their first inputs, then all their second ones, and so on.
struct Tile {
    rows: Range<usize>,
    values: Vec<f32>,
}

/// Some tiles times one group of panels.
struct Task<'a> {
    tiles: &'a [Tile],
    weights: &'a Packed,
    panels: Range<usize>,
    output: &'a Unfilled,
}

pub(super) fn multiply(
    level: Level,
    products: &[(&Tensor<Flex, 2>, &Packed)],
) -> Vec<Tensor<Flex, 2>> {
    let by_input: Vec<_> = products.chunk_by(|a, b| std::ptr::eq(a.0, b.0)).collect();
    let inputs = by_input.iter().map(|same| {
        let x = Buffer::from(same[0].0);
        let has = |quantized: bool| {
            same.iter().any(|(_, weights)| {
                matches!(weights.precision, Precision::Quantized(_)) == quantized
            })
        };
        (
            if has(false) { tiles(&x) } else { Vec::new() },
            if has(true) { integer::round(level, &x) } else { Vec::new() },
        )
    });
    let inputs: Vec<_> = inputs.collect();
    let outputs = products.iter().map(|(x, weights)| {
        assert_eq!(x.dims()[1], weights.inputs);
        Unfilled::new(x.dims()[0], weights.outputs)
    });
    let outputs: Vec<Unfilled> = outputs.collect();

    let (mut floats, mut integers) = (Vec::new(), Vec::new());
    let inputs =
        by_input.iter().zip(&inputs).flat_map(|(same, input)| same.iter().map(move |_| input));
    for ((&(_, weights), (tiles, rounded)), output) in products.iter().zip(inputs).zip(&outputs) {
        let groups = || {
            (0..weights.panels())
                .step_by(PANEL_GROUP)
                .map(|first| first..weights.panels().min(first + PANEL_GROUP))
        };
        if let Precision::Quantized(form) = weights.precision {
            integers.extend(rounded.iter().flat_map(|rows| {
                groups().map(move |panels| integer::Task { rows, weights, form, panels, output })
            }));
            continue;
        }
        let fitting = (BLOCK_BYTES / (TILE_ROWS * weights.inputs * size_of::<f32>())).clamp(8, 16);
        for tiles in even_parts(tiles.len(), fitting).map(|block| &tiles[block]) {
            floats.extend(groups().map(|panels| Task { tiles, weights, panels, output }));
        }
    }
    team::each(floats.len() + integers.len(), |index| {
        match floats.get(index).map(|task| (task, task.weights.precision)) {
            Some((task, Precision::Bf16)) => dispatch!(level, simd => task.run::<_, Bf16>(simd)),
            Some((task, Precision::F16)) => dispatch!(level, simd => task.run::<_, F16>(simd)),
            Some((task, _)) => dispatch!(level, simd => task.run::<_, F32>(simd)),
            None => integers[index - floats.len()].run(level),
        }
    });
    // SAFETY: the tasks cover every tile and every panel of each product.
    outputs.into_iter().map(|output| unsafe { output.finish() }.into()).collect()
}

/// Cuts `0..len` into the fewest parts of at most `most`, all about as long.
pub(super) fn even_parts(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let count = len.div_ceil(most);
    (0..count).map(move |part| part * len / count..(part + 1) * len / count)
}

fn tiles(x: &Buffer) -> Vec<Tile> {
    fn interleave<const ROWS: usize>(x: &Buffer, first: usize) -> Vec<f32> {
        let rows: [&[f32]; ROWS] = std::array::from_fn(|row| x.row(first + row));
        let mut steps = vec![[0.0; ROWS]; x.width()];
        for (at, step) in steps.iter_mut().enumerate() {
            step.iter_mut().zip(&rows).for_each(|(value, row)| *value = row[at]);
        }
        steps.into_flattened()
    }
    let by_rows = [
        interleave::<1>,
        interleave::<2>,
        interleave::<3>,
        interleave::<4>,
        interleave::<5>,
        interleave::<6>,
    ];
    let parts: Vec<_> = even_parts(x.rows(), TILE_ROWS).collect();
    team::map(parts.len(), 2, |part| {
        let rows = parts[part].clone();
        Tile { values: by_rows[rows.len() - 1](x, rows.start), rows }
    })
}

impl Task<'_> {
    #[inline(always)]
    fn run<S: Simd, F: Format>(&self, simd: S) {
        assert_eq!(self.weights.width, panel_width(simd));
        // More panels at once hide the latency of a few rows' chains, and use all of 32 registers.
        let many_registers = S::f32s::LEN == 16 || cfg!(target_arch = "aarch64");
        let whole_group = self.panels.len() == PANEL_GROUP;
        match (self.tiles[0].rows.len(), many_registers) {
            (1, _) if whole_group => self.sweep::<S, F, 1, 4>(simd),
            (1, _) => self.sweep::<S, F, 1, 2>(simd),
            (2, true) if whole_group => self.sweep::<S, F, 2, 4>(simd),
            (2, _) => self.sweep::<S, F, 2, 2>(simd),
            (_, true) => self.sweep::<S, F, TILE_ROWS, 2>(simd),
            (_, false) => self.sweep::<S, F, TILE_ROWS, 1>(simd),
        }
    }

    /// Takes `PANELS` panels at a time through all tiles, which have up to `MOST` rows.
    #[inline(always)]
    fn sweep<S: Simd, F: Format, const MOST: usize, const PANELS: usize>(&self, simd: S) {
        let panel_bytes = self.weights.panel_bytes();
        let (span, share) = (PANELS * panel_bytes, panel_bytes / self.tiles.len());
        // A single tile streams its own panels. Several each fetch their share of the next ones,
        // so that memory is busy while they all compute.
        let lead = if self.tiles.len() == 1 { STREAM_LEAD / PANELS } else { span };
        let step = share.div_ceil(self.weights.inputs);
        for panel in self.panels.clone().step_by(PANELS) {
            let panels = &self.weights.bytes[panel * panel_bytes..][..span];
            for (index, tile) in self.tiles.iter().enumerate() {
                let ahead =
                    Ahead { next: panels.as_ptr().wrapping_add(lead + index * share), step };
                macro_rules! rows {
                    ($rows:tt) => {{
                        let sums =
                            products::<S, F, $rows, PANELS>(simd, &tile.values, panels, ahead);
                        self.store(simd, &sums, tile.rows.start, panel)
                    }};
                }
                match tile.rows.len() {
                    _ if MOST <= 2 => rows!(MOST),
                    3 => rows!(3),
                    4 => rows!(4),
                    5 => rows!(5),
                    _ => rows!(6),
                }
            }
        }
    }

    #[inline(always)]
    fn store<S: Simd, const PANELS: usize>(
        &self,
        simd: S,
        sums: &[[[S::f32s; 2]; PANELS]],
        first_row: usize,
        panel: usize,
    ) {
        for (row, sums) in sums.iter().enumerate() {
            for (index, &sums) in sums.as_flattened().iter().enumerate() {
                // SAFETY: only this task has these rows and this panel.
                unsafe {
                    self.weights.store(simd, self.output, first_row + row, 2 * panel + index, sums)
                };
            }
        }
    }
}

/// Memory to prefetch, a step with each input.
#[derive(Clone, Copy)]
struct Ahead {
    next: *const u8,
    step: usize,
}

#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant ranges keep the sums in registers")]
fn products<S: Simd, F: Format, const ROWS: usize, const PANELS: usize>(
    simd: S,
    tile: &[f32],
    panels: &[u8],
    mut ahead: Ahead,
) -> [[[S::f32s; 2]; PANELS]; ROWS] {
    let (steps, _) = tile.as_chunks::<ROWS>();
    let step_bytes = panel_width(simd) * F::BYTES;
    let panel_bytes = steps.len() * step_bytes;
    assert_eq!(panels.len(), PANELS * panel_bytes);
    let (zero, upper) = (S::f32s::splat(simd, 0.0), upper_halves(simd));
    let mut sums = [[[zero; 2]; PANELS]; ROWS];
    macro_rules! step {
        ($input:expr, $values:expr) => {
            let mut weights = [[zero; 2]; PANELS];
            for panel in 0..PANELS {
                let start = panel * panel_bytes + $input * step_bytes;
                // SAFETY: each panel has a step for each input, as asserted above.
                let step = unsafe { panels.get_unchecked(start..start + step_bytes) };
                weights[panel] = F::widen(simd, step, upper);
            }
            for row in 0..ROWS {
                let value = S::f32s::splat(simd, $values[row]);
                for panel in 0..PANELS {
                    for half in 0..2 {
                        let sum = &mut sums[row][panel][half];
                        *sum = value.mul_add_precise(weights[panel][half], *sum);
                    }
                }
            }
        };
    }
    // Fewer instructions matter where another thread shares the core.
    let (turns, rest) = steps.as_chunks::<UNROLL>();
    for (turn, values) in turns.iter().enumerate() {
        for panel in 0..PANELS {
            for line in (0..UNROLL * step_bytes).step_by(64) {
                prefetch(ahead.next.wrapping_add(panel * panel_bytes + line));
            }
        }
        ahead.next = ahead.next.wrapping_add(UNROLL * ahead.step);
        for within in 0..UNROLL {
            step!(turn * UNROLL + within, values[within]);
            // Hoisting the next step's weights would push sums out of 16 registers.
            if S::f32s::LEN == 8 && ROWS == TILE_ROWS {
                compiler_fence(Ordering::SeqCst);
            }
        }
    }
    for (within, values) in rest.iter().enumerate() {
        step!(turns.len() * UNROLL + within, values);
    }
    sums
}
