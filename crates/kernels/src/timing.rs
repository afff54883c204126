//! Benchmarks of each operation at a model's sizes, with the arithmetic and the memory traffic that
//! the operation cannot avoid.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use furcate_forest::{Read, Sampling};
use smallvec::smallvec;

pub use crate::benchmark::{Benchmark, Visitor};
use crate::inputs::{
    Activation, AttentionInput, DeltaGates, DeltaRule, Filter, HeadShape, QkNorms, RopeAngles,
};
use crate::layout::{Parent, RowLayout, Span};
use crate::ops::{Kernels, Rows};
use crate::quantized::{Quantized, Scales};
use crate::source::MatrixSource;
use crate::weight_type::WeightType;

/// The rows of a prefill pass.
const PREFILL_ROWS: usize = 512;
/// The positions that are in the KV cache when attention is timed in decoding.
const LONG_CONTEXT: usize = 8192;
const Q4_K: WeightType = WeightType::Quantized(Quantized::linear(4, Scales::Superblock));
/// A row of Q4_K has whole superblocks of this many inputs.
const Q4_K_SUPERBLOCK: usize = 256;
const F32_BYTES: usize = size_of::<f32>();
const EPSILON: f32 = 1e-6;

/// The sizes of a model.
#[derive(Clone, Debug)]
pub struct ModelShape {
    /// The width of the residual stream.
    pub hidden: usize,
    /// The inner width of the MLP.
    pub mlp_width: usize,
    /// The number of logits.
    pub vocabulary: usize,
    /// The heads of attention.
    pub heads: HeadShape,
    /// The heads of the delta rule, if the model has it.
    pub delta_rule: Option<DeltaRule<()>>,
}

/// The seconds that one run takes, among many that follow each other without a wait.
pub fn seconds_per_run<K: Kernels>(kernels: &K, benchmark: &mut Benchmark) -> f64 {
    const MIN_DURATION: Duration = Duration::from_millis(100);
    const MAX_RUNS: u32 = 2048;

    let mut time = |runs: u32| {
        let start = Instant::now();
        for _ in 0..runs {
            (benchmark.run)();
        }
        // This only waits for the device.
        _ = kernels.finish_reads(Vec::new());
        start.elapsed()
    };
    // On a GPU, the first run compiles the kernel.
    time(1);
    let mut runs = 1;
    loop {
        let duration = time(runs);
        if duration >= MIN_DURATION || runs >= MAX_RUNS {
            return duration.as_secs_f64() / f64::from(runs);
        }
        runs *= 2;
    }
}

/// A matrix of bytes that are small and finite numbers in every format of weights.
struct PatternMatrix {
    shape: [usize; 2],
    weight_type: WeightType,
}

impl MatrixSource for PatternMatrix {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn weight_type(&self) -> WeightType {
        self.weight_type
    }

    fn read_rows(&self, _rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        // The sign and the lowest two bits vary. The others keep any exponent moderate.
        let byte = |index: usize| ((index * index / 3) as u8 & 0x83) | 0x38;
        let pattern: [u8; 251] = std::array::from_fn(byte);
        for part in bytes.chunks_mut(pattern.len()) {
            part.copy_from_slice(&pattern[..part.len()]);
        }
        Ok(())
    }
}

/// Makes the benchmarks of one model. Call its methods within [`Kernels::enter`].
pub struct Workload<'a, K> {
    /// Where they run.
    pub kernels: &'a K,
    /// Their sizes.
    pub shape: &'a ModelShape,
    /// A matmul takes turns among copies of its weights that fill this many bytes, so that it reads
    /// them from memory and not from a cache.
    pub cache_bytes: usize,
}

impl<K: Kernels> Workload<'_, K> {
    /// Visits all benchmarks.
    pub fn visit_all(&self, visit: Visitor) -> io::Result<()> {
        self.matmuls(visit)?;
        self.attention(visit);
        self.recurrence(visit);
        self.elementwise_and_sampling(visit);
        Ok(())
    }

    /// Visits each projection of a layer at several batch sizes, and the vocabulary's.
    pub fn matmuls(&self, visit: Visitor) -> io::Result<()> {
        const BATCHES: &[usize] = &[1, 8, 64, PREFILL_ROWS];
        let ModelShape {
            hidden,
            mlp_width,
            vocabulary,
            heads,
            ..
        } = *self.shape;
        let query_width = heads.query_heads * heads.head_size;
        let kv_width = heads.kv_heads * heads.head_size;
        let bf16 = |outputs, inputs| PatternMatrix {
            shape: [outputs, inputs],
            weight_type: WeightType::Bf16,
        };
        let qkv = bf16(query_width + 2 * kv_width, hidden);
        let gate_and_up = bf16(2 * mlp_width, hidden);
        self.matmul("q, k and v", &qkv, BATCHES, visit)?;
        self.matmul(
            "attention's output",
            &bf16(hidden, query_width),
            BATCHES,
            visit,
        )?;
        self.matmul("gate and up", &gate_and_up, BATCHES, visit)?;
        self.matmul("down", &bf16(hidden, mlp_width), BATCHES, visit)?;
        self.matmul("vocabulary", &bf16(vocabulary, hidden), &[1], visit)?;
        if hidden.is_multiple_of(Q4_K_SUPERBLOCK) {
            let quantized = PatternMatrix {
                weight_type: Q4_K,
                ..gate_and_up
            };
            self.matmul("gate and up, Q4_K", &quantized, BATCHES, visit)?;
        }
        Ok(())
    }

    fn matmul(
        &self,
        name: &str,
        matrix: &PatternMatrix,
        batches: &[usize],
        visit: Visitor,
    ) -> io::Result<()> {
        const MAX_COPIES: usize = 16;
        let [outputs, inputs] = matrix.shape;
        let weight_bytes = outputs * matrix.weight_type.row_bytes(inputs);
        let mut copies = Vec::new();
        for _ in 0..self.cache_bytes.div_ceil(weight_bytes).clamp(1, MAX_COPIES) {
            copies.push(self.kernels.pack(matrix, None)?);
        }
        for &rows in batches {
            let x = self.activations(rows, inputs);
            let mut turn = 0;
            visit(Benchmark {
                name: format!("{name}, {rows} x {inputs} x {outputs}"),
                operations: 2 * rows * inputs * outputs,
                bytes: weight_bytes + F32_BYTES * rows * (inputs + outputs),
                run: &mut || {
                    self.kernels.linear(&[(&x, &copies[turn])]);
                    turn = (turn + 1) % copies.len();
                },
            });
        }
        Ok(())
    }

    /// Visits attention in prefill, and in one decode step after a long context.
    pub fn attention(&self, visit: Visitor) {
        let heads = self.shape.heads;
        let query_width = heads.query_heads * heads.head_size;
        let kv_width = heads.kv_heads * heads.head_size;
        let pool = &K::StatePool::default();
        let norm = &self.activations(1, heads.head_size);

        // Uploads the inputs of a pass, and returns a function that runs it on a KV cache.
        let prepare_pass = |rows: usize, position: usize, query_rows: Vec<usize>| {
            let queries = self.activations(rows, query_width);
            let keys = self.activations(rows, kv_width);
            let cos = self.activations(rows, heads.head_size / 2);
            let sin = cos.clone();
            let angles = RopeAngles { cos, sin };
            let layout = one_sequence(rows, position);
            move |past: K::KvCache| {
                let input = AttentionInput {
                    queries: (!query_rows.is_empty()).then(|| queries.clone()),
                    query_rows: &query_rows,
                    keys: keys.clone(),
                    values: keys.clone(),
                    norms: Some(QkNorms {
                        query: norm,
                        key: norm,
                        epsilon: EPSILON,
                    }),
                    angles: Some(&angles),
                    heads,
                    sparse: None,
                };
                let (_, mut caches) = self
                    .kernels
                    .attention(pool, input, &layout, smallvec![past]);
                caches.remove(0)
            }
        };

        let mut long_cache = K::KvCache::default();
        for position in (0..LONG_CONTEXT).step_by(PREFILL_ROWS) {
            let append_only = prepare_pass(PREFILL_ROWS, position, Vec::new());
            long_cache = append_only(long_cache);
        }
        let prefill = (PREFILL_ROWS, 0, K::KvCache::default());
        let decode = (1, LONG_CONTEXT, long_cache);
        for (rows, position, past) in [prefill, decode] {
            let run_pass = prepare_pass(rows, position, (0..rows).collect());
            let mean_visible_positions = position + rows.div_ceil(2);
            visit(Benchmark {
                name: format!("attention, {rows} after {position}"),
                operations: 4 * query_width * rows * mean_visible_positions,
                bytes: F32_BYTES * 2 * (kv_width * (position + rows) + query_width * rows),
                run: &mut || {
                    run_pass(past.clone());
                },
            });
        }
    }

    /// Visits the convolution and the delta rule, if the model has them.
    pub fn recurrence(&self, visit: Visitor) {
        const TAPS: usize = 4;
        let Some(shape) = &self.shape.delta_rule else {
            return;
        };
        let kernels = self.kernels;
        let rule = DeltaRule {
            key_heads: shape.key_heads,
            key_size: shape.key_size,
            value_heads: shape.value_heads,
            value_size: shape.value_size,
            tiled: shape.tiled,
            decay: kernels.upload(vec![0.1; 2 * shape.value_heads], [2, shape.value_heads]),
        };
        let pool = &K::StatePool::default();
        let value_width = rule.value_heads * rule.value_size;
        let channels = 2 * rule.key_heads * rule.key_size + value_width;
        for rows in [1, PREFILL_ROWS] {
            let x = self.activations(rows, channels);
            let gate = self.activations(rows, rule.value_heads);
            let filter = Filter {
                taps: self.activations(TAPS, channels),
                dilation: 1,
                silu: true,
            };
            let layout = one_sequence(rows, 0);
            visit(Benchmark {
                name: format!("convolution, {rows}"),
                operations: 2 * TAPS * rows * channels,
                bytes: F32_BYTES * 2 * rows * channels,
                run: &mut || {
                    kernels.convolve(pool, &x, &filter, &layout, &[Vec::new()]);
                },
            });

            let gates = DeltaGates {
                decay: &gate,
                write: &gate,
            };
            let past = [K::RecurrentState::default()];
            visit(Benchmark {
                name: format!("delta rule, {rows}"),
                // Each number of the state is decayed, and takes part in three multiply-adds.
                operations: 7 * rows * rule.key_size * value_width,
                bytes: F32_BYTES * rows * (channels + value_width),
                run: &mut || {
                    kernels.delta_rule(pool, x.clone(), gates, &rule, &layout, &past);
                },
            });
        }
    }

    /// Visits a norm, a gate, and two ways to pick a token from logits.
    pub fn elementwise_and_sampling(&self, visit: Visitor) {
        let kernels = self.kernels;
        let ModelShape {
            hidden,
            mlp_width,
            vocabulary,
            ..
        } = *self.shape;

        let x = self.activations(PREFILL_ROWS, hidden);
        let weight = self.activations(1, hidden);
        visit(Benchmark {
            name: format!("add and norm, {PREFILL_ROWS}"),
            operations: 5 * PREFILL_ROWS * hidden,
            bytes: F32_BYTES * 4 * PREFILL_ROWS * hidden,
            run: &mut || {
                kernels.add_norm(x.clone(), x.clone(), &weight, EPSILON);
            },
        });

        let inner = self.activations(PREFILL_ROWS, mlp_width);
        visit(Benchmark {
            name: format!("SwiGLU, {PREFILL_ROWS}"),
            operations: 5 * PREFILL_ROWS * mlp_width,
            bytes: F32_BYTES * 3 * PREFILL_ROWS * mlp_width,
            run: &mut || {
                kernels.gate(Activation::Silu, inner.clone(), inner.clone());
            },
        });

        let logits = self.activations(1, vocabulary);
        for (name, temperature) in [("greedy pick", 0.0), ("sampling, top_k and top_p", 0.7)] {
            let mut sampling = Sampling::default();
            sampling.seed = Some(0);
            sampling.temperature = temperature;
            sampling.top_k = 20;
            sampling.top_p = 0.95;
            let read = Read::Sample(sampling.draw(&[], 0));
            visit(Benchmark {
                name: name.to_owned(),
                operations: 4 * vocabulary,
                bytes: F32_BYTES * vocabulary,
                run: &mut || {
                    kernels.start_reads(logits.clone(), &[(0, &read)]);
                },
            });
        }
    }

    /// Equal rows of values that are scattered between -1 and 1.
    fn activations(&self, rows: usize, width: usize) -> Rows<K> {
        let value = |column: usize| (column * 7919 % 2001) as f32 / 1000.0 - 1.0;
        let row: Vec<f32> = (0..width).map(value).collect();
        self.kernels.upload(row.repeat(rows), [rows, width])
    }
}

fn one_sequence(rows: usize, position: usize) -> RowLayout {
    RowLayout::new(vec![Span {
        parent: Parent::Root(0),
        rows: 0..rows,
        position,
        keep: true,
    }])
}
