//! Runs matmuls and embeddings with every format of weights, and a mixture of experts.

use super::inputs::{CONSTANT_SEED, EPSILON, Inputs, PassResult, Sizes};
use crate::check::seeded::{noise, seeded_codes};
use crate::codebook::Codebook;
use crate::inputs::Activation;
use crate::layout::List;
use crate::ops::{Kernels, Rows};
use crate::quantized::{BLOCK, Quantized, Scales};
use crate::source::{Matrix, MatrixSource};
use crate::weight_type::WeightType;

const EXPERTS: usize = 5;
const EXPERTS_PER_ROW: usize = 2;
/// The inputs that may share a scale when activations are rounded to int8.
const SUPERBLOCK: usize = 256;
const QUANTIZED_INPUTS: usize = 2 * SUPERBLOCK;

/// Activations this large, and weights this many times smaller, are far outside the range of f16.
const LARGE: f32 = (1 << 24) as f32;

const IQ4_NL: Quantized = Quantized {
    scales: Scales::Centred,
    ..Quantized::of(Codebook::Iq4)
};

/// Each width of codes, each kind of scales and each codebook, with the commonest two first.
#[rustfmt::skip]
pub(crate) const QUANTIZED_FORMATS: [(&str, Quantized); 18] = [
    ("linear, Q4_K", Quantized::linear(4, Scales::Superblock)),
    ("linear, Q8_0", Quantized::centred(8)),
    ("linear, Q2_K", Quantized::linear(2, Scales::SuperblockNibbles)),
    ("linear, Q3_K", Quantized::linear(3, Scales::SuperblockHalves)),
    ("linear, Q5_K", Quantized::linear(5, Scales::Superblock)),
    ("linear, Q6_K", Quantized::linear(6, Scales::SuperblockHalves)),
    ("linear, Q4_0", Quantized::centred(4)),
    ("linear, Q5_0", Quantized::centred(5)),
    ("linear, Q5_1", Quantized::linear(5, Scales::F16(1))),
    ("linear, IQ4_NL", IQ4_NL),
    ("linear, IQ4_XS", Quantized::of(Codebook::Iq4)),
    ("linear, IQ3_S", Quantized::of(Codebook::Iq3)),
    ("linear, IQ3_XXS", Quantized::of(Codebook::Iq3Xxs)),
    ("linear, IQ2", Quantized::of(Codebook::Iq2)),
    ("linear, MXFP4", Quantized::of(Codebook::Fp4)),
    ("linear, FP8", Quantized::of(Codebook::Fp8)),
    ("linear, AWQ and GPTQ", Quantized::linear(4, Scales::F32(4))),
    ("linear, MLX", Quantized::linear(6, Scales::Bf16(2))),
];

/// The widths for which only the CPU has a separate kernel.
#[cfg(test)]
pub(crate) const CPU_ONLY_FORMATS: [Quantized; 3] = [
    Quantized::linear(2, Scales::F32(2)),
    Quantized::linear(3, Scales::Bf16(4)),
    Quantized::linear(8, Scales::F16(2)),
];

/// One float matrix, packed twice.
struct FloatWeights<K: Kernels> {
    with_bias: K::Weights,
    without_bias: K::Weights,
}

/// The weights of all matmuls, which are packed once for all passes.
pub(super) struct Matmuls<K: Kernels> {
    bf16: FloatWeights<K>,
    f16: FloatWeights<K>,
    f32: FloatWeights<K>,
    tiny: K::Weights,
    quantized: Vec<(&'static str, K::Weights)>,
    experts: K::ExpertWeights,
}

impl<K: Kernels> Matmuls<K> {
    pub fn new(kernels: &K, sizes: Sizes) -> Self {
        let bias = || Some(noise(2, sizes.outputs).collect());
        let pack = |matrix: &Matrix, bias| kernels.pack(matrix, bias).expect("memory can be read");
        let floats = |weight_type| {
            let matrix = float_matrix(1, sizes, weight_type);
            FloatWeights {
                with_bias: pack(&matrix, bias()),
                without_bias: pack(&matrix, None),
            }
        };
        let quantized = |(name, format)| {
            let matrix = seeded_codes(format, [sizes.outputs, QUANTIZED_INPUTS]);
            (name, pack(&matrix, bias()))
        };
        let formats = QUANTIZED_FORMATS.into_iter().take(sizes.quantized_formats);
        let experts: [Matrix; EXPERTS] =
            std::array::from_fn(|seed| float_matrix(seed, sizes, WeightType::Bf16));
        let experts = experts.each_ref().map(|matrix| matrix as &dyn MatrixSource);
        let tiny = noise(1, sizes.outputs * sizes.inputs).map(|value| value / LARGE);
        let tiny = Matrix::new(
            &Vec::from_iter(tiny),
            [sizes.outputs, sizes.inputs],
            WeightType::Bf16,
        );
        Self {
            tiny: pack(&tiny, None),
            bf16: floats(WeightType::Bf16),
            f16: floats(WeightType::F16),
            f32: floats(WeightType::F32),
            quantized: formats.map(quantized).collect(),
            experts: kernels.pack_experts(&experts).expect("memory can be read"),
        }
    }

    pub fn run(&self, inputs: &Inputs<K>) -> Vec<PassResult> {
        let kernels = inputs.kernels;
        let x = inputs.scaled_rows(3, inputs.sizes.inputs, 0.125);
        let token_of = |id: &usize| (id % inputs.sizes.outputs) as u32;
        let tokens: Vec<u32> = inputs.ids.iter().map(token_of).collect();
        let mut results = Vec::new();

        let floats = [
            ("linear, bf16", &self.bf16),
            ("linear, f16", &self.f16),
            ("linear, f32", &self.f32),
        ];
        for (name, weights) in floats {
            let outputs = kernels.linear(&[(&x, &weights.with_bias), (&x, &weights.without_bias)]);
            results.push(inputs.result(name, concat_both(kernels, outputs)));
        }
        let large_x = inputs.scaled_rows(3, inputs.sizes.inputs, 0.125 * LARGE);
        let of_large = kernels.linear(&[(&large_x, &self.tiny)]).remove(0);
        results.push(inputs.result("linear, large activations", of_large));
        let embedded = kernels.concat_columns(
            kernels.embed(&self.bf16.without_bias, &tokens),
            kernels.embed(&self.f16.without_bias, &tokens),
        );
        results.push(inputs.result("embedding", embedded));
        results.push(inputs.result("experts", self.mix_experts(inputs, &x)));
        results.extend(self.with_fused_inputs(inputs));

        let x = inputs.mapped_rows(5, QUANTIZED_INPUTS, &exact_in_int8);
        for (name, weights) in &self.quantized {
            results.push(inputs.result(name, kernels.linear(&[(&x, weights)]).remove(0)));
            results.push(inputs.result("its embedding", kernels.embed(weights, &tokens)));
        }
        results
    }

    /// A mixture of experts without renormalised weights, beside one with them.
    fn mix_experts(&self, inputs: &Inputs<K>, x: &Rows<K>) -> Rows<K> {
        let kernels = inputs.kernels;
        let [as_routed, renormalised] = [false, true].map(|renormalise| {
            let routes = kernels.route(inputs.rows(4, EXPERTS), EXPERTS_PER_ROW, renormalise);
            let dispatched = kernels.dispatch(&routes, x);
            let outputs = kernels.linear_routed(&routes, &[(&dispatched, &self.experts); 2]);
            kernels.combine(&routes, concat_both(kernels, outputs))
        });
        kernels.concat_columns(as_routed, renormalised)
    }

    /// Matmuls that follow a norm or a gate. With few rows, a GPU computes those within the matmul.
    fn with_fused_inputs(&self, inputs: &Inputs<K>) -> [PassResult; 2] {
        let kernels = inputs.kernels;
        let width = inputs.sizes.inputs;
        let term = |seed| inputs.scaled_rows(seed, width, 0.25);
        let linear = |x: &Rows<K>| kernels.linear(&[(x, &self.bf16.without_bias)]).remove(0);

        let weight = noise(CONSTANT_SEED, width).map(|value| value / 8.0);
        let weight = kernels.upload(weight.collect(), [1, width]);
        let (sum, normed) = kernels.add_norm(term(6), term(7), &weight, EPSILON);
        let of_norm = linear(&normed);
        let of_sum = linear(&kernels.add(sum, normed));
        let after_norm = kernels.concat_columns(of_norm, of_sum);
        let after_gate = linear(&kernels.gate(Activation::Silu, term(6), term(7)));
        [
            inputs.result("norm, then linear", after_norm),
            inputs.result("gate, then linear", after_gate),
        ]
    }
}

fn float_matrix(seed: usize, sizes: Sizes, weight_type: WeightType) -> Matrix {
    const SUBNORMAL_IN_F16: f32 = 5e-5;
    let mut values = vec![SUBNORMAL_IN_F16];
    values.extend(noise(seed, sizes.outputs * sizes.inputs - 1));
    Matrix::new(&values, [sizes.outputs, sizes.inputs], weight_type)
}

/// Turns noise into activations that rounding to int8 does not change. Each is a byte times its
/// superblock's scale, and each block has one byte of the largest magnitude.
fn exact_in_int8(column: usize, noise: f32) -> f32 {
    const MAX_BYTE: f32 = 127.0;
    let byte = if column % BLOCK == 7 {
        MAX_BYTE
    } else {
        (noise * MAX_BYTE).round()
    };
    byte / (128 << (column / SUPERBLOCK)) as f32
}

fn concat_both<K: Kernels>(kernels: &K, mut outputs: List<Rows<K>>) -> Rows<K> {
    let right = outputs.pop().expect("there are two outputs");
    let left = outputs.pop().expect("there are two outputs");
    kernels.concat_columns(left, right)
}
