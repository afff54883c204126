//! Attention and its indexer in Burn's tensor operations, one span at a time.

use burn_tensor::activation::{relu, softmax};
use burn_tensor::backend::Backend;
use burn_tensor::{Tensor, TensorData};

use super::tensors::{TensorState, indices, to_host};
use crate::host::{KvInput, QueryInput};
use crate::kv_format::{KvFormat, to_half};
use crate::layout::{List, Parent, RowLayout};
use crate::sparsity::{IndexInput, Sparse, Sparsity};

/// What is added to the score of a position that a query does not see.
const MASKED: f32 = -1e30;
/// A KV cache has the shape `[2, positions, columns]`. These index its first dimension.
const KEYS: usize = 0;
const VALUES: usize = 1;

pub(super) fn attend<B: Backend>(
    queries: &QueryInput<Tensor<B, 2>>,
    kv: &KvInput<Tensor<B, 2>>,
    layout: &RowLayout,
    past: &[TensorState<B>],
) -> Tensor<B, 2> {
    let kv_heads = kv.heads.kv_heads;
    let head_size = kv.heads.head_size;
    let heads_per_kv = kv.heads.query_heads / kv_heads;
    let new_kv = rounded_kv(kv);
    let mut outputs = Vec::new();
    for (span_index, span) in layout.spans().iter().enumerate() {
        let first = queries.rows.partition_point(|&row| row < span.rows.start);
        let end = queries.rows.partition_point(|&row| row < span.rows.end);
        let count = end - first;
        if count == 0 {
            continue;
        }
        let len = span.position + span.rows.len();

        let cache = cache_after(&new_kv, layout, span_index, past);
        let by_head = |half: usize| {
            let half = cache.clone().narrow(0, half, 1);
            half.reshape([len, kv_heads, head_size]).swap_dims(0, 1)
        };
        let span_queries = queries.queries.clone().narrow(0, first, count);
        let span_queries = span_queries
            .reshape([count, kv_heads, heads_per_kv, head_size])
            .swap_dims(0, 1)
            .reshape([kv_heads, count * heads_per_kv, head_size]);

        let mut masks = Vec::new();
        for query in first..end {
            let position = layout.position(queries.rows[query]);
            masks.extend(mask(kv.sparse, query, position, len).repeat(heads_per_kv));
        }
        let masks = TensorData::new(masks, [1, count * heads_per_kv, len]);
        let masks = Tensor::from_data(masks, &span_queries.device());

        let dots = span_queries.matmul(by_head(KEYS).transpose());
        let weights = softmax(dots / (head_size as f32).sqrt() + masks, 2);
        let output = weights
            .matmul(by_head(VALUES))
            .reshape([kv_heads, count, heads_per_kv, head_size])
            .swap_dims(0, 1)
            .reshape([count, kv.heads.query_heads * head_size]);
        outputs.push(output);
    }
    Tensor::cat(outputs, 0)
}

/// What is added to the scores of `len` positions, for the query at `position`.
fn mask<B: Backend>(
    sparse: Option<&Sparse<Tensor<B, 2>>>,
    query: usize,
    position: usize,
    len: usize,
) -> Vec<f32> {
    let mut mask = vec![MASKED; len];
    let causal = &mut mask[..=position];
    causal.fill(0.0);
    if let Some(sparse) = sparse
        && let Some(chosen) = sparse.chosen
    {
        let chosen = to_host(chosen.clone().narrow(0, query, 1));
        for (group, group_mask) in causal.chunks_exact_mut(sparse.sparsity.group).enumerate() {
            if !chosen.contains(&(group as f32)) {
                group_mask.fill(MASKED);
            }
        }
    }
    mask
}

pub(super) fn append_kv<B: Backend>(
    kv: &KvInput<Tensor<B, 2>>,
    layout: &RowLayout,
    past: &[TensorState<B>],
) -> List<TensorState<B>> {
    kept_caches(&rounded_kv(kv), layout, past)
}

pub(super) fn choose_groups<B: Backend>(
    input: IndexInput<Tensor<B, 2>>,
    layout: &RowLayout,
    past: &[TensorState<B>],
) -> (Option<Tensor<B, 2>>, List<TensorState<B>>) {
    // The indexer has no values, so its cache holds the keys twice.
    let new_kv = Tensor::stack(vec![input.keys.clone(), input.keys], 0);
    let chosen = input.queries.map(|queries| {
        let mut chosen = Vec::new();
        for (index, &row) in input.query_rows.iter().enumerate() {
            let query = queries.clone().narrow(0, index, 1);
            let cache = cache_after(&new_kv, layout, layout.span_of(row), past);
            chosen.extend(best_groups(
                query,
                cache,
                input.sparsity,
                layout.position(row),
            ));
        }
        let shape = [input.query_rows.len(), input.sparsity.budget];
        Tensor::from_data(TensorData::new(chosen, shape), &queries.device())
    });
    (chosen, kept_caches(&new_kv, layout, past))
}

/// The groups that the query at `position` picks.
fn best_groups<B: Backend>(
    query: Tensor<B, 2>,
    cache: Tensor<B, 3>,
    sparsity: Sparsity,
    position: usize,
) -> Vec<f32> {
    if sparsity.dropped(position) == 0 {
        return sparsity.best_groups(&[]);
    }
    let [_, len, head_size] = cache.dims();
    let [_, query_width] = query.dims();
    let group_ends = (sparsity.group - 1..=position).step_by(sparsity.group);
    let group_ends = indices(group_ends, &cache.device());
    let keys = cache.narrow(0, KEYS, 1).reshape([len, head_size]);
    let group_keys = keys.select(0, group_ends);
    let query_heads = query.reshape([query_width / head_size, head_size]);
    let scores = relu(query_heads.matmul(group_keys.transpose())).sum_dim(0);
    // A score may be -0.0, whose bits would sort wrongly.
    sparsity.best_groups(&to_host(scores.abs()))
}

/// This pass's keys and values in the shape of a KV cache, rounded to f16 if the cache is. They are
/// not rounded to integers, so that the tests see what that rounding costs.
fn rounded_kv<B: Backend>(kv: &KvInput<Tensor<B, 2>>) -> Tensor<B, 3> {
    let mut numbers = to_host(kv.keys.clone());
    numbers.extend(to_host(kv.values.clone()));
    if kv.heads.kv_format == KvFormat::F16 {
        for number in &mut numbers {
            *number = to_half(*number).to_f32();
        }
    }
    let [rows, columns] = kv.keys.dims();
    Tensor::from_data(
        TensorData::new(numbers, [2, rows, columns]),
        &kv.keys.device(),
    )
}

fn kept_caches<B: Backend>(
    new_kv: &Tensor<B, 3>,
    layout: &RowLayout,
    past: &[TensorState<B>],
) -> List<TensorState<B>> {
    layout
        .kept()
        .map(|(span, _)| TensorState::new(cache_after(new_kv, layout, span, past)))
        .collect()
}

/// The keys and values of a sequence from its start to the end of `span`.
fn cache_after<B: Backend>(
    new_kv: &Tensor<B, 3>,
    layout: &RowLayout,
    span: usize,
    past: &[TensorState<B>],
) -> Tensor<B, 3> {
    let mut parts = Vec::new();
    let mut node = Parent::Span(span);
    let root = loop {
        match node {
            Parent::Root(root) => break root,
            Parent::Span(span) => {
                let span = &layout.spans()[span];
                parts.push(new_kv.clone().narrow(1, span.rows.start, span.rows.len()));
                node = span.parent;
            }
        }
    };
    parts.extend(past[root].tensor());
    parts.reverse();
    Tensor::cat(parts, 1)
}
