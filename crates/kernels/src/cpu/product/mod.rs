//! Matrix products: how they are cut into tasks, and which arithmetic each one takes.

mod activations;
pub(super) mod bounded;
mod bytes;
mod codes;
pub(super) mod float;
mod int16;
mod int8;
mod packed;
mod pieces;
pub(super) mod tile;
mod tiled;
pub(super) mod winograd;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};

use self::activations::{Activations, Kernel, Rounding};
use self::float::{Bf16, F16, F32, Format};
pub use self::packed::Packed;
use self::pieces::{Piece, Pieces, SPARE_LINES};
use self::tile::{CHUNK, FASTEST_FETCH, Fetch, takes_two_panels};
use super::buffer::{Buffer, Unfilled};
use super::instruction_set::InstructionSet;
use super::isa::{Isa, LANES, Line, Simd, with_dot, with_simd};
use super::{lookahead, team};
use crate::{List, WeightType};

/// Up to this many rows wait for memory, and not for arithmetic.
const FEW_ROWS: usize = 16;
/// The panels that share one reading of many rows.
const GROUP: usize = 8;
/// The same for few rows. On Zen 3, reading four narrow panels in turn brings a tenth more bytes a
/// second than one after the other. Intel's fetching reads four pages in turn already.
const FEW_ROWS_GROUP: usize = 4;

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
pub(super) unsafe fn multiply(instructions: InstructionSet, products: &[Product]) {
    let isa = instructions.isa;
    let mut inputs: List<Activations> = List::new();
    let input_of = products.iter().map(
        |Product {
             x, rows, weights, ..
         }| {
            assert_eq!(x.width(), weights.inputs);
            let kernel = fastest_kernel(instructions, weights, rows.len());
            let known = inputs
                .iter()
                .rposition(|known| known.serve(x, rows, weights, kernel));
            known.unwrap_or_else(|| {
                let start = inputs.last().map_or(0, Activations::end);
                inputs.push(Activations::new(x, rows.clone(), weights, kernel, start));
                inputs.len() - 1
            })
        },
    );
    let input_of: List<usize> = input_of.collect();
    let mut prepared = PREPARED.take();
    prepare(isa, &inputs, &mut prepared);

    let panels = products.iter().zip(&input_of);
    let panels: usize = panels
        .map(|(product, &x)| product.weights.panels() * inputs[x].parts())
        .sum();
    let (panels_a_thread, registers) = (panels / team::threads(), isa.registers());
    let mut plans: List<Plan> = List::with_capacity(products.len());
    for (product, x) in products.iter().zip(input_of) {
        let (x, start) = (&inputs[x], plans.last().map_or(0, |plan| plan.tasks.end));
        let two = match product.weights.rounding {
            Rounding::None | Rounding::Int16 => takes_two_panels(registers, x.part_rows),
            Rounding::Blocks { .. } | Rounding::Superblocks { .. } | Rounding::Bounded => {
                int8::takes_two_panels(registers)
            }
        };
        let at_once = match x.kernel {
            Kernel::Vectors if two && panels_a_thread >= 2 => 2,
            Kernel::Vectors | Kernel::Winograd => 1,
            Kernel::Tiles => tiled::PANELS,
        };
        let wanted_group = match x.part_rows {
            rows if rows > FEW_ROWS => GROUP,
            _ if at_once == 1 && *FASTEST_FETCH == Fetch::Far => FEW_ROWS_GROUP,
            _ => at_once,
        };
        // Each thread needs a few tasks, or one would finish long after the others.
        let group = if panels_a_thread >= 4 * wanted_group {
            wanted_group
        } else {
            at_once
        };
        let groups = product.weights.panels().div_ceil(group);
        let tasks = start..start + x.parts() * groups;
        plans.push(Plan {
            product,
            x,
            at_once,
            group,
            groups,
            tasks,
        });
    }
    team::each(plans.last().map_or(0, |plan| plan.tasks.end), |task| {
        let plan = &plans[plans.partition_point(|plan| plan.tasks.end <= task)];
        let first_weights = products[0].weights.lines().as_ptr();
        plan.run(
            instructions,
            task - plan.tasks.start,
            bytemuck::cast_slice(&prepared),
            first_weights,
        );
    });
    PREPARED.set(prepared);
}

fn fastest_kernel(instructions: InstructionSet, weights: &Packed, rows: usize) -> Kernel {
    if instructions.tiles.is_some() && tiled::is_faster(weights.rounding, rows) {
        Kernel::Tiles
    } else if winograd::is_faster(instructions.isa, weights, rows) {
        Kernel::Winograd
    } else {
        Kernel::Vectors
    }
}

fn prepare(isa: Isa, inputs: &[Activations], lines: &mut Vec<Line>) {
    let len = inputs.last().map_or(0, Activations::end) / LANES;
    lines.resize(lines.len().max(len), Line::default());
    let words = AtomicPtr::new(lines.as_mut_ptr().cast::<u32>());
    let mut task_ends: List<usize> = List::with_capacity(inputs.len());
    for x in inputs {
        task_ends.push(task_ends.last().unwrap_or(&0) + x.parts() * x.chunks());
    }
    team::each(task_ends.last().copied().unwrap_or(0), |task| {
        let input = task_ends.partition_point(|&end| end <= task);
        let x = &inputs[input];
        let index = task + x.parts() * x.chunks() - task_ends[input];
        let part = index / x.chunks();
        let chunk = index % x.chunks();
        let range = x.words_of(part, chunk);
        assert!(range.end <= len * LANES);
        // SAFETY: the words lie in `lines`, as just checked, and no other task has this chunk.
        let words = unsafe {
            std::slice::from_raw_parts_mut(
                words.load(Ordering::Relaxed).add(range.start),
                range.len(),
            )
        };
        x.prepare(isa, part, chunk, words);
    });
}

impl Plan<'_> {
    fn run(
        &self,
        instructions: InstructionSet,
        task: usize,
        prepared: &[u32],
        first_weights: *const Line,
    ) {
        let isa = instructions.isa;
        let weights = self.product.weights;
        let (part, first) = (task / self.groups, task % self.groups * self.group);
        let (rows, panels) = (
            self.x.rows_of(part),
            first..weights.panels().min(first + self.group),
        );
        lookahead::reading(first_weights, &weights.lines()[first * weights.panel_lines]);

        let (mut scratch, len) = (SUMS.take(), panels.len() * rows.len());
        scratch.resize(scratch.len().max(len + SPARE_LINES), Line::default());
        scratch[..len].fill(Line::default());
        let x = (self.x, part, prepared);
        if self.at_once == 1 {
            let pieces = Pieces::<1>::new(weights, panels.clone(), x, &mut scratch);
            match self.x.kernel {
                Kernel::Winograd => winograd::multiply(isa, weights, pieces),
                _ => multiply_pieces(isa, weights, pieces),
            }
        } else {
            let pieces = Pieces::<2>::new(weights, panels.clone(), x, &mut scratch);
            match instructions
                .tiles
                .filter(|_| self.x.kernel == Kernel::Tiles)
            {
                Some(unit) => tiled::multiply(isa, unit, weights, pieces),
                None => multiply_pieces(isa, weights, pieces),
            }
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
        let (
            Product {
                weights, output, ..
            },
            mut sums,
        ) = (self.product, simd.floats(sums.0));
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
        (Rounding::Bounded, _) => with_dot!(isa, dot => bounded::multiply(dot, pieces)),
        (Rounding::Blocks { .. } | Rounding::Superblocks { .. }, WeightType::Quantized(form)) => {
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
                            Piece {
                                lines,
                                chunk: 0,
                                spare: &mut [],
                                ..piece
                            },
                        );
                    }
                }
            }
        }
    }
}

fn multiply_floats<F: Format, const PANELS: usize>(isa: Isa, piece: Piece<PANELS>) {
    let (panels, step_bytes) = (
        bytemuck::cast_slice::<Line, u8>(piece.lines),
        size_of::<F::Step>(),
    );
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
