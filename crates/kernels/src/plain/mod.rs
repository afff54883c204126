mod attention;
mod recurrence;

use std::io;
use std::sync::Arc;

use burn_tensor::activation::{sigmoid, silu};
use burn_tensor::backend::Backend;
use burn_tensor::{IndexingUpdateOp, Int, Tensor, TensorData};
use furcate_core::Read;

use crate::host::{AttentionSteps, Heads, Routes, choose_experts, host_operations};
use crate::kv_format::to_half;
use crate::ops::{LEAST_MATCH, to_host};
use crate::{
    Activation, DeltaRule, Filter, HeadShape, Held, IndexInput, Kernels, KvFormat, List,
    MatrixSource, Pick, RowLayout, Rows,
};

/// The operations in Burn's own tensor operations, in `f32`, on any back end.
#[derive(Clone, Debug, Default)]
pub struct Plain<B: Backend> {
    device: B::Device,
}

/// A matrix and its bias.
#[derive(Debug)]
pub struct Dense<B: Backend> {
    matrix: Tensor<B, 2>,
    bias: Option<Tensor<B, 2>>,
}

/// A mixer's past, as one tensor that nothing else shares.
#[derive(Clone, Debug, Default)]
pub struct Past<B: Backend>(Option<Arc<Tensor<B, 3>>>);

impl<B: Backend> Past<B> {
    fn new(tensor: Tensor<B, 3>) -> Self {
        Self(Some(Arc::new(tensor)))
    }

    fn tensor(&self) -> Option<Tensor<B, 3>> {
        self.0.as_deref().cloned()
    }
}

impl<B: Backend> Held for Past<B> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        if let Some(tensor) = &self.0 {
            visit(
                Arc::as_ptr(tensor).addr(),
                tensor.shape().num_elements() * size_of::<f32>(),
            );
        }
    }
}

impl<B: Backend> Held for Arc<Tensor<B, 2>> {
    fn allocations(&self, visit: &mut dyn FnMut(usize, usize)) {
        visit(
            Arc::as_ptr(self).addr(),
            self.shape().num_elements() * size_of::<f32>(),
        );
    }
}

impl<B: Backend> Plain<B> {
    fn rounded(&self, keys_values: [&Rows<Self>; 2], heads: HeadShape) -> [Rows<Self>; 2] {
        // Integers are left as they are, so that the tests see what rounding to them costs.
        let is_half = heads.kv == KvFormat::F16;
        let round = |value| {
            if is_half {
                to_half(value).to_f32()
            } else {
                value
            }
        };
        keys_values.map(|x| {
            self.upload(
                to_host(x.clone()).into_iter().map(round).collect(),
                x.dims(),
            )
        })
    }

    /// The logits, and the log of the sum of each row's exponentials.
    fn read_logits(&self, logits: Rows<Self>) -> (Vec<f32>, Vec<f32>) {
        let largest = logits.clone().max_dim(1);
        let totals = (logits.clone() - largest.clone()).exp().sum_dim(1).log() + largest;
        (to_host(logits), to_host(totals))
    }
}

fn indices<B: Backend>(
    rows: impl IntoIterator<Item = usize>,
    device: &B::Device,
) -> Tensor<B, 1, Int> {
    let rows: Vec<i32> = rows.into_iter().map(|row| row as i32).collect();
    Tensor::from_data(TensorData::from(&rows[..]), device)
}

impl<B: Backend> AttentionSteps for Plain<B> {
    fn attend(
        &self,
        (queries, query_rows): (&Rows<Self>, &[usize]),
        keys_values: [&Rows<Self>; 2],
        heads: Heads<Self>,
        layout: &RowLayout,
        past: &[Past<B>],
    ) -> Rows<Self> {
        let [keys, values] = self.rounded(keys_values, heads.0);
        attention::attend(queries, query_rows, [&keys, &values], heads, layout, past)
    }

    fn append_kv(
        &self,
        keys_values: [&Rows<Self>; 2],
        (heads, _): Heads<Self>,
        layout: &RowLayout,
        past: List<Past<B>>,
    ) -> List<Past<B>> {
        let [keys, values] = self.rounded(keys_values, heads);
        let kept = layout
            .kept()
            .map(|(span, _)| attention::seen([&keys, &values], layout, span, &past));
        kept.map(Past::new).collect()
    }
}

impl<B: Backend> Kernels for Plain<B> {
    type Backend = B;
    type Rows = Tensor<B, 2>;
    type Saved = Arc<Tensor<B, 2>>;
    type Weights = Dense<B>;
    type KeyValues = Past<B>;
    type Recurrent = Past<B>;

    host_operations!();

    fn device(&self) -> B::Device {
        self.device.clone()
    }

    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Rows<Self> {
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    fn download(&self, x: Rows<Self>) -> Vec<f32> {
        to_host(x)
    }

    fn dot(&self, x: &Rows<Self>, vector: &Rows<Self>) -> Rows<Self> {
        (x.clone() * vector.clone())
            .sum_dim(1)
            .reshape([1, x.dims()[0]])
    }

    fn reshape(&self, x: Rows<Self>, width: usize) -> Rows<Self> {
        let rows = x.shape().num_elements() / width;
        x.reshape([rows, width])
    }

    fn join(&self, halves: [Rows<Self>; 2]) -> Rows<Self> {
        Tensor::cat(halves.into(), 1)
    }

    fn gather(&self, x: Option<&Rows<Self>>, picks: &[Pick<Self::Saved>]) -> Rows<Self> {
        let rows = picks.iter().map(|pick| match pick {
            Pick::Row(row) => self.select(x.expect("the pass has rows"), &[*row]),
            Pick::Saved(row) => Tensor::clone(row),
        });
        Tensor::cat(rows.collect(), 0)
    }

    fn pack(&self, matrix: &dyn MatrixSource, bias: Option<Vec<f32>>) -> io::Result<Dense<B>> {
        let [outputs, inputs] = matrix.shape();
        let bias = bias.map(|bias| self.upload(bias, [1, outputs]));
        Ok(Dense {
            matrix: self.upload(matrix.read_f32(0..outputs)?, [outputs, inputs]),
            bias,
        })
    }

    fn embed(&self, table: &Dense<B>, tokens: &[u32]) -> Rows<Self> {
        table.matrix.clone().select(
            0,
            indices(tokens.iter().map(|&token| token as usize), &self.device),
        )
    }

    fn rope(
        &self,
        x: Rows<Self>,
        norm: Option<(&Rows<Self>, f32)>,
        size: usize,
        [cos, sin]: &[Rows<Self>; 2],
    ) -> Rows<Self> {
        let x = if let Some((weight, epsilon)) = norm {
            self.rms_norm(x, weight, epsilon)
        } else {
            x
        };
        let ([rows, columns], pairs) = (x.dims(), cos.dims()[1]);
        let x = x.reshape([rows, columns / size, size]);
        let [cos, sin] = [cos, sin].map(|angles| angles.clone().reshape([rows, 1, pairs]));
        let [first, second] = [0, pairs].map(|start| x.clone().narrow(2, start, pairs));
        let mut parts = vec![
            first.clone() * cos.clone() - second.clone() * sin.clone(),
            second * cos + first * sin,
        ];
        if 2 * pairs < size {
            parts.push(x.narrow(2, 2 * pairs, size - 2 * pairs));
        }
        Tensor::cat(parts, 2).reshape([rows, columns])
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
        let ([rows, width], gated) = (streams.dims(), streams.clone() * sigmoid(gates.clone()));
        gated
            .reshape([rows, count, width / count])
            .sum_dim(1)
            .flatten(1, 2)
    }

    fn gate_by_match(&self, [keys, queries]: [&Rows<Self>; 2], value: &Rows<Self>) -> Rows<Self> {
        let [rows, width] = value.dims();
        let products =
            (keys.clone() * queries.clone()).reshape([rows, keys.dims()[1] / width, width]);
        let matches = products.sum_dim(2) / (width as f32).sqrt();
        let roots = matches.clone().abs().clamp_min(LEAST_MATCH).sqrt() * matches.sign();
        (sigmoid(roots) * value.clone().unsqueeze_dim::<3>(1)).flatten(1, 2)
    }

    fn choose_groups(
        &self,
        (): &(),
        input: IndexInput<Rows<Self>>,
        layout: &RowLayout,
        past: List<Past<B>>,
    ) -> (Option<Rows<Self>>, List<Past<B>>) {
        let seen = |span| attention::seen([&input.keys; 2], layout, span, &past);
        let chosen = input.queries.as_ref().map(|queries| {
            let chosen = input.rows.iter().enumerate().flat_map(|(index, &row)| {
                let (query, keys) = (self.select(queries, &[index]), seen(layout.span_of(row)));
                attention::choose(query, keys, input.sparsity, layout.position(row))
            });
            self.upload(chosen.collect(), [input.rows.len(), input.sparsity.budget])
        });
        (
            chosen,
            layout
                .kept()
                .map(|(span, _)| Past::new(seen(span)))
                .collect(),
        )
    }

    fn add(&self, a: Rows<Self>, b: Rows<Self>) -> Rows<Self> {
        a + b
    }

    fn route(&self, logits: Rows<Self>, count: usize, renormalise: bool) -> Routes {
        let ([_, experts], (logits, totals)) = (logits.dims(), self.read_logits(logits));
        let rows = logits.chunks_exact(experts).zip(totals);
        Routes::new(&Vec::from_iter(
            rows.map(|(row, total)| choose_experts(row, total, count, renormalise)),
        ))
    }

    fn linear_routed(
        &self,
        routes: &Routes,
        products: &[(&Rows<Self>, &Self::Stack)],
    ) -> List<Rows<Self>> {
        let products = products.iter().map(|&(x, stack)| {
            let by_expert = routes.experts.iter().flat_map(|(expert, rows)| {
                self.linear(&[(
                    &self.select(x, &Vec::from_iter(rows.clone())),
                    stack.of(*expert),
                )])
            });
            Tensor::cat(by_expert.collect(), 0)
        });
        products.collect()
    }

    fn answer(&self, logits: Rows<Self>, reads: &[(usize, &Read)]) -> Self::Answers {
        let ([_, width], (logits, totals)) = (logits.dims(), self.read_logits(logits));
        let answer = |&(row, read): &(usize, &Read)| {
            read.answer(&logits[row * width..][..width], totals[row])
        };
        reads.iter().map(answer).collect()
    }

    fn select(&self, x: &Rows<Self>, rows: &[usize]) -> Rows<Self> {
        x.clone()
            .select(0, indices(rows.iter().copied(), &self.device))
    }

    fn linear(&self, products: &[(&Rows<Self>, &Dense<B>)]) -> List<Rows<Self>> {
        let product = |&(x, weights): &(&Rows<Self>, &Dense<B>)| {
            let product = x.clone().matmul(weights.matrix.clone().transpose());
            match &weights.bias {
                Some(bias) => product + bias.clone(),
                None => product,
            }
        };
        products.iter().map(product).collect()
    }

    fn rms_norm(&self, x: Rows<Self>, weight: &Rows<Self>, epsilon: f32) -> Rows<Self> {
        let ([rows, columns], width) = (x.dims(), weight.dims()[1]);
        let x = x.reshape([rows, columns / width, width]);
        let root_mean_square = (x.clone().square().mean_dim(2) + epsilon).sqrt();
        (x / root_mean_square * weight.clone().unsqueeze_dim::<3>(0)).reshape([rows, columns])
    }

    fn gate(&self, activation: Activation, gate: Rows<Self>, x: Rows<Self>) -> Rows<Self> {
        x * match activation {
            Activation::Silu => silu(gate),
            Activation::Sigmoid => sigmoid(gate),
        }
    }

    fn cut(past: &Past<B>, len: usize) -> Past<B> {
        let shorter = past
            .tensor()
            .filter(|_| len > 0)
            .map(|all| all.narrow(1, 0, len));
        shorter.map_or_else(Past::default, Past::new)
    }

    fn convolve(
        &self,
        (): &(),
        x: &Rows<Self>,
        filter: &Filter<Rows<Self>>,
        layout: &RowLayout,
        past: &[Vec<Self::Saved>],
    ) -> Rows<Self> {
        recurrence::convolve(x, filter, layout, past)
    }

    fn delta_rule(
        &self,
        (): &(),
        x: Rows<Self>,
        gates: [&Rows<Self>; 2],
        rule: &DeltaRule<Rows<Self>>,
        layout: &RowLayout,
        past: &[Past<B>],
    ) -> (Rows<Self>, List<Past<B>>) {
        let (output, kept) = recurrence::delta_rule(x, gates, rule, layout, past);
        (output, kept.into())
    }

    fn combine(&self, routes: &Routes, x: Rows<Self>) -> Rows<Self> {
        let (rows, weights): (Vec<_>, Vec<_>) = routes.choices.iter().copied().unzip();
        let zeros = Tensor::zeros([routes.rows, x.dims()[1]], &self.device);
        let weighted = x * self.upload(weights, [rows.len(), 1]);
        zeros.select_assign(
            0,
            indices(rows, &self.device),
            weighted,
            IndexingUpdateOp::Add,
        )
    }
}
