//! Runs the operations that mix tokens, and so keep a state from pass to pass.

use std::collections::BTreeMap;

use super::inputs::{EPSILON, Inputs, PassResult};
use super::pass::Pass;
use crate::check::seeded::noise;
use crate::inputs::{
    AttentionInput, DeltaGates, DeltaRule, Filter, HeadShape, QkNorms, RopeAngles,
};
use crate::kv_format::KvFormat;
use crate::layout::List;
use crate::ops::{Kernels, Rows};
use crate::sparsity::{IndexInput, Sparse, Sparsity};

const QUERY_HEADS: usize = 6;
const KV_HEADS: usize = 2;
const INDEXER_HEADS: usize = 5;
const DELTA_KEY_HEADS: usize = 2;
const DELTA_KEY_SIZE: usize = 10;
const DELTA_VALUE_HEADS: usize = 6;

/// The states that each check kept in the last pass, by the check's name.
struct KeptStates<T>(BTreeMap<&'static str, List<T>>);

impl<T: Clone + Default> KeptStates<T> {
    fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// The state of each root of `pass`. The other states are dropped, as a scheduler would.
    fn take_past(&mut self, name: &str, pass: &Pass) -> List<T> {
        let kept = self.0.remove(name).unwrap_or_default();
        let state = |&root: &usize| kept.get(root).cloned().unwrap_or_default();
        pass.roots.iter().map(state).collect()
    }

    fn keep(&mut self, name: &'static str, states: List<T>) {
        self.0.insert(name, states);
    }
}

/// One way to run attention.
struct AttentionCase<'a, V> {
    name: &'static str,
    kv_format: KvFormat,
    /// The weight of the norms of queries and keys, if they have norms.
    norm: Option<&'a V>,
    /// How many pairs of a head's columns RoPE rotates, if it is used.
    rope_pairs: Option<usize>,
    sparse: Option<Sparse<'a, V>>,
}

impl<V> AttentionCase<'_, V> {
    fn new(name: &'static str, kv_format: KvFormat, rope_pairs: Option<usize>) -> Self {
        Self {
            name,
            kv_format,
            norm: None,
            rope_pairs,
            sparse: None,
        }
    }
}

/// The token mixers, with what they kept in the last pass.
pub(super) struct Mixers<K: Kernels> {
    pool: K::StatePool,
    kv_caches: KeptStates<K::KvCache>,
    windows: KeptStates<Vec<K::CachedRow>>,
    recurrent_states: KeptStates<K::RecurrentState>,
}

impl<K: Kernels> Mixers<K> {
    pub fn new() -> Self {
        Self {
            pool: K::StatePool::default(),
            kv_caches: KeptStates::new(),
            windows: KeptStates::new(),
            recurrent_states: KeptStates::new(),
        }
    }

    pub fn attention(&mut self, inputs: &Inputs<K>, pass: &Pass) -> Vec<PassResult> {
        let head_size = inputs.sizes.head_size;
        let query_rows = rows_where(pass, |id| id % 3 != 2);
        let norm = inputs.constant(1, head_size);
        let full_rope = Some(head_size / 2);
        let partial_rope = Some(head_size.div_ceil(8));
        let case = AttentionCase::new;
        let cases = if inputs.sizes.only_attention {
            vec![
                case("attention, past a chunk", KvFormat::F32, full_rope),
                case("attention, f16 cache, past a chunk", KvFormat::F16, None),
            ]
        } else {
            vec![
                case("attention", KvFormat::F32, full_rope),
                AttentionCase {
                    norm: Some(&norm),
                    ..case(
                        "attention, norms and partial RoPE",
                        KvFormat::F32,
                        partial_rope,
                    )
                },
                // After RoPE, two devices could round a key to f16 in different directions.
                case("attention, f16 cache and no RoPE", KvFormat::F16, None),
                case("attention, int16 cache", KvFormat::Int16, full_rope),
                case("attention, 8-bit cache", KvFormat::Int8, full_rope),
            ]
        };
        cases
            .into_iter()
            .filter_map(|case| self.attend(inputs, pass, &query_rows, case))
            .collect()
    }

    /// The indexer, and attention over the groups that it chose.
    pub fn sparse_attention(&mut self, inputs: &Inputs<K>, pass: &Pass) -> Vec<PassResult> {
        let kernels = inputs.kernels;
        let head_size = inputs.sizes.head_size;
        let is_long = inputs.sizes.only_attention;
        // Groups of three cross the edges of blocks. In long passes, a query sees more than a chunk.
        let sparsity = Sparsity {
            group: 3,
            budget: if is_long { 90 } else { 4 },
        };
        let query_step = if is_long { 23 } else { 2 };
        let query_rows = rows_where(pass, |id| id.is_multiple_of(query_step));

        // Small whole numbers tie often, and no order of summation changes their scores.
        let whole_numbers =
            |seed, width| inputs.mapped_rows(seed, width, &|_, value| (value * 1.2).trunc());
        let queries = whole_numbers(8, INDEXER_HEADS * head_size);
        let input = IndexInput {
            queries: select_queries(kernels, queries, &query_rows),
            query_rows: &query_rows,
            keys: whole_numbers(9, head_size),
            sparsity,
        };
        let name = if is_long {
            "indexer, past a chunk"
        } else {
            "indexer"
        };
        let past = self.kv_caches.take_past(name, pass);
        let (chosen, caches) = kernels.choose_groups(&self.pool, input, &pass.layout, past);
        self.kv_caches.keep(name, caches);
        let mut results = vec![inputs.result_of_rows(name, &query_rows, chosen.clone())];

        let cases: &[_] = if is_long {
            &[
                ("indexed attention, past a chunk", KvFormat::F32),
                ("indexed attention, f16 cache, past a chunk", KvFormat::F16),
            ]
        } else {
            &[
                ("indexed attention, f16 cache", KvFormat::F16),
                ("indexed attention, int16 cache", KvFormat::Int16),
                ("indexed attention, 8-bit cache", KvFormat::Int8),
            ]
        };
        for &(name, kv_format) in cases {
            let case = AttentionCase {
                sparse: Some(Sparse {
                    sparsity,
                    chosen: chosen.as_ref(),
                }),
                ..AttentionCase::new(name, kv_format, None)
            };
            results.extend(self.attend(inputs, pass, &query_rows, case));
        }
        results
    }

    /// Returns `None` if the case's format of the KV cache is not checked.
    fn attend(
        &mut self,
        inputs: &Inputs<K>,
        pass: &Pass,
        query_rows: &[usize],
        case: AttentionCase<Rows<K>>,
    ) -> Option<PassResult> {
        if !inputs.sizes.kv_formats.contains(&case.kv_format) {
            return None;
        }
        let kernels = inputs.kernels;
        let head_size = inputs.sizes.head_size;
        let queries = inputs.scaled_rows(1, QUERY_HEADS * head_size, 4.0);
        let angles = case.rope_pairs.map(|pairs| RopeAngles {
            cos: inputs.rows(2, pairs),
            sin: inputs.rows(3, pairs),
        });
        let input = AttentionInput {
            queries: select_queries(kernels, queries, query_rows),
            query_rows,
            keys: inputs.rows(2, KV_HEADS * head_size),
            values: inputs.rows(3, KV_HEADS * head_size),
            norms: case.norm.map(|weight| QkNorms {
                query: weight,
                key: weight,
                epsilon: EPSILON,
            }),
            angles: angles.as_ref(),
            heads: HeadShape {
                query_heads: QUERY_HEADS,
                kv_heads: KV_HEADS,
                head_size,
                kv_format: case.kv_format,
            },
            sparse: case.sparse,
        };
        let past = self.kv_caches.take_past(case.name, pass);
        let (output, caches) = kernels.attention(&self.pool, input, &pass.layout, past);
        self.kv_caches.keep(case.name, caches);
        Some(inputs.result_of_rows(case.name, query_rows, output))
    }

    pub fn convolutions(&mut self, inputs: &Inputs<K>, pass: &Pass) -> [PassResult; 2] {
        const TAPS: usize = 4;
        let kernels = inputs.kernels;
        let channels = delta_channels(inputs.sizes.head_size);
        let x = inputs.rows(4, channels);
        let dense = Filter {
            taps: inputs.constant(TAPS, channels),
            dilation: 1,
            silu: true,
        };
        let dilated = Filter {
            taps: dense.taps.clone(),
            dilation: 3,
            silu: false,
        };
        [("convolution", dense), ("dilated convolution", dilated)].map(|(name, filter)| {
            let past = self.windows.take_past(name, pass);
            let output = kernels.convolve(&self.pool, &x, &filter, &pass.layout, &past);
            let history_len = filter.history_len();
            let windows = kernels.last_rows(&self.pool, &x, history_len, &pass.layout, &past);
            self.windows.keep(name, windows);
            inputs.result(name, output)
        })
    }

    pub fn delta_rule(&mut self, inputs: &Inputs<K>, pass: &Pass) -> PassResult {
        const NAME: &str = "delta rule";
        const DECAY_RATES: [f32; DELTA_VALUE_HEADS] = [0.01, 0.05, 0.1, 0.2, 0.3, 2.0];
        let kernels = inputs.kernels;
        let value_size = inputs.sizes.head_size;
        let rates_and_biases = DECAY_RATES.into_iter().chain(noise(9, DELTA_VALUE_HEADS));
        let rule = DeltaRule {
            key_heads: DELTA_KEY_HEADS,
            key_size: DELTA_KEY_SIZE,
            value_heads: DELTA_VALUE_HEADS,
            value_size,
            // Tests vary the size, and so meet both orders of heads.
            tiled: value_size % 3 == 1,
            decay: kernels.upload(rates_and_biases.collect(), [2, DELTA_VALUE_HEADS]),
        };
        let gates = DeltaGates {
            decay: &inputs.scaled_rows(6, DELTA_VALUE_HEADS, 5.0),
            write: &inputs.rows(7, DELTA_VALUE_HEADS),
        };
        let x = inputs.rows(4, delta_channels(value_size));
        let past = self.recurrent_states.take_past(NAME, pass);
        let (output, states) = kernels.delta_rule(&self.pool, x, gates, &rule, &pass.layout, &past);
        self.recurrent_states.keep(NAME, states);
        inputs.result(NAME, output)
    }
}

/// The width of the delta rule's queries, keys and values together.
fn delta_channels(value_size: usize) -> usize {
    2 * DELTA_KEY_HEADS * DELTA_KEY_SIZE + DELTA_VALUE_HEADS * value_size
}

/// The rows of `pass` whose ids are `wanted`.
fn rows_where(pass: &Pass, wanted: impl Fn(usize) -> bool) -> Vec<usize> {
    (0..pass.ids.len())
        .filter(|&row| wanted(pass.ids[row]))
        .collect()
}

fn select_queries<K: Kernels>(kernels: &K, x: Rows<K>, query_rows: &[usize]) -> Option<Rows<K>> {
    (!query_rows.is_empty()).then(|| kernels.select(&x, query_rows))
}
