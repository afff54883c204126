//! Attention past a chunk, and at the limits of its integers.

use smallvec::smallvec;

use super::support::{bits, cpu, instruction_sets, noise};
use crate::check::difference;
use crate::host::{AttentionSteps, KvInput, QueryInput};
use crate::{Cpu, Flex, HeadShape, KvFormat, List, Parent, Plain, Precision, RowLayout, Span};

/// The queries, keys and values of one sequence, which has one KV head.
struct Sequence {
    heads: HeadShape,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

fn with_one_kv_head(query_heads: usize, head_size: usize, kv_format: KvFormat) -> HeadShape {
    HeadShape {
        query_heads,
        kv_heads: 1,
        head_size,
        kv_format,
    }
}

impl Sequence {
    fn random(heads: HeadShape, len: usize) -> Self {
        Self {
            heads,
            queries: noise(1, len * heads.query_heads * heads.head_size),
            keys: noise(2, len * heads.head_size),
            values: noise(3, len * heads.head_size),
        }
    }

    fn attend_whole<K: AttentionSteps>(&self, kernels: &K) -> Vec<f32> {
        self.attend(kernels, &[0, self.keys.len() / self.heads.head_size])
    }

    /// Runs a pass from each cut to the next. Every other one reads its own keys from the cache.
    fn attend<K: AttentionSteps>(&self, kernels: &K, cuts: &[usize]) -> Vec<f32> {
        let mut past: List<_> = smallvec![K::KvCache::default()];
        let mut outputs = Vec::new();
        for (index, (&start, &end)) in cuts.iter().zip(&cuts[1..]).enumerate() {
            let rows = end - start;
            let upload = |values: &[f32], heads: usize| {
                let width = heads * self.heads.head_size;
                kernels.upload(values[start * width..end * width].to_vec(), [rows, width])
            };
            let layout = RowLayout::new(vec![Span {
                parent: Parent::Root(0),
                rows: 0..rows,
                position: start,
                keep: true,
            }]);
            let queries = QueryInput {
                queries: &upload(&self.queries, self.heads.query_heads),
                rows: &Vec::from_iter(0..rows),
            };
            let kv = KvInput {
                keys: &upload(&self.keys, 1),
                values: &upload(&self.values, 1),
                heads: self.heads,
                sparse: None,
            };
            let (output, caches) = kernels.enter(|| {
                if index % 2 == 0 {
                    kernels.attend_and_append(&queries, &kv, &layout, past)
                } else {
                    let output = kernels.attend(&queries, &kv, &layout, &past);
                    (output, kernels.append_kv(&kv, &layout, past))
                }
            });
            past = caches;
            outputs.extend(kernels.download(output));
        }
        outputs
    }
}

#[test]
fn attention_past_a_chunk_has_the_same_bits_however_it_is_cut_and_shared() {
    const LEN: usize = 530;
    const CUTS: &[usize] = &[0, 7, 250, 255, 256, 257, 260, 500, 511, 515, 516, LEN];
    let shapes_and_tolerances = [
        (with_one_kv_head(3, 24, KvFormat::F32), 2e-5),
        (with_one_kv_head(2, 40, KvFormat::F16), 2e-5),
        (with_one_kv_head(1, 272, KvFormat::F32), 2e-5),
        (with_one_kv_head(3, 64, KvFormat::Int16), 4e-4),
        (with_one_kv_head(1, 529, KvFormat::Int16), 1e-3),
        (with_one_kv_head(2, 48, KvFormat::Int8), 3e-2),
    ];
    for (heads, tolerance) in shapes_and_tolerances {
        let mut sequence = Sequence::random(heads, LEN);
        // Larger queries make the weights uneven.
        for value in &mut sequence.queries {
            *value *= 6.0;
        }
        let whole = sequence.attend_whole(&Cpu::new(1).unwrap());
        let error = difference(&whole, &sequence.attend_whole(&Plain::<Flex>::default()));
        assert!(error < tolerance, "{heads:?}: {error}");

        let fastest_first = instruction_sets().into_iter().rev().cycle();
        for (threads, set) in [2, 3, 64].into_iter().zip(fastest_first) {
            let in_passes = sequence.attend(&cpu(threads, set, Precision::F32), CUTS);
            assert!(
                bits(&in_passes) == bits(&whole),
                "{heads:?} on {threads} threads"
            );
        }
    }
}

/// Keys that equal the query give the largest scores. Equal weights of equal values give the
/// largest sums.
#[test]
fn no_sum_of_attention_overflows_at_the_extremes() {
    const LEN: usize = 260;
    const HEAD_SIZE: usize = 64;
    // Every third key points away from the query, and has another value.
    let sign = |index: usize| {
        if index / HEAD_SIZE % 3 == 2 {
            -1.0
        } else {
            1.0
        }
    };
    let signs = (0..LEN * HEAD_SIZE).map(sign);
    for kv_format in [KvFormat::Int16, KvFormat::Int8] {
        for number in [0.0, 1e-12, 1.0, -3e4] {
            let sequence = Sequence {
                heads: with_one_kv_head(1, HEAD_SIZE, kv_format),
                queries: vec![number; LEN * HEAD_SIZE],
                keys: signs.clone().map(|sign| number * sign).collect(),
                values: signs.clone().map(|sign| 5.0 + sign).collect(),
            };
            let found = sequence.attend_whole(&Cpu::new(1).unwrap());
            let expected = sequence.attend_whole(&Plain::<Flex>::default());
            assert!(
                difference(&found, &expected) < 2e-3,
                "{kv_format:?}, {number}"
            );
        }
    }
}

#[test]
fn a_key_or_a_value_that_is_not_finite_reaches_only_those_that_see_it() {
    const LEN: usize = 300;
    const HEAD_SIZE: usize = 32;
    const BROKEN_POSITION: usize = 261;
    #[derive(Debug)]
    enum Broken {
        Key(f32),
        Value(f32),
    }
    for kv_format in [KvFormat::Int16, KvFormat::Int8] {
        for broken in [
            Broken::Key(f32::NAN),
            Broken::Key(f32::INFINITY),
            Broken::Value(f32::NAN),
        ] {
            let mut sequence = Sequence::random(with_one_kv_head(1, HEAD_SIZE, kv_format), LEN);
            let index = BROKEN_POSITION * HEAD_SIZE + 3;
            match broken {
                Broken::Key(number) => sequence.keys[index] = number,
                Broken::Value(number) => sequence.values[index] = number,
            }
            let outputs = sequence.attend_whole(&Cpu::new(1).unwrap());
            let (before, after) = outputs.split_at(BROKEN_POSITION * HEAD_SIZE);
            let case = format!("{kv_format:?}, {broken:?}");
            assert!(before.iter().all(|value| value.is_finite()), "{case}");
            assert!(after.iter().all(|value| !value.is_finite()), "{case}");
        }
    }
}
