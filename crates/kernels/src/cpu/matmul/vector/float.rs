//! The matmuls whose activations stay f32.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::cpu::isa::{LANES, Simd};
use crate::cpu::matmul::dequantize::dequantize;
use crate::cpu::matmul::float::{F32, FloatFormat, FloatMatmul};
use crate::cpu::matmul::tile::{CHUNK, takes_two_panels};
use crate::cpu::matmul::work_items::{WorkItem, WorkItems};

/// Multiplies by weights of f32, f16 or bf16.
pub fn matmul_float<F: FloatFormat, S: Simd, const PANELS: usize>(
    simd: S,
    mut items: WorkItems<PANELS>,
) {
    while let Some(item) = items.next() {
        multiply_item::<F, S, PANELS>(simd, item);
    }
}

/// Multiplies by quantized weights. Each chunk of them is first widened into the spare room.
pub fn matmul_dequantized<S: Simd, const PANELS: usize>(simd: S, mut items: WorkItems<PANELS>) {
    let form = items.quantized_form();
    while let Some(item) = items.next() {
        let panels = item.panels();
        let widened = &mut item.spare[..PANELS * CHUNK];
        for (panel, lines) in panels.into_iter().zip(widened.chunks_exact_mut(CHUNK)) {
            dequantize(simd, form, panel, item.blocks, lines);
        }
        let widened_item = WorkItem {
            lines: widened,
            chunk: 0,
            spare: &mut [],
            ..item
        };
        multiply_item::<F32, S, PANELS>(simd, widened_item);
    }
}

fn multiply_item<F: FloatFormat, S: Simd, const PANELS: usize>(simd: S, item: WorkItem<PANELS>) {
    if const { PANELS == 2 && !takes_two_panels(S::REGISTERS, 1) } {
        unreachable!("the registers hold only one panel");
    }
    let panels: &[u8] = cast_slice(item.lines);
    let step_bytes = size_of::<F::Step>();
    let first_step = item.chunk * CHUNK / F::INPUTS;
    let rows = item.sums.len();
    let matmul = FloatMatmul {
        a: cast_slice(item.x),
        rows,
        depth: item.depth,
        b: &panels[first_step * step_bytes..],
        b_panel_stride: panels.len() / PANELS,
        b_step_stride: step_bytes,
        c: cast_slice_mut(item.sums),
        c_stride: PANELS * LANES,
        accumulate: true,
    };
    let steps = FloatMatmul::steps::<S, F, PANELS>(simd, rows, item.depth);
    matmul.run::<S, F, PANELS>(simd, &mut item.prefetcher.over(steps));
}
