use std::io;
use std::sync::Arc;

use burn_tensor::backend::Backend;
use burn_tensor::{Device, Tensor};
use furcate_core::{GpuUsage, Read, Reading, Result};
use smallvec::SmallVec;

use crate::timing::Visit;
use crate::{IndexInput, KvFormat, MatrixSource, Pick, RowLayout, Sparse};

/// Activations: one row a token, in `f32`.
pub type Rows<K> = <K as Kernels>::Rows;

/// What a layer has one of for each sequence, or for each projection. A step of decoding makes
/// hundreds of these lists, so short ones need no allocation.
pub type List<T> = SmallVec<[T; 8]>;

/// Has rows and columns.
pub trait Dims {
    /// How many of each.
    fn dims(&self) -> [usize; 2];
}

impl<B: Backend> Dims for Tensor<B, 2> {
    fn dims(&self) -> [usize; 2] {
        Tensor::dims(self)
    }
}

/// The least size that [`Kernels::gate_by_match`] takes the root of.
pub(crate) const LEAST_MATCH: f32 = 1e-6;

/// A part of a state. Clones share it.
pub trait Held: Clone + Send + Sync + 'static {
    /// Visits the address and size of each piece of memory.
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize));
}

/// The shape of grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadShape {
    /// Query heads.
    pub query: usize,
    /// Key and value heads. They divide `query`.
    pub key_value: usize,
    /// The width of each.
    pub size: usize,
    /// How keys and values are stored.
    pub kv: KvFormat,
}

/// One layer's projections for attention, before their norms and RoPE.
pub struct AttentionInput<'a, V> {
    /// The queries of `rows`, unless there are none.
    pub queries: Option<V>,
    /// The rows that need a result, ascending.
    pub rows: &'a [usize],
    /// The keys of every row.
    pub keys: V,
    /// The values of every row.
    pub values: V,
    /// The weights of the norms of each query head and of each key head, if the model has them.
    pub norms: Option<[&'a V; 2]>,
    /// Of those norms.
    pub epsilon: f32,
    /// With `n` cosines and sines for every row, a head's column `i` turns with `i + n`.
    pub angles: Option<&'a [V; 2]>,
    /// The heads.
    pub heads: HeadShape,
    /// In a layer with an indexer, in all its passes.
    pub sparse: Option<Sparse<'a, V>>,
}

/// A causal depthwise convolution.
#[derive(Clone, Debug)]
pub struct Filter<V> {
    /// One row a tap, the oldest first.
    pub taps: V,
    /// The distance between the rows that two taps read.
    pub dilation: usize,
    /// Whether SiLU follows.
    pub silu: bool,
}

impl<V: Dims> Filter<V> {
    /// How many earlier rows it needs.
    pub fn reach(&self) -> usize {
        (self.taps.dims()[0] - 1) * self.dilation
    }
}

/// The shape and the constants of one gated delta rule.
#[derive(Clone, Debug)]
pub struct DeltaRule<V> {
    /// Query and key heads.
    pub key_heads: usize,
    /// The width of each.
    pub key_size: usize,
    /// Value heads. Head `h` uses key head `h / (value_heads / key_heads)`, unless `tiled`.
    pub value_heads: usize,
    /// The width of each.
    pub value_size: usize,
    /// Whether value head `h` uses key head `h % key_heads`.
    pub tiled: bool,
    /// A row of rates and one of biases, by value head. The state decays by
    /// `exp(-rate * softplus(a + bias))`.
    pub decay: V,
}

impl<V> DeltaRule<V> {
    pub(crate) fn key_head(&self, value_head: usize) -> usize {
        if self.tiled {
            value_head % self.key_heads
        } else {
            value_head / (self.value_heads / self.key_heads)
        }
    }
}

/// What a gate goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

/// The operations of a decoder, on one device. Wrong shapes are bugs, and panic.
///
/// A token mixer takes the `past` of each root of its [`RowLayout`], and returns that of each kept
/// span. A default past has seen nothing.
pub trait Kernels: Send + Sync + Sized + 'static {
    /// The Burn back end of the device, for what needs gradients.
    type Backend: Backend;
    /// Activations. Clones share them.
    type Rows: Dims + Clone + Send + Sync + 'static;
    /// A matrix in the form that [`linear`](Self::linear) reads fastest.
    type Weights: Send + Sync + 'static;
    /// One such matrix for each expert.
    type Stack: Send + Sync + 'static;
    /// Which rows go to which experts.
    type Routes;
    /// Where one layer keeps its part of all states.
    type Pool: Default + Send + Sync + 'static;
    /// One row that outlives its pass.
    type Saved: Held;
    /// Attention's keys and values.
    type KeyValues: Held + Default;
    /// The delta rule's state.
    type Recurrent: Held + Default;
    /// Readings that the host has not waited for yet.
    type Answers;

    /// The most logits that should exist at once.
    const READOUT_VALUES: usize = 4 << 20;

    /// The device, as [`Backend`](Self::Backend) names it.
    fn device(&self) -> Device<Self::Backend>;

    /// On a GPU, visits a job that does nothing but arithmetic, and then one that only reads.
    fn probe(&self, _visit: Visit) {}

    /// Whether it can hold keys and values in that format.
    fn has_kv_format(&self, _format: KvFormat) -> bool {
        true
    }

    /// Tells a device that keeps states in pools how large those may grow together.
    fn limit_states(&self, _bytes: usize) {}

    /// What the device has done, if it is a GPU.
    fn gpu_usage(&self) -> Option<GpuUsage> {
        None
    }

    /// Runs a load or a whole forward pass on the device's threads. Calls do not nest.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        work()
    }

    /// Puts `values`, given row by row, on the device.
    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self>;

    /// The values of `x`, row by row. Within [`enter`](Self::enter), nothing else may read rows.
    fn download(&self, x: Rows<Self>) -> Vec<f32>;

    /// Loads a matrix, and the bias that is added to its products.
    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Self::Weights>;

    /// Loads a matrix for each expert. They have one shape.
    fn pack_stack(&self, matrices: &[&dyn MatrixSource]) -> io::Result<Self::Stack>;

    /// Loads one expert's matrix, whose memory is free again as soon as it is dropped.
    fn pack_expert(&self, matrix: &dyn MatrixSource) -> io::Result<Self::Weights> {
        self.pack(matrix, None)
    }

    /// A stack of only some experts, in ascending order. Their matrices have one shape and type.
    fn stack_of(&self, experts: &[(usize, Arc<Self::Weights>)]) -> Self::Stack;

    /// The rows of `table` for `tokens`.
    fn embed(&self, table: &Self::Weights, tokens: &[u32]) -> Rows<Self>;

    /// `x · wᵀ + bias` for each pair. Pairs that share an input should follow each other.
    fn linear(&self, products: &[(&Rows<Self>, &Self::Weights)]) -> List<Rows<Self>>;

    /// `a + b`.
    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self>;

    /// One row, of each row of `x` times the one row of `vector`.
    fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self>;

    /// Divides each run of as many columns as `weight` has by its root mean square, and multiplies
    /// it by `weight`: by its one row, or by a row for each run.
    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self>;

    /// The sum of two terms, and its norm.
    fn add_norm(
        &self,
        [a, b]: [Rows<Self>; 2],
        weight: &Rows<Self>,
        epsilon: f32,
    ) -> (Rows<Self>, Rows<Self>) {
        let sum = self.add(a, b);
        (sum.clone(), self.rms_norm(sum, weight, epsilon))
    }

    /// `activation(gate) * x`. A gate of one column applies to its whole row.
    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self>;

    /// Norms each head of `size` columns, if a weight and an epsilon are given, and turns its
    /// start. With `n` cosines and sines a row, column `i` pairs with `i + n`.
    fn rope(
        &self,
        x: Rows<Self>,
        norm: Option<(&Rows<Self>, f32)>,
        size: usize,
        angles: &[Rows<Self>; 2],
    ) -> Rows<Self>;

    /// Adds `term` to each of the streams that lie side by side, times twice the sigmoid of that
    /// stream's column of `gates`.
    fn add_to_streams(
        &self,
        streams: Rows<Self>,
        term: &Rows<Self>,
        gates: &Rows<Self>,
    ) -> Rows<Self>;

    /// `sigmoid(gates) * streams`, summed over the `count` streams.
    fn sum_streams(&self, streams: &Rows<Self>, gates: &Rows<Self>, count: usize) -> Rows<Self>;

    /// `value` for each stream, times the sigmoid of the signed square root of how well that
    /// stream's key and query match: their dot product, over the square root of their width.
    fn gate_by_match(&self, keys_queries: [&Rows<Self>; 2], value: &Rows<Self>) -> Rows<Self>;

    /// The same values in rows of another width.
    fn reshape(&self, x: Rows<Self>, width: usize) -> Rows<Self>;

    /// A copy of some rows.
    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self>;

    /// Two halves of one shape, side by side.
    fn join(&self, halves: [Rows<Self>; 2]) -> Rows<Self>;

    /// Keeps each of `rows` for later passes.
    fn save(&self, pool: &Self::Pool, x: &Rows<Self>, rows: &[usize]) -> List<Self::Saved>;

    /// A copy of rows of `x`, and of rows that were saved in one pool.
    fn gather(&self, x: Option<&Rows<Self>>, picks: &[Pick<Self::Saved>]) -> Rows<Self>;

    /// Causal attention over a forest, for the rows that have queries. The pass's keys and values
    /// are appended to the `past`, for each kept span.
    fn attention(
        &self,
        pool: &Self::Pool,
        input: AttentionInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<Self::KeyValues>,
    ) -> (Option<Rows<Self>>, List<Self::KeyValues>);

    /// For each query, a row with the numbers of its best groups, ascending. A group scores the
    /// sum over the heads of `max(query · key, 0)`, and a tie goes to the earlier. The pass's keys
    /// are appended to the `past`, for each kept span.
    fn choose_groups(
        &self,
        pool: &Self::Pool,
        input: IndexInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<Self::KeyValues>,
    ) -> (Option<Rows<Self>>, List<Self::KeyValues>);

    /// The keys and values of the first `len` tokens.
    fn cut(past: &Self::KeyValues, len: usize) -> Self::KeyValues;

    /// The convolution's past is what [`last_rows`](Self::last_rows) gives, and zeros before that.
    fn convolve(
        &self,
        pool: &Self::Pool,
        x: &Rows<Self>,
        filter: &Filter<Rows<Self>>,
        layout: &RowLayout,
        past: &[Vec<Self::Saved>],
    ) -> Rows<Self>;

    /// Up to `count` last rows of each kept span's sequence. States share those that they can.
    fn last_rows(
        &self,
        pool: &Self::Pool,
        x: &Rows<Self>,
        count: usize,
        layout: &RowLayout,
        past: &[Vec<Self::Saved>],
    ) -> List<Vec<Self::Saved>> {
        let windows = || {
            let ends = layout.kept().map(|(_, span)| span.rows.end - 1);
            ends.map(|end| {
                (0..count)
                    .rev()
                    .filter_map(move |back| layout.earlier(end, back, past))
            })
        };
        let rows = windows().flatten().filter_map(|pick| {
            if let Pick::Row(row) = pick {
                Some(row)
            } else {
                None
            }
        });
        let mut rows: List<usize> = rows.collect();
        rows.sort_unstable();
        rows.dedup();
        let saved = self.save(pool, x, &rows);
        let held = |pick: Pick<Self::Saved>| match pick {
            Pick::Row(row) => saved[rows.partition_point(|&other| other < row)].clone(),
            Pick::Saved(saved) => saved.clone(),
        };
        windows().map(|window| window.map(held).collect()).collect()
    }

    /// The gated delta rule. `x` holds queries, keys and values side by side, not yet normalised.
    /// `gates` are the inputs `a` of the decay and `b` of the write strength.
    fn delta_rule(
        &self,
        pool: &Self::Pool,
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[Self::Recurrent],
    ) -> (Rows<Self>, List<Self::Recurrent>);

    /// Sends each row to its `count` likeliest experts. A tie goes to the lower one.
    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Self::Routes;

    /// The experts that have rows, in order. A GPU has to wait for them.
    fn routed_experts(&self, routes: &Self::Routes) -> Vec<usize>;

    /// A copy of each row for each of its experts, sorted by expert.
    fn spread(&self, routes: &Self::Routes, x: &Rows<Self>) -> Rows<Self>;

    /// As [`linear`](Self::linear) on spread rows, each with its own expert's matrix.
    fn linear_routed(
        &self,
        routes: &Self::Routes,
        products: &[(&Rows<Self>, &Self::Stack)],
    ) -> List<Rows<Self>>;

    /// Sums spread rows back into theirs, by the experts' weights.
    fn combine(&self, routes: &Self::Routes, x: Rows<Self>) -> Rows<Self>;

    /// Starts on each read of a row of `logits`.
    fn answer(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> Self::Answers;

    /// Waits for the device, and returns all readings in order. A pass does this once.
    fn finish(&self, answers: Vec<Self::Answers>) -> Result<Vec<Reading>>;
}

/// The values of `x`, row by row.
pub fn to_host<B: Backend>(x: Tensor<B, 2>) -> Vec<f32> {
    x.into_data().into_vec().expect("activations are f32")
}
