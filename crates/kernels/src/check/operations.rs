use furcate_core::random::mix;
use furcate_core::{Read, Sampling};

use super::mixers::Mixers;
use super::products::Matrices;
use crate::{Activation, Kernels, KvFormat, Pick, RowLayout, Rows};

/// Some of a GPU's slices, and part of one.
const VOCABULARY: usize = 3300;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub inputs: usize,
    pub outputs: usize,
    pub head: usize,
    /// How many of the quantized forms run.
    pub forms: usize,
    /// Whether only attention runs, so that passes can be long.
    pub only_attention: bool,
    /// The formats of the KV cache that run.
    pub kv_formats: &'static [KvFormat],
}

pub(crate) struct Pass {
    pub layout: RowLayout,
    /// Each row's inputs follow from its id.
    pub ids: Vec<usize>,
    /// For each root, a kept state of the pass before. In the first pass all are empty.
    pub roots: Vec<usize>,
}

/// An operation's name, the rows that it has results for, and those results.
pub(super) type Outcome = (&'static str, Vec<usize>, Vec<f32>);

pub(super) fn noise(seed: usize, len: usize) -> impl Iterator<Item = f32> {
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
        let matrices = (!sizes.only_attention).then(|| Matrices::new(kernels, sizes));
        for pass in passes {
            let inputs = Inputs {
                kernels,
                sizes,
                ids: &pass.ids,
            };
            let mut outcomes = [mixers.attend(&inputs, pass), mixers.index(&inputs, pass)].concat();
            if let Some(matrices) = &matrices {
                let others = [
                    matrices.run(&inputs),
                    inputs.elementwise(),
                    inputs.readouts(),
                ];
                outcomes = [others.concat(), outcomes, mixers.recur(&inputs, pass)].concat();
            }
            for (index, (name, rows, values)) in outcomes.into_iter().enumerate() {
                if index == results.len() {
                    results.push((name, Vec::new()));
                }
                let by_row = values
                    .chunks((values.len() / rows.len().max(1)).max(1))
                    .zip(rows);
                results[index].1.extend(
                    by_row
                        .filter(|&(_, row)| wanted(pass.ids[row]))
                        .flat_map(|(values, _)| values),
                );
            }
        }
        results
    })
}

pub(super) struct Inputs<'a, K> {
    pub kernels: &'a K,
    pub sizes: Sizes,
    pub ids: &'a [usize],
}

impl<K: Kernels> Inputs<'_, K> {
    pub fn runs(&self, format: KvFormat) -> bool {
        self.sizes.kv_formats.contains(&format)
    }

    pub fn changed(&self, seed: usize, width: usize, change: impl Fn(f32) -> f32) -> Rows<K> {
        let values = self
            .ids
            .iter()
            .flat_map(|id| noise(seed + 100 * id, width))
            .map(change);
        self.kernels
            .upload(values.collect(), [self.ids.len(), width])
    }

    pub fn scaled(&self, seed: usize, width: usize, scale: f32) -> Rows<K> {
        self.changed(seed, width, |value| value * scale)
    }

    pub fn rows(&self, seed: usize, width: usize) -> Rows<K> {
        self.scaled(seed, width, 1.0)
    }

    pub fn constant(&self, [rows, columns]: [usize; 2]) -> Rows<K> {
        self.kernels
            .upload(noise(99, rows * columns).collect(), [rows, columns])
    }

    pub fn outcome(&self, name: &'static str, result: Rows<K>) -> Outcome {
        (
            name,
            (0..self.ids.len()).collect(),
            self.kernels.download(result),
        )
    }

    fn elementwise(&self) -> Vec<Outcome> {
        let (kernels, size) = (self.kernels, self.sizes.head);
        let (weight, x) = (self.constant([1, size]), |seed| self.rows(seed, 3 * size));
        let gated =
            |activation, width| kernels.gate(activation, self.scaled(1, width, 100.0), x(2));
        let all: Vec<usize> = (0..self.ids.len()).collect();
        let saved = kernels.save(&Default::default(), &x(1), &all);
        let picks = all.iter().map(|&row| {
            if self.ids[row].is_multiple_of(2) {
                Pick::Row(row)
            } else {
                Pick::Saved(&saved[row])
            }
        });
        let (term, angles) = (
            self.rows(3, size),
            [2, 3].map(|seed| self.rows(seed, size / 3)),
        );
        let results = [
            ("add", kernels.add(x(1), x(2))),
            ("dot", kernels.dot(&self.rows(1, size), &weight)),
            ("norm", kernels.rms_norm(x(1), &weight, 1e-6)),
            (
                "add and norm",
                kernels.join(kernels.add_norm([x(1), x(2)], &weight, 1e-6).into()),
            ),
            ("SwiGLU", gated(Activation::Silu, 3 * size)),
            (
                "sigmoid gates",
                kernels.join([3 * size, 1].map(|width| gated(Activation::Sigmoid, width))),
            ),
            (
                "RoPE",
                kernels.rope(x(1), Some((&weight, 1e-6)), size, &angles),
            ),
            (
                "norm of streams",
                kernels.rms_norm(x(1), &self.constant([3, size]), 1e-6),
            ),
            (
                "add to streams",
                kernels.add_to_streams(x(1), &term, &self.scaled(2, 3, 4.0)),
            ),
            (
                "sum of streams",
                kernels.sum_streams(&x(1), &self.scaled(2, 3 * size, 9.0), 3),
            ),
            (
                "gate by match",
                kernels.gate_by_match([&x(1), &x(2)], &term),
            ),
            (
                "save and gather",
                kernels.gather(Some(&x(2)), &picks.collect::<Vec<_>>()),
            ),
        ];
        results
            .map(|(name, result)| self.outcome(name, result))
            .into()
    }

    fn readouts(&self) -> Vec<Outcome> {
        let draw = |id: usize| {
            let mut sampling = Sampling::default();
            (sampling.temperature, sampling.seed) = ([0.0, 1.0, 3.0][id % 3], id as u64);
            (sampling.top_k, sampling.top_p) =
                ([0, 7, 0, 3][id % 4], [1.0, 0.6, 1.0, 1.0, 0.3][id % 5]);
            sampling.min_p = if id.is_multiple_of(7) { 0.5 } else { 0.0 };
            (
                sampling.repetition_penalty,
                sampling.presence_penalty,
                sampling.frequency_penalty,
            ) = (1.3, 0.5, -0.4);
            Read::Sample(sampling.draw(&(0..400).map(|at| at * at % 2999).collect::<Vec<_>>(), 100))
        };
        let reads: [(&str, &dyn Fn(usize) -> Read); 3] = [
            ("log-probabilities", &|id| {
                Read::LogProbs(vec![VOCABULARY as u32 - 1, (id % VOCABULARY) as u32])
            }),
            ("top k", &|_| Read::TopK(3)),
            ("sampling", &draw),
        ];
        let outcomes = reads.map(|(name, read)| {
            let reads: Vec<Read> = self.ids.iter().map(|&id| read(id)).collect();
            let answers = self.kernels.answer(
                self.scaled(1, VOCABULARY, 9.0),
                &reads.iter().enumerate().collect::<Vec<_>>(),
            );
            let readings = self
                .kernels
                .finish(vec![answers])
                .unwrap_or_else(|_| vec![Default::default()]);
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
                if values.is_empty() {
                    vec![f32::NAN; reads.len()]
                } else {
                    values
                },
            )
        });
        outcomes.into()
    }
}
