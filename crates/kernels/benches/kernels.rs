//! Times each operation at the sizes of Qwen3.5-0.8B. With the feature `burn`, it also times the
//! plain reference.

use std::ops::Range;

use criterion::{BenchmarkId, Criterion, Throughput};
use furcate_forest::Read;
use furcate_kernels::check::seeded_codes;
use furcate_kernels::{
    Activation, AttentionInput, Cpu, DeltaGates, DeltaRule, Filter, HeadShape, IndexInput, Kernels,
    KvFormat, Matrix, Parent, Precision, Quantized, RopeAngles, RowLayout, Rows, Scales, Span,
    Sparse, Sparsity, WeightType,
};
use smallvec::smallvec;

const HIDDEN: usize = 1024;
const MLP_WIDTH: usize = 3584;
const HEADS: HeadShape = HeadShape {
    query_heads: 8,
    kv_heads: 2,
    head_size: 256,
    kv_format: KvFormat::Int16,
};
const KV_WIDTH: usize = HEADS.kv_heads * HEADS.head_size;
const ROPE_PAIRS: usize = 32;
const DELTA_HEADS: usize = 16;
const DELTA_HEAD_SIZE: usize = 128;
const DELTA_CHANNELS: usize = 3 * DELTA_HEADS * DELTA_HEAD_SIZE;
const CONVOLUTION_TAPS: usize = 4;
const EXPERTS: usize = 512;
const EXPERTS_PER_ROW: usize = 8;
const VOCABULARY: usize = 32_768;

/// Numbers that are scattered between -1 and 1.
fn values(count: usize) -> Vec<f32> {
    (0..count)
        .map(|index| (index * 7919 % 2001) as f32 / 1000.0 - 1.0)
        .collect()
}

fn activations<K: Kernels>(kernels: &K, rows: usize, width: usize) -> Rows<K> {
    kernels.upload(values(rows * width), [rows, width])
}

fn one_sequence(positions: Range<usize>) -> RowLayout {
    RowLayout::new(vec![Span {
        parent: Parent::Root(0),
        rows: 0..positions.len(),
        position: positions.start,
        keep: true,
    }])
}

/// The benchmarks of one implementation of the kernels.
struct Suite<'a, K> {
    criterion: &'a mut Criterion,
    kernels: &'a K,
    label: &'a str,
}

fn run_suite<K: Kernels>(criterion: &mut Criterion, kernels: &K, label: &str) {
    let mut suite = Suite {
        criterion,
        kernels,
        label,
    };
    suite.matmuls();
    for rows in [1, 256] {
        suite.elementwise(rows);
        suite.attention(rows);
        suite.recurrence(rows);
        suite.logits(rows);
    }
}

impl<K: Kernels> Suite<'_, K> {
    fn time<T>(&mut self, name: &str, rows: usize, work: impl Fn() -> T + Sync) {
        // The result is dropped within the pass, so that its memory is recycled as in a model.
        let pass = || {
            work();
        };
        let mut group = self.criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(rows as u64));
        group.sample_size(10);
        group.bench_function(BenchmarkId::new(self.label, rows), |bencher| {
            bencher.iter(|| self.kernels.enter(pass));
        });
    }

    fn matmuls(&mut self) {
        const SHAPE: [usize; 2] = [MLP_WIDTH, HIDDEN];
        for weight_type in [WeightType::Bf16, WeightType::F16, WeightType::F32] {
            let matrix = Matrix::new(&values(MLP_WIDTH * HIDDEN), SHAPE, weight_type);
            self.matmul(&format!("{weight_type:?}"), &matrix);
        }
        let formats = [
            ("Q4_0", Quantized::centred(4)),
            ("Q5_0", Quantized::centred(5)),
            ("Q8_0", Quantized::centred(8)),
            ("q8", Quantized::rotated(8)),
            ("q4", Quantized::rotated(4)),
            ("Q4_K", Quantized::linear(4, Scales::Superblock)),
            ("Q6_K", Quantized::linear(6, Scales::SuperblockHalves)),
        ];
        for (name, format) in formats {
            self.matmul(name, &seeded_codes(format, SHAPE));
        }
    }

    fn matmul(&mut self, format_name: &str, matrix: &Matrix) {
        let kernels = self.kernels;
        let name = format!("linear {format_name}");
        let weights = kernels.pack(matrix, None).unwrap();
        for rows in [1, 4, 8, 256] {
            let x = activations(kernels, rows, HIDDEN);
            self.time(&name, rows, || kernels.linear(&[(&x, &weights)]));
        }
    }

    fn elementwise(&mut self, rows: usize) {
        let kernels = self.kernels;
        let x = activations(kernels, rows, HIDDEN);
        let weight = activations(kernels, 1, HIDDEN);
        self.time("rms_norm", rows, || {
            kernels.rms_norm(x.clone(), &weight, 1e-6)
        });
        let x = activations(kernels, rows, MLP_WIDTH);
        self.time("swiglu", rows, || {
            kernels.gate(Activation::Silu, x.clone(), x.clone())
        });
    }

    fn attention(&mut self, rows: usize) {
        let kernels = self.kernels;
        let pool = K::StatePool::default();
        let layout = one_sequence(0..rows);
        let query_rows: Vec<usize> = (0..rows).collect();
        let queries = activations(kernels, rows, HEADS.query_heads * HEADS.head_size);
        let keys = activations(kernels, rows, KV_WIDTH);
        let angles = RopeAngles {
            cos: activations(kernels, rows, ROPE_PAIRS),
            sin: activations(kernels, rows, ROPE_PAIRS),
        };
        self.time("attention", rows, || {
            let input = AttentionInput {
                queries: Some(queries.clone()),
                query_rows: &query_rows,
                keys: keys.clone(),
                values: keys.clone(),
                norms: None,
                angles: Some(&angles),
                heads: HEADS,
                sparse: None,
            };
            kernels.attention(&pool, input, &layout, smallvec![Default::default()])
        });
    }

    fn recurrence(&mut self, rows: usize) {
        let kernels = self.kernels;
        let pool = K::StatePool::default();
        let layout = one_sequence(0..rows);
        let x = activations(kernels, rows, DELTA_CHANNELS);
        let filter = Filter {
            taps: activations(kernels, CONVOLUTION_TAPS, DELTA_CHANNELS),
            dilation: 1,
            silu: true,
        };
        self.time("convolve", rows, || {
            kernels.convolve(&pool, &x, &filter, &layout, &[Vec::new()])
        });

        let rule = DeltaRule {
            key_heads: DELTA_HEADS,
            key_size: DELTA_HEAD_SIZE,
            value_heads: DELTA_HEADS,
            value_size: DELTA_HEAD_SIZE,
            tiled: false,
            decay: kernels.upload(vec![0.1; 2 * DELTA_HEADS], [2, DELTA_HEADS]),
        };
        let gate = activations(kernels, rows, DELTA_HEADS);
        let gates = DeltaGates {
            decay: &gate,
            write: &gate,
        };
        self.time("delta_rule", rows, || {
            kernels.delta_rule(
                &pool,
                x.clone(),
                gates,
                &rule,
                &layout,
                &[Default::default()],
            )
        });
    }

    fn logits(&mut self, rows: usize) {
        let kernels = self.kernels;
        let logits = activations(kernels, rows, EXPERTS);
        let renormalise = true;
        self.time("route", rows, || {
            kernels.route(logits.clone(), EXPERTS_PER_ROW, renormalise)
        });
        let logits = activations(kernels, rows, VOCABULARY);
        self.time("readout", rows, || {
            kernels.start_reads(logits.clone(), &[(0, &Read::TopK(1))])
        });
    }
}

/// One sequence's state in a layer with an indexer.
#[derive(Clone, Default)]
struct IndexedCaches {
    indexer: <Cpu as Kernels>::KvCache,
    attention: <Cpu as Kernels>::KvCache,
}

/// Runs an indexer and its attention at the sizes of Qwen4, with a query in the last row only.
fn indexed_pass(cpu: &Cpu, positions: Range<usize>, past: IndexedCaches) -> IndexedCaches {
    const INDEXER_HEADS: usize = 4;
    const SPARSITY: Sparsity = Sparsity {
        group: 4,
        budget: 512,
    };
    let heads = HeadShape {
        query_heads: 16,
        ..HEADS
    };
    let rows = positions.len();
    let query_rows = &[rows - 1];
    let layout = one_sequence(positions);

    let input = IndexInput {
        queries: Some(activations(cpu, 1, INDEXER_HEADS * heads.head_size)),
        query_rows,
        keys: activations(cpu, rows, heads.head_size),
        sparsity: SPARSITY,
    };
    let (chosen, mut indexer) = cpu.choose_groups(&(), input, &layout, smallvec![past.indexer]);
    let input = AttentionInput {
        queries: Some(activations(cpu, 1, heads.query_heads * heads.head_size)),
        query_rows,
        keys: activations(cpu, rows, KV_WIDTH),
        values: activations(cpu, rows, KV_WIDTH),
        norms: None,
        angles: None,
        heads,
        sparse: Some(Sparse {
            sparsity: SPARSITY,
            chosen: chosen.as_ref(),
        }),
    };
    let (_, mut attention) = cpu.attention(&(), input, &layout, smallvec![past.attention]);
    IndexedCaches {
        indexer: indexer.remove(0),
        attention: attention.remove(0),
    }
}

/// Times a decode step of sparse attention, after contexts that are past its budget.
fn indexed_step(criterion: &mut Criterion, cpu: &Cpu) {
    for context in [4096, 16_384] {
        let past = indexed_pass(cpu, 0..context, IndexedCaches::default());
        criterion.bench_function(&format!("indexed step/{context}"), |bencher| {
            bencher.iter(|| cpu.enter(|| indexed_pass(cpu, context..context + 1, past.clone())));
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let cpu = || Cpu::new(threads).unwrap();
    run_suite(&mut criterion, &cpu(), "simd");
    indexed_step(&mut criterion, &cpu());
    run_suite(
        &mut criterion,
        &cpu().with_precision(Precision::F32),
        "simd in f32",
    );
    #[cfg(feature = "burn")]
    {
        use furcate_kernels::{Flex, Plain};
        run_suite(&mut criterion, &Plain::<Flex>::default(), "plain");
    }
    criterion.final_summary();
}
