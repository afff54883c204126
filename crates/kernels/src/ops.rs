use std::io;

use burn_tensor::backend::Backend;
use burn_tensor::{Device, Int, Tensor, TensorData};

use crate::{Layout, MatrixSource};

/// Activations: one row a token, in `f32`.
pub type Rows<K> = Tensor<<K as Kernels>::Backend, 2>;

/// A token mixer's memory of one sequence. Clones share it, and the default has seen nothing.
pub trait Held: Clone + Default + Send + Sync + 'static {
    /// Visits the address and size of each piece of memory.
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize));
}

/// The shape of grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// Query heads.
    pub query: usize,
    /// Key and value heads. They divide `query`.
    pub key_value: usize,
    /// The width of each.
    pub size: usize,
}

/// The shape and the constants of one gated delta rule.
#[derive(Clone, Debug)]
pub struct DeltaRule {
    /// Query and key heads.
    pub key_heads: usize,
    /// The width of each.
    pub key_size: usize,
    /// Value heads. Head `h` uses key head `h / (value_heads / key_heads)`.
    pub value_heads: usize,
    /// The width of each.
    pub value_size: usize,
    /// By value head: the state decays by `exp(-decay_rate * softplus(a + step_bias))`.
    pub decay_rate: Vec<f32>,
    /// By value head.
    pub step_bias: Vec<f32>,
}

/// What a gate goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

/// The rows that go to one expert.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// The expert's index.
    pub expert: usize,
    /// Its rows, ascending.
    pub rows: Vec<usize>,
    /// Its weight in each of them.
    pub weights: Vec<f32>,
}

/// The operations of a decoder, on one device. Wrong shapes are bugs, and panic.
///
/// A token mixer takes the `past` of each root of its [`Layout`], and returns that of each kept
/// span.
pub trait Kernels: Send + Sync + Sized + 'static {
    /// The Burn back end that holds the activations.
    type Backend: Backend;
    /// A matrix in the form that [`linear`](Self::linear) reads fastest.
    type Weights: Send + Sync + 'static;
    /// Attention's keys and values.
    type KeyValues: Held;
    /// The delta rule's state.
    type Recurrent: Held;

    /// The device.
    fn device(&self) -> &Device<Self::Backend>;

    /// Runs a load or a whole forward pass on the device's threads.
    fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        work()
    }

    /// Loads a matrix, and the bias that is added to its products.
    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Self::Weights>;

    /// The rows of `table` for `tokens`.
    fn embed(&self, table: &Self::Weights, tokens: &[u32]) -> Rows<Self>;

    /// `x · wᵀ + bias` for each pair. Pairs that share an input should follow each other.
    fn linear(&self, products: &[(&Rows<Self>, &Self::Weights)]) -> Vec<Rows<Self>>;

    /// Divides each run of as many columns as the one row of `weight` has by its root mean
    /// square, and multiplies it by `weight`.
    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self>;

    /// Turns the start of each head: with `n` angles a row, column `i` pairs with `i + n`.
    fn rope(
        &self,
        x: Rows<Self>,
        head_size: usize,
        cos: &Rows<Self>,
        sin: &Rows<Self>,
    ) -> Rows<Self>;

    /// `activation(gate) * x`. A gate of one column applies to its whole row.
    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self>;

    /// Causal attention over a forest. `queries` has one row for each of `query_rows`, which
    /// ascend, and so has the result. Keys and values have every row.
    fn attention(
        &self,
        queries: &Rows<Self>,
        query_rows: &[usize],
        keys_values: [&Rows<Self>; 2],
        heads: Heads,
        layout: &Layout,
        past: &[Self::KeyValues],
    ) -> Rows<Self>;

    /// Appends a pass's keys and values to the `past`, for each kept span.
    fn remember(
        &self,
        keys_values: [&Rows<Self>; 2],
        heads: Heads,
        layout: &Layout,
        past: Vec<Self::KeyValues>,
    ) -> Vec<Self::KeyValues>;

    /// The keys and values of the first `len` tokens.
    fn cut(past: &Self::KeyValues, len: usize) -> Self::KeyValues;

    /// A causal depthwise convolution, then SiLU. `taps` has one row a tap, the oldest first.
    /// Its past is the last rows of `x`, one fewer than the taps; `None` stands for zeros.
    fn convolve(
        &self,
        x: Rows<Self>,
        taps: &Rows<Self>,
        layout: &Layout,
        past: &[Option<Rows<Self>>],
    ) -> (Rows<Self>, Vec<Rows<Self>>);

    /// The gated delta rule. `x` holds queries, keys and values side by side, not yet normalised.
    /// `gates` are the inputs `a` of the decay and `b` of the write strength.
    fn delta_rule(
        &self,
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule,
        layout: &Layout,
        past: &[Self::Recurrent],
    ) -> (Rows<Self>, Vec<Self::Recurrent>);

    /// Sums the experts' weighted outputs into `rows` rows, in the order of the routes.
    fn combine(&self, routes: &[Route], outputs: Vec<Rows<Self>>, rows: usize) -> Rows<Self>;

    /// Brings logits to the host, with the log of the sum of each row's exponentials.
    fn read_logits(&self, logits: Rows<Self>) -> (Vec<f32>, Vec<f32>);

    /// Sends each row to its `count` likeliest experts. Experts without rows are left out.
    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Vec<Route> {
        let experts = logits.dims()[1];
        let (logits, totals) = self.read_logits(logits);
        route(&logits, &totals, experts, count, renormalise)
    }

    /// Puts `values`, given row by row, on the device.
    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self> {
        Tensor::from_data(TensorData::new(values, shape), self.device())
    }

    /// A copy of some rows.
    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        x.clone().select(0, indices(rows, self.device()))
    }
}

/// The values of `x`, row by row.
pub fn to_host<B: Backend>(x: Tensor<B, 2>) -> Vec<f32> {
    x.into_data().into_vec().expect("activations are f32")
}

pub(crate) fn indices<B: Backend>(rows: &[usize], device: &B::Device) -> Tensor<B, 1, Int> {
    let rows: Vec<i32> = rows.iter().map(|&row| row as i32).collect();
    let count = rows.len();
    Tensor::from_data(TensorData::new(rows, [count]), device)
}

fn route(
    logits: &[f32],
    totals: &[f32],
    experts: usize,
    count: usize,
    renormalise: bool,
) -> Vec<Route> {
    let mut routes: Vec<Route> =
        (0..experts).map(|expert| Route { expert, ..Route::default() }).collect();
    for (row, (logits, total)) in logits.chunks_exact(experts).zip(totals).enumerate() {
        let mut best: Vec<usize> = (0..experts).collect();
        best.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        best.truncate(count);
        let probability = |expert: usize| (logits[expert] - total).exp();
        let sum: f32 = if renormalise { best.iter().map(|&e| probability(e)).sum() } else { 1.0 };
        for expert in best {
            routes[expert].rows.push(row);
            routes[expert].weights.push(probability(expert) / sum);
        }
    }
    routes.retain(|route| !route.rows.is_empty());
    routes
}
