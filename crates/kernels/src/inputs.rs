//! The shapes and arguments that the operations take. `V` is always a device's type of activations.

use crate::kv_format::KvFormat;
use crate::sparsity::Sparse;

/// Something that has rows and columns.
pub trait Dims {
    /// The number of rows, and the number of columns.
    fn dims(&self) -> [usize; 2];
}

/// What a gate goes through before it multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

/// What is added to some rows of a matrix.
pub struct RowUpdate<'a, V> {
    /// Those rows, in ascending order.
    pub rows: &'a [usize],
    /// A row for each of them.
    pub terms: &'a V,
}

/// The parameters of one RMSNorm.
pub struct Norm<'a, V> {
    /// What the normalised values are multiplied by.
    pub weight: &'a V,
    /// What is added to the mean square before its root is taken.
    pub epsilon: f32,
}

/// The RMSNorms of each query head and of each key head.
pub struct QkNorms<'a, V> {
    /// The weight of the queries' norm.
    pub query: &'a V,
    /// The weight of the keys' norm.
    pub key: &'a V,
    /// The epsilon of both.
    pub epsilon: f32,
}

/// RoPE's angles for each row. With `n` angles a row, a head's column `i` is rotated together with
/// its column `i + n`, and the columns from `2 * n` on stay as they are.
#[derive(Clone, Debug)]
pub struct RopeAngles<V> {
    /// Their cosines.
    pub cos: V,
    /// Their sines.
    pub sin: V,
}

/// The shape of grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadShape {
    /// The number of query heads.
    pub query_heads: usize,
    /// The number of key heads, and of value heads. It divides `query_heads`.
    pub kv_heads: usize,
    /// The width of each head.
    pub head_size: usize,
    /// How the KV cache stores keys and values.
    pub kv_format: KvFormat,
}

/// One layer's projections for attention, before their norms and RoPE.
pub struct AttentionInput<'a, V> {
    /// The queries of `query_rows`, or `None` if there are no such rows.
    pub queries: Option<V>,
    /// The rows that need an output, ascending.
    pub query_rows: &'a [usize],
    /// The keys of every row.
    pub keys: V,
    /// The values of every row.
    pub values: V,
    /// The norms of queries and keys, if the model has them.
    pub norms: Option<QkNorms<'a, V>>,
    /// The angles of every row, if the layer uses RoPE.
    pub angles: Option<&'a RopeAngles<V>>,
    /// The number and the size of the heads.
    pub heads: HeadShape,
    /// What each query sees. A layer with an indexer gives this in every pass, because it also
    /// decides how the KV cache is laid out.
    pub sparse: Option<Sparse<'a, V>>,
}

/// A causal depthwise convolution.
#[derive(Clone, Debug)]
pub struct Filter<V> {
    /// One row for each tap, the oldest first.
    pub taps: V,
    /// The distance between the rows that two neighbouring taps read.
    pub dilation: usize,
    /// Whether SiLU follows.
    pub silu: bool,
}

impl<V: Dims> Filter<V> {
    /// How many earlier rows it needs.
    pub fn history_len(&self) -> usize {
        let [taps, _] = self.taps.dims();
        (taps - 1) * self.dilation
    }
}

/// The delta rule divides each query and key by the root of its sum of squares plus this.
pub(crate) const DELTA_NORM_EPSILON: f32 = 1e-6;

/// The shape and the constants of one gated delta rule.
#[derive(Clone, Debug)]
pub struct DeltaRule<V> {
    /// The number of query heads, and of key heads.
    pub key_heads: usize,
    /// The width of each of those.
    pub key_size: usize,
    /// The number of value heads.
    pub value_heads: usize,
    /// The width of each of those.
    pub value_size: usize,
    /// If set, value head `h` uses key head `h % key_heads`. Otherwise it uses key head
    /// `h / (value_heads / key_heads)`.
    pub tiled: bool,
    /// A row of rates and a row of biases, with a column for each value head. At each step the state
    /// decays by `exp(-rate * softplus(gate + bias))`, where the gate is [`DeltaGates::decay`].
    pub decay: V,
}

impl<V> DeltaRule<V> {
    /// The key head that a value head uses.
    pub(crate) fn key_head(&self, value_head: usize) -> usize {
        if self.tiled {
            value_head % self.key_heads
        } else {
            value_head / (self.value_heads / self.key_heads)
        }
    }
}

/// The delta rule's gates before their activations, with a column for each value head.
pub struct DeltaGates<'a, V> {
    /// Sets how fast the state decays. Checkpoints call it `a`.
    pub decay: &'a V,
    /// Its sigmoid is how strongly a token is written to the state. Checkpoints call it `b`.
    pub write: &'a V,
}

/// Makes structs of references `Copy`. A derive would demand that `V` is `Copy` too.
macro_rules! impl_copy {
    ($($name:ident),*) => {$(
        impl<V> Clone for $name<'_, V> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<V> Copy for $name<'_, V> {}
    )*};
}
impl_copy!(Norm, QkNorms, DeltaGates);
