//! Runs the operations that work on each row by itself.

use super::inputs::{EPSILON, Inputs, PassResult};
use crate::gelu::Gelu;
use crate::inputs::{Activation, HeadShape, Norm, RopeAngles, RowUpdate};
use crate::kv_format::KvFormat;
use crate::layout::RowSource;
use crate::ops::{Kernels, Rows};

/// A row has this many heads, or residual streams.
const HEADS: usize = 3;
/// The keys of attention without a mask fill one chunk, and start another.
const UNMASKED_KEYS: usize = 260;

pub(super) fn run<K: Kernels>(inputs: &Inputs<K>) -> Vec<PassResult> {
    let kernels = inputs.kernels;
    let head_size = inputs.sizes.head_size;
    let width = HEADS * head_size;
    let x = |seed| inputs.rows(seed, width);
    let weight = inputs.constant(1, head_size);
    let mut outputs = Vec::new();

    outputs.push(("add", kernels.add(x(1), x(2))));
    outputs.push(("dot", kernels.dot(&inputs.rows(1, head_size), &weight)));
    outputs.push(("norm", kernels.rms_norm(x(1), &weight, EPSILON)));
    let (sum, normed) = kernels.add_norm(x(1), x(2), &weight, EPSILON);
    outputs.push(("add and norm", kernels.concat_columns(sum, normed)));

    // Gates this large reach both ends of the sigmoid.
    let gated = |activation, gate_width| {
        kernels.gate(activation, inputs.scaled_rows(1, gate_width, 100.0), x(2))
    };
    outputs.push(("SwiGLU", gated(Activation::Silu, width)));
    let by_column = gated(Activation::Sigmoid, width);
    let by_row = gated(Activation::Sigmoid, 1);
    outputs.push(("sigmoid gates", kernels.concat_columns(by_column, by_row)));

    let norm = Norm {
        weight: &weight,
        epsilon: EPSILON,
    };
    let angles = RopeAngles {
        cos: inputs.rows(2, head_size / 3),
        sin: inputs.rows(3, head_size / 3),
    };
    outputs.push(("RoPE", kernels.rope(x(1), Some(norm), head_size, &angles)));

    let stream_weights = inputs.constant(HEADS, head_size);
    outputs.push((
        "norm of streams",
        kernels.rms_norm(x(1), &stream_weights, EPSILON),
    ));
    let term = inputs.rows(3, head_size);
    let gates = inputs.scaled_rows(2, HEADS, 4.0);
    outputs.push((
        "add to streams",
        kernels.add_to_streams(x(1), &term, &gates),
    ));
    let gates = inputs.scaled_rows(2, width, 9.0);
    outputs.push(("sum of streams", kernels.sum_streams(&x(1), &gates, HEADS)));
    outputs.push(("gate by match", kernels.gate_by_match(&x(1), &x(2), &term)));

    outputs.push(("add to rows", add_to_some_rows(inputs, x(1), &x(2))));
    let layer_norm = kernels.layer_norm(x(1), &inputs.constant(2, width), EPSILON);
    outputs.push(("LayerNorm", layer_norm));
    let gelu = |form| kernels.gelu(form, inputs.scaled_rows(1, width, 6.0));
    outputs.push((
        "GELU",
        kernels.concat_columns(gelu(Gelu::Erf), gelu(Gelu::Tanh)),
    ));
    outputs.push(("attention without a mask", attend_to_all(inputs, x(1))));

    outputs.push(("save and gather", cache_and_gather(inputs, &x(1), &x(2))));
    outputs
        .into_iter()
        .map(|(name, output)| inputs.result(name, output))
        .collect()
}

/// Two updates each have a third of the rows, by their ids. The last third gets none.
fn add_to_some_rows<K: Kernels>(inputs: &Inputs<K>, x: Rows<K>, terms: &Rows<K>) -> Rows<K> {
    let mut parts = Vec::new();
    for remainder in 0..2 {
        let mut rows = inputs.all_rows();
        rows.retain(|&row| inputs.ids[row] % 3 == remainder);
        if !rows.is_empty() {
            parts.push((inputs.kernels.select(terms, &rows), rows));
        }
    }
    let updates = Vec::from_iter(parts.iter().map(|(terms, rows)| RowUpdate { rows, terms }));
    inputs.kernels.add_to_rows(x, &updates)
}

fn attend_to_all<K: Kernels>(inputs: &Inputs<K>, queries: Rows<K>) -> Rows<K> {
    let heads = HeadShape {
        query_heads: HEADS,
        kv_heads: HEADS,
        head_size: inputs.sizes.head_size,
        kv_format: KvFormat::F32,
    };
    let keys = inputs.constant(UNMASKED_KEYS, HEADS * heads.head_size);
    let values = inputs
        .kernels
        .select(&keys, &Vec::from_iter((0..UNMASKED_KEYS).rev()));
    inputs.kernels.attend_to_all(queries, keys, values, heads)
}

/// Takes the rows with even ids from `current`, and the others from a cached copy of `earlier`.
fn cache_and_gather<K: Kernels>(
    inputs: &Inputs<K>,
    earlier: &Rows<K>,
    current: &Rows<K>,
) -> Rows<K> {
    let pool = K::StatePool::default();
    let cached = inputs
        .kernels
        .cache_rows(&pool, earlier, &inputs.all_rows());
    let mut sources = Vec::new();
    for (row, id) in inputs.ids.iter().enumerate() {
        sources.push(if id.is_multiple_of(2) {
            RowSource::Current(row)
        } else {
            RowSource::Cached(&cached[row])
        });
    }
    inputs.kernels.gather(Some(current), &sources)
}
