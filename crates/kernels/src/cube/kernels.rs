//! [`Gpu`], which implements [`Kernels`] by launching this module's kernels.

use std::io;
use std::sync::{Arc, Mutex};

use burn_cubecl::CubeRuntime;
use cubecl::stream_id::StreamId;
use furcate_forest::{GpuUsage, Read, Reading, Result};

use super::arithmetic::Arithmetic;
use super::buffer::{Buffer, GpuTensor, UnfusedBackend};
use super::context::Context;
use super::copy::IN_SECOND;
use super::delta_rule::RecurrentState;
use super::experts::Routes;
use super::kv_cache::KvCache;
use super::matmul::{MatmulSize, MatmulTile, RowTiles};
use super::memory::{HasRoom, WORD_BYTES};
use super::pool::{LayerPools, Slot};
use super::readout::PendingReads;
use super::util::lock;
use super::weights::Weights;
use crate::benchmark::Visitor;
use crate::{
    Activation, AttentionInput, BurnKernels, DeltaGates, DeltaRule, Filter, Gelu, HeadShape,
    IndexInput, Kernels, KvFormat, List, MatrixSource, Norm, RopeAngles, RowLayout, RowSource,
    RowUpdate, Rows,
};

/// Weights are uploaded in shards of at most 256 MiB, which bounds the host's copy of them.
const MAX_SHARD_WORDS: usize = 64 << 20;

/// The kernels on one GPU.
pub struct Gpu<R: CubeRuntime> {
    pub(super) context: Context<R>,
    /// Passes take turns on one stream, so a freed slot is never written before its last read.
    stream: Mutex<StreamId>,
    max_shard_words: usize,
}

impl<R: CubeRuntime> Gpu<R> {
    pub(crate) fn new(device: R::Device, name: &str, has_room: HasRoom) -> Self {
        let context = Context::new(device, name, has_room);
        // This gives back the memory of models that were dropped.
        context.client.memory_cleanup();
        Self {
            max_shard_words: MAX_SHARD_WORDS.min(context.max_buffer_words()),
            context,
            stream: Mutex::new(StreamId::current()),
        }
    }

    /// Whether the device can run matmuls in that way.
    pub fn has_arithmetic(&self, arithmetic: Arithmetic) -> bool {
        let capabilities = &self.context.capabilities;
        match arithmetic {
            Arithmetic::F32 => true,
            Arithmetic::F16 => capabilities.tensor_cores.is_some(),
            Arithmetic::Bf16 => capabilities.has_mma,
        }
    }

    /// Sets how matmuls run, before any weights are packed.
    ///
    /// # Panics
    ///
    /// If the device lacks that arithmetic.
    pub fn with_arithmetic(mut self, arithmetic: Arithmetic) -> Self {
        assert!(self.has_arithmetic(arithmetic), "it has no {arithmetic:?}");
        self.context.arithmetic = arithmetic;
        self
    }

    /// For checks: makes small work take the paths of large work, which are sharded matrices,
    /// large tiles and grids of two dimensions.
    pub fn stressed(mut self) -> Self {
        self.context.capabilities.workgroups_to_fill = 1;
        self.context.capabilities.max_grid_side = 7;
        self.max_shard_words = 10_000;
        self
    }

    fn matmul_tile(&self, size: MatmulSize) -> MatmulTile {
        MatmulTile::choose(&self.context.capabilities, self.context.arithmetic, size)
    }

    /// Neighbouring matmuls share a launch if they have the same input and type of weights. Only
    /// experts bring their own row tiles.
    fn run_matmuls(
        &self,
        matmuls: &[(&Rows<Self>, &Weights)],
        expert_tiles: Option<&RowTiles>,
    ) -> List<Rows<Self>> {
        let runs = matmuls.chunk_by(|(x, weights), (next_x, next_weights)| {
            std::ptr::eq(*x, *next_x) && weights.layout == next_weights.layout
        });
        let mut results = List::new();
        for run in runs {
            let (x, first_weights) = run[0];
            let matrices: Vec<&Weights> = run.iter().map(|&(_, weights)| weights).collect();
            let row_tiles = match expert_tiles {
                Some(row_tiles) => row_tiles,
                None => {
                    let [rows, _] = x.dims();
                    let tile = self.matmul_tile(MatmulSize {
                        rows,
                        outputs: matrices.iter().map(|weights| weights.outputs).sum(),
                        weight_type: Some(first_weights.layout.weight_type),
                    });
                    &self.context.dense_row_tiles(rows, tile)
                }
            };
            results.extend(self.context.matmul(x, row_tiles, &matrices));
        }
        results
    }
}

impl<R: CubeRuntime> BurnKernels for Gpu<R> {
    type Backend = UnfusedBackend<R>;

    fn device(&self) -> R::Device {
        self.context.device.clone()
    }
}

impl<R: CubeRuntime> Kernels for Gpu<R> {
    type Rows = GpuTensor<R>;
    type Weights = Weights;
    type ExpertWeights = Weights;
    type Routes = Routes;
    type StatePool = LayerPools;
    type CachedRow = Arc<Slot>;
    type KvCache = KvCache;
    type RecurrentState = RecurrentState;
    type PendingReads = PendingReads;

    const MAX_LOGITS: usize = 16 << 20;

    fn has_kv_format(&self, format: KvFormat) -> bool {
        match format {
            KvFormat::F32 => true,
            KvFormat::F16 => self.context.capabilities.has_f16,
            KvFormat::Int16 | KvFormat::Int8 => false,
        }
    }

    fn probe(&self, visit: Visitor) {
        let uses_tensor_cores = self.context.arithmetic != Arithmetic::F32;
        let tensor_cores = self.context.capabilities.tensor_cores;
        self.context
            .probe(tensor_cores.filter(|_| uses_tensor_cores), visit);
    }

    fn limit_states(&self, bytes: usize) {
        lock(&self.context.memory).pools.budget_words = bytes / WORD_BYTES;
    }

    fn gpu_usage(&self) -> Option<GpuUsage> {
        Some(self.context.usage().clone())
    }

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let stream = lock(&self.stream);
        self.context.start_pass();
        stream.executes(|| {
            let result = work();
            self.context.run_deferred();
            result
        })
    }

    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self> {
        let buffer = self.context.upload(bytemuck::cast_slice(&values));
        self.context.tensor(buffer, shape)
    }

    fn download(&self, x: Rows<Self>) -> Vec<f32> {
        let mut words = self.context.download(vec![x.handle()]).concat();
        // A buffer can be longer than a very small matrix.
        words.truncate(x.shape().num_elements());
        words.into_iter().map(f32::from_bits).collect()
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Weights> {
        self.context
            .upload_weights(&[matrix], bias.as_deref(), self.max_shard_words)
    }

    fn pack_experts(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Weights> {
        self.context
            .upload_weights(matrices, None, self.max_shard_words)
    }

    fn collect_experts(&self, experts: &[(usize, Arc<Weights>)]) -> Weights {
        Weights::of_experts(experts)
    }

    fn embed(&self, table: &Weights, tokens: &[u32]) -> Rows<Self> {
        self.context.embed(table, tokens)
    }

    fn linear(&self, matmuls: &[(&Rows<Self>, &Weights)]) -> List<Rows<Self>> {
        self.run_matmuls(matmuls, None)
    }

    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self> {
        self.context.add(&a, &b)
    }

    fn add_to_rows(&self, x: Rows<Self>, updates: &[RowUpdate<Rows<Self>>]) -> Rows<Self> {
        self.context.add_to_rows(&x, updates)
    }

    fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self> {
        self.context.dot(x, vector)
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        let [weight_rows, _] = weight.dims();
        if weight_rows == 1 {
            self.context.rms_norm(&x, None, weight, epsilon).output
        } else {
            self.context.norm_streams(&x, weight, epsilon)
        }
    }

    fn add_norm(
        &self,
        a: Rows<Self>,
        b: Rows<Self>,
        weight: &Rows<Self>,
        epsilon: f32,
    ) -> (Rows<Self>, Rows<Self>) {
        let normed = self.context.rms_norm(&a, Some(&b), weight, epsilon);
        (normed.residual, normed.output)
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        self.context.gate(activation, &gate, &x)
    }

    fn rope(
        &self,
        x: Rows<Self>,
        norm: Option<Norm<Rows<Self>>>,
        head_size: usize,
        angles: &RopeAngles<Rows<Self>>,
    ) -> Rows<Self> {
        let x = match norm {
            Some(norm) => self.rms_norm(x, norm.weight, norm.epsilon),
            None => x,
        };
        self.context.rope(&x, head_size, &angles.cos, &angles.sin)
    }

    fn layer_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        self.context.layer_norm(&x, weight, epsilon)
    }

    fn gelu(&self, form: Gelu, x: Rows<Self>) -> Rows<Self> {
        self.context.gelu(form, &x)
    }

    fn attend_to_all(
        &self,
        queries: Rows<Self>,
        keys: Rows<Self>,
        values: Rows<Self>,
        heads: HeadShape,
    ) -> Rows<Self> {
        self.context.attend_to_all(queries, &keys, &values, heads)
    }

    fn add_to_streams(
        &self,
        streams: Rows<Self>,
        term: &Rows<Self>,
        gates: &Rows<Self>,
    ) -> Rows<Self> {
        self.context.add_to_streams(&streams, term, gates)
    }

    fn sum_streams(&self, streams: &Rows<Self>, gates: &Rows<Self>, count: usize) -> Rows<Self> {
        self.context.sum_streams(streams, gates, count)
    }

    fn gate_by_match(
        &self,
        keys: &Rows<Self>,
        queries: &Rows<Self>,
        value: &Rows<Self>,
    ) -> Rows<Self> {
        self.context.gate_by_match(keys, queries, value)
    }

    fn reshape(&self, x: Rows<Self>, width: usize) -> Rows<Self> {
        let rows = x.shape().num_elements() / width;
        self.context.tensor(x.handle(), [rows, width])
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        let [_, width] = x.dims();
        self.context
            .concat_rows([&x.handle(); 2], rows, [rows.len(), width])
    }

    fn concat_columns(&self, left: Rows<Self>, right: Rows<Self>) -> Rows<Self> {
        let [rows, width] = left.dims();
        let halves: Vec<usize> = (0..rows).flat_map(|row| [row, IN_SECOND + row]).collect();
        let sources = [&left.handle(), &right.handle()];
        self.context
            .concat_rows(sources, &halves, [rows, 2 * width])
    }

    fn cache_rows(&self, pools: &LayerPools, x: &Rows<Self>, rows: &[usize]) -> List<Arc<Slot>> {
        let [_, width] = x.dims();
        let pool = pools.of_width(width);
        let rows_and_slots: Vec<_> = rows.iter().map(|&row| (row, pool.take_slot())).collect();
        self.context.store_rows(x, &rows_and_slots);
        rows_and_slots.into_iter().map(|(_, slot)| slot).collect()
    }

    fn gather(&self, x: Option<&Rows<Self>>, sources: &[RowSource<Arc<Slot>>]) -> Rows<Self> {
        self.context.gather(x, sources)
    }

    fn attention(
        &self,
        pools: &LayerPools,
        input: AttentionInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<KvCache>,
    ) -> (Option<Rows<Self>>, List<KvCache>) {
        self.context.attention(pools, &input, layout, past)
    }

    fn choose_groups(
        &self,
        pools: &LayerPools,
        input: IndexInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<KvCache>,
    ) -> (Option<Rows<Self>>, List<KvCache>) {
        self.context.choose_groups(pools, &input, layout, past)
    }

    fn truncate_kv(cache: &KvCache, len: usize) -> KvCache {
        cache.prefix(len)
    }

    fn convolve(
        &self,
        pools: &LayerPools,
        x: &Rows<Self>,
        filter: &Filter<Rows<Self>>,
        layout: &RowLayout,
        past: &[Vec<Arc<Slot>>],
    ) -> Rows<Self> {
        self.context.convolve(pools, x, filter, layout, past)
    }

    fn delta_rule(
        &self,
        pools: &LayerPools,
        x: Rows<Self>,
        gates: DeltaGates<Rows<Self>>,
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[RecurrentState],
    ) -> (Rows<Self>, List<RecurrentState>) {
        self.context
            .delta_rule(pools, &x, gates, rule, layout, past)
    }

    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Routes {
        let [rows, experts] = logits.dims();
        let tile = self.matmul_tile(MatmulSize {
            rows: rows * count / experts,
            // The outputs of all experts together fill any device, so only the rows limit the tile.
            outputs: u32::MAX as usize,
            weight_type: None,
        });
        self.context.route(&logits, count, renormalise, tile)
    }

    fn routed_experts(&self, routes: &Routes) -> Vec<usize> {
        self.context.routed_experts(routes)
    }

    fn dispatch(&self, routes: &Routes, x: &Rows<Self>) -> Rows<Self> {
        self.context.dispatch(routes, x)
    }

    fn linear_routed(
        &self,
        routes: &Routes,
        matmuls: &[(&Rows<Self>, &Weights)],
    ) -> List<Rows<Self>> {
        self.run_matmuls(matmuls, Some(&routes.row_tiles))
    }

    fn combine(&self, routes: &Routes, x: Rows<Self>) -> Rows<Self> {
        self.context.combine(routes, &x)
    }

    fn start_reads(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> PendingReads {
        self.context.start_reads(&logits, reads)
    }

    fn finish_reads(&self, pending: Vec<PendingReads>) -> Vec<Result<Reading>> {
        self.context.finish_reads(pending)
    }
}
