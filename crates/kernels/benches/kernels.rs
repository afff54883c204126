//! Each operation at the sizes of Qwen3.5-0.8B, in SIMD and in plain Burn.

use criterion::{BenchmarkId, Criterion, Throughput};
use furcate_core::Read;
use furcate_kernels::check::seeded_codes;
use furcate_kernels::{
    Activation, AttentionInput, Cpu, DeltaRule, Filter, Flex, HeadShape, IndexInput, Kernels,
    KvFormat, List, Matrix, Parent, Plain, Precision, Quantized, RowLayout, Rows, Scales, Span,
    Sparse, Sparsity, WeightType,
};
use smallvec::smallvec;

const HIDDEN: usize = 1024;
const WIDE: usize = 3584;
const HEADS: HeadShape = HeadShape {
    query: 8,
    key_value: 2,
    size: 256,
    kv: KvFormat::Int16,
};

fn values(count: usize) -> Vec<f32> {
    (0..count)
        .map(|at| (at * 7919 % 2001) as f32 / 1000.0 - 1.0)
        .collect()
}

fn operations<K: Kernels>(criterion: &mut Criterion, kernels: &K, form: &str) {
    let rows = |count: usize, width: usize| -> Rows<K> {
        kernels.upload(values(count * width), [count, width])
    };
    let mut time = |name: &str, count: usize, work: &(dyn Fn() + Sync)| {
        let mut group = criterion.benchmark_group(name);
        group
            .throughput(Throughput::Elements(count as u64))
            .sample_size(10);
        group.bench_function(BenchmarkId::new(form, count), |bencher| {
            bencher.iter(|| kernels.enter(work))
        });
    };
    let floats = [WeightType::Bf16, WeightType::F16, WeightType::F32].map(|weight_type| {
        (
            format!("{weight_type:?}"),
            Matrix::new(&values(WIDE * HIDDEN), [WIDE, HIDDEN], weight_type),
        )
    });
    let forms = [
        ("Q4_0", Quantized::centred(4)),
        ("Q5_0", Quantized::centred(5)),
        ("Q8_0", Quantized::centred(8)),
        ("q8", Quantized::rotated(8)),
        ("q4", Quantized::rotated(4)),
        ("Q4_K", Quantized::linear(4, Scales::Superblock)),
        ("Q6_K", Quantized::linear(6, Scales::SuperblockHalves)),
    ];
    let codes = forms.map(|(name, form)| (name.to_owned(), seeded_codes(form, [WIDE, HIDDEN])));
    for (weight_type, matrix) in floats.into_iter().chain(codes) {
        let weights = kernels.pack(&matrix, None).unwrap();
        for count in [1, 4, 8, 256] {
            let x = rows(count, HIDDEN);
            time(&format!("linear {weight_type}"), count, &|| {
                drop(kernels.linear(&[(&x, &weights)]))
            });
        }
    }

    let (decay, pool) = (kernels.upload(vec![0.1; 32], [2, 16]), &K::Pool::default());
    let rule = DeltaRule {
        key_heads: 16,
        key_size: 128,
        value_heads: 16,
        value_size: 128,
        tiled: false,
        decay,
    };
    let (norm, filter) = (
        rows(1, HIDDEN),
        Filter {
            taps: rows(4, 6144),
            dilation: 1,
            silu: true,
        },
    );
    for count in [1, 256] {
        let layout = RowLayout::new(vec![Span {
            parent: Parent::Root(0),
            rows: 0..count,
            position: 0,
            keep: true,
        }]);
        let [hidden, wide, queries, keys, angles, channels, gates, logits] =
            [HIDDEN, WIDE, 2048, 512, 32, 6144, 16, 32_768].map(|width| rows(count, width));
        let all: Vec<usize> = (0..count).collect();
        time("rms_norm", count, &|| {
            drop(kernels.rms_norm(hidden.clone(), &norm, 1e-6))
        });
        time("swiglu", count, &|| {
            drop(kernels.gate(Activation::Silu, wide.clone(), wide.clone()))
        });
        time("attention", count, &|| {
            let input = AttentionInput {
                queries: Some(queries.clone()),
                rows: &all,
                keys: keys.clone(),
                values: keys.clone(),
                norms: None,
                epsilon: 1e-6,
                angles: Some(&[angles.clone(), angles.clone()]),
                heads: HEADS,
                sparse: None,
            };
            kernels.attention(pool, input, &layout, smallvec![Default::default()]);
        });
        time("convolve", count, &|| {
            drop(kernels.convolve(pool, &channels, &filter, &layout, &[Vec::new()]))
        });
        time("delta_rule", count, &|| {
            kernels.delta_rule(
                pool,
                channels.clone(),
                [&gates, &gates],
                &rule,
                &layout,
                &[Default::default()],
            );
        });
        time("route", count, &|| {
            drop(kernels.route(keys.clone(), 8, true))
        });
        time("readout", count, &|| {
            drop(kernels.answer(logits.clone(), &[(0, &Read::TopK(1))]))
        });
    }
}

/// A step of an indexer and its attention, at the sizes of Qwen4, after contexts past the budget.
fn indexed_step(criterion: &mut Criterion, kernels: &Cpu) {
    let sparsity = Sparsity {
        group: 4,
        budget: 512,
    };
    let run = |rows: std::ops::Range<usize>, [groups, seen]: [List<_>; 2]| {
        let count = rows.len();
        let span = Span {
            parent: Parent::Root(0),
            rows: 0..count,
            position: rows.start,
            keep: true,
        };
        let (layout, last) = (RowLayout::new(vec![span]), &[count - 1]);
        let upload = |shape: [usize; 2]| kernels.upload(values(shape[0] * shape[1]), shape);
        let (queries, keys) = (Some(upload([1, 4 * 256])), upload([count, 256]));
        let input = IndexInput {
            queries,
            rows: last,
            keys,
            sparsity,
        };
        let (chosen, groups) = kernels.choose_groups(&(), input, &layout, groups);
        let input = AttentionInput {
            queries: Some(upload([1, 16 * 256])),
            rows: last,
            keys: upload([count, 512]),
            values: upload([count, 512]),
            norms: None,
            epsilon: 1e-6,
            angles: None,
            heads: HeadShape { query: 16, ..HEADS },
            sparse: Some(Sparse {
                sparsity,
                chosen: chosen.as_ref(),
            }),
        };
        [groups, kernels.attention(&(), input, &layout, seen).1]
    };
    for context in [4096, 16_384] {
        let past = run(
            0..context,
            [smallvec![Default::default()], smallvec![Default::default()]],
        );
        criterion.bench_function(&format!("indexed step/{context}"), |bencher| {
            bencher.iter(|| kernels.enter(|| run(context..context + 1, past.clone())))
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    operations(&mut criterion, &Cpu::new(threads).unwrap(), "simd");
    indexed_step(&mut criterion, &Cpu::new(threads).unwrap());
    let in_f32 = Cpu::new(threads).unwrap().with_precision(Precision::F32);
    operations(&mut criterion, &in_f32, "simd in f32");
    operations(&mut criterion, &Plain::<Flex>::default(), "plain");
    criterion.final_summary();
}
