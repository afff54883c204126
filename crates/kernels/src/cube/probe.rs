//! Benchmarks of a device's peak arithmetic and memory bandwidth, to compare other timings with.

use burn_cubecl::CubeRuntime;
use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;
use half::f16;

use super::buffer::Buffer;
use super::capabilities::TensorCores;
use super::context::{Context, launch};
use super::math::Vec4;
use super::memory::WORD_BYTES;
use super::workgroup::WORKGROUP_SIZE;
use crate::benchmark::{Benchmark, Visitor};

/// Enough independent sums to hide an instruction's latency.
const CHAINS: usize = 8;
/// The instructions in each chain, which are enough to hide the cost of the launch.
const TENSOR_CORE_STEPS: usize = 2048;
const SCALAR_STEPS: usize = 8 * TENSOR_CORE_STEPS;
/// How many times over the arithmetic fills the device.
const WAVES: usize = 16;
/// Any number below one keeps the sums finite.
const FACTOR: f32 = 0.3;
/// More than any device's cache holds.
const BANDWIDTH_WORDS: usize = 128 << 20;
const READS_PER_THREAD: usize = 16;

#[cube(launch)]
fn scalar_peak_kernel(output: &mut Array<f32>, factor: f32, steps: usize) {
    let mut sums = Array::<f32>::new(CHAINS);
    #[unroll]
    for chain in 0..CHAINS {
        sums[chain] = (ABSOLUTE_POS + chain) as f32;
    }
    for _ in 0..steps / CHAINS {
        #[unroll]
        for index in 0..comptime!(CHAINS * CHAINS) {
            let chain = comptime!(index % CHAINS);
            sums[chain] = fma(sums[chain], factor, factor);
        }
    }
    #[unroll]
    for chain in 1..CHAINS {
        sums[0] += sums[chain];
    }
    output[ABSOLUTE_POS] = sums[0];
}

#[cube]
fn filled_fragment<E: Float>(
    value: f32,
    #[comptime] operand: MatrixIdent,
    #[comptime] layout: MatrixLayout,
    #[comptime] cores: TensorCores,
) -> Matrix<E> {
    let element = E::cast_from(value);
    Matrix::<E>::from_value(
        operand,
        cores.rows,
        cores.columns,
        cores.depth,
        layout,
        element,
    )
}

#[cube(launch)]
fn tensor_core_peak_kernel(
    output: &mut Array<f32>,
    factor: f32,
    steps: usize,
    #[comptime] cores: TensorCores,
) {
    let a = filled_fragment::<f16>(factor, MatrixIdent::A, MatrixLayout::RowMajor, cores);
    let b = filled_fragment::<f16>(factor, MatrixIdent::B, MatrixLayout::ColMajor, cores);
    let mut sums = Sequence::<Matrix<f32>>::new();
    #[unroll]
    for chain in 0..CHAINS {
        // The chains start from different values, so that no compiler can merge them.
        let initial = factor * comptime!(chain as f32);
        sums.push(filled_fragment::<f32>(
            initial,
            MatrixIdent::Accumulator,
            MatrixLayout::Undefined,
            cores,
        ));
    }
    let subgroup = (UNIT_POS / PLANE_DIM) as usize;
    if subgroup < cores.subgroups {
        for _ in 0..steps {
            #[unroll]
            for chain in 0..CHAINS {
                cmma::execute::<f16, f16, f32, f32>(&a, &b, sums.index(chain), sums.index(chain));
            }
        }
        let fragment_len = comptime!(cores.rows * cores.columns);
        #[unroll]
        for chain in 0..CHAINS {
            let start = ((CUBE_POS * cores.subgroups + subgroup) * CHAINS + chain) * fragment_len;
            let stride = comptime!(cores.columns as u32);
            let mut target = output.slice_mut(start, start + fragment_len);
            cmma::store(
                &mut target,
                sums.index(chain),
                stride,
                MatrixLayout::RowMajor,
            );
        }
    }
}

/// A driver may skip memory that was never written, and compress memory that is all alike. So this
/// fills a buffer with a hash of each index.
#[cube(launch)]
fn scramble_kernel(words: &mut Array<u32>) {
    let index = ABSOLUTE_POS as u32;
    words[ABSOLUTE_POS] = (index ^ (index >> 7)) * 0x7f4a_7c15u32;
}

#[cube(launch)]
fn read_all_kernel(words: &Array<Vec4<u32>>, output: &mut Array<u32>) {
    let mut checksum = Vec4::<u32>::new(0u32);
    #[unroll]
    for read in 0..READS_PER_THREAD {
        checksum ^=
            words[(CUBE_POS * READS_PER_THREAD + read) * WORKGROUP_SIZE + UNIT_POS as usize];
    }
    // This almost never writes, but it keeps the compiler from removing the reads.
    if (checksum[0] ^ checksum[1] ^ checksum[2] ^ checksum[3]) == 1 {
        output[0] = 1;
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Visits the benchmark of arithmetic, and then that of bandwidth.
    pub fn probe(&self, tensor_cores: Option<TensorCores>, visit: Visitor) {
        let workgroups = WAVES * self.capabilities.workgroups_to_fill;
        let sums_per_chain = match tensor_cores {
            Some(cores) => cores.subgroups * cores.rows * cores.columns,
            None => WORKGROUP_SIZE,
        };
        let terms_per_sum = match tensor_cores {
            Some(cores) => cores.depth * TENSOR_CORE_STEPS,
            None => SCALAR_STEPS,
        };
        let sums = workgroups * sums_per_chain * CHAINS;
        let output = self.scratch(sums);
        visit(Benchmark {
            name: "peak".to_owned(),
            operations: 2 * sums * terms_per_sum,
            bytes: 0,
            run: &mut || match tensor_cores {
                Some(cores) => launch!(
                    self,
                    workgroups,
                    tensor_core_peak_kernel(output.arg(), FACTOR, TENSOR_CORE_STEPS, cores)
                ),
                None => launch!(
                    self,
                    workgroups,
                    scalar_peak_kernel(output.arg(), FACTOR, SCALAR_STEPS)
                ),
            },
        });

        let words_per_workgroup = 4 * READS_PER_THREAD * WORKGROUP_SIZE;
        let workgroups = BANDWIDTH_WORDS.min(self.max_buffer_words()) / words_per_workgroup;
        let words = workgroups * words_per_workgroup;
        let buffer = self.allocate(words);
        launch!(self, words / WORKGROUP_SIZE, scramble_kernel(buffer.arg()));
        visit(Benchmark {
            name: "bandwidth".to_owned(),
            operations: 0,
            bytes: words * WORD_BYTES,
            run: &mut || {
                launch!(
                    self,
                    workgroups,
                    read_all_kernel(buffer.arg(), output.arg())
                )
            },
        });
    }
}
