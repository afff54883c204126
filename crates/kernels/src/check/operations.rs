use furcate_core::random::mix;
use furcate_core::{Read, Sampling};

use crate::quantized::BLOCK;
use crate::{
    Activation, DeltaRule, HeadShape, Kernels, Matrix, MatrixSource, Pick, Quantized, RowLayout,
    Rows, Scales, WeightType, to_host,
};

const EXPERTS: usize = 5;
const VOCABULARY: usize = 600;

const QUANTIZED_INPUTS: usize = 512;
pub(crate) const FORMS: [(&str, usize, Scales); 12] = [
    ("linear, 2 bits", 2, Scales::F32(2)),
    ("linear, 3 bits", 3, Scales::Bf16(4)),
    ("linear, 4 bits", 4, Scales::Superblock),
    ("linear, 5 bits", 5, Scales::F16(1)),
    ("linear, 6 bits", 6, Scales::SuperblockHalves),
    ("linear, 8 bits", 8, Scales::Centred),
    ("linear, Q4_0", 4, Scales::Centred),
    ("linear, Q4_1", 4, Scales::F16(1)),
    ("linear, Q5_0", 5, Scales::Centred),
    ("linear, Q5_K", 5, Scales::Superblock),
    ("linear, MLX's 6 bits", 6, Scales::F16(2)),
    ("linear, MLX's 8 bits", 8, Scales::Bf16(2)),
];

/// A quantized matrix of seeded codes and scales, with weights of about 0.1.
pub fn seeded_codes(form: Quantized, shape @ [rows, columns]: [usize; 2]) -> Matrix {
    let weight_type = WeightType::Quantized(form);
    let (mut bytes, len) =
        (vec![0; rows * weight_type.row_bytes(columns)], 4 * form.scale_words(columns / BLOCK));
    for (seed, row) in bytes.chunks_mut(weight_type.row_bytes(columns)).enumerate() {
        let numbers = |size: f32, weight_type| {
            Matrix::new(
                &Vec::from_iter(noise(seed, len).map(|x| x * size / form.middle())),
                [1, len],
                weight_type,
            )
            .bytes
        };
        let random = Vec::from_iter(noise(seed, columns).map(|x| (x * 128.0 + 128.0) as u8));
        let scales = match form.scales {
            Scales::Centred | Scales::F16(_) => numbers(0.2, WeightType::F16),
            Scales::Bf16(_) => numbers(0.2, WeightType::Bf16),
            Scales::F32(_) => numbers(0.2, WeightType::F32),
            Scales::Superblock | Scales::SuperblockHalves => Vec::from_iter(
                numbers(1e-3, WeightType::F16)
                    .into_iter()
                    .zip(&random)
                    .enumerate()
                    .map(|(at, (half, &byte))| if at % 20 < 4 { half } else { byte }),
            ),
        };
        form.write_row(
            row,
            &scales[..len],
            &Vec::from_iter(random.iter().map(|byte| byte >> (8 - form.bits))),
        );
    }
    Matrix { shape, weight_type, bytes }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub inputs: usize,
    pub outputs: usize,
    pub head: usize,
}

pub(crate) struct Pass {
    pub layout: RowLayout,
    /// Each row's inputs follow from its id.
    pub ids: Vec<usize>,
    /// For each root, a kept state of the pass before. In the first pass all are empty.
    pub roots: Vec<usize>,
}

/// An operation's name, the rows that it has results for, and those results.
type Outcome = (&'static str, Vec<usize>, Vec<f32>);

fn noise(seed: usize, len: usize) -> impl Iterator<Item = f32> {
    (0..len)
        .map(move |at| (mix(mix(0, seed as u64), at as u64) >> 40) as f32 / (1 << 23) as f32 - 1.0)
}

/// Each operation's results in the rows whose ids are `wanted`, over all passes.
pub(crate) fn evaluate<K: Kernels>(
    kernels: &K,
    sizes: Sizes,
    passes: &[Pass],
    wanted: fn(usize) -> bool,
) -> Vec<(&'static str, Vec<f32>)> {
    kernels.enter(|| {
        let (mut results, mut mixers) = (Vec::new(), Mixers::<K>::default());
        let matrices = Matrices::new(kernels, sizes);
        for pass in passes {
            let inputs = Inputs { kernels, sizes, ids: &pass.ids };
            let outcomes = [
                matrices.run(&inputs),
                inputs.elementwise(),
                mixers.run(&inputs, pass),
                inputs.readouts(),
            ];
            for (index, (name, rows, values)) in outcomes.concat().into_iter().enumerate() {
                if index == results.len() {
                    results.push((name, Vec::new()));
                }
                let by_row = values.chunks(values.len() / rows.len()).zip(rows);
                results[index].1.extend(
                    by_row.filter(|&(_, row)| wanted(pass.ids[row])).flat_map(|(values, _)| values),
                );
            }
        }
        results
    })
}

struct Inputs<'a, K> {
    kernels: &'a K,
    sizes: Sizes,
    ids: &'a [usize],
}

impl<K: Kernels> Inputs<'_, K> {
    fn scaled(&self, seed: usize, width: usize, scale: f32) -> Rows<K> {
        let values =
            self.ids.iter().flat_map(|id| noise(seed + 100 * id, width)).map(|value| value * scale);
        self.kernels.upload(values.collect(), [self.ids.len(), width])
    }

    fn rows(&self, seed: usize, width: usize) -> Rows<K> {
        self.scaled(seed, width, 1.0)
    }

    fn constant(&self, [rows, columns]: [usize; 2]) -> Rows<K> {
        self.kernels.upload(noise(99, rows * columns).collect(), [rows, columns])
    }

    fn outcome(&self, name: &'static str, result: Rows<K>) -> Outcome {
        (name, (0..self.ids.len()).collect(), to_host(result))
    }

    fn elementwise(&self) -> Vec<Outcome> {
        let (kernels, size) = (self.kernels, self.sizes.head);
        let (weight, x) = (self.constant([1, size]), |seed| self.rows(seed, 3 * size));
        let turned = |norm, pairs: usize| {
            kernels.rope(x(1), norm, size, &[2, 3].map(|seed| self.rows(seed, pairs)))
        };
        let gated =
            |activation, width| kernels.gate(activation, self.scaled(1, width, 100.0), x(2));
        let all: Vec<usize> = (0..self.ids.len()).collect();
        let saved = kernels.save(&Default::default(), &x(1), &all);
        let picks = all.iter().map(|&row| {
            if self.ids[row].is_multiple_of(2) { Pick::Row(row) } else { Pick::Saved(&saved[row]) }
        });
        let results = [
            ("add", kernels.add(x(1), x(2))),
            ("dot", kernels.dot(&self.rows(1, size), &weight)),
            ("norm", kernels.rms_norm(x(1), &weight, 1e-6)),
            ("add and norm", kernels.join(kernels.add_norm([x(1), x(2)], &weight, 1e-6).into())),
            ("RoPE", turned(None, size / 2)),
            ("norm and partial RoPE", turned(Some((&weight, 1e-6)), size.div_ceil(8))),
            ("SwiGLU", gated(Activation::Silu, 3 * size)),
            (
                "sigmoid gates",
                kernels.join([3 * size, 1].map(|width| gated(Activation::Sigmoid, width))),
            ),
            ("save and gather", kernels.gather(Some(&x(2)), &picks.collect::<Vec<_>>())),
        ];
        results.map(|(name, result)| self.outcome(name, result)).into()
    }

    fn readouts(&self) -> Vec<Outcome> {
        let draw = |id: usize| {
            let mut sampling = Sampling::default();
            (sampling.temperature, sampling.seed) = ([0.0, 1.0, 3.0][id % 3], id as u64);
            (sampling.top_k, sampling.top_p) = ([0, 7][id % 2], [1.0, 0.6, 1.0, 1.0, 0.3][id % 5]);
            sampling.min_p = if id.is_multiple_of(7) { 0.5 } else { 0.0 };
            (sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty) =
                (1.3, 0.5, -0.4);
            Read::Sample(sampling.draw(&(0..400).map(|at| at * at % 499).collect::<Vec<_>>(), 100))
        };
        let reads: [(&str, &dyn Fn(usize) -> Read); 3] = [
            ("log-probabilities", &|id| Read::LogProbs(vec![599, (id % VOCABULARY) as u32])),
            ("top k", &|_| Read::TopK(3)),
            ("sampling", &draw),
        ];
        let outcomes = reads.map(|(name, read)| {
            let reads: Vec<Read> = self.ids.iter().map(|&id| read(id)).collect();
            let answers = self.kernels.answer(
                self.scaled(1, VOCABULARY, 9.0),
                &reads.iter().enumerate().collect::<Vec<_>>(),
            );
            let readings =
                self.kernels.finish(vec![answers]).unwrap_or_else(|_| vec![Default::default()]);
            let values = readings.iter().flat_map(|reading| {
                reading
                    .tokens
                    .iter()
                    .map(|&token| token as f32)
                    .chain(reading.values.iter().copied())
            });
            let values: Vec<f32> = values.collect();
            (
                name,
                (0..reads.len()).collect(),
                if values.is_empty() { vec![f32::NAN; reads.len()] } else { values },
            )
        });
        outcomes.into()
    }
}

struct Matrices<K: Kernels> {
    /// With a bias and without.
    dense: [(&'static str, [K::Weights; 2]); 3],
    stack: K::Stack,
    quantized: Vec<(&'static str, K::Weights)>,
}

impl<K: Kernels> Matrices<K> {
    fn new(kernels: &K, Sizes { inputs, outputs, .. }: Sizes) -> Self {
        let matrix = |seed, weight_type| {
            // The first is subnormal in f16.
            let values: Vec<f32> =
                [5e-5].into_iter().chain(noise(seed, outputs * inputs - 1)).collect();
            Matrix::new(&values, [outputs, inputs], weight_type)
        };
        let forms = [
            ("linear, bf16", WeightType::Bf16),
            ("linear, f16", WeightType::F16),
            ("linear, f32", WeightType::F32),
        ];
        let dense = forms.map(|(name, weight_type)| {
            let biases = [Some(noise(2, outputs).collect()), None];
            (
                name,
                biases.map(|bias| {
                    kernels.pack(&matrix(1, weight_type), bias).expect("memory can be read")
                }),
            )
        });
        let experts: Vec<Matrix> =
            (0..EXPERTS).map(|seed| matrix(seed, WeightType::Bf16)).collect();
        let experts: Vec<_> = experts.iter().map(|matrix| matrix as &dyn MatrixSource).collect();
        let quantized = FORMS.map(|(name, bits, scales)| {
            let matrix = seeded_codes(Quantized { bits, scales }, [outputs, QUANTIZED_INPUTS]);
            (
                name,
                kernels
                    .pack(&matrix, Some(noise(2, outputs).collect()))
                    .expect("memory can be read"),
            )
        });
        Self {
            dense,
            quantized: quantized.into(),
            stack: kernels.pack_stack(&experts).expect("memory can be read"),
        }
    }

    fn run(&self, inputs: &Inputs<K>) -> Vec<Outcome> {
        let (kernels, x) = (inputs.kernels, inputs.scaled(3, inputs.sizes.inputs, 0.125));
        let both =
            |mut products: Vec<Rows<K>>| kernels.join([products.remove(0), products.remove(0)]);
        let dense = self.dense.iter().map(|(name, [biased, bare])| {
            (*name, both(kernels.linear(&[(&x, biased), (&x, bare)])))
        });
        let tokens: Vec<u32> =
            inputs.ids.iter().map(|id| (id % inputs.sizes.outputs) as u32).collect();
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
        let bytes =
            inputs.ids.iter().flat_map(|id| noise(5 + 100 * id, QUANTIZED_INPUTS).enumerate());
        let bytes = bytes.map(|(at, x)| if at % BLOCK == 7 { 127.0 } else { (x * 127.0).round() } / (128 << (at / 256)) as f32);
        let bytes = kernels.upload(bytes.collect(), [inputs.ids.len(), QUANTIZED_INPUTS]);
        let quantized = self.quantized.iter().flat_map(|(name, weights)| {
            [
                (*name, kernels.linear(&[(&bytes, weights)]).remove(0)),
                ("its embedding", kernels.embed(weights, &tokens)),
            ]
        });
        let results = dense
            .chain([("embedding", embedded), ("experts", kernels.join(mixed))])
            .chain(quantized);
        results.map(|(name, result)| inputs.outcome(name, result)).collect()
    }
}

/// What the last pass kept.
struct Mixers<K: Kernels> {
    pool: K::Pool,
    seen: Vec<K::KeyValues>,
    windows: Vec<Vec<K::Saved>>,
    states: Vec<K::Recurrent>,
}

impl<K: Kernels> Default for Mixers<K> {
    fn default() -> Self {
        Self { pool: Default::default(), seen: Vec::new(), windows: Vec::new(), states: Vec::new() }
    }
}

impl<K: Kernels> Mixers<K> {
    fn run(&mut self, inputs: &Inputs<K>, Pass { layout, ids, roots }: &Pass) -> Vec<Outcome> {
        fn past<T: Clone + Default>(kept: &mut Vec<T>, roots: &[usize]) -> Vec<T> {
            let kept = std::mem::take(kept);
            roots.iter().map(|&root| kept.get(root).cloned().unwrap_or_default()).collect()
        }
        let (kernels, pool, size) = (inputs.kernels, &self.pool, inputs.sizes.head);

        let (heads, seen) = (
            HeadShape {
                query: 6,
                key_value: 2,
                size,
                half: kernels.gpu_usage().is_none() && size % 4 == 0,
            },
            past(&mut self.seen, roots),
        );
        let asked: Vec<usize> = (0..ids.len()).filter(|&row| ids[row] % 3 != 2).collect();
        let queries = kernels.select(&inputs.scaled(1, 6 * size, 4.0), &asked);
        let fresh = [&inputs.rows(2, 2 * size), &inputs.rows(3, 2 * size)];
        let attended =
            to_host(kernels.attention(pool, (&queries, &asked), fresh, heads, layout, &seen));
        self.seen = kernels.append_kv(pool, fresh, heads, layout, seen);

        let (x, windows) = (inputs.rows(4, 40 + 6 * size), past(&mut self.windows, roots));
        let convolved =
            kernels.convolve(pool, &x, &inputs.constant([4, 40 + 6 * size]), layout, &windows);
        self.windows = kernels.last_rows(pool, &x, 3, layout, &windows);

        let decay = [0.01, 0.05, 0.1, 0.2, 0.3, 2.0].into_iter().chain(noise(9, 6));
        let decay = kernels.upload(decay.collect(), [2, 6]);
        let rule = DeltaRule {
            key_heads: 2,
            key_size: 10,
            value_heads: 6,
            value_size: size,
            tiled: size % 3 == 1,
            decay,
        };
        let (gates, states) =
            ([&inputs.scaled(6, 6, 5.0), &inputs.rows(7, 6)], past(&mut self.states, roots));
        let recalled;
        (recalled, self.states) = kernels.delta_rule(pool, x, gates, &rule, layout, &states);

        vec![
            ("attention", asked, attended),
            inputs.outcome("convolution", convolved),
            inputs.outcome("delta rule", recalled),
        ]
    }
}
