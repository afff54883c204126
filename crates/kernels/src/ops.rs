//! The [`Kernels`] trait: every operation that a decoder needs from a device.

use std::io;
use std::sync::Arc;

use furcate_forest::{GpuUsage, Read, Reading, Result};

use crate::benchmark::Visitor;
use crate::gelu::Gelu;
use crate::inputs::{
    Activation, AttentionInput, DeltaGates, DeltaRule, Dims, Filter, HeadShape, Norm, RopeAngles,
    RowUpdate,
};
use crate::kv_format::KvFormat;
use crate::layout::{List, RowLayout, RowSource};
use crate::source::MatrixSource;
use crate::sparsity::IndexInput;
use crate::state_part::StatePart;

/// The activations of the device `K`: one row of `f32` for each token.
pub type Rows<K> = <K as Kernels>::Rows;

/// [`Kernels::gate_by_match`] raises a smaller magnitude to this before it takes the square root.
pub(crate) const MIN_MATCH: f32 = 1e-6;

/// The operations of a decoder, on one device. A wrong shape is a bug, and panics.
///
/// A token mixer (attention, the convolution, the delta rule) works on a forest of sequences, which
/// a [`RowLayout`] describes. It takes a `past` with one state for each root, and returns one state
/// for each kept span. A default state has seen no tokens.
pub trait Kernels: Send + Sync + Sized + 'static {
    /// Activations. Clones share their memory.
    type Rows: Dims + Clone + Send + Sync + 'static;
    /// A matrix in the layout that [`linear`](Self::linear) reads fastest.
    type Weights: Send + Sync + 'static;
    /// One such matrix for each expert.
    type ExpertWeights: Send + Sync + 'static;
    /// Which rows go to which experts.
    type Routes;
    /// The memory in which one layer keeps its part of all states.
    type StatePool: Default + Send + Sync + 'static;
    /// One row of activations that outlives its forward pass.
    type CachedRow: StatePart;
    /// One sequence's KV cache in one layer.
    type KvCache: StatePart + Default;
    /// One sequence's state of the delta rule in one layer.
    type RecurrentState: StatePart + Default;
    /// Reads of logits that have started, and that the host has not waited for yet.
    type PendingReads;

    /// The most logits that should exist at once. A pass with more computes them in parts.
    const MAX_LOGITS: usize = 4 << 20;

    // The device

    /// On a GPU, visits a benchmark that only computes, and then one that only reads memory.
    fn probe(&self, _visit: Visitor) {}

    /// Whether the device can store its KV cache in this format.
    fn has_kv_format(&self, _format: KvFormat) -> bool {
        true
    }

    /// Tells a device that keeps states in pools how large all pools may grow together.
    fn limit_states(&self, _bytes: usize) {}

    /// What the device has done so far, if it is a GPU.
    fn gpu_usage(&self) -> Option<GpuUsage> {
        None
    }

    /// Runs a load or a whole forward pass on the device's threads. Calls must not nest.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        work()
    }

    /// Puts `values`, given row by row, on the device.
    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self>;

    /// The values of `x`, row by row. Within [`enter`](Self::enter), nothing else may read rows.
    fn download(&self, x: Rows<Self>) -> Vec<f32>;

    // Weights

    /// Loads a matrix, and the bias that [`linear`](Self::linear) adds to its outputs.
    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Self::Weights>;

    /// Loads a matrix for each expert. They all have the same shape.
    fn pack_experts(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Self::ExpertWeights>;

    /// Loads one expert's matrix, whose memory is free again as soon as it is dropped.
    fn pack_expert(&self, matrix: &dyn MatrixSource) -> io::Result<Self::Weights> {
        self.pack(matrix, None)
    }

    /// Collects the matrices of only some experts, given in ascending order of their index. They all
    /// have the same shape and type.
    fn collect_experts(&self, experts: &[(usize, Arc<Self::Weights>)]) -> Self::ExpertWeights;

    /// The rows of `table` for `tokens`.
    fn embed(&self, table: &Self::Weights, tokens: &[u32]) -> Rows<Self>;

    /// `x · wᵀ + bias` for each pair `(x, w)`. Pairs that share an input should follow each other,
    /// so that the input is prepared once.
    fn linear(&self, matmuls: &[(&Rows<Self>, &Self::Weights)]) -> List<Rows<Self>>;

    // Operations on each row by itself

    /// `a + b`.
    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self>;

    /// Adds each update to its rows of `x`. The other rows stay as they are.
    fn add_to_rows(&self, x: Rows<Self>, updates: &[RowUpdate<Rows<Self>>]) -> Rows<Self>;

    /// The dot product of each row of `x` with the one row of `vector`, as one row.
    fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self>;

    /// RMSNorm of each run of as many columns as `weight` has. The weight has either one row for
    /// all runs, or a row for each run.
    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self>;

    /// Returns `a + b`, and the RMSNorm of that sum.
    fn add_norm(
        &self,
        a: Rows<Self>,
        b: Rows<Self>,
        weight: &Rows<Self>,
        epsilon: f32,
    ) -> (Rows<Self>, Rows<Self>) {
        let sum = self.add(a, b);
        let normed = self.rms_norm(sum.clone(), weight, epsilon);
        (sum, normed)
    }

    /// `activation(gate) * x`. A gate of one column applies to its whole row.
    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self>;

    /// Applies `norm`, if there is one, and then RoPE to each head of `head_size` columns.
    fn rope(
        &self,
        x: Rows<Self>,
        norm: Option<Norm<Rows<Self>>>,
        head_size: usize,
        angles: &RopeAngles<Rows<Self>>,
    ) -> Rows<Self>;

    // A vision encoder

    /// LayerNorm of each row. `weight` has a row of factors, and then a row of biases.
    fn layer_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self>;

    /// GELU of each value.
    fn gelu(&self, form: Gelu, x: Rows<Self>) -> Rows<Self>;

    /// Attention without a mask: each query sees every key. Each query head has its own KV head.
    fn attend_to_all(
        &self,
        queries: Rows<Self>,
        keys: Rows<Self>,
        values: Rows<Self>,
        heads: HeadShape,
    ) -> Rows<Self>;

    // Several residual streams, which lie side by side in each row

    /// Adds `term` to each stream, times twice the sigmoid of that stream's column of `gates`.
    fn add_to_streams(
        &self,
        streams: Rows<Self>,
        term: &Rows<Self>,
        gates: &Rows<Self>,
    ) -> Rows<Self>;

    /// `sigmoid(gates) * streams`, summed over the `count` streams.
    fn sum_streams(&self, streams: &Rows<Self>, gates: &Rows<Self>, count: usize) -> Rows<Self>;

    /// For each stream, `value * sigmoid(sign(m) * sqrt(|m|))`. The match `m` is the dot product of
    /// the stream's key and query, divided by the square root of their width.
    fn gate_by_match(
        &self,
        keys: &Rows<Self>,
        queries: &Rows<Self>,
        value: &Rows<Self>,
    ) -> Rows<Self>;

    // Moving rows

    /// The same values in rows of another width.
    fn reshape(&self, x: Rows<Self>, width: usize) -> Rows<Self>;

    /// A copy of some rows.
    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self>;

    /// Puts two halves of the same shape side by side.
    fn concat_columns(&self, left: Rows<Self>, right: Rows<Self>) -> Rows<Self>;

    /// Keeps each of `rows` for later passes.
    fn cache_rows(
        &self,
        pool: &Self::StatePool,
        x: &Rows<Self>,
        rows: &[usize],
    ) -> List<Self::CachedRow>;

    /// A copy of rows of `x` and of cached rows. The cached rows must all come from one pool.
    fn gather(&self, x: Option<&Rows<Self>>, sources: &[RowSource<Self::CachedRow>]) -> Rows<Self>;

    // Token mixers

    /// Causal attention over a forest. Returns the output of the rows that have queries, and for each
    /// kept span the KV cache with this pass's keys and values appended.
    fn attention(
        &self,
        pool: &Self::StatePool,
        input: AttentionInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<Self::KvCache>,
    ) -> (Option<Rows<Self>>, List<Self::KvCache>);

    /// The indexer of sparse attention. Returns for each query a row with the numbers of its best
    /// groups, ascending, and for each kept span the cache with this pass's keys appended.
    ///
    /// A group's score is the sum over the heads of `max(query · key, 0)`. A tie goes to the earlier.
    fn choose_groups(
        &self,
        pool: &Self::StatePool,
        input: IndexInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<Self::KvCache>,
    ) -> (Option<Rows<Self>>, List<Self::KvCache>);

    /// The KV cache of only the first `len` tokens.
    fn truncate_kv(cache: &Self::KvCache, len: usize) -> Self::KvCache;

    /// A causal convolution. Each root's past is what [`last_rows`](Self::last_rows) gave, and the
    /// rows before a sequence's start count as zeros.
    fn convolve(
        &self,
        pool: &Self::StatePool,
        x: &Rows<Self>,
        filter: &Filter<Rows<Self>>,
        layout: &RowLayout,
        past: &[Vec<Self::CachedRow>],
    ) -> Rows<Self>;

    /// For each kept span, the last `count` rows of its sequence, or as many as there are. A row that
    /// is in several of these windows is cached once.
    fn last_rows(
        &self,
        pool: &Self::StatePool,
        x: &Rows<Self>,
        count: usize,
        layout: &RowLayout,
        past: &[Vec<Self::CachedRow>],
    ) -> List<Vec<Self::CachedRow>> {
        let window_ending_at = |last_row: usize| {
            (0..count)
                .rev()
                .filter_map(move |back| layout.earlier(last_row, back, past))
        };
        let mut new_rows = List::new();
        for (_, span) in layout.kept() {
            for source in window_ending_at(span.rows.end - 1) {
                if let RowSource::Current(row) = source {
                    new_rows.push(row);
                }
            }
        }
        new_rows.sort_unstable();
        new_rows.dedup();

        let newly_cached = self.cache_rows(pool, x, &new_rows);
        let cached_row = |source: RowSource<Self::CachedRow>| match source {
            RowSource::Current(row) => {
                newly_cached[new_rows.partition_point(|&other| other < row)].clone()
            }
            RowSource::Cached(cached) => cached.clone(),
        };
        let mut windows = List::new();
        for (_, span) in layout.kept() {
            let window = window_ending_at(span.rows.end - 1);
            windows.push(window.map(cached_row).collect());
        }
        windows
    }

    /// The gated delta rule. `x` holds queries, keys and values side by side, not yet normalised.
    fn delta_rule(
        &self,
        pool: &Self::StatePool,
        x: Rows<Self>,
        gates: DeltaGates<Rows<Self>>,
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[Self::RecurrentState],
    ) -> (Rows<Self>, List<Self::RecurrentState>);

    // A mixture of experts: route, dispatch, multiply, combine

    /// Sends each row to its `count` likeliest experts. A tie goes to the lower index. With
    /// `renormalise`, the weights of a row's experts are scaled to sum to one.
    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Self::Routes;

    /// The experts that have rows, in ascending order. On a GPU this waits for the device.
    fn routed_experts(&self, routes: &Self::Routes) -> Vec<usize>;

    /// A copy of each row for each of its experts, sorted by expert.
    fn dispatch(&self, routes: &Self::Routes, x: &Rows<Self>) -> Rows<Self>;

    /// As [`linear`](Self::linear) on dispatched rows, each with the matrix of its own expert.
    fn linear_routed(
        &self,
        routes: &Self::Routes,
        matmuls: &[(&Rows<Self>, &Self::ExpertWeights)],
    ) -> List<Rows<Self>>;

    /// Sums the dispatched copies of each row, weighted by their experts' weights.
    fn combine(&self, routes: &Self::Routes, x: Rows<Self>) -> Rows<Self>;

    // Reading logits

    /// Starts each read, which comes with its row of `logits`.
    fn start_reads(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> Self::PendingReads;

    /// Waits for the device, and returns all readings in order. A pass does this once.
    ///
    /// A read whose logits are not finite fails alone.
    fn finish_reads(&self, pending: Vec<Self::PendingReads>) -> Vec<Result<Reading>>;
}

/// Kernels whose device Burn can also run on, for work that needs gradients.
#[cfg(any(test, feature = "burn"))]
pub trait BurnKernels: Kernels {
    /// The Burn back end of the device.
    type Backend: burn_tensor::backend::Backend;

    /// The device, as that back end names it.
    fn device(&self) -> burn_tensor::Device<Self::Backend>;
}
