//! Counts what the layers of Qwen3-4B do on an H100, for the workloads that have aims.
//!
//! Launches are recorded, and registers come from NVRTC. Instructions and loads follow from the
//! tiles. A load is what a workgroup reads, which often comes from the L2 cache.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::smallvec;

use super::collect::Collected;
use super::recorder::{H100, Recorder};
use super::{H100_IN_USE, nvrtc, translate_for_cuda};
use crate::cube::attention::AttentionTile;
use crate::cube::buffer::GpuTensor;
use crate::cube::kv_cache::KvCache;
use crate::cube::matmul::{MatmulSize, MatmulTile};
use crate::cube::mma::{MMA_K, MMA_M, MMA_N};
use crate::cube::pool::LayerPools;
use crate::cube::util::lock;
use crate::cube::weight_layout::WeightLayout;
use crate::cube::weights::{Shard, Weights};
use crate::cube::{Arithmetic, Gpu};
use crate::{
    Activation, AttentionInput, HeadShape, Kernels, KvFormat, Parent, Quantized, RowLayout, Scales,
    Span, WeightType,
};

const LAYERS: usize = 36;
const HIDDEN: usize = 2560;
const MLP_WIDTH: usize = 9728;
const HEADS: HeadShape = HeadShape {
    query_heads: 32,
    kv_heads: 8,
    head_size: 128,
    kv_format: KvFormat::F16,
};
const Q4_K: WeightType = WeightType::Quantized(Quantized::linear(4, Scales::Superblock));
/// The sizes of `bench native` with four options.
const TEXT_TOKENS: usize = 256;
const QUESTION_TOKENS: usize = 34;
/// What one multiprocessor of an H100 has.
const REGISTERS: usize = 64 << 10;
const SHARED_BYTES: usize = 228 << 10;
const WARPS: usize = 64;

/// Runs of tokens to compute, each with the number of positions before it.
struct Workload {
    name: String,
    weight_type: WeightType,
    runs: Vec<(usize, usize)>,
}

fn workloads() -> Vec<Workload> {
    let workload = |name, weight_type, runs| Workload {
        name,
        weight_type,
        runs,
    };
    let mut all = Vec::new();
    for count in [1, 32, 256] {
        let mut runs = vec![(TEXT_TOKENS, 0)];
        runs.extend(vec![(QUESTION_TOKENS, TEXT_TOKENS); count]);
        all.push(workload(
            format!("{count} questions"),
            WeightType::Bf16,
            runs,
        ));
    }
    for tokens in [512, 32_000] {
        all.push(workload(
            format!("prefill of {tokens}"),
            WeightType::Bf16,
            vec![(tokens, 0)],
        ));
    }
    for (name, weight_type) in [("a token", WeightType::Bf16), ("a token, Q4_K", Q4_K)] {
        all.push(workload(name.to_owned(), weight_type, vec![(1, 512)]));
    }
    all
}

/// Cuts the runs into passes of `pass_tokens`.
fn passes(workload: &Workload, pass_tokens: usize) -> Vec<Vec<(usize, usize)>> {
    let mut passes = Vec::new();
    let mut room = 0;
    for &(mut tokens, mut position) in &workload.runs {
        while tokens > 0 {
            if room == 0 {
                passes.push(Vec::new());
                room = pass_tokens;
            }
            let taken = tokens.min(room);
            passes.last_mut().unwrap().push((taken, position));
            tokens -= taken;
            position += taken;
            room -= taken;
        }
    }
    passes
}

/// Of one layer.
#[derive(Default)]
struct Counts {
    launches: usize,
    /// Multiply-adds on tensor cores, with the padding of their fragments.
    on_tensor_cores: usize,
    scalar: usize,
    loaded_bytes: usize,
}

struct Layer<'a> {
    gpu: &'a Gpu<Recorder>,
    weight_type: WeightType,
    counts: Counts,
}

impl Layer<'_> {
    fn linear(&mut self, x: &GpuTensor<Recorder>, outputs: &[usize]) -> Vec<GpuTensor<Recorder>> {
        let context = &self.gpu.context;
        let [rows, inputs] = x.dims();
        let matrices = Vec::from_iter(outputs.iter().map(|&outputs| Weights {
            shards: vec![Shard {
                buffer: context.scratch(1),
                experts: 0..1,
                outputs: 0..outputs,
            }],
            outputs,
            inputs,
            layout: WeightLayout::of(self.weight_type, context.arithmetic),
        }));

        let size = MatmulSize {
            rows,
            outputs: outputs.iter().sum(),
            weight_type: Some(self.weight_type),
        };
        let tile = MatmulTile::choose(&context.capabilities, context.arithmetic, size);
        let (padded_rows, activation_bytes) = match tile {
            MatmulTile::Staged(_) => (rows.next_multiple_of(MMA_M), 4),
            MatmulTile::Mma(_) if rows <= MMA_N => (MMA_N, 4),
            MatmulTile::Mma(_) => (rows.next_multiple_of(tile.rows()), 2),
        };
        let weight_bytes = size.outputs * self.weight_type.row_bytes(inputs);
        self.counts.on_tensor_cores += padded_rows * inputs * size.outputs;
        self.counts.loaded_bytes += rows.div_ceil(tile.rows()) * weight_bytes
            + size.outputs.div_ceil(tile.columns()) * rows * inputs * activation_bytes;

        let matmuls = Vec::from_iter(matrices.iter().map(|weights| (x, weights)));
        self.gpu.linear(&matmuls).into_vec()
    }

    fn count_attention(&mut self, tokens: usize, position: usize) {
        let context = &self.gpu.context;
        let group_size = HEADS.query_heads / HEADS.kv_heads;
        let tile = AttentionTile::tallest(&context.capabilities, context.arithmetic, HEADS)
            .shortened_to(tokens * group_size);
        for first_head in (0..tokens * group_size).step_by(tile.height()) {
            let seen = position + tokens.min((first_head + tile.height()) / group_size);
            let keys_and_values = 2 * seen * HEADS.kv_heads * HEADS.head_size;
            self.counts.loaded_bytes += keys_and_values * HEADS.kv_format.element_bytes();
            match tile {
                AttentionTile::Scalar(_) => self.counts.scalar += keys_and_values * tile.height(),
                AttentionTile::Mma(_) => {
                    self.counts.on_tensor_cores += keys_and_values * tile.height();
                }
            }
        }
    }

    /// Launches the layer for one pass. Each run has a root of its own.
    fn run(&mut self, runs: &[(usize, usize)]) {
        let gpu = self.gpu;
        let pools = LayerPools::default();
        let mut spans = Vec::new();
        let mut past = smallvec![];
        let mut rows = 0;
        for (root, &(tokens, position)) in runs.iter().enumerate() {
            self.count_attention(tokens, position);
            spans.push(Span {
                parent: Parent::Root(root),
                rows: rows..rows + tokens,
                position,
                keep: false,
            });
            past.push(cache_of(position));
            rows += tokens;
        }

        let x = gpu.context.empty_tensor([rows, HIDDEN]);
        let norm = gpu.context.empty_tensor([1, HIDDEN]);
        let (x, normed) = gpu.add_norm(x.clone(), x, &norm, 0.0);
        let kv_width = HEADS.kv_heads * HEADS.head_size;
        let qkv = self.linear(
            &normed,
            &[HEADS.query_heads * HEADS.head_size, kv_width, kv_width],
        );
        let input = AttentionInput {
            queries: Some(qkv[0].clone()),
            query_rows: &Vec::from_iter(0..rows),
            keys: qkv[1].clone(),
            values: qkv[2].clone(),
            norms: None,
            angles: None,
            heads: HEADS,
            sparse: None,
        };
        let (attended, _) = gpu.attention(&pools, input, &RowLayout::new(spans), past);
        let mixed = self.linear(&attended.unwrap(), &[HIDDEN]).remove(0);
        let (_, normed) = gpu.add_norm(x, mixed, &norm, 0.0);
        let inner = self.linear(&normed, &[MLP_WIDTH; 2]);
        let gated = gpu.gate(Activation::Silu, inner[0].clone(), inner[1].clone());
        self.linear(&gated, &[HIDDEN]);
    }
}

/// A cache of `len` positions. Nothing runs, so its blocks need no memory.
fn cache_of(len: usize) -> KvCache {
    if len == 0 {
        return KvCache::default();
    }
    let pool: Arc<_> = LayerPools::default().of_width(1);
    let layout = RowLayout::new(vec![Span {
        parent: Parent::Root(0),
        rows: 0..len,
        position: 0,
        keep: true,
    }]);
    let past = smallvec![KvCache::default()];
    KvCache::append(&layout, past, || pool.take_slot(), |_, _, _| {}).remove(0)
}

#[test]
#[ignore = "it needs NVRTC"]
fn bf16_loads_less_than_f16_in_no_more_launches() {
    let _turn = lock(&H100_IN_USE);
    let mut collected = Collected::default();
    let mut workgroups = BTreeMap::new();
    println!("| Work | Precision | Launches | mma, millions | Scalar FMA, billions | Loaded, GB |");
    for workload in workloads() {
        let settings = [(Arithmetic::F16, 512), (Arithmetic::Bf16, 8192)];
        let [in_f16, in_bf16] = settings.map(|(arithmetic, pass_tokens)| {
            let gpu = Gpu::new(H100, "", Box::new(|_| true)).with_arithmetic(arithmetic);
            let mut layer = Layer {
                gpu: &gpu,
                weight_type: workload.weight_type,
                counts: Counts::default(),
            };
            for runs in passes(&workload, pass_tokens) {
                layer.run(&runs);
                for launch in collected.take_launches(&gpu) {
                    layer.counts.launches += 1;
                    workgroups
                        .entry(launch.kernel)
                        .or_insert((workload.name.clone(), launch.workgroups));
                }
            }
            let counts = layer.counts;
            let of_all_layers = |count: usize| (LAYERS * count) as f64;
            println!(
                "| {} | {arithmetic:?} | {} | {:.1} | {:.1} | {:.1} |",
                workload.name,
                LAYERS * counts.launches,
                of_all_layers(counts.on_tensor_cores / (MMA_M * MMA_N * MMA_K)) / 1e6,
                of_all_layers(counts.scalar) / 1e9,
                of_all_layers(counts.loaded_bytes) / 1e9,
            );
            counts
        });
        assert!(in_bf16.launches <= in_f16.launches, "{}", workload.name);
        assert!(
            in_bf16.loaded_bytes <= in_f16.loaded_bytes,
            "{}",
            workload.name
        );
        assert_eq!(in_bf16.scalar, 0);
    }

    println!("| Kernel | First used for | Workgroups | Registers | Spilled | Shared | Occupancy |");
    for (index, kernel) in translate_for_cuda(&collected).iter().enumerate() {
        let compiled = nvrtc::compile(&kernel.to_string(), "sm_90a");
        let warps = kernel.cube_dim.num_elems() as usize / 32;
        let by_registers = REGISTERS / (compiled.registers.next_multiple_of(8) * 32 * warps);
        // The driver takes a kilobyte for each workgroup.
        let by_shared_memory = SHARED_BYTES / (kernel.shared_memory_size() + 1024);
        let resident = by_registers.min(by_shared_memory).min(WARPS / warps);
        let (work, count) = &workgroups[&index];
        println!(
            "| {} | {work} | {count} | {} | {} | {} | {}% |",
            kernel.kernel_name,
            compiled.registers,
            compiled.spilled_bytes.max(compiled.stack_bytes),
            kernel.shared_memory_size(),
            100 * resident * warps / WARPS,
        );
    }
}
