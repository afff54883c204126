//! The operations in CubeCL: one source for CUDA, Vulkan and Metal.
//!
//! As on the CPU, the order of a result's sums depends on its own row and path alone. A kernel is
//! compiled for a model's sizes and precisions, and never for a pass's: those come in tables.

#![allow(unsafe_code)]
#![allow(clippy::too_many_arguments, reason = "a kernel's bindings are its arguments")]

mod attention;
mod context;
mod decode;
mod elementwise;
mod experts;
mod linear;
mod pool;
mod readout;
mod recurrence;
mod reductions;
mod sampling;
mod tensor_cores;
mod weights;

use std::io;
use std::sync::{Arc, Mutex};

use burn_cubecl::CubeRuntime;
use cubecl::stream_id::StreamId;
use furcate_core::{GpuUsage, Read, Reading, Result};

use self::attention::KeyValues;
use self::context::{Bound, Context, Unfused, lock};
use self::experts::Routes;
use self::linear::Tiles;
use self::pool::{Pool, SECOND, Slot};
use self::readout::Answers;
use self::recurrence::Recurrent;
use self::weights::Weights;
use crate::{Activation, DeltaRule, HeadShape, Kernels, MatrixSource, Pick, RowLayout, Rows};

/// Weights go up in parts of at most 256 MiB, which bounds the host's copy.
const PART_WORDS: usize = 64 << 20;

/// The operations on one GPU.
pub struct Gpu<R: CubeRuntime> {
    context: Context<R>,
    /// Passes take turns on one stream, so a freed slot is never written before its last reading.
    stream: Mutex<StreamId>,
    /// The most words of weights in one buffer.
    pub part_words: usize,
    /// Whether large products go to Burn, which is faster and not exact.
    pub fast_matmul: bool,
}

impl<R: CubeRuntime> Gpu<R> {
    pub(crate) fn new(device: R::Device, name: &str) -> Self {
        let context = Context::new(device, name);
        let part_words = PART_WORDS.min(context.limit());
        Self { context, stream: StreamId::current().into(), part_words, fast_matmul: false }
    }

    /// One launch for each run of products with the same input and precision.
    fn multiply(
        &self,
        products: &[(&Rows<Self>, &Weights)],
        routes: Option<&Tiles>,
    ) -> Vec<Rows<Self>> {
        let context = &self.context;
        let is_rough = |&(x, weights): &(&Rows<Self>, &Weights)| {
            self.fast_matmul && routes.is_none() && context.suits_tensor_cores(x, weights)
        };
        let runs = products.chunk_by(|a, b| {
            std::ptr::eq(a.0, b.0)
                && a.1.weight_type == b.1.weight_type
                && !is_rough(a)
                && !is_rough(b)
        });
        let results = runs.flat_map(|run| {
            let (x, matrices): (_, Vec<_>) =
                (run[0].0, run.iter().map(|&(_, weights)| weights).collect());
            match routes {
                Some(tiles) => context.multiply(x, tiles, &matrices),
                None if is_rough(&run[0]) => vec![context.multiply_on_tensor_cores(x, matrices[0])],
                None => context.multiply(x, &context.dense_tiles(x.dims()[0]), &matrices),
            }
        });
        results.collect()
    }
}

impl<R: CubeRuntime> Kernels for Gpu<R> {
    type Backend = Unfused<R>;
    type Weights = Weights;
    type Stack = Weights;
    type Routes = Routes;
    type Pool = Pool;
    type Saved = Arc<Slot>;
    type KeyValues = KeyValues;
    type Recurrent = Recurrent;
    type Answers = Answers;

    fn gpu_usage(&self) -> Option<GpuUsage> {
        Some(self.context.usage().clone())
    }

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let stream = lock(&self.stream);
        self.context.forget_tables();
        stream.executes(work)
    }

    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self> {
        self.context.floats(self.context.upload(bytemuck::cast_slice(&values)), shape)
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Weights> {
        self.context.pack(&[matrix], bias.as_deref(), self.part_words)
    }

    fn pack_stack(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Weights> {
        self.context.pack(matrices, None, self.part_words)
    }

    fn embed(&self, table: &Weights, tokens: &[u32]) -> Rows<Self> {
        self.context.embed(table, tokens)
    }

    fn linear(&self, products: &[(&Rows<Self>, &Weights)]) -> Vec<Rows<Self>> {
        self.multiply(products, None)
    }

    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self> {
        self.context.add(&a, &b)
    }

    fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self> {
        self.context.dot(x, vector)
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        self.context.norm(&x, None, weight, epsilon).1
    }

    fn add_norm(
        &self,
        [a, b]: [Rows<Self>; 2],
        weight: &Rows<Self>,
        epsilon: f32,
    ) -> (Rows<Self>, Rows<Self>) {
        self.context.norm(&a, Some(&b), weight, epsilon)
    }

    fn rope(
        &self,
        x: Rows<Self>,
        norm: Option<(&Rows<Self>, f32)>,
        size: usize,
        angles: &[Rows<Self>; 2],
    ) -> Rows<Self> {
        self.context.rope(&x, norm, size, angles)
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        self.context.gate(activation, &gate, &x)
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        self.context.collect([&x.handle(); 2], rows, [rows.len(), x.dims()[1]])
    }

    fn join(&self, [left, right]: [Rows<Self>; 2]) -> Rows<Self> {
        let [rows, width] = left.dims();
        let halves: Vec<usize> = (0..rows).flat_map(|row| [row, SECOND + row]).collect();
        self.context.collect([&left.handle(), &right.handle()], &halves, [rows, 2 * width])
    }

    fn save(&self, pool: &Pool, x: &Rows<Self>, rows: &[usize]) -> Vec<Arc<Slot>> {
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
        queries: (&Rows<Self>, &[usize]),
        keys_values: [&Rows<Self>; 2],
        heads: HeadShape,
        layout: &RowLayout,
        past: &[KeyValues],
    ) -> Rows<Self> {
        self.context.attend(pool, queries, keys_values, heads, layout, past)
    }

    fn append_kv(
        &self,
        pool: &Pool,
        keys_values: [&Rows<Self>; 2],
        _: HeadShape,
        layout: &RowLayout,
        past: Vec<KeyValues>,
    ) -> Vec<KeyValues> {
        self.context.append_kv(pool, keys_values, layout, past)
    }

    fn cut(past: &KeyValues, len: usize) -> KeyValues {
        past.prefix(len)
    }

    fn convolve(
        &self,
        pool: &Pool,
        x: &Rows<Self>,
        taps: &Rows<Self>,
        layout: &RowLayout,
        past: &[Vec<Arc<Slot>>],
    ) -> Rows<Self> {
        self.context.convolve(pool, x, taps, layout, past)
    }

    fn delta_rule(
        &self,
        pool: &Pool,
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[Recurrent],
    ) -> (Rows<Self>, Vec<Recurrent>) {
        self.context.delta_rule(pool, &x, gates, rule, layout, past)
    }

    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Routes {
        self.context.route(&logits, count, renormalise)
    }

    fn spread(&self, routes: &Routes, x: &Rows<Self>) -> Rows<Self> {
        self.context.spread(routes, x)
    }

    fn linear_routed(
        &self,
        routes: &Routes,
        products: &[(&Rows<Self>, &Weights)],
    ) -> Vec<Rows<Self>> {
        self.multiply(products, Some(&routes.tiles))
    }

    fn combine(&self, routes: &Routes, x: Rows<Self>) -> Rows<Self> {
        self.context.combine(routes, &x)
    }

    fn answer(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> Answers {
        self.context.answer(&logits, reads)
    }

    fn finish(&self, answers: Vec<Answers>) -> Result<Vec<Reading>> {
        self.context.finish(answers)
    }
}
