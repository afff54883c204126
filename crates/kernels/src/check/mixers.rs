//! The operations that mix tokens, and so keep something from pass to pass.

use super::operations::{Inputs, Outcome, Pass, noise};
use crate::{
    AttentionInput, DeltaRule, Filter, HeadShape, IndexInput, Kernels, KvFormat, List, Sparse,
    Sparsity,
};

/// What the last pass kept.
pub(super) struct Mixers<K: Kernels> {
    pool: K::Pool,
    seen: [List<K::KeyValues>; 5],
    /// The indexer's keys. Its attention's keys and values follow, in each format.
    index: List<K::KeyValues>,
    indexed: [List<K::KeyValues>; 3],
    windows: [List<Vec<K::Saved>>; 2],
    states: List<K::Recurrent>,
}

impl<K: Kernels> Default for Mixers<K> {
    fn default() -> Self {
        let (pool, seen, index, indexed, windows, states) = Default::default();
        Self {
            pool,
            seen,
            index,
            indexed,
            windows,
            states,
        }
    }
}

fn past<T: Clone + Default>(kept: &mut List<T>, roots: &[usize]) -> List<T> {
    let kept = std::mem::take(kept);
    roots
        .iter()
        .map(|&root| kept.get(root).cloned().unwrap_or_default())
        .collect()
}

impl<K: Kernels> Mixers<K> {
    pub fn attend(&mut self, inputs: &Inputs<K>, pass: &Pass) -> Vec<Outcome> {
        let (kernels, size, Pass { layout, ids, roots }) =
            (inputs.kernels, inputs.sizes.head, pass);
        let asked: Vec<usize> = (0..ids.len()).filter(|&row| ids[row] % 3 != 2).collect();
        let (weight, turns) = (inputs.constant([1, size]), |pairs| {
            Some([2, 3].map(|seed| inputs.rows(seed, pairs)))
        });
        let cases = [
            ("attention", None, turns(size / 2), KvFormat::F32),
            (
                "attention, norms and partial RoPE",
                Some([&weight; 2]),
                turns(size.div_ceil(8)),
                KvFormat::F32,
            ),
            // Keys that are turned could round to f16 either way.
            (
                "attention, f16 cache and no RoPE",
                None,
                None,
                KvFormat::F16,
            ),
            (
                "attention, int16 cache",
                None,
                turns(size / 2),
                KvFormat::Int16,
            ),
            (
                "attention, 8-bit cache",
                None,
                turns(size / 2),
                KvFormat::Int8,
            ),
        ];
        let cases = cases.into_iter().zip(&mut self.seen);
        let cases = cases.take(if inputs.sizes.only_attention {
            1
        } else {
            usize::MAX
        });
        let cases = cases.filter(|((.., kv), _)| inputs.runs(*kv));
        let outcomes = cases.map(|((name, norms, angles, kv), seen)| {
            let queries = inputs.scaled(1, 6 * size, 4.0);
            let input = AttentionInput {
                queries: (!asked.is_empty()).then(|| kernels.select(&queries, &asked)),
                rows: &asked,
                keys: inputs.rows(2, 2 * size),
                values: inputs.rows(3, 2 * size),
                norms,
                epsilon: 1e-6,
                angles: angles.as_ref(),
                heads: HeadShape {
                    query: 6,
                    key_value: 2,
                    size,
                    kv,
                },
                sparse: None,
            };
            let output;
            (output, *seen) = kernels.attention(&self.pool, input, layout, past(seen, roots));
            let name = if inputs.sizes.only_attention {
                "attention, past a chunk"
            } else {
                name
            };
            (
                name,
                asked.clone(),
                output.map(|x| kernels.download(x)).unwrap_or_default(),
            )
        });
        outcomes.collect()
    }

    pub fn index(
        &mut self,
        inputs: &Inputs<K>,
        Pass { layout, ids, roots }: &Pass,
    ) -> Vec<Outcome> {
        let (kernels, size, is_long) = (
            inputs.kernels,
            inputs.sizes.head,
            inputs.sizes.only_attention,
        );
        // Groups that cross the edges of blocks. Long passes see more than a chunk of them.
        let sparsity = Sparsity {
            group: 3,
            budget: if is_long { 90 } else { 4 },
        };
        let step = if is_long { 23 } else { 2 };
        let asked = Vec::from_iter((0..ids.len()).filter(|&row| ids[row].is_multiple_of(step)));
        let of_asked = |x| (!asked.is_empty()).then(|| kernels.select(&x, &asked));
        // Small whole numbers tie often, and no order of summation changes their scores.
        let whole = |seed, width| inputs.changed(seed, width, |value| (value * 1.2).trunc());
        let input = IndexInput {
            queries: of_asked(whole(8, 5 * size)),
            rows: &asked,
            keys: whole(9, size),
            sparsity,
        };
        let chosen;
        (chosen, self.index) =
            kernels.choose_groups(&self.pool, input, layout, past(&mut self.index, roots));
        let outcome = |name, result: Option<_>| {
            (
                name,
                asked.clone(),
                result.map(|x| kernels.download(x)).unwrap_or_default(),
            )
        };
        let name = if is_long {
            "indexer, past a chunk"
        } else {
            "indexer"
        };
        let mut outcomes = vec![outcome(name, chosen.clone())];

        let cases: &[_] = match is_long {
            true => &[("indexed attention, past a chunk", KvFormat::F32)],
            false => &[
                ("indexed attention, f16 cache", KvFormat::F16),
                ("indexed attention, int16 cache", KvFormat::Int16),
                ("indexed attention, 8-bit cache", KvFormat::Int8),
            ],
        };
        for (&(name, kv), seen) in cases.iter().zip(&mut self.indexed) {
            if !inputs.runs(kv) {
                continue;
            }
            let input = AttentionInput {
                queries: of_asked(inputs.scaled(1, 6 * size, 4.0)),
                rows: &asked,
                keys: inputs.rows(2, 2 * size),
                values: inputs.rows(3, 2 * size),
                norms: None,
                epsilon: 1e-6,
                angles: None,
                heads: HeadShape {
                    query: 6,
                    key_value: 2,
                    size,
                    kv,
                },
                sparse: Some(Sparse {
                    sparsity,
                    chosen: chosen.as_ref(),
                }),
            };
            let output;
            (output, *seen) = kernels.attention(&self.pool, input, layout, past(seen, roots));
            outcomes.push(outcome(name, output));
        }
        outcomes
    }

    pub fn recur(&mut self, inputs: &Inputs<K>, Pass { layout, roots, .. }: &Pass) -> Vec<Outcome> {
        let (kernels, pool, size) = (inputs.kernels, &self.pool, inputs.sizes.head);
        let x = inputs.rows(4, 40 + 6 * size);
        let [convolved, dilated] = [0, 1].map(|which| {
            let taps = inputs.constant([4, 40 + 6 * size]);
            let filter = Filter {
                taps,
                dilation: 1 + 2 * which,
                silu: which == 0,
            };
            let windows = past(&mut self.windows[which], roots);
            let convolved = kernels.convolve(pool, &x, &filter, layout, &windows);
            self.windows[which] = kernels.last_rows(pool, &x, filter.reach(), layout, &windows);
            convolved
        });

        let decay = [0.01, 0.05, 0.1, 0.2, 0.3, 2.0]
            .into_iter()
            .chain(noise(9, 6));
        let decay = kernels.upload(decay.collect(), [2, 6]);
        let rule = DeltaRule {
            key_heads: 2,
            key_size: 10,
            value_heads: 6,
            value_size: size,
            tiled: size % 3 == 1,
            decay,
        };
        let (gates, states) = (
            [&inputs.scaled(6, 6, 5.0), &inputs.rows(7, 6)],
            past(&mut self.states, roots),
        );
        let recalled;
        (recalled, self.states) = kernels.delta_rule(pool, x, gates, &rule, layout, &states);

        let results = [
            ("convolution", convolved),
            ("dilated convolution", dilated),
            ("delta rule", recalled),
        ];
        results
            .map(|(name, result)| inputs.outcome(name, result))
            .into()
    }
}
