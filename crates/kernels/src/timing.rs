//! Each operation at a model's sizes, with the arithmetic and the bytes that it cannot avoid.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use furcate_core::{Read, Sampling};
use smallvec::smallvec;

use crate::{
    Activation, AttentionInput, DeltaRule, Filter, HeadShape, Kernels, MatrixSource, Parent,
    Quantized, RowLayout, Rows, Scales, Span, WeightType,
};

const PROMPT: usize = 512;
const CONTEXT: usize = 8192;
const Q4_K: WeightType = WeightType::Quantized(Quantized::linear(4, Scales::Superblock));
const BYTES: usize = size_of::<f32>();

/// The sizes of a model.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The residual stream's width.
    pub hidden: usize,
    /// The MLP's.
    pub width: usize,
    /// The number of logits.
    pub vocabulary: usize,
    /// Attention's heads.
    pub heads: HeadShape,
    /// The delta rule's, if it has one.
    pub delta_rule: Option<DeltaRule<()>>,
}

/// One operation, ready to be run again and again.
pub struct Job<'a> {
    /// What it is.
    pub name: String,
    /// Its multiplications and additions.
    pub operations: usize,
    /// What it reads and writes.
    pub bytes: usize,
    /// Starts it.
    pub run: &'a mut dyn FnMut(),
}

/// Takes each job.
pub type Visit<'a> = &'a mut dyn FnMut(Job);

/// The seconds that one run takes, among many that follow each other without a wait.
pub fn seconds<K: Kernels>(kernels: &K, job: &mut Job) -> f64 {
    let mut time = |count: u32| {
        let start = Instant::now();
        (0..count).for_each(|_| (job.run)());
        _ = kernels.finish(Vec::new());
        start.elapsed()
    };
    // The first run compiles.
    time(1);
    let mut counts = (0..12)
        .map(|power| 1 << power)
        .map(|count| (count, time(count)));
    let enough = |&(count, time): &(u32, Duration)| time.as_millis() >= 100 || count >= 1 << 11;
    counts.find(enough).map_or(f64::NAN, |(count, time)| {
        time.as_secs_f64() / f64::from(count)
    })
}

/// Bytes that are small and finite numbers in every form of weights.
struct Pattern([usize; 2], WeightType);

impl MatrixSource for Pattern {
    fn shape(&self) -> [usize; 2] {
        self.0
    }

    fn weight_type(&self) -> WeightType {
        self.1
    }

    fn read_rows(&self, _: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let run: [u8; 251] = std::array::from_fn(|at| (at * at / 3) as u8 & 0x83 | 0x38);
        bytes
            .chunks_mut(run.len())
            .for_each(|part| part.copy_from_slice(&run[..part.len()]));
        Ok(())
    }
}

/// Lays out jobs for one model. Call its methods within [`Kernels::enter`].
pub struct Workload<'a, K> {
    /// Where they run.
    pub kernels: &'a K,
    /// Their sizes.
    pub shape: &'a Shape,
    /// Products take turns among copies of their weights that fill this, so that no cache has them.
    pub cache_bytes: usize,
}

impl<K: Kernels> Workload<'_, K> {
    fn rows(&self, rows: usize, width: usize) -> Rows<K> {
        let row = Vec::from_iter((0..width).map(|at| (at * 7919 % 2001) as f32 / 1000.0 - 1.0));
        self.kernels.upload(row.repeat(rows), [rows, width])
    }

    /// The products.
    pub fn products(&self, visit: Visit) -> io::Result<()> {
        let Shape {
            hidden,
            width,
            vocabulary,
            heads,
            ..
        } = *self.shape;
        let [queries, keys] = [heads.query, heads.key_value].map(|count| count * heads.size);
        let all = &[1, 8, 64, PROMPT][..];
        let mut products = vec![
            (
                "q, k and v",
                [queries + 2 * keys, hidden],
                WeightType::Bf16,
                all,
            ),
            (
                "attention's output",
                [hidden, queries],
                WeightType::Bf16,
                all,
            ),
            ("gate and up", [2 * width, hidden], WeightType::Bf16, all),
            ("down", [hidden, width], WeightType::Bf16, all),
            ("vocabulary", [vocabulary, hidden], WeightType::Bf16, &[1]),
        ];
        if hidden.is_multiple_of(256) {
            products.push(("gate and up, Q4_K", [2 * width, hidden], Q4_K, all));
        }
        for (name, shape @ [outputs, inputs], weight_type, heights) in products {
            let bytes = outputs * weight_type.row_bytes(inputs);
            let copies = (0..self.cache_bytes.div_ceil(bytes).clamp(1, 16))
                .map(|_| self.kernels.pack(&Pattern(shape, weight_type), None));
            let copies = copies.collect::<io::Result<Vec<_>>>()?;
            for &rows in heights {
                let (x, mut turn) = (self.rows(rows, inputs), copies.iter().cycle());
                visit(Job {
                    name: format!("{name}, {rows} x {inputs} x {outputs}"),
                    operations: 2 * rows * inputs * outputs,
                    bytes: bytes + BYTES * rows * (inputs + outputs),
                    run: &mut || drop(turn.next().map(|own| self.kernels.linear(&[(&x, own)]))),
                });
            }
        }
        Ok(())
    }

    /// Attention over a prompt, and one step after a long one.
    pub fn attention(&self, visit: Visit) {
        let (heads, pool) = (self.shape.heads, &K::Pool::default());
        let [queries, keys] = [heads.query, heads.key_value].map(|count| count * heads.size);
        let norm = self.rows(1, heads.size);
        let pass = |count: usize, position: usize, asks: bool| {
            let [queries, keys, angles] =
                [queries, keys, heads.size / 2].map(|width| self.rows(count, width));
            let (rows, norm) = (Vec::from_iter((0..count).filter(|_| asks)), &norm);
            let layout = sequence(count, position);
            move |past: K::KeyValues| {
                let input = AttentionInput {
                    queries: asks.then(|| queries.clone()),
                    rows: &rows,
                    keys: keys.clone(),
                    values: keys.clone(),
                    norms: Some([norm; 2]),
                    epsilon: 1e-6,
                    angles: Some(&[angles.clone(), angles.clone()]),
                    heads,
                    sparse: None,
                };
                self.kernels
                    .attention(pool, input, &layout, smallvec![past])
                    .1
                    .remove(0)
            }
        };
        let long = (0..CONTEXT)
            .step_by(PROMPT)
            .fold(Default::default(), |past, position| {
                pass(PROMPT, position, false)(past)
            });
        for (count, position, past) in [(PROMPT, 0, Default::default()), (1, CONTEXT, long)] {
            let run = pass(count, position, true);
            visit(Job {
                name: format!("attention, {count} after {position}"),
                operations: 4 * queries * count * (position + count.div_ceil(2)),
                bytes: BYTES * 2 * (keys * (position + count) + queries * count),
                run: &mut || drop(run(K::KeyValues::clone(&past))),
            });
        }
    }

    /// The convolution and the delta rule, if the model has them.
    pub fn recurrence(&self, visit: Visit) {
        let Some(DeltaRule {
            key_heads,
            key_size,
            value_heads,
            value_size,
            tiled,
            ..
        }) = self.shape.delta_rule
        else {
            return;
        };
        let decay = self
            .kernels
            .upload(vec![0.1; 2 * value_heads], [2, value_heads]);
        let rule = DeltaRule {
            key_heads,
            key_size,
            value_heads,
            value_size,
            tiled,
            decay,
        };
        let (kernels, pool) = (self.kernels, &K::Pool::default());
        let width = value_heads * value_size;
        let channels = 2 * key_heads * key_size + width;
        for count in [1, PROMPT] {
            let [x, gates] = [channels, value_heads].map(|width| self.rows(count, width));
            let filter = Filter {
                taps: self.rows(4, channels),
                dilation: 1,
                silu: true,
            };
            let layout = sequence(count, 0);
            visit(Job {
                name: format!("convolution, {count}"),
                operations: 8 * count * channels,
                bytes: BYTES * 2 * count * channels,
                run: &mut || drop(kernels.convolve(pool, &x, &filter, &layout, &[Vec::new()])),
            });
            let past = [Default::default()];
            visit(Job {
                name: format!("delta rule, {count}"),
                operations: 7 * count * key_size * width,
                bytes: BYTES * count * (channels + width),
                run: &mut || {
                    kernels.delta_rule(pool, x.clone(), [&gates; 2], &rule, &layout, &past);
                },
            });
        }
    }

    /// Norms, gates and reading logits.
    pub fn rest(&self, visit: Visit) {
        let (
            kernels,
            &Shape {
                hidden,
                width,
                vocabulary,
                ..
            },
        ) = (self.kernels, self.shape);
        let (x, weight, wide) = (
            self.rows(PROMPT, hidden),
            self.rows(1, hidden),
            self.rows(PROMPT, width),
        );
        visit(Job {
            name: format!("add and norm, {PROMPT}"),
            operations: 5 * PROMPT * hidden,
            bytes: BYTES * 4 * PROMPT * hidden,
            run: &mut || drop(kernels.add_norm([x.clone(), x.clone()], &weight, 1e-6)),
        });
        visit(Job {
            name: format!("SwiGLU, {PROMPT}"),
            operations: 5 * PROMPT * width,
            bytes: BYTES * 3 * PROMPT * width,
            run: &mut || drop(kernels.gate(Activation::Silu, wide.clone(), wide.clone())),
        });
        let logits = self.rows(1, vocabulary);
        for (name, temperature) in [("greedy pick", 0.0), ("sampling, top_k and top_p", 0.7)] {
            let mut sampling = Sampling::default();
            (sampling.temperature, sampling.top_k, sampling.top_p) = (temperature, 20, 0.95);
            let read = Read::Sample(sampling.draw(&[], 0));
            visit(Job {
                name: name.to_owned(),
                operations: 4 * vocabulary,
                bytes: BYTES * vocabulary,
                run: &mut || drop(kernels.answer(logits.clone(), &[(0, &read)])),
            });
        }
    }

    /// All of them.
    pub fn all(&self, visit: Visit) -> io::Result<()> {
        self.products(visit)?;
        self.attention(visit);
        self.recurrence(visit);
        self.rest(visit);
        Ok(())
    }
}

fn sequence(count: usize, position: usize) -> RowLayout {
    RowLayout::new(vec![Span {
        parent: Parent::Root(0),
        rows: 0..count,
        position,
        keep: true,
    }])
}
