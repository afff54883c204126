//! The convolution and the gated delta rule in Burn's tensor operations.

use std::sync::Arc;

use burn_tensor::Tensor;
use burn_tensor::activation::{log_sigmoid, sigmoid, silu};
use burn_tensor::backend::Backend;

use super::tensors::{TensorState, indices};
use crate::inputs::{DELTA_NORM_EPSILON, DeltaGates, DeltaRule, Filter};
use crate::layout::{List, RowLayout};

pub(super) fn convolve<B: Backend>(
    x: &Tensor<B, 2>,
    filter: &Filter<Tensor<B, 2>>,
    layout: &RowLayout,
    past: &[Vec<Arc<Tensor<B, 2>>>],
) -> Tensor<B, 2> {
    let [taps, channels] = filter.taps.dims();
    // The window has one row more than the filter needs, as a tensor cannot be empty.
    let window_len = filter.history_len() + 1;
    let mut outputs = Vec::new();
    let mut convolve_span = |span: usize, window: &mut Tensor<B, 2>| {
        let rows = &layout.spans()[span].rows;
        let span_inputs = x.clone().narrow(0, rows.start, rows.len());
        let inputs = Tensor::cat(vec![window.clone(), span_inputs], 0);
        let term = |tap: usize| {
            let shifted = inputs
                .clone()
                .narrow(0, 1 + tap * filter.dilation, rows.len());
            shifted * filter.taps.clone().narrow(0, tap, 1)
        };
        let mut sum = term(0);
        for tap in 1..taps {
            sum = sum + term(tap);
        }
        outputs.push(if filter.silu { silu(sum) } else { sum });
        *window = inputs.narrow(0, rows.len(), window_len);
    };
    for tree in layout.trees() {
        let history = &past[tree.root];
        let zeros = Tensor::zeros([window_len - history.len(), channels], &x.device());
        let mut window = vec![zeros];
        window.extend(history.iter().map(|row| Tensor::clone(row)));
        layout.walk(tree, Tensor::cat(window, 0), |_| true, &mut convolve_span);
    }
    Tensor::cat(outputs, 0)
}

pub(super) fn delta_rule<B: Backend>(
    x: Tensor<B, 2>,
    gates: DeltaGates<Tensor<B, 2>>,
    rule: &DeltaRule<Tensor<B, 2>>,
    layout: &RowLayout,
    past: &[TensorState<B>],
) -> (Tensor<B, 2>, List<TensorState<B>>) {
    let device = x.device();
    let rows = layout.rows();
    let heads = rule.value_heads;
    let key_width = rule.key_heads * rule.key_size;

    // Each of these five has the shape `[rows, value heads, its size]`.
    let normalised_heads = |first_column: usize| {
        let vectors = x.clone().narrow(1, first_column, key_width);
        let vectors = vectors.reshape([rows, rule.key_heads, rule.key_size]);
        let lengths = (vectors.clone().square().sum_dim(2) + DELTA_NORM_EPSILON).sqrt();
        let key_heads = indices((0..heads).map(|head| rule.key_head(head)), &device);
        (vectors / lengths).select(1, key_heads)
    };
    let queries = normalised_heads(0) / (rule.key_size as f32).sqrt();
    let keys = normalised_heads(key_width);
    let values = x
        .narrow(1, 2 * key_width, heads * rule.value_size)
        .reshape([rows, heads, rule.value_size]);
    let rates = rule.decay.clone().narrow(0, 0, 1);
    let biases = rule.decay.clone().narrow(0, 1, 1);
    // log_sigmoid(-x) is -softplus(x), without its overflow.
    let log_decays = log_sigmoid((gates.decay.clone() + biases).neg()) * rates;
    let decays = log_decays.exp().reshape([rows, heads, 1]);
    let writes = sigmoid(gates.write.clone()).reshape([rows, heads, 1]);

    let mut outputs = Vec::new();
    let mut kept_states = List::new();
    let mut run_span = |span: usize, state: &mut Tensor<B, 3>| {
        let span = &layout.spans()[span];
        for row in span.rows.clone() {
            // This gives the shape `[value heads, 1, its size]`.
            let of_row = |tensor: &Tensor<B, 3>| tensor.clone().narrow(0, row, 1).swap_dims(0, 1);
            let query = of_row(&queries).transpose();
            let key = of_row(&keys).transpose();
            let decayed = state.clone() * of_row(&decays);
            let recalled = (decayed.clone() * key.clone()).sum_dim(1);
            let change = (of_row(&values) - recalled) * of_row(&writes);
            *state = decayed + key * change;
            let output = (state.clone() * query).sum_dim(1);
            outputs.push(output.reshape([1, heads * rule.value_size]));
        }
        if span.keep {
            kept_states.push(TensorState::new(state.clone()));
        }
    };
    for tree in layout.trees() {
        let zeros = || Tensor::zeros([heads, rule.key_size, rule.value_size], &device);
        let root_state = past[tree.root].tensor().unwrap_or_else(zeros);
        layout.walk(tree, root_state, |_| true, &mut run_span);
    }
    (Tensor::cat(outputs, 0), kept_states)
}
