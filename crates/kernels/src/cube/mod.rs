//! The operations in CubeCL: one source for CUDA, Vulkan and Metal.
//!
//! As on the CPU, the order of a result's sums depends on its own row and path alone. A kernel is
//! compiled for a model's sizes and precisions, and never for a pass's: those come in tables.

#![allow(unsafe_code)]
#![allow(
    clippy::too_many_arguments,
    reason = "a kernel's bindings are its arguments"
)]
#![allow(
    clippy::collapsible_if,
    reason = "a condition at compile time leaves its code out"
)]

mod abilities;
mod attention;
mod context;
mod decode;
mod elementwise;
mod experts;
mod indexer;
mod input;
mod memory;
mod noise;
mod pool;
mod probe;
mod product;
mod readout;
mod recurrence;
mod sampling;
mod streams;
mod team;
mod values;
mod weights;

use std::io;
use std::sync::{Arc, Mutex};

use burn_cubecl::CubeRuntime;
use cubecl::stream_id::StreamId;
use furcate_core::{Error, ErrorDetail, ErrorKind, GpuUsage, Read, Reading, Result};

use self::attention::KeyValues;
use self::context::{Bound, Context, Floats, Unfused, WORD, lock};
use self::experts::Routes;
pub(crate) use self::memory::HasRoom;
use self::pool::{Pool, SECOND, Slot};
use self::product::{Bands, Tile};
use self::readout::Answers;
use self::recurrence::Recurrent;
use self::weights::Weights;
use crate::timing::Visit;
use crate::{
    Activation, AttentionInput, DeltaRule, Filter, IndexInput, Kernels, KvFormat, List,
    MatrixSource, Pick, RowLayout, Rows,
};

/// Weights go up in parts of at most 256 MiB, which bounds the host's copy.
const PART_WORDS: usize = 64 << 20;

/// The operations on one GPU.
pub struct Gpu<R: CubeRuntime> {
    context: Context<R>,
    /// Passes take turns on one stream, so a freed slot is never written before its last reading.
    stream: Mutex<StreamId>,
    /// The most words of weights in one buffer.
    part_words: usize,
    uses_tensor_cores: bool,
}

impl<R: CubeRuntime> Gpu<R> {
    pub(crate) fn new(device: R::Device, name: &str, has_room: HasRoom) -> Self {
        let context = Context::new(device, name, has_room);
        // Gives back what models that are gone held.
        context.client.memory_cleanup();
        let part_words = PART_WORDS.min(context.limit());
        Self {
            context,
            stream: StreamId::current().into(),
            part_words,
            uses_tensor_cores: false,
        }
    }

    /// Whether it can multiply f16 matrices, in one instruction.
    pub fn has_tensor_cores(&self) -> bool {
        self.context.abilities.tensor_cores.is_some()
    }

    /// Whether products round to f16 and use the tensor cores, if there are any.
    pub fn with_tensor_cores(self, uses_tensor_cores: bool) -> Self {
        Self {
            uses_tensor_cores,
            ..self
        }
    }

    /// Makes small work take the paths of large work: split matrices, large tiles and wide grids.
    pub fn stressed(mut self) -> Self {
        (
            self.context.abilities.cubes_to_fill,
            self.context.abilities.grid_side,
        ) = (1, 7);
        Self {
            part_words: 10_000,
            ..self
        }
    }

    fn tile(&self, shape: [usize; 2]) -> Tile {
        Tile::choose(&self.context.abilities, self.uses_tensor_cores, shape)
    }

    /// One launch for each run of products with the same input and type of weights.
    fn multiply(
        &self,
        products: &[(&Rows<Self>, &Weights)],
        routed: Option<&Bands>,
    ) -> List<Rows<Self>> {
        let context = &self.context;
        let runs =
            products.chunk_by(|a, b| std::ptr::eq(a.0, b.0) && a.1.weight_type == b.1.weight_type);
        let results = runs.flat_map(|run| {
            let (x, matrices): (_, Vec<_>) =
                (run[0].0, run.iter().map(|&(_, weights)| weights).collect());
            let shape = [
                x.dims()[0],
                matrices.iter().map(|weights| weights.outputs).sum(),
            ];
            match routed {
                Some(bands) => context.multiply(x, bands, &matrices),
                None => context.multiply(
                    x,
                    &context.dense_bands(shape[0], self.tile(shape)),
                    &matrices,
                ),
            }
        });
        results.collect()
    }
}

impl<R: CubeRuntime> Kernels for Gpu<R> {
    type Backend = Unfused<R>;
    type Rows = Floats<R>;
    type Weights = Weights;
    type Stack = Weights;
    type Routes = Routes;
    type Pool = Pool;
    type Saved = Arc<Slot>;
    type KeyValues = KeyValues;
    type Recurrent = Recurrent;
    type Answers = Answers;

    const READOUT_VALUES: usize = 16 << 20;

    fn device(&self) -> R::Device {
        self.context.device.clone()
    }

    fn has_kv_format(&self, format: KvFormat) -> bool {
        match format {
            KvFormat::F32 => true,
            KvFormat::F16 => self.context.abilities.has_half,
            KvFormat::Int16 | KvFormat::Int8 => false,
        }
    }

    fn probe(&self, visit: Visit) {
        self.context.probe(self.tile([1, 1]).tensor_cores, visit);
    }

    fn limit_states(&self, bytes: usize) {
        lock(&self.context.memory).pool_budget = bytes / WORD;
    }

    fn gpu_usage(&self) -> Option<GpuUsage> {
        Some(self.context.usage().clone())
    }

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let stream = lock(&self.stream);
        self.context.start_pass();
        stream.executes(|| {
            let result = work();
            self.context.settle();
            result
        })
    }

    fn download(&self, x: Rows<Self>) -> Vec<f32> {
        let words = self.context.download(vec![x.handle()]).concat();
        words
            .into_iter()
            .take(x.shape().num_elements())
            .map(f32::from_bits)
            .collect()
    }

    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self> {
        self.context
            .floats(self.context.upload(bytemuck::cast_slice(&values)), shape)
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Weights> {
        self.context
            .pack(&[matrix], bias.as_deref(), self.part_words)
    }

    fn pack_stack(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Weights> {
        self.context.pack(matrices, None, self.part_words)
    }

    fn stack_of(&self, experts: &[(usize, Arc<Weights>)]) -> Weights {
        Weights::of_experts(experts)
    }

    fn embed(&self, table: &Weights, tokens: &[u32]) -> Rows<Self> {
        self.context.embed(table, tokens)
    }

    fn linear(&self, products: &[(&Rows<Self>, &Weights)]) -> List<Rows<Self>> {
        self.multiply(products, None)
    }

    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self> {
        self.context.add(&a, &b)
    }

    fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self> {
        self.context.dot(x, vector)
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        match weight.dims()[0] {
            1 => self.context.norm(&x, None, weight, epsilon).1,
            _ => self.context.norm_streams(&x, weight, epsilon),
        }
    }

    fn add_norm(
        &self,
        [a, b]: [Rows<Self>; 2],
        weight: &Rows<Self>,
        epsilon: f32,
    ) -> (Rows<Self>, Rows<Self>) {
        self.context.norm(&a, Some(&b), weight, epsilon)
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        self.context.gate(activation, &gate, &x)
    }

    fn rope(
        &self,
        x: Rows<Self>,
        norm: Option<(&Rows<Self>, f32)>,
        size: usize,
        angles: &[Rows<Self>; 2],
    ) -> Rows<Self> {
        let x = norm
            .into_iter()
            .fold(x, |x, (weight, epsilon)| self.rms_norm(x, weight, epsilon));
        self.context.turn(&x, size, angles)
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

    fn gate_by_match(&self, keys_queries: [&Rows<Self>; 2], value: &Rows<Self>) -> Rows<Self> {
        self.context.gate_by_match(keys_queries, value)
    }

    fn reshape(&self, x: Rows<Self>, width: usize) -> Rows<Self> {
        self.context
            .floats(x.handle(), [x.shape().num_elements() / width, width])
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        self.context
            .collect([&x.handle(); 2], rows, [rows.len(), x.dims()[1]])
    }

    fn join(&self, [left, right]: [Rows<Self>; 2]) -> Rows<Self> {
        let [rows, width] = left.dims();
        let halves: Vec<usize> = (0..rows).flat_map(|row| [row, SECOND + row]).collect();
        self.context.collect(
            [&left.handle(), &right.handle()],
            &halves,
            [rows, 2 * width],
        )
    }

    fn save(&self, pool: &Pool, x: &Rows<Self>, rows: &[usize]) -> List<Arc<Slot>> {
        let slots = pool.of_width(x.dims()[1]);
        let rows: Vec<_> = rows.iter().map(|&row| (row, slots.take())).collect();
        self.context.fill(x, &rows);
        rows.into_iter().map(|(_, slot)| slot).collect()
    }

    fn gather(&self, x: Option<&Rows<Self>>, picks: &[Pick<Arc<Slot>>]) -> Rows<Self> {
        self.context.gather(x, picks)
    }

    fn attention(
        &self,
        pool: &Pool,
        input: AttentionInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<KeyValues>,
    ) -> (Option<Rows<Self>>, List<KeyValues>) {
        self.context.attend(pool, &input, layout, past)
    }

    fn choose_groups(
        &self,
        pool: &Pool,
        input: IndexInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<KeyValues>,
    ) -> (Option<Rows<Self>>, List<KeyValues>) {
        self.context.choose_groups(pool, &input, layout, past)
    }

    fn cut(past: &KeyValues, len: usize) -> KeyValues {
        past.prefix(len)
    }

    fn convolve(
        &self,
        pool: &Pool,
        x: &Rows<Self>,
        filter: &Filter<Rows<Self>>,
        layout: &RowLayout,
        past: &[Vec<Arc<Slot>>],
    ) -> Rows<Self> {
        self.context.convolve(pool, x, filter, layout, past)
    }

    fn delta_rule(
        &self,
        pool: &Pool,
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[Recurrent],
    ) -> (Rows<Self>, List<Recurrent>) {
        self.context.delta_rule(pool, &x, gates, rule, layout, past)
    }

    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Routes {
        let [rows, experts] = logits.dims();
        // All the experts' outputs fill any device.
        let tile = self.tile([rows * count / experts, u32::MAX as usize]);
        self.context.route(&logits, count, renormalise, tile)
    }

    fn routed_experts(&self, routes: &Routes) -> Vec<usize> {
        self.context.routed_experts(routes)
    }

    fn spread(&self, routes: &Routes, x: &Rows<Self>) -> Rows<Self> {
        self.context.spread(routes, x)
    }

    fn linear_routed(
        &self,
        routes: &Routes,
        products: &[(&Rows<Self>, &Weights)],
    ) -> List<Rows<Self>> {
        self.multiply(products, Some(&routes.bands))
    }

    fn combine(&self, routes: &Routes, x: Rows<Self>) -> Rows<Self> {
        self.context.combine(routes, &x)
    }

    fn answer(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> Answers {
        self.context.answer(&logits, reads)
    }

    fn finish(&self, answers: Vec<Answers>) -> Result<Vec<Reading>> {
        self.context
            .finish(answers)
            .map_err(|error| match error.kind() {
                ErrorKind::Model if self.uses_tensor_cores => {
                    let message = format!("{error}, unless f16 overflowed, which f32 would not");
                    Error::new(error.kind(), message)
                        .with_detail(ErrorDetail::Settings(&["precision"]))
                }
                _ => error,
            })
    }
}

#[cfg(all(test, feature = "test-compilers"))]
mod gpu_compilers;
#[cfg(all(test, feature = "wgpu"))]
mod gpu_tests;
