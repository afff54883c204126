use std::sync::Arc;

use burn_tensor::Tensor;
use burn_tensor::activation::{log_sigmoid, sigmoid, silu};
use burn_tensor::backend::Backend;

use super::{Past, indices};
use crate::{DeltaRule, Filter, RowLayout};

pub(super) fn convolve<B: Backend>(
    x: &Tensor<B, 2>,
    filter: &Filter<Tensor<B, 2>>,
    layout: &RowLayout,
    past: &[Vec<Arc<Tensor<B, 2>>>],
) -> Tensor<B, 2> {
    let ([taps, channels], mut outputs) = (filter.taps.dims(), Vec::new());
    // One row more than it reaches, as a tensor cannot be empty.
    let width = filter.reach() + 1;
    for (root, tree) in layout.trees() {
        let zeros = Tensor::zeros([width - past[*root].len(), channels], &x.device());
        let rows = [zeros]
            .into_iter()
            .chain(past[*root].iter().map(|row| Tensor::clone(row)));
        layout.carry(
            tree.clone(),
            Tensor::cat(rows.collect(), 0),
            |_| true,
            |span, window| {
                let (first, len) = (
                    layout.spans()[span].rows.start,
                    layout.spans()[span].rows.len(),
                );
                let rows = Tensor::cat(vec![window.clone(), x.clone().narrow(0, first, len)], 0);
                let terms = (0..taps).map(|tap| {
                    rows.clone().narrow(0, 1 + tap * filter.dilation, len)
                        * filter.taps.clone().narrow(0, tap, 1)
                });
                let sum = terms.reduce(|sum, term| sum + term);
                outputs.extend(sum.map(|sum| if filter.silu { silu(sum) } else { sum }));
                *window = rows.narrow(0, len, width);
            },
        );
    }
    Tensor::cat(outputs, 0)
}

pub(super) fn delta_rule<B: Backend>(
    x: Tensor<B, 2>,
    [a, b]: [&Tensor<B, 2>; 2],
    rule: &DeltaRule<Tensor<B, 2>>,
    layout: &RowLayout,
    past: &[Past<B>],
) -> (Tensor<B, 2>, Vec<Past<B>>) {
    let (device, rows, heads) = (x.device(), layout.rows(), rule.value_heads);
    let key_width = rule.key_heads * rule.key_size;
    let key_head: Vec<usize> = (0..heads).map(|head| rule.key_head(head)).collect();
    let [queries, keys] = [0, key_width].map(|start| {
        let x =
            x.clone()
                .narrow(1, start, key_width)
                .reshape([rows, rule.key_heads, rule.key_size]);
        let length = (x.clone().square().sum_dim(2) + 1e-6).sqrt();
        (x / length).select(1, indices(key_head.clone(), &device))
    });
    let queries = queries / (rule.key_size as f32).sqrt();
    let values = x.narrow(1, 2 * key_width, heads * rule.value_size);
    let values = values.reshape([rows, heads, rule.value_size]);

    let [rate, bias] = [0, 1].map(|row| rule.decay.clone().narrow(0, row, 1));
    // log_sigmoid(-x) is -softplus(x), without its overflow.
    let decays = (log_sigmoid((a.clone() + bias).neg()) * rate)
        .exp()
        .reshape([rows, heads, 1]);
    let writes = sigmoid(b.clone()).reshape([rows, heads, 1]);

    let (mut outputs, mut kept) = (Vec::new(), Vec::new());
    for (root, tree) in layout.trees() {
        let zeros = || Tensor::zeros([heads, rule.key_size, rule.value_size], &device);
        let start = past[*root].tensor().unwrap_or_else(zeros);
        layout.carry(
            tree.clone(),
            start,
            |_| true,
            |span, state| {
                let span = &layout.spans()[span];
                for row in span.rows.clone() {
                    // Each is heads x 1 x its size.
                    let [query, key, value, decay, write] =
                        [&queries, &keys, &values, &decays, &writes]
                            .map(|all| all.clone().narrow(0, row, 1).swap_dims(0, 1));
                    let (query, key) = (query.transpose(), key.transpose());
                    let decayed = state.clone() * decay;
                    let change = (value - (decayed.clone() * key.clone()).sum_dim(1)) * write;
                    *state = decayed + key * change;
                    outputs.push(
                        (state.clone() * query)
                            .sum_dim(1)
                            .reshape([1, heads * rule.value_size]),
                    );
                }
                kept.extend(span.keep.then(|| Past::new(state.clone())));
            },
        );
    }
    (Tensor::cat(outputs, 0), kept)
}
