//! Burn's own product, which uses tensor cores where there are any. It rounds activations to 16
//! bits and sums in an order that depends on the shapes, so it is never the default.

use burn_cubecl::CubeRuntime;
use burn_cubecl::kernel::cast;
use burn_cubecl::kernel::matmul::{MatmulStrategy, matmul};
use burn_tensor::DType;
use cubecl::prelude::*;
use half::bf16;

use super::context::{Bound, Context, Floats, WORD, fail, launch};
use super::elementwise::UNITS;
use super::weights::{Weights, weight};
use crate::WeightType;

/// With fewer rows, unpacking the weights costs more than the product gains.
const FEWEST_ROWS: usize = 64;

#[cube(launch)]
fn unpack<F: Float>(
    words: &Array<u32>,
    matrix: &mut Array<F>,
    inputs: usize,
    outputs: usize,
    panel_words: usize,
    #[comptime] weight_type: WeightType,
) {
    if ABSOLUTE_POS < inputs * outputs {
        let value = weight(
            words,
            ABSOLUTE_POS % outputs,
            ABSOLUTE_POS / outputs,
            inputs,
            panel_words,
            weight_type,
        );
        matrix[ABSOLUTE_POS] = F::cast_from(value);
    }
}

impl<R: CubeRuntime> Context<R> {
    pub fn suits_tensor_cores(&self, x: &Floats<R>, weights: &Weights) -> bool {
        let fits = weights.parts.len() == 1 && weights.inputs * weights.outputs <= self.limit();
        x.dims()[0] >= FEWEST_ROWS && fits && !weights.has_bias
    }

    pub fn multiply_on_tensor_cores(&self, x: &Floats<R>, weights: &Weights) -> Floats<R> {
        let &Weights { inputs, outputs, weight_type, .. } = weights;
        // Only CUDA computes in bf16.
        let dtype = if R::name(&self.client) == "cuda" { DType::BF16 } else { DType::F32 };
        let (len, words, panel) =
            (inputs * outputs, weights.parts[0].words.arg(), weights.panel_words());
        let matrix = self.empty((len * dtype.size()).div_ceil(WORD));
        // SAFETY: the buffer was just made for this many values of `dtype`.
        let values = unsafe { ArrayArg::from_raw_parts(matrix.clone(), len) };
        let cubes = len.div_ceil(UNITS);
        match dtype {
            DType::BF16 => launch!(
                self,
                unpack<bf16>,
                cubes,
                UNITS,
                words,
                values,
                inputs,
                outputs,
                panel,
                weight_type
            ),
            _ => launch!(
                self,
                unpack<f32>,
                cubes,
                UNITS,
                words,
                values,
                inputs,
                outputs,
                panel,
                weight_type
            ),
        }
        let output = self.unfilled([x.dims()[0], outputs]);
        let [x, product] = [x, &output].map(|rows| rows.clone().into_primitive().tensor());
        let matrix = self.tensor(matrix, [inputs, outputs], dtype);
        self.usage().launches += 1 + u64::from(dtype != DType::F32);
        if let Err(error) =
            matmul(cast(x, dtype), matrix, Some(product), MatmulStrategy::Cube, DType::F32)
        {
            fail(format_args!("{error:?}; turn fast_matmul off"));
        }
        output
    }
}
