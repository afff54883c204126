//! Runs all operations through a series of passes, and collects their results.

use super::inputs::{Inputs, PassResult, Sizes};
use super::matmuls::Matmuls;
use super::mixers::Mixers;
use super::pass::Pass;
use super::{elementwise, reads};
use crate::ops::Kernels;

/// What one operation gave over all passes.
pub(crate) struct Output {
    pub name: &'static str,
    pub values: Vec<f32>,
}

impl Output {
    pub fn has_same_bits(&self, other: &Self) -> bool {
        let bits = bytemuck::cast_slice::<f32, u32>;
        bits(&self.values) == bits(&other.values)
    }
}

/// Each operation's output in the rows whose ids are `wanted`.
pub(crate) fn evaluate<K: Kernels>(
    kernels: &K,
    sizes: Sizes,
    passes: &[Pass],
    wanted: fn(usize) -> bool,
) -> Vec<Output> {
    kernels.enter(|| {
        let mut outputs = Vec::new();
        let mut mixers = Mixers::<K>::new();
        let matmuls = (!sizes.only_attention).then(|| Matmuls::new(kernels, sizes));
        for pass in passes {
            let inputs = Inputs {
                kernels,
                sizes,
                ids: &pass.ids,
            };
            let mut attention = mixers.attention(&inputs, pass);
            attention.extend(mixers.sparse_attention(&inputs, pass));
            let results = match &matmuls {
                None => attention,
                Some(matmuls) => {
                    let mut results = matmuls.run(&inputs);
                    results.extend(elementwise::run(&inputs));
                    results.extend(reads::run(&inputs));
                    results.extend(attention);
                    results.extend(mixers.convolutions(&inputs, pass));
                    results.push(mixers.delta_rule(&inputs, pass));
                    results
                }
            };
            append_wanted_rows(&mut outputs, results, &pass.ids, wanted);
        }
        outputs
    })
}

fn append_wanted_rows(
    outputs: &mut Vec<Output>,
    results: Vec<PassResult>,
    ids: &[usize],
    wanted: fn(usize) -> bool,
) {
    for (index, result) in results.into_iter().enumerate() {
        if index == outputs.len() {
            outputs.push(Output {
                name: result.name,
                values: Vec::new(),
            });
        }
        let width = result.values.len() / result.rows.len().max(1);
        for (values, row) in result.values.chunks(width.max(1)).zip(result.rows) {
            if wanted(ids[row]) {
                outputs[index].values.extend(values);
            }
        }
    }
}
