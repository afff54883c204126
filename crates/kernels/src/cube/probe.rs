//! The limits of a device, for timings to be read against.

use burn_cubecl::CubeRuntime;
use cubecl::cmma::{self, Matrix, MatrixIdent, MatrixLayout};
use cubecl::prelude::*;
use half::f16;

use super::abilities::TensorCores;
use super::context::{Bound, Context, WORD, launch};
use super::team::UNITS;
use super::values::Quad;
use crate::timing::{Job, Visit};

/// Enough independent sums to hide an instruction's latency.
const CHAINS: usize = 8;
const STEPS: usize = 2048;
/// More than any device's cache holds.
const READ_WORDS: usize = 128 << 20;
const READS_A_UNIT: usize = 16;

#[cube(launch)]
fn scalar_peak(output: &mut Array<f32>, factor: f32, steps: usize) {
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
fn filled<E: Float>(
    value: f32,
    #[comptime] ident: MatrixIdent,
    #[comptime] layout: MatrixLayout,
    #[comptime] cores: TensorCores,
) -> Matrix<E> {
    Matrix::<E>::from_value(
        ident,
        cores.rows,
        cores.columns,
        cores.depth,
        layout,
        E::cast_from(value),
    )
}

#[cube(launch)]
fn matrix_peak(output: &mut Array<f32>, factor: f32, steps: usize, #[comptime] cores: TensorCores) {
    let left = filled::<f16>(factor, MatrixIdent::A, MatrixLayout::RowMajor, cores);
    let right = filled::<f16>(factor, MatrixIdent::B, MatrixLayout::ColMajor, cores);
    let mut sums = Sequence::<Matrix<f32>>::new();
    #[unroll]
    for chain in 0..CHAINS {
        let start = factor * comptime!(chain as f32);
        sums.push(filled::<f32>(
            start,
            MatrixIdent::Accumulator,
            MatrixLayout::Undefined,
            cores,
        ));
    }
    let worker = (UNIT_POS / PLANE_DIM) as usize;
    if worker < cores.planes {
        for _ in 0..steps {
            #[unroll]
            for chain in 0..CHAINS {
                cmma::execute::<f16, f16, f32, f32>(
                    &left,
                    &right,
                    sums.index(chain),
                    sums.index(chain),
                );
            }
        }
        let size = comptime!(cores.rows * cores.columns);
        #[unroll]
        for chain in 0..CHAINS {
            let start = ((CUBE_POS * cores.planes + worker) * CHAINS + chain) * size;
            let stride = comptime!(cores.columns as u32);
            let mut own = output.slice_mut(start, start + size);
            cmma::store(&mut own, sums.index(chain), stride, MatrixLayout::RowMajor);
        }
    }
}

/// A driver may skip memory that was never written, and compress memory that is all alike.
#[cube(launch)]
fn scramble(words: &mut Array<u32>) {
    let index = ABSOLUTE_POS as u32;
    words[ABSOLUTE_POS] = (index ^ (index >> 7)) * 0x7f4a_7c15u32;
}

#[cube(launch)]
fn read_all(words: &Array<Quad<u32>>, output: &mut Array<u32>) {
    let mut mixed = Quad::<u32>::new(0u32);
    #[unroll]
    for read in 0..READS_A_UNIT {
        mixed ^= words[(CUBE_POS * READS_A_UNIT + read) * UNITS + UNIT_POS as usize];
    }
    if (mixed[0] ^ mixed[1] ^ mixed[2] ^ mixed[3]) == 1 {
        output[0] = 1;
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn probe(&self, tensor_cores: Option<TensorCores>, visit: Visit) {
        let cubes = 16 * self.abilities.cubes_to_fill;
        let (sums, depth, steps) = tensor_cores.map_or((UNITS, 1, 8 * STEPS), |cores| {
            (
                cores.planes * cores.rows * cores.columns,
                cores.depth,
                STEPS,
            )
        });
        let output = self.empty(cubes * sums * CHAINS);
        visit(Job {
            name: "peak".to_owned(),
            operations: 2 * cubes * sums * CHAINS * depth * steps,
            bytes: 0,
            run: &mut || match tensor_cores {
                Some(cores) => launch!(self, matrix_peak, cubes, output.arg(), 0.3, steps, cores),
                None => launch!(self, scalar_peak, cubes, output.arg(), 0.3, steps),
            },
        });
        let cube_words = 4 * READS_A_UNIT * UNITS;
        let cubes = READ_WORDS.min(self.limit()) / cube_words;
        let len = cubes * cube_words;
        let words = self.lasting(len, || self.client.empty(len * WORD));
        launch!(self, scramble, len / UNITS, words.arg());
        visit(Job {
            name: "bandwidth".to_owned(),
            operations: 0,
            bytes: len * WORD,
            run: &mut || launch!(self, read_all, cubes, words.arg(), output.arg()),
        });
    }
}
