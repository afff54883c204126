//! The products, with every form of weights.

use super::operations::{Inputs, Outcome, Sizes, noise};
use crate::quantized::BLOCK;
use crate::{
    Activation, Codebook, Kernels, List, Matrix, MatrixSource, Quantized, Rows, Scales, WeightType,
};

const EXPERTS: usize = 5;
const QUANTIZED_INPUTS: usize = 512;
/// Each width of codes, each kind of scales and each codebook.
pub(crate) const FORMS: [(&str, Quantized); 18] = [
    ("linear, Q4_K", Quantized::linear(4, Scales::Superblock)),
    ("linear, Q8_0", Quantized::centred(8)),
    (
        "linear, Q2_K",
        Quantized::linear(2, Scales::SuperblockNibbles),
    ),
    (
        "linear, Q3_K",
        Quantized::linear(3, Scales::SuperblockHalves),
    ),
    ("linear, Q5_K", Quantized::linear(5, Scales::Superblock)),
    (
        "linear, Q6_K",
        Quantized::linear(6, Scales::SuperblockHalves),
    ),
    ("linear, Q4_0", Quantized::centred(4)),
    ("linear, Q5_0", Quantized::centred(5)),
    ("linear, Q5_1", Quantized::linear(5, Scales::F16(1))),
    (
        "linear, IQ4_NL",
        Quantized {
            scales: Scales::Centred,
            ..Quantized::of(Codebook::Iq4)
        },
    ),
    ("linear, IQ4_XS", Quantized::of(Codebook::Iq4)),
    ("linear, IQ3_S", Quantized::of(Codebook::Iq3)),
    ("linear, IQ3_XXS", Quantized::of(Codebook::Iq3Xxs)),
    ("linear, IQ2", Quantized::of(Codebook::Iq2)),
    ("linear, MXFP4", Quantized::of(Codebook::Fp4)),
    ("linear, FP8", Quantized::of(Codebook::Fp8)),
    ("linear, AWQ and GPTQ", Quantized::linear(4, Scales::F32(4))),
    ("linear, MLX", Quantized::linear(6, Scales::Bf16(2))),
];

/// The widths that only the CPU has a product of its own for.
#[cfg(test)]
pub(crate) const OTHER_FORMS: [Quantized; 3] = [
    Quantized::linear(2, Scales::F32(2)),
    Quantized::linear(3, Scales::Bf16(4)),
    Quantized::linear(8, Scales::F16(2)),
];

/// A quantized matrix of seeded codes and scales, with weights of about 0.1.
pub fn seeded_codes(form: Quantized, shape @ [rows, columns]: [usize; 2]) -> Matrix {
    let weight_type = WeightType::Quantized(form);
    let (mut bytes, len) = (
        vec![0; rows * weight_type.row_bytes(columns)],
        4 * form.scale_words(columns / BLOCK),
    );
    let largest = (0..=u8::MAX >> (8 - form.bits)).map(|code| form.codebook.value(code).abs());
    let largest =
        largest.fold(form.middle(), f32::max) / if form.middle() > 0.0 { 2.0 } else { 1.0 };
    for (seed, row) in bytes.chunks_mut(weight_type.row_bytes(columns)).enumerate() {
        let numbers = |size: f32, weight_type| {
            Matrix::new(
                &Vec::from_iter(noise(seed, len).map(|x| x * size / largest)),
                [1, len],
                weight_type,
            )
            .bytes
        };
        let random = Vec::from_iter(noise(seed, columns).map(|x| (x * 128.0 + 128.0) as u8));
        let scales = match form.scales {
            Scales::Centred | Scales::F16(_) => numbers(0.2, WeightType::F16),
            Scales::CentredBf16 | Scales::Bf16(_) => numbers(0.2, WeightType::Bf16),
            Scales::Wide | Scales::F32(_) => numbers(0.2, WeightType::F32),
            _ => Vec::from_iter(
                numbers(1e-3, WeightType::F16)
                    .into_iter()
                    .zip(&random)
                    .enumerate()
                    .map(|(at, (half, &byte))| {
                        if at % (4 * form.scale_words(8)) < 4 {
                            half
                        } else {
                            byte
                        }
                    }),
            ),
        };
        form.write_row(
            row,
            &scales[..len],
            &Vec::from_iter(random.iter().map(|byte| byte >> (8 - form.bits))),
        );
    }
    Matrix {
        shape,
        weight_type,
        bytes,
    }
}

pub(super) struct Matrices<K: Kernels> {
    /// With a bias and without.
    dense: [(&'static str, [K::Weights; 2]); 3],
    stack: K::Stack,
    quantized: Vec<(&'static str, K::Weights)>,
}

impl<K: Kernels> Matrices<K> {
    pub fn new(
        kernels: &K,
        Sizes {
            inputs,
            outputs,
            forms,
            ..
        }: Sizes,
    ) -> Self {
        let matrix = |seed, weight_type| {
            // The first is subnormal in f16.
            let values: Vec<f32> = [5e-5]
                .into_iter()
                .chain(noise(seed, outputs * inputs - 1))
                .collect();
            Matrix::new(&values, [outputs, inputs], weight_type)
        };
        let floats = [
            ("linear, bf16", WeightType::Bf16),
            ("linear, f16", WeightType::F16),
            ("linear, f32", WeightType::F32),
        ];
        let dense = floats.map(|(name, weight_type)| {
            let biases = [Some(noise(2, outputs).collect()), None];
            (
                name,
                biases.map(|bias| {
                    kernels
                        .pack(&matrix(1, weight_type), bias)
                        .expect("memory can be read")
                }),
            )
        });
        let experts: Vec<Matrix> = (0..EXPERTS)
            .map(|seed| matrix(seed, WeightType::Bf16))
            .collect();
        let experts: Vec<_> = experts
            .iter()
            .map(|matrix| matrix as &dyn MatrixSource)
            .collect();
        let quantized = FORMS.into_iter().take(forms).map(|(name, form)| {
            let matrix = seeded_codes(form, [outputs, QUANTIZED_INPUTS]);
            (
                name,
                kernels
                    .pack(&matrix, Some(noise(2, outputs).collect()))
                    .expect("memory can be read"),
            )
        });
        Self {
            dense,
            quantized: quantized.collect(),
            stack: kernels.pack_stack(&experts).expect("memory can be read"),
        }
    }

    pub fn run(&self, inputs: &Inputs<K>) -> Vec<Outcome> {
        let (kernels, x) = (inputs.kernels, inputs.scaled(3, inputs.sizes.inputs, 0.125));
        let both =
            |mut products: List<Rows<K>>| kernels.join([products.remove(0), products.remove(0)]);
        let dense = self.dense.iter().map(|(name, [biased, bare])| {
            (*name, both(kernels.linear(&[(&x, biased), (&x, bare)])))
        });
        let tokens: Vec<u32> = inputs
            .ids
            .iter()
            .map(|id| (id % inputs.sizes.outputs) as u32)
            .collect();
        let embedded =
            kernels.join([0, 1].map(|form| kernels.embed(&self.dense[form].1[1], &tokens)));
        let mixed = [false, true].map(|renormalise| {
            let routes = kernels.route(inputs.rows(4, EXPERTS), 2, renormalise);
            let spread = kernels.spread(&routes, &x);
            kernels.combine(
                &routes,
                both(kernels.linear_routed(&routes, &[(&spread, &self.stack); 2])),
            )
        });
        // Each 256 of these are bytes times a scale that each block reaches, so rounding them loses nothing.
        let bytes = inputs
            .ids
            .iter()
            .flat_map(|id| noise(5 + 100 * id, QUANTIZED_INPUTS).enumerate());
        let bytes = bytes.map(|(at, x)| if at % BLOCK == 7 { 127.0 } else { (x * 127.0).round() } / (128 << (at / 256)) as f32);
        let bytes = kernels.upload(bytes.collect(), [inputs.ids.len(), QUANTIZED_INPUTS]);
        let quantized = self.quantized.iter().flat_map(|(name, weights)| {
            [
                (*name, kernels.linear(&[(&bytes, weights)]).remove(0)),
                ("its embedding", kernels.embed(weights, &tokens)),
            ]
        });
        // With a few rows, a GPU makes these inputs within the product.
        let (width, bare) = (inputs.sizes.inputs, &self.dense[0].1[1]);
        let weight = kernels.upload(noise(99, width).map(|x| x / 8.0).collect(), [1, width]);
        let terms = || [6, 7].map(|seed| inputs.scaled(seed, width, 0.25));
        let product = |x: &Rows<K>| kernels.linear(&[(x, bare)]).remove(0);
        let (sum, normed) = kernels.add_norm(terms(), &weight, 1e-6);
        let after_norm = kernels.join([product(&normed), product(&kernels.add(sum, normed))]);
        let [gate, up] = terms();
        let after_gate = product(&kernels.gate(Activation::Silu, gate, up));
        let results = dense
            .chain([("embedding", embedded), ("experts", kernels.join(mixed))])
            .chain([
                ("norm, then linear", after_norm),
                ("gate, then linear", after_gate),
            ])
            .chain(quantized);
        results
            .map(|(name, result)| inputs.outcome(name, result))
            .collect()
    }
}
