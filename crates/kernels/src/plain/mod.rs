//! The reference implementation, in Burn's own tensor operations. It is slow and easy to read, and
//! every other device is checked against it.

mod attention;
mod recurrence;
mod tensors;

use std::io;
use std::sync::Arc;

use burn_tensor::activation::{gelu, sigmoid, silu, softmax};
use burn_tensor::backend::Backend;
use burn_tensor::{IndexingUpdateOp, Tensor, TensorData};
use furcate_forest::Read;

pub use self::tensors::to_host;
use self::tensors::{TensorState, indices};
use crate::gelu::Gelu;
use crate::host::{AttentionSteps, KvInput, QueryInput, Routes, choose_experts, host_operations};
use crate::inputs::{
    Activation, DeltaGates, DeltaRule, Filter, HeadShape, Norm, RopeAngles, RowUpdate,
};
use crate::layout::{List, RowLayout, RowSource};
use crate::ops::{BurnKernels, Kernels, MIN_MATCH, Rows};
use crate::source::MatrixSource;
use crate::sparsity::IndexInput;

/// The operations in Burn's own tensor operations, in `f32`, on any back end.
#[derive(Clone, Debug, Default)]
pub struct Plain<B: Backend> {
    device: B::Device,
}

/// A matrix and its bias.
#[derive(Debug)]
pub struct DenseWeights<B: Backend> {
    matrix: Tensor<B, 2>,
    bias: Option<Tensor<B, 2>>,
}

impl<B: Backend> DenseWeights<B> {
    fn multiply(&self, x: Tensor<B, 2>) -> Tensor<B, 2> {
        let output = x.matmul(self.matrix.clone().transpose());
        match &self.bias {
            Some(bias) => output + bias.clone(),
            None => output,
        }
    }
}

/// For each row, the log of the sum of its exponentials.
fn log_sum_exp<B: Backend>(logits: Tensor<B, 2>) -> Vec<f32> {
    let max = logits.clone().max_dim(1);
    to_host((logits - max.clone()).exp().sum_dim(1).log() + max)
}

impl<B: Backend> BurnKernels for Plain<B> {
    type Backend = B;

    fn device(&self) -> B::Device {
        self.device.clone()
    }
}

impl<B: Backend> AttentionSteps for Plain<B> {
    fn attend(
        &self,
        queries: &QueryInput<Rows<Self>>,
        kv: &KvInput<Rows<Self>>,
        layout: &RowLayout,
        past: &[TensorState<B>],
    ) -> Rows<Self> {
        attention::attend(queries, kv, layout, past)
    }

    fn append_kv(
        &self,
        kv: &KvInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<TensorState<B>>,
    ) -> List<TensorState<B>> {
        attention::append_kv(kv, layout, &past)
    }
}

impl<B: Backend> Kernels for Plain<B> {
    type Rows = Tensor<B, 2>;
    type Weights = DenseWeights<B>;
    type CachedRow = Arc<Tensor<B, 2>>;
    type KvCache = TensorState<B>;
    type RecurrentState = TensorState<B>;

    host_operations!();

    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self> {
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    fn download(&self, x: Rows<Self>) -> Vec<f32> {
        to_host(x)
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Self::Weights> {
        let [outputs, inputs] = matrix.shape();
        Ok(DenseWeights {
            matrix: self.upload(matrix.read_f32(0..outputs)?, [outputs, inputs]),
            bias: bias.map(|bias| self.upload(bias, [1, outputs])),
        })
    }

    fn embed(&self, table: &Self::Weights, tokens: &[u32]) -> Rows<Self> {
        let rows = tokens.iter().map(|&token| token as usize);
        table.matrix.clone().select(0, indices(rows, &self.device))
    }

    fn linear(&self, matmuls: &[(&Rows<Self>, &Self::Weights)]) -> List<Rows<Self>> {
        matmuls
            .iter()
            .map(|&(x, weights)| weights.multiply(x.clone()))
            .collect()
    }

    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self> {
        a + b
    }

    fn add_to_rows(&self, mut x: Rows<Self>, updates: &[RowUpdate<Rows<Self>>]) -> Rows<Self> {
        for update in updates {
            let rows = indices(update.rows.iter().copied(), &self.device);
            x = x.select_assign(0, rows, update.terms.clone(), IndexingUpdateOp::Add);
        }
        x
    }

    fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self> {
        let [rows, _] = x.dims();
        (x.clone() * vector.clone()).sum_dim(1).reshape([1, rows])
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        let [rows, columns] = x.dims();
        let [_, width] = weight.dims();
        let runs = x.reshape([rows, columns / width, width]);
        let root_mean_square = (runs.clone().square().mean_dim(2) + epsilon).sqrt();
        let normed = runs / root_mean_square * weight.clone().unsqueeze_dim::<3>(0);
        normed.reshape([rows, columns])
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        match activation {
            Activation::Silu => x * silu(gate),
            Activation::Sigmoid => x * sigmoid(gate),
        }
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
        let [rows, columns] = x.dims();
        let [_, pairs] = angles.cos.dims();
        let heads = x.reshape([rows, columns / head_size, head_size]);
        let cos = angles.cos.clone().reshape([rows, 1, pairs]);
        let sin = angles.sin.clone().reshape([rows, 1, pairs]);
        let first = heads.clone().narrow(2, 0, pairs);
        let second = heads.clone().narrow(2, pairs, pairs);
        let mut parts = vec![
            first.clone() * cos.clone() - second.clone() * sin.clone(),
            second * cos + first * sin,
        ];
        if 2 * pairs < head_size {
            parts.push(heads.narrow(2, 2 * pairs, head_size - 2 * pairs));
        }
        Tensor::cat(parts, 2).reshape([rows, columns])
    }

    fn layer_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        let centred = x.clone() - x.mean_dim(1);
        let deviation = (centred.clone().square().mean_dim(1) + epsilon).sqrt();
        centred / deviation * weight.clone().narrow(0, 0, 1) + weight.clone().narrow(0, 1, 1)
    }

    fn gelu(&self, form: Gelu, x: Rows<Self>) -> Rows<Self> {
        match form {
            Gelu::Erf => gelu(x),
            Gelu::Tanh => {
                let cubic = x.clone() + x.clone().square() * x.clone() * 0.044_715;
                x * ((cubic * (2.0 / std::f32::consts::PI).sqrt()).tanh() + 1.0) / 2.0
            }
        }
    }

    fn attend_to_all(
        &self,
        queries: Rows<Self>,
        keys: Rows<Self>,
        values: Rows<Self>,
        heads: HeadShape,
    ) -> Rows<Self> {
        let shape = queries.dims();
        let by_head = |x: Rows<Self>| {
            let [rows, _] = x.dims();
            x.reshape([rows, heads.query_heads, heads.head_size])
                .swap_dims(0, 1)
        };
        let scores = by_head(queries).matmul(by_head(keys).swap_dims(1, 2));
        let weights = softmax(scores / (heads.head_size as f32).sqrt(), 2);
        weights
            .matmul(by_head(values))
            .swap_dims(0, 1)
            .reshape(shape)
    }

    fn add_to_streams(
        &self,
        streams: Rows<Self>,
        term: &Rows<Self>,
        gates: &Rows<Self>,
    ) -> Rows<Self> {
        let weights = sigmoid(gates.clone()).unsqueeze_dim::<3>(2) * 2.0;
        streams + (term.clone().unsqueeze_dim::<3>(1) * weights).flatten(1, 2)
    }

    fn sum_streams(&self, streams: &Rows<Self>, gates: &Rows<Self>, count: usize) -> Rows<Self> {
        let [rows, width] = streams.dims();
        let gated = streams.clone() * sigmoid(gates.clone());
        let by_stream = gated.reshape([rows, count, width / count]);
        by_stream.sum_dim(1).flatten(1, 2)
    }

    fn gate_by_match(
        &self,
        keys: &Rows<Self>,
        queries: &Rows<Self>,
        value: &Rows<Self>,
    ) -> Rows<Self> {
        let [rows, width] = value.dims();
        let [_, columns] = keys.dims();
        let products = (keys.clone() * queries.clone()).reshape([rows, columns / width, width]);
        let matches = products.sum_dim(2) / (width as f32).sqrt();
        let signed_roots = matches.clone().abs().clamp_min(MIN_MATCH).sqrt() * matches.sign();
        (sigmoid(signed_roots) * value.clone().unsqueeze_dim::<3>(1)).flatten(1, 2)
    }

    fn reshape(&self, x: Rows<Self>, width: usize) -> Rows<Self> {
        let rows = x.shape().num_elements() / width;
        x.reshape([rows, width])
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        let rows = indices(rows.iter().copied(), &self.device);
        x.clone().select(0, rows)
    }

    fn concat_columns(&self, left: Rows<Self>, right: Rows<Self>) -> Rows<Self> {
        Tensor::cat(vec![left, right], 1)
    }

    fn gather(&self, x: Option<&Rows<Self>>, sources: &[RowSource<Self::CachedRow>]) -> Rows<Self> {
        let rows = sources.iter().map(|source| match source {
            RowSource::Current(row) => self.select(x.expect("the pass has rows"), &[*row]),
            RowSource::Cached(row) => Tensor::clone(row),
        });
        Tensor::cat(rows.collect(), 0)
    }

    fn choose_groups(
        &self,
        _pool: &(),
        input: IndexInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<TensorState<B>>,
    ) -> (Option<Rows<Self>>, List<TensorState<B>>) {
        attention::choose_groups(input, layout, &past)
    }

    fn truncate_kv(cache: &TensorState<B>, len: usize) -> TensorState<B> {
        match cache.tensor() {
            Some(tensor) if len > 0 => TensorState::new(tensor.narrow(1, 0, len)),
            _ => TensorState::default(),
        }
    }

    fn convolve(
        &self,
        _pool: &(),
        x: &Rows<Self>,
        filter: &Filter<Rows<Self>>,
        layout: &RowLayout,
        past: &[Vec<Self::CachedRow>],
    ) -> Rows<Self> {
        recurrence::convolve(x, filter, layout, past)
    }

    fn delta_rule(
        &self,
        _pool: &(),
        x: Rows<Self>,
        gates: DeltaGates<Rows<Self>>,
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[TensorState<B>],
    ) -> (Rows<Self>, List<TensorState<B>>) {
        recurrence::delta_rule(x, gates, rule, layout, past)
    }

    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Routes {
        let [_, experts] = logits.dims();
        let log_sums = log_sum_exp(logits.clone());
        let mut choices = Vec::new();
        for (row, logits) in to_host(logits).chunks_exact(experts).enumerate() {
            choices.push(choose_experts(
                row,
                logits,
                log_sums[row],
                count,
                renormalise,
            ));
        }
        Routes::new(&choices)
    }

    fn linear_routed(
        &self,
        routes: &Routes,
        matmuls: &[(&Rows<Self>, &Self::ExpertWeights)],
    ) -> List<Rows<Self>> {
        let mut outputs = List::new();
        for &(x, experts) in matmuls {
            let by_expert = routes.batches.iter().map(|batch| {
                let rows: Vec<usize> = batch.rows.clone().collect();
                experts.get(batch.expert).multiply(self.select(x, &rows))
            });
            outputs.push(Tensor::cat(by_expert.collect(), 0));
        }
        outputs
    }

    fn combine(&self, routes: &Routes, x: Rows<Self>) -> Rows<Self> {
        let [dispatched_rows, width] = x.dims();
        let weights = routes.choices.iter().map(|choice| choice.weight).collect();
        let weighted = x * self.upload(weights, [dispatched_rows, 1]);
        let rows = indices(routes.choices.iter().map(|choice| choice.row), &self.device);
        let zeros = Tensor::zeros([routes.rows, width], &self.device);
        zeros.select_assign(0, rows, weighted, IndexingUpdateOp::Add)
    }

    fn start_reads(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> Self::PendingReads {
        let [_, width] = logits.dims();
        let log_sums = log_sum_exp(logits.clone());
        let logits = to_host(logits);
        reads
            .iter()
            .map(|&(row, read)| read.answer(&logits[row * width..][..width], log_sums[row]))
            .collect()
    }
}
