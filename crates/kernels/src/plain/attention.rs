use burn_tensor::activation::{relu, softmax};
use burn_tensor::backend::Backend;
use burn_tensor::{Tensor, TensorData};

use super::{Past, indices};
use crate::host::Heads;
use crate::ops::to_host;
use crate::{Parent, Plain, RowLayout, Sparse, Sparsity};

/// The keys and the values up to the end of `span`, stacked: 2 x positions x columns.
pub(super) fn seen<B: Backend>(
    keys_values: [&Tensor<B, 2>; 2],
    layout: &RowLayout,
    span: usize,
    past: &[Past<B>],
) -> Tensor<B, 3> {
    let mut parts = Vec::new();
    let mut at = Parent::Span(span);
    let root = loop {
        match at {
            Parent::Root(root) => break root,
            Parent::Span(span) => {
                let span = &layout.spans()[span];
                let own =
                    keys_values.map(|x| x.clone().narrow(0, span.rows.start, span.rows.len()));
                parts.push(Tensor::stack(own.to_vec(), 0));
                at = span.parent;
            }
        }
    };
    parts.extend(past[root].tensor());
    parts.reverse();
    Tensor::cat(parts, 1)
}

pub(super) fn attend<B: Backend>(
    queries: &Tensor<B, 2>,
    query_rows: &[usize],
    keys_values: [&Tensor<B, 2>; 2],
    (heads, sparse): Heads<Plain<B>>,
    layout: &RowLayout,
    past: &[Past<B>],
) -> Tensor<B, 2> {
    let (group, size) = (heads.query / heads.key_value, heads.size);
    let spans = layout
        .spans()
        .iter()
        .enumerate()
        .filter_map(|(index, span)| {
            let [start, end] = [span.rows.start, span.rows.end]
                .map(|edge| query_rows.partition_point(|&row| row < edge));
            let (count, len) = (end - start, span.position + span.rows.len());
            if count == 0 {
                return None;
            }
            let seen = seen(keys_values, layout, index, past);
            let [keys, values] = [0, 1].map(|half| {
                seen.clone()
                    .narrow(0, half, 1)
                    .reshape([len, heads.key_value, size])
                    .swap_dims(0, 1)
            });
            let queries = queries.clone().narrow(0, start, count);
            let queries = queries
                .reshape([count, heads.key_value, group, size])
                .swap_dims(0, 1);
            let queries = queries.reshape([heads.key_value, count * group, size]);

            let mask = (start..end).flat_map(|query| {
                let (own, mut mask) = (layout.position(query_rows[query]), vec![-1e30f32; len]);
                mask[..=own].fill(0.0);
                if let Some(Sparse {
                    sparsity,
                    chosen: Some(chosen),
                }) = sparse
                {
                    let chosen = to_host((*chosen).clone().narrow(0, query, 1));
                    for (group, mask) in mask[..=own].chunks_exact_mut(sparsity.group).enumerate() {
                        mask.fill(if chosen.contains(&(group as f32)) {
                            0.0
                        } else {
                            -1e30
                        });
                    }
                }
                mask.repeat(group)
            });
            let mask = TensorData::new(mask.collect(), [1, count * group, len]);
            let mask = Tensor::from_data(mask, &queries.device());

            let scores = queries.matmul(keys.transpose()) / (size as f32).sqrt() + mask;
            let mixed =
                softmax(scores, 2)
                    .matmul(values)
                    .reshape([heads.key_value, count, group, size]);
            Some(mixed.swap_dims(0, 1).reshape([count, heads.query * size]))
        });
    Tensor::cat(spans.collect(), 0)
}

/// The groups that the query at `position` picks, of the keys that [`seen`] gave.
pub(super) fn choose<B: Backend>(
    query: Tensor<B, 2>,
    seen: Tensor<B, 3>,
    sparsity: Sparsity,
    position: usize,
) -> Vec<f32> {
    if sparsity.dropped(position) == 0 {
        return sparsity.best(&[]);
    }
    let ([_, len, size], width) = (seen.dims(), query.dims()[1]);
    let ends = indices(
        (sparsity.group - 1..=position).step_by(sparsity.group),
        &seen.device(),
    );
    let keys = seen.narrow(0, 0, 1).reshape([len, size]).select(0, ends);
    let scores = relu(query.reshape([width / size, size]).matmul(keys.transpose())).sum_dim(0);
    sparsity.best(&to_host(scores.abs()))
}
