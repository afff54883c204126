//! Matrix products: how they are cut into tasks, and which arithmetic each one takes.

mod activations;
mod bytes;
mod codes;
pub(super) mod float;
mod int16;
mod int8;
mod packed;
mod pieces;
pub(super) mod tile;

use std::cell::Cell;
use std::ops::Range;

use self::activations::{Activations, Rounding};
use self::float::{Bf16, F16, F32, Format};
pub use self::packed::Packed;
use self::pieces::{Piece, Pieces, SPARE_LINES};
use self::tile::{CHUNK, takes_two_panels};
use super::buffer::{Buffer, Unfilled};
use super::isa::{Isa, LANES, Line, Simd, with_dot, with_simd};
use super::{lookahead, team};
use crate::WeightType;

/// Up to this many rows wait for memory, and not for arithmetic.
const FEW_ROWS: usize = 16;
/// The panels that share one reading of many rows.
const GROUP: usize = 8;

thread_local! {
    static PREPARED: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
    static SUMS: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// Some rows of `x` times the weights.
pub(super) struct Product<'a> {
    pub x: &'a Buffer,
    pub rows: Range<usize>,
    pub weights: &'a Packed,
    /// Gets the same rows.
    pub output: &'a Unfilled,
}

/// How one product is cut: into parts of its rows, and each of those into groups of panels.
struct Plan<'a> {
    product: &'a Product<'a>,
    x: &'a Activations<'a>,
    /// The panels that are multiplied at once, and those of a task.
    at_once: usize,
    group: usize,
    groups: usize,
    tasks: Range<usize>,
}

/// Runs all products as one operation. Those that share their rows should follow each other.
///
/// # Safety
/// No two products may have the same row of the same output.
pub(super) unsafe fn multiply(isa: Isa, products: &[Product]) {
    let mut inputs: Vec<Activations> = Vec::new();
    let input_of = products.iter().map(|Product { x, rows, weights, .. }| {
        assert_eq!(x.width(), weights.inputs);
        inputs.iter().rposition(|known| known.are(x, rows, weights.rounding)).unwrap_or_else(|| {
            let start = inputs.last().map_or(0, Activations::end);
            inputs.push(Activations::new(x, rows.clone(), weights.rounding, start));
            inputs.len() - 1
        })
    });
    let input_of: Vec<usize> = input_of.collect();
    let mut prepared = PREPARED.take();
    prepare(isa, &inputs, &mut prepared);

    let panels = products.iter().zip(&input_of);
    let panels: usize =
        panels.map(|(product, &x)| product.weights.panels() * inputs[x].parts()).sum();
    let (panels_a_thread, registers) = (panels / team::threads(), isa.registers());
    let mut plans: Vec<Plan> = Vec::with_capacity(products.len());
    for (product, x) in products.iter().zip(input_of) {
        let (x, start) = (&inputs[x], plans.last().map_or(0, |plan| plan.tasks.end));
        let two = match product.weights.rounding {
            Rounding::None | Rounding::Int16 => takes_two_panels(registers, x.part_rows),
            Rounding::Blocks { .. } | Rounding::Superblocks => int8::takes_two_panels(registers),
        };
        let at_once = if two && panels_a_thread >= 2 { 2 } else { 1 };
        let group =
            if x.part_rows > FEW_ROWS && panels_a_thread >= 4 * GROUP { GROUP } else { at_once };
        let groups = product.weights.panels().div_ceil(group);
        let tasks = start..start + x.parts() * groups;
        plans.push(Plan { product, x, at_once, group, groups, tasks });
    }
    team::each(plans.last().map_or(0, |plan| plan.tasks.end), |task| {
        let plan = &plans[plans.partition_point(|plan| plan.tasks.end <= task)];
        let first_weights = products[0].weights.lines().as_ptr();
        plan.run(isa, task - plan.tasks.start, bytemuck::cast_slice(&prepared), first_weights);
    });
    PREPARED.set(prepared);
}

fn prepare(isa: Isa, inputs: &[Activations], lines: &mut Vec<Line>) {
    let len = inputs.last().map_or(0, Activations::end) / LANES;
    lines.resize(lines.len().max(len), Line::default());
    let (mut words, mut chunks) = (bytemuck::cast_slice_mut::<Line, u32>(lines), Vec::new());
    for x in inputs {
        for part in 0..x.parts() {
            for chunk in 0..x.chunks() {
                let own = words.split_off_mut(..x.chunk_stride()).expect("the lines were counted");
                chunks.push((x, part, chunk, &mut own[..x.words_of(part, chunk).len()]));
            }
        }
    }
    team::chunks(&mut chunks, 1, |_, chunk| {
        let (x, part, chunk, words) = &mut chunk[0];
        x.prepare(isa, *part, *chunk, words);
    });
}

impl Plan<'_> {
    fn run(&self, isa: Isa, task: usize, prepared: &[u32], first_weights: *const Line) {
        let weights = self.product.weights;
        let (part, first) = (task / self.groups, task % self.groups * self.group);
        let (rows, panels) =
            (self.x.rows_of(part), first..weights.panels().min(first + self.group));
        lookahead::reading(first_weights, &weights.lines()[first * weights.panel_lines]);

        let (mut scratch, len) = (SUMS.take(), panels.len() * rows.len());
        scratch.resize(scratch.len().max(len + SPARE_LINES), Line::default());
        scratch[..len].fill(Line::default());
        let x = (self.x, part, prepared);
        match self.at_once {
            1 => multiply_pieces::<1>(
                isa,
                weights,
                Pieces::new(weights, panels.clone(), x, &mut scratch),
            ),
            _ => multiply_pieces::<2>(
                isa,
                weights,
                Pieces::new(weights, panels.clone(), x, &mut scratch),
            ),
        }
        let mut sums = scratch.iter();
        with_simd!(isa, simd => for first in panels.step_by(self.at_once) {
            for row in rows.clone() {
                for (panel, sums) in (first..first + self.at_once).zip(&mut sums) {
                    self.store(simd, row, panel * LANES, sums);
                }
            }
        });
        SUMS.set(scratch);
    }

    /// Adds the bias, and writes those sums that are outputs.
    #[inline(always)]
    fn store<S: Simd>(&self, simd: S, row: usize, column: usize, sums: &Line) {
        let (Product { weights, output, .. }, mut sums) = (self.product, simd.floats(sums.0));
        if let Some(bias) = &weights.bias {
            sums = sums + super::lanes::load(simd, &bias[column..], 0.0);
        }
        if column < weights.outputs {
            // SAFETY: only this task has this row and this panel.
            unsafe { output.write_lanes(row, column, sums, weights.outputs - column) };
        }
    }
}

fn multiply_pieces<const PANELS: usize>(isa: Isa, weights: &Packed, mut pieces: Pieces<PANELS>) {
    match (weights.rounding, weights.weight_type) {
        (Rounding::Int16, _) => with_dot!(isa, dot => int16::multiply(dot, pieces)),
        (Rounding::Blocks { .. } | Rounding::Superblocks, WeightType::Quantized(form)) => {
            with_dot!(isa, dot => int8::multiply(dot, form, pieces));
        }
        (_, weight_type) => {
            while let Some(mut piece) = pieces.next() {
                match weight_type {
                    WeightType::Bf16 => multiply_floats::<Bf16, PANELS>(isa, piece),
                    WeightType::F16 => multiply_floats::<F16, PANELS>(isa, piece),
                    WeightType::F32 => multiply_floats::<F32, PANELS>(isa, piece),
                    WeightType::Quantized(form) => {
                        with_simd!(isa, simd => codes::dequantize(simd, form, &mut piece));
                        let lines = &piece.spare[..PANELS * CHUNK];
                        multiply_floats::<F32, PANELS>(
                            isa,
                            Piece { lines, chunk: 0, spare: &mut [], ..piece },
                        );
                    }
                }
            }
        }
    }
}

fn multiply_floats<F: Format, const PANELS: usize>(isa: Isa, piece: Piece<PANELS>) {
    let (panels, step_bytes) =
        (bytemuck::cast_slice::<Line, u8>(piece.lines), size_of::<F::Step>());
    let (rows, depth) = (piece.sums.len(), piece.depth);
    let product = float::Product {
        a: bytemuck::cast_slice(piece.x),
        rows,
        depth,
        b: &panels[piece.chunk * CHUNK / F::INPUTS * step_bytes..],
        b_strides: [panels.len() / PANELS, step_bytes],
        c: bytemuck::cast_slice_mut(piece.sums),
        c_stride: PANELS * LANES,
        adds: true,
    };
    with_simd!(isa, simd => {
        let mut ahead = piece.ahead.over(float::Product::steps::<_, F, PANELS>(simd, rows, depth));
        product.run::<_, F, PANELS>(simd, &mut ahead);
    });
}
