mod attention;
mod recurrence;

use std::io;
use std::sync::Arc;

use burn_tensor::activation::{sigmoid, silu};
use burn_tensor::backend::Backend;
use burn_tensor::{IndexingUpdateOp, Tensor};

use crate::ops::indices;
use crate::{
    Activation, DeltaRule, Heads, Held, Kernels, Layout, MatrixSource, Route, Rows, to_host,
};

/// Matrices are split into parts of this many values, which is below WGPU's smallest limit on a
/// binding.
const PART_VALUES: usize = 16 << 20;

/// The operations in Burn's own tensor operations, in `f32`, on any back end.
#[derive(Clone, Debug, Default)]
pub struct Plain<B: Backend> {
    device: B::Device,
}

/// A matrix, in parts of whole rows.
#[derive(Debug)]
pub struct Dense<B: Backend> {
    parts: Vec<Tensor<B, 2>>,
    bias: Option<Tensor<B, 2>>,
}

/// A mixer's past, as one tensor that nothing else shares.
#[derive(Clone, Debug, Default)]
pub struct Saved<B: Backend>(Option<Arc<Tensor<B, 3>>>);

impl<B: Backend> Saved<B> {
    fn new(tensor: Tensor<B, 3>) -> Self {
        Self(Some(Arc::new(tensor)))
    }

    fn tensor(&self) -> Option<Tensor<B, 3>> {
        self.0.as_deref().cloned()
    }
}

impl<B: Backend> Held for Saved<B> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        if let Some(tensor) = &self.0 {
            visit(Arc::as_ptr(tensor).addr(), tensor.shape().num_elements() * size_of::<f32>());
        }
    }
}

impl<B: Backend> Plain<B> {
    /// The operations on `device`.
    pub fn new(device: B::Device) -> Self {
        Self { device }
    }
}

impl<B: Backend> Kernels for Plain<B> {
    type Backend = B;
    type Weights = Dense<B>;
    type KeyValues = Saved<B>;
    type Recurrent = Saved<B>;

    fn device(&self) -> &B::Device {
        &self.device
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Dense<B>> {
        let [outputs, inputs] = matrix.shape();
        let step = (PART_VALUES / inputs).max(1);
        let parts = (0..outputs).step_by(step).map(|start| {
            let rows = start..outputs.min(start + step);
            Ok(self.upload(matrix.read_f32(rows.clone())?, [rows.len(), inputs]))
        });
        let bias = bias.map(|bias| self.upload(bias, [1, outputs]));
        Ok(Dense { parts: parts.collect::<io::Result<_>>()?, bias })
    }

    fn embed(&self, table: &Dense<B>, tokens: &[u32]) -> Rows<Self> {
        let step = table.parts[0].dims()[0];
        let runs = tokens.chunk_by(|&a, &b| a as usize / step == b as usize / step).map(|run| {
            let rows: Vec<usize> = run.iter().map(|&token| token as usize % step).collect();
            self.select(&table.parts[run[0] as usize / step], &rows)
        });
        Tensor::cat(runs.collect(), 0)
    }

    fn linear(&self, products: &[(&Rows<Self>, &Dense<B>)]) -> Vec<Rows<Self>> {
        let product = |&(x, weights): &(&Rows<Self>, &Dense<B>)| {
            let parts = weights.parts.iter().map(|part| x.clone().matmul(part.clone().transpose()));
            let product = Tensor::cat(parts.collect(), 1);
            match &weights.bias {
                Some(bias) => product + bias.clone(),
                None => product,
            }
        };
        products.iter().map(product).collect()
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        let ([rows, columns], width) = (x.dims(), weight.dims()[1]);
        let x = x.reshape([rows * columns / width, width]);
        let root_mean_square = (x.clone().square().mean_dim(1) + epsilon).sqrt();
        (x / root_mean_square * weight.clone()).reshape([rows, columns])
    }

    fn rope(
        &self,
        x: Rows<Self>,
        head_size: usize,
        cos: &Rows<Self>,
        sin: &Rows<Self>,
    ) -> Rows<Self> {
        let ([rows, columns], pairs) = (x.dims(), cos.dims()[1]);
        let x = x.reshape([rows, columns / head_size, head_size]);
        let [cos, sin] = [cos, sin].map(|angles| angles.clone().reshape([rows, 1, pairs]));
        let [first, second] = [0, pairs].map(|start| x.clone().narrow(2, start, pairs));
        let mut parts = vec![
            first.clone() * cos.clone() - second.clone() * sin.clone(),
            second * cos + first * sin,
        ];
        if 2 * pairs < head_size {
            parts.push(x.narrow(2, 2 * pairs, head_size - 2 * pairs));
        }
        Tensor::cat(parts, 2).reshape([rows, columns])
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        x * match activation {
            Activation::Silu => silu(gate),
            Activation::Sigmoid => sigmoid(gate),
        }
    }

    fn attention(
        &self,
        queries: &Rows<Self>,
        query_rows: &[usize],
        keys_values: [&Rows<Self>; 2],
        heads: Heads,
        layout: &Layout,
        past: &[Saved<B>],
    ) -> Rows<Self> {
        attention::attend(queries, query_rows, keys_values, heads, layout, past)
    }

    fn remember(
        &self,
        keys_values: [&Rows<Self>; 2],
        _: Heads,
        layout: &Layout,
        past: Vec<Saved<B>>,
    ) -> Vec<Saved<B>> {
        let kept = layout.kept().map(|(span, _)| attention::seen(keys_values, layout, span, &past));
        kept.map(Saved::new).collect()
    }

    fn cut(past: &Saved<B>, len: usize) -> Saved<B> {
        let shorter = past.tensor().filter(|_| len > 0).map(|all| all.narrow(1, 0, len));
        shorter.map_or_else(Saved::default, Saved::new)
    }

    fn convolve(
        &self,
        x: Rows<Self>,
        taps: &Rows<Self>,
        layout: &Layout,
        past: &[Option<Rows<Self>>],
    ) -> (Rows<Self>, Vec<Rows<Self>>) {
        recurrence::convolve(x, taps, layout, past)
    }

    fn delta_rule(
        &self,
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule,
        layout: &Layout,
        past: &[Saved<B>],
    ) -> (Rows<Self>, Vec<Saved<B>>) {
        recurrence::delta_rule(x, gates, rule, layout, past)
    }

    fn combine(&self, routes: &[Route], outputs: Vec<Rows<Self>>, rows: usize) -> Rows<Self> {
        let zeros = Tensor::zeros([rows, outputs[0].dims()[1]], &self.device);
        routes.iter().zip(outputs).fold(zeros, |sum, (route, output)| {
            let weighted = output * self.upload(route.weights.clone(), [route.rows.len(), 1]);
            sum.select_assign(
                0,
                indices(&route.rows, &self.device),
                weighted,
                IndexingUpdateOp::Add,
            )
        })
    }

    fn read_logits(&self, logits: Rows<Self>) -> (Vec<f32>, Vec<f32>) {
        let largest = logits.clone().max_dim(1);
        let totals = (logits.clone() - largest.clone()).exp().sum_dim(1).log() + largest;
        (to_host(logits), to_host(totals))
    }
}
