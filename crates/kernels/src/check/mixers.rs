//! The operations that mix tokens, and so keep something from pass to pass.

use super::operations::{Inputs, Outcome, Pass, noise};
use crate::{AttentionInput, DeltaRule, HeadShape, Kernels};

/// What the last pass kept.
pub(super) struct Mixers<K: Kernels> {
    pool: K::Pool,
    seen: [Vec<K::KeyValues>; 3],
    windows: Vec<Vec<K::Saved>>,
    states: Vec<K::Recurrent>,
}

impl<K: Kernels> Default for Mixers<K> {
    fn default() -> Self {
        let (pool, seen, windows, states) = Default::default();
        Self { pool, seen, windows, states }
    }
}

fn past<T: Clone + Default>(kept: &mut Vec<T>, roots: &[usize]) -> Vec<T> {
    let kept = std::mem::take(kept);
    roots.iter().map(|&root| kept.get(root).cloned().unwrap_or_default()).collect()
}

impl<K: Kernels> Mixers<K> {
    pub fn attend(&mut self, inputs: &Inputs<K>, pass: &Pass) -> Vec<Outcome> {
        let (kernels, size, Pass { layout, ids, roots }) =
            (inputs.kernels, inputs.sizes.head, pass);
        let asked: Vec<usize> = (0..ids.len()).filter(|&row| ids[row] % 3 != 2).collect();
        let (weight, turns) =
            (inputs.constant([1, size]), |pairs| Some([2, 3].map(|seed| inputs.rows(seed, pairs))));
        let cases = [
            ("attention", None, turns(size / 2), false),
            (
                "attention, norms and partial RoPE",
                Some([&weight; 2]),
                turns(size.div_ceil(8)),
                false,
            ),
            // Keys that are turned could round to f16 either way.
            ("attention, f16 cache and no RoPE", None, None, kernels.has_half()),
        ];
        let cases = cases.into_iter().zip(&mut self.seen);
        let cases = cases.take(if inputs.sizes.only_attention { 1 } else { usize::MAX });
        let outcomes = cases.map(|((name, norms, angles, half), seen)| {
            let queries = inputs.scaled(1, 6 * size, 4.0);
            let input = AttentionInput {
                queries: (!asked.is_empty()).then(|| kernels.select(&queries, &asked)),
                rows: &asked,
                keys: inputs.rows(2, 2 * size),
                values: inputs.rows(3, 2 * size),
                norms,
                epsilon: 1e-6,
                angles: angles.as_ref(),
                heads: HeadShape { query: 6, key_value: 2, size, half },
            };
            let output;
            (output, *seen) = kernels.attention(&self.pool, input, layout, past(seen, roots));
            let name = if inputs.sizes.only_attention { "attention, past a chunk" } else { name };
            (name, asked.clone(), output.map(|x| kernels.download(x)).unwrap_or_default())
        });
        outcomes.collect()
    }

    pub fn recur(&mut self, inputs: &Inputs<K>, Pass { layout, roots, .. }: &Pass) -> Vec<Outcome> {
        let (kernels, pool, size) = (inputs.kernels, &self.pool, inputs.sizes.head);
        let (x, windows) = (inputs.rows(4, 40 + 6 * size), past(&mut self.windows, roots));
        let convolved =
            kernels.convolve(pool, &x, &inputs.constant([4, 40 + 6 * size]), layout, &windows);
        self.windows = kernels.last_rows(pool, &x, 3, layout, &windows);

        let decay = [0.01, 0.05, 0.1, 0.2, 0.3, 2.0].into_iter().chain(noise(9, 6));
        let decay = kernels.upload(decay.collect(), [2, 6]);
        let rule = DeltaRule {
            key_heads: 2,
            key_size: 10,
            value_heads: 6,
            value_size: size,
            tiled: size % 3 == 1,
            decay,
        };
        let (gates, states) =
            ([&inputs.scaled(6, 6, 5.0), &inputs.rows(7, 6)], past(&mut self.states, roots));
        let recalled;
        (recalled, self.states) = kernels.delta_rule(pool, x, gates, &rule, layout, &states);

        vec![inputs.outcome("convolution", convolved), inputs.outcome("delta rule", recalled)]
    }
}
