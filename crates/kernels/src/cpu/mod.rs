//! The operations on the CPU, threaded and in SIMD.
//!
//! One rule makes them exact: the order in which a result is summed depends on that result's own
//! row and sequence, and never on the other rows, the threads or the vector width.
#![allow(unsafe_code)]

mod arena;
mod attention;
mod buffer;
mod convolution;
mod delta_rule;
mod elementwise;
mod encoder;
mod experts;
mod indexer;
mod instruction_set;
mod isa;
mod kv_cache;
mod kv_rounding;
mod lanes;
mod matmul;
mod precision;
pub mod probe;
mod readout;
mod recycling;
mod rotated_weights;
mod slab;
mod sparse_kv_cache;
mod sparse_matmul;
mod stored;
mod streams;
#[cfg(test)]
mod tests;
mod thread_pool;
mod weight_prefetch;

use std::io;
use std::ops::Range;

use furcate_forest::Read;

use self::arena::{Arena, WeightMemory};
use self::buffer::{Buffer, UninitBuffer};
use self::delta_rule::RecurrentState;
pub use self::instruction_set::InstructionSet;
use self::isa::Isa;
use self::kv_cache::KvCache;
use self::matmul::{Matmul, PackedWeights};
pub use self::precision::Precision;
use self::recycling::Recycler;
pub(crate) use self::rotated_weights::quantize_rotated;
use self::thread_pool::ThreadPool;
use crate::gelu::Gelu;
use crate::host::{AttentionSteps, KvInput, QueryInput, Routes, host_operations};
use crate::inputs::{
    Activation, DeltaGates, DeltaRule, Filter, HeadShape, Norm, RopeAngles, RowUpdate,
};
use crate::layout::{List, RowLayout, RowSource};
use crate::ops::{Kernels, Rows};
use crate::source::MatrixSource;
use crate::sparsity::IndexInput;

/// The operations on this machine's processor, in the fastest instructions that it has.
#[derive(Debug)]
pub struct Cpu {
    instructions: InstructionSet,
    precision: Precision,
    thread_pool: ThreadPool,
    arena: Arena,
    recycler: Recycler,
}

impl Cpu {
    /// Works on `threads` threads, of which the caller's is one.
    pub fn new(threads: usize) -> io::Result<Self> {
        Ok(Self {
            instructions: InstructionSet::fastest(),
            precision: Precision::fastest(),
            thread_pool: ThreadPool::new(threads)?,
            arena: Arena::default(),
            recycler: Recycler::default(),
        })
    }

    /// Runs in other instructions than the fastest. Set them before any weights are packed.
    #[must_use]
    pub fn with_instructions(self, instructions: InstructionSet) -> Self {
        Self {
            instructions,
            ..self
        }
    }

    /// Sets the precision of the weights that are packed from now on.
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    fn isa(&self) -> Isa {
        self.instructions.isa
    }

    /// Multiplies each input by its weights, all in one operation of the thread pool.
    ///
    /// `row_runs(row_count, weights)` cuts an input's rows into runs, and gives the matrix of each.
    fn multiply<'a, W, Runs: Iterator<Item = (Range<usize>, &'a PackedWeights)>>(
        &self,
        inputs: &[(&Buffer, &'a W)],
        row_runs: impl Fn(usize, &'a W) -> Runs,
    ) -> List<Buffer> {
        let mut outputs = List::new();
        for &(x, weights) in inputs {
            let (_, first_matrix) = row_runs(x.rows(), weights).next().expect("there are rows");
            outputs.push(UninitBuffer::new(x.rows(), first_matrix.outputs));
        }
        let mut matmuls = List::new();
        for (&(x, weights), output) in inputs.iter().zip(&outputs) {
            let mut covered_rows = 0;
            for (rows, weights) in row_runs(x.rows(), weights) {
                assert!(rows.start == covered_rows && weights.outputs == output.width());
                covered_rows = rows.end;
                matmuls.push(Matmul {
                    x,
                    rows,
                    weights,
                    output,
                });
            }
            assert_eq!(covered_rows, x.rows());
        }
        // SAFETY: the matmuls cover each output's rows once, as asserted above.
        unsafe { matmul::run_matmuls(self.instructions, &matmuls) };
        // The list borrows the outputs until it is dropped.
        drop(matmuls);
        // SAFETY: the matmuls wrote every row of every output.
        let finished = |output: UninitBuffer| unsafe { output.assume_init() };
        outputs.into_iter().map(finished).collect()
    }
}

#[cfg(any(test, feature = "burn"))]
impl crate::ops::BurnKernels for Cpu {
    type Backend = burn_flex::Flex;

    fn device(&self) -> burn_tensor::Device<Self::Backend> {
        Default::default()
    }
}

impl AttentionSteps for Cpu {
    fn attend(
        &self,
        queries: &QueryInput<Buffer>,
        kv: &KvInput<Buffer>,
        layout: &RowLayout,
        past: &[KvCache],
    ) -> Buffer {
        attention::attend(self.isa(), queries, kv, layout, past)
    }

    fn append_kv(
        &self,
        kv: &KvInput<Buffer>,
        layout: &RowLayout,
        past: List<KvCache>,
    ) -> List<KvCache> {
        attention::append_kv(self.isa(), kv, layout, past)
    }

    fn attend_and_append(
        &self,
        queries: &QueryInput<Buffer>,
        kv: &KvInput<Buffer>,
        layout: &RowLayout,
        past: List<KvCache>,
    ) -> (Buffer, List<KvCache>) {
        attention::attend_and_append(self.isa(), queries, kv, layout, past)
    }
}

impl Kernels for Cpu {
    type Rows = Buffer;
    type Weights = PackedWeights;
    type CachedRow = Buffer;
    type KvCache = KvCache;
    type RecurrentState = RecurrentState;

    host_operations!();

    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.thread_pool.install(|| {
            let _recycling = self.recycler.install();
            work()
        })
    }

    fn upload(&self, values: Vec<f32>, [_, width]: [usize; 2]) -> Buffer {
        Buffer::new(values, width)
    }

    fn download(&self, x: Buffer) -> Vec<f32> {
        x.values().to_vec()
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<PackedWeights> {
        PackedWeights::new(self.isa(), self.precision, matrix, bias, |len| {
            self.arena.allocate(len)
        })
    }

    fn pack_expert(&self, matrix: &dyn MatrixSource) -> io::Result<PackedWeights> {
        PackedWeights::new(
            self.isa(),
            self.precision,
            matrix,
            None,
            WeightMemory::on_heap,
        )
    }

    fn embed(&self, table: &PackedWeights, tokens: &[u32]) -> Buffer {
        table.gather(tokens)
    }

    fn linear(&self, matmuls: &[(&Buffer, &PackedWeights)]) -> List<Buffer> {
        self.multiply(matmuls, |rows, weights| std::iter::once((0..rows, weights)))
    }

    fn add(&self, a: Buffer, b: Buffer) -> Buffer {
        elementwise::add(self.isa(), a, &b)
    }

    fn add_to_rows(&self, x: Buffer, updates: &[RowUpdate<Buffer>]) -> Buffer {
        elementwise::add_to_rows(self.isa(), x, updates)
    }

    fn dot(&self, x: &Buffer, vector: &Buffer) -> Buffer {
        elementwise::dot(self.isa(), x, vector)
    }

    fn rms_norm(&self, x: Buffer, weight: &Buffer, epsilon: f32) -> Buffer {
        elementwise::rms_norm(self.isa(), x, weight, epsilon)
    }

    fn add_norm(&self, a: Buffer, b: Buffer, weight: &Buffer, epsilon: f32) -> (Buffer, Buffer) {
        elementwise::add_norm(self.isa(), a, &b, weight, epsilon)
    }

    fn gate(&self, activation: Activation, gate: Buffer, x: Buffer) -> Buffer {
        elementwise::gate(self.isa(), activation, &gate, x)
    }

    fn rope(
        &self,
        x: Buffer,
        norm: Option<Norm<Buffer>>,
        head_size: usize,
        angles: &RopeAngles<Buffer>,
    ) -> Buffer {
        elementwise::rope(self.isa(), x, norm, head_size, angles)
    }

    fn layer_norm(&self, x: Buffer, weight: &Buffer, epsilon: f32) -> Buffer {
        encoder::layer_norm(self.isa(), x, weight, epsilon)
    }

    fn gelu(&self, form: Gelu, x: Buffer) -> Buffer {
        encoder::gelu(self.isa(), form, x)
    }

    fn attend_to_all(
        &self,
        queries: Buffer,
        keys: Buffer,
        values: Buffer,
        heads: HeadShape,
    ) -> Buffer {
        encoder::attend_to_all(self, queries, keys, values, heads)
    }

    fn add_to_streams(&self, streams: Buffer, term: &Buffer, gates: &Buffer) -> Buffer {
        streams::add_to(self.isa(), streams, term, gates)
    }

    fn sum_streams(&self, streams: &Buffer, gates: &Buffer, count: usize) -> Buffer {
        streams::sum(self.isa(), streams, gates, count)
    }

    fn gate_by_match(&self, keys: &Buffer, queries: &Buffer, value: &Buffer) -> Buffer {
        streams::gate_by_match(self.isa(), keys, queries, value)
    }

    fn reshape(&self, x: Buffer, width: usize) -> Buffer {
        x.reshaped(width)
    }

    fn select(&self, x: &Buffer, rows: &[usize]) -> Buffer {
        Buffer::copy_rows([rows.len(), x.width()], &|index| x.row(rows[index]))
    }

    fn concat_columns(&self, left: Buffer, right: Buffer) -> Buffer {
        let half_row = |index: usize| [&left, &right][index % 2].row(index / 2);
        let interleaved = Buffer::copy_rows([2 * left.rows(), left.width()], &half_row);
        interleaved.reshaped(2 * left.width())
    }

    fn gather(&self, x: Option<&Buffer>, sources: &[RowSource<Buffer>]) -> Buffer {
        let row = |index: usize| match sources[index] {
            RowSource::Current(row) => x.expect("the pass has rows").row(row),
            RowSource::Cached(cached) => cached.values(),
        };
        Buffer::copy_rows([sources.len(), row(0).len()], &row)
    }

    fn choose_groups(
        &self,
        _pool: &(),
        input: IndexInput<Buffer>,
        layout: &RowLayout,
        past: List<KvCache>,
    ) -> (Option<Buffer>, List<KvCache>) {
        indexer::choose_groups(self.isa(), input, layout, past)
    }

    fn truncate_kv(cache: &KvCache, len: usize) -> KvCache {
        cache.prefix(len)
    }

    fn convolve(
        &self,
        _pool: &(),
        x: &Buffer,
        filter: &Filter<Buffer>,
        layout: &RowLayout,
        past: &[Vec<Buffer>],
    ) -> Buffer {
        convolution::convolve(self.isa(), x, filter, layout, past)
    }

    fn delta_rule(
        &self,
        _pool: &(),
        x: Buffer,
        gates: DeltaGates<Buffer>,
        rule: &DeltaRule<Buffer>,
        layout: &RowLayout,
        past: &[RecurrentState],
    ) -> (Buffer, List<RecurrentState>) {
        delta_rule::run(self.isa(), x, gates, rule, layout, past)
    }

    fn route(&self, logits: Buffer, count: usize, renormalise: bool) -> Routes {
        experts::route(self.isa(), &logits, count, renormalise)
    }

    fn linear_routed(
        &self,
        routes: &Routes,
        matmuls: &[(&Buffer, &Self::ExpertWeights)],
    ) -> List<Buffer> {
        self.multiply(matmuls, |_, experts| {
            let batches = routes.batches.iter();
            batches.map(|batch| (batch.rows.clone(), experts.get(batch.expert)))
        })
    }

    fn combine(&self, routes: &Routes, x: Buffer) -> Buffer {
        experts::combine(routes, &x)
    }

    fn start_reads(&self, logits: Buffer, reads: &[(usize, &Read)]) -> Self::PendingReads {
        readout::read(self.isa(), &logits, reads)
    }
}
