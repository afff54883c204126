use burn_tensor::activation::softmax;
use burn_tensor::backend::Backend;
use burn_tensor::{Tensor, TensorData};

use super::Past;
use crate::{HeadShape, Parent, RowLayout};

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
    heads: HeadShape,
    layout: &RowLayout,
    past: &[Past<B>],
) -> Tensor<B, 2> {
    let (group, size) = (heads.query / heads.key_value, heads.size);
    let spans = layout.spans().iter().enumerate().filter_map(|(index, span)| {
        let [start, end] = [span.rows.start, span.rows.end]
            .map(|edge| query_rows.partition_point(|&row| row < edge));
        let (count, len) = (end - start, span.position + span.rows.len());
        if count == 0 {
            return None;
        }
        let seen = seen(keys_values, layout, index, past);
        let [keys, values] = [0, 1].map(|half| {
            seen.clone().narrow(0, half, 1).reshape([len, heads.key_value, size]).swap_dims(0, 1)
        });
        let queries = queries.clone().narrow(0, start, count);
        let queries = queries.reshape([count, heads.key_value, group, size]).swap_dims(0, 1);
        let queries = queries.reshape([heads.key_value, count * group, size]);

        let last_seen =
            query_rows[start..end].iter().flat_map(|&row| vec![layout.position(row); group]);
        let mask = last_seen
            .flat_map(|last| (0..len).map(move |at| if at > last { -1e30f32 } else { 0.0 }));
        let mask = TensorData::new(mask.collect(), [1, count * group, len]);
        let mask = Tensor::from_data(mask, &queries.device());

        let scores = queries.matmul(keys.transpose()) / (size as f32).sqrt() + mask;
        let mixed =
            softmax(scores, 2).matmul(values).reshape([heads.key_value, count, group, size]);
        Some(mixed.swap_dims(0, 1).reshape([count, heads.query * size]))
    });
    Tensor::cat(spans.collect(), 0)
}
