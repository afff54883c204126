//! Which kernel multiplies which weights. Every such choice is made here.

use super::codes::dot_bits;
use super::float::{Bf16, F16, F32};
use super::formats::{
    Affine, Format, Iq2, Iq3, Iq4Nl, Iq4Xs, Mxfp4, Q2K, Q3K, Q4_0, Q4K, Q5_0, Q5K, Q6K, Q8_0,
};
use super::kernel::Kernel;
use super::packed::PackedWeights;
use super::rounding::Rounding;
use super::tile::{int8_takes_two_panels, takes_two_panels};
use super::vector::block_quant::matmul_block_quant;
use super::vector::bounded::matmul_bounded;
use super::vector::float::{matmul_dequantized, matmul_float};
use super::vector::int16::matmul_int16;
use super::vector::k_quant::matmul_k_quant;
use super::work_items::{Task, WorkItems};
use super::{amx, winograd};
use crate::WeightType;
use crate::cpu::instruction_set::{InstructionSet, TileUnit};
use crate::cpu::isa::tiles::TileModel;
use crate::cpu::isa::{Dot, Isa, with_dot};

/// A tile costs as much for 1 row as for 16, and most weights must first be unpacked for it. This
/// limit and the next come from counting instructions, not from timings.
const MIN_AMX_ROWS: usize = 12;
/// Bounded weights need no unpacking, so AMX pays sooner.
const MIN_AMX_ROWS_BOUNDED: usize = 4;
/// Winograd's inner product does some work once for the weights, which this many rows repay.
const MIN_WINOGRAD_ROWS_INT16: usize = 8;
/// Plain AVX2 must split 8-bit codes into nibbles, so Winograd's inner product pays sooner.
const MIN_WINOGRAD_ROWS_INT8: usize = 3;

/// The fastest family of kernels for `rows` rows of activations.
pub fn choose_kernel(instructions: InstructionSet, weights: &PackedWeights, rows: usize) -> Kernel {
    if instructions.tiles.is_some() && amx_pays(weights, rows) {
        Kernel::Amx
    } else if instructions.isa.adds_faster_than_it_multiplies() && winograd_pays(weights, rows) {
        Kernel::Winograd
    } else {
        Kernel::Vector
    }
}

fn amx_pays(weights: &PackedWeights, rows: usize) -> bool {
    match weights.rounding {
        Rounding::None => false,
        Rounding::Bounded => rows >= MIN_AMX_ROWS_BOUNDED,
        Rounding::Int16 | Rounding::Blocks { .. } | Rounding::Superblocks { .. } => {
            rows >= MIN_AMX_ROWS
        }
    }
}

fn winograd_pays(weights: &PackedWeights, rows: usize) -> bool {
    match (weights.rounding, weights.weight_type) {
        (Rounding::Int16, _) => rows >= MIN_WINOGRAD_ROWS_INT16,
        (Rounding::Blocks { .. }, WeightType::Quantized(form)) => {
            dot_bits(form) == 8 && rows >= MIN_WINOGRAD_ROWS_INT8
        }
        _ => false,
    }
}

/// Whether the vector kernel for these weights is faster on two panels at once than on one.
pub fn prefers_two_panels(isa: Isa, weights: &PackedWeights, rows: usize) -> bool {
    match weights.rounding {
        Rounding::None | Rounding::Int16 => takes_two_panels(isa.registers(), rows),
        Rounding::Blocks { .. } | Rounding::Superblocks { .. } | Rounding::Bounded => {
            int8_takes_two_panels(isa.registers())
        }
    }
}

/// Adds a task's share of the matmul to its sums.
pub fn run_kernel(instructions: InstructionSet, task: Task) {
    let isa = instructions.isa;
    match (task.kernel, task.panels_at_once) {
        (Kernel::Vector, 1) => with_dot!(isa, dot => run_vector::<_, 1>(dot, task)),
        (Kernel::Vector, _) => with_dot!(isa, dot => run_vector::<_, 2>(dot, task)),
        (Kernel::Winograd, _) => match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(dot) => run_winograd(dot, task),
            _ => unreachable!("only AVX2 takes Winograd's inner product"),
        },
        (Kernel::Amx, _) => match instructions.tiles.expect("only AMX takes its kernels") {
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            TileUnit::Amx(amx) => run_amx(isa, &mut amx.tiles(), task),
            TileUnit::Model => run_amx(isa, &mut TileModel::default(), task),
        },
    }
}

fn run_vector<D: Dot, const PANELS: usize>(dot: D, task: Task) {
    let format = Format::of(task.weights.weight_type, task.weights.rounding);
    let items = WorkItems::<PANELS>::new(task);
    match format {
        Format::F32 => matmul_float::<F32, _, _>(dot.simd(), items),
        Format::F16 => matmul_float::<F16, _, _>(dot.simd(), items),
        Format::Bf16 => matmul_float::<Bf16, _, _>(dot.simd(), items),
        Format::Dequantized => matmul_dequantized(dot.simd(), items),
        Format::Int16 => matmul_int16(dot, items),
        Format::Bounded => matmul_bounded(dot, items),

        Format::Q2K => matmul_k_quant::<Q2K, _, _>(dot, items),
        Format::Q3K => matmul_k_quant::<Q3K, _, _>(dot, items),
        Format::Q4K => matmul_k_quant::<Q4K, _, _>(dot, items),
        Format::Q5K => matmul_k_quant::<Q5K, _, _>(dot, items),
        Format::Q6K => matmul_k_quant::<Q6K, _, _>(dot, items),
        Format::Iq2 => matmul_k_quant::<Iq2, _, _>(dot, items),
        Format::Iq3 => matmul_k_quant::<Iq3, _, _>(dot, items),
        Format::Iq4Xs => matmul_k_quant::<Iq4Xs, _, _>(dot, items),

        Format::Q4_0 => matmul_block_quant::<Q4_0, _, _>(dot, items),
        Format::Q5_0 => matmul_block_quant::<Q5_0, _, _>(dot, items),
        Format::Q8_0 => matmul_block_quant::<Q8_0, _, _>(dot, items),
        Format::Iq4Nl => matmul_block_quant::<Iq4Nl, _, _>(dot, items),
        Format::Mxfp4 => matmul_block_quant::<Mxfp4, _, _>(dot, items),
        Format::Affine { bits: 2 } => matmul_block_quant::<Affine<2>, _, _>(dot, items),
        Format::Affine { bits: 3 } => matmul_block_quant::<Affine<3>, _, _>(dot, items),
        Format::Affine { bits: 4 } => matmul_block_quant::<Affine<4>, _, _>(dot, items),
        Format::Affine { bits: 5 } => matmul_block_quant::<Affine<5>, _, _>(dot, items),
        Format::Affine { bits: 6 } => matmul_block_quant::<Affine<6>, _, _>(dot, items),
        Format::Affine { .. } => matmul_block_quant::<Affine<8>, _, _>(dot, items),
    }
}

#[cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only AVX2 calls it")
)]
fn run_winograd<D: Dot>(dot: D, task: Task) {
    let rounding = task.weights.rounding;
    let items = WorkItems::new(task);
    match rounding {
        Rounding::Int16 => winograd::int16::matmul_int16(dot, items),
        _ => winograd::block_quant::matmul_block_quant(dot, items),
    }
}

fn run_amx(isa: Isa, tiles: &mut dyn amx::square::SquareMatmul, task: Task) {
    let weights = task.weights;
    let mut items = WorkItems::new(task);
    while let Some(item) = items.next() {
        match weights.rounding {
            Rounding::Int16 => amx::int16::matmul_int16(isa, tiles, item),
            Rounding::Bounded => amx::bounded::matmul_bounded(isa, tiles, item),
            Rounding::Superblocks { .. } => {
                amx::k_quant::matmul_k_quant(isa, tiles, weights.quantized_form(), item);
            }
            Rounding::Blocks { .. } => {
                amx::block_quant::matmul_block_quant(isa, tiles, weights.quantized_form(), item);
            }
            Rounding::None => unreachable!("tiles multiply only integers"),
        }
    }
}
