//! Attention past a chunk, and at the limits of its integers.

use super::*;

/// The queries, keys and values of one sequence.
struct Sequence {
    heads: HeadShape,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl Sequence {
    /// Runs it in passes that end at `cuts`. Every other one reads its own keys from the cache.
    fn attend<K: AttentionSteps>(&self, kernels: &K, cuts: &[usize]) -> Vec<f32> {
        let heads = (self.heads, None);
        let mut past: List<_> = smallvec![K::KeyValues::default()];
        let mut outputs = Vec::new();
        for (index, cut) in cuts.windows(2).enumerate() {
            let count = cut[1] - cut[0];
            let upload = |values: &[f32], heads: usize| {
                let width = heads * self.heads.size;
                kernels.upload(
                    values[cut[0] * width..cut[1] * width].to_vec(),
                    [count, width],
                )
            };
            let layout = forest(&[(count, 0)], &[cut[0]]);
            let rows = Vec::from_iter(0..count);
            let queries = (&upload(&self.queries, self.heads.query), &rows[..]);
            let new = [&upload(&self.keys, 1), &upload(&self.values, 1)];
            let output;
            (output, past) = kernels.enter(|| {
                if index % 2 == 0 {
                    return kernels.attend_and_append(queries, new, heads, &layout, past);
                }
                let output = kernels.attend(queries, new, heads, &layout, &past);
                (output, kernels.append_kv(new, heads, &layout, past))
            });
            outputs.extend(kernels.download(output));
        }
        outputs
    }
}

#[test]
fn attention_past_a_chunk_has_the_same_bits_however_it_is_cut_and_shared() {
    const LEN: usize = 530;
    let cases = [
        (3, 24, KvFormat::F32, 2e-5),
        (2, 40, KvFormat::F16, 2e-5),
        (1, 272, KvFormat::F32, 2e-5),
        (3, 64, KvFormat::Int16, 4e-4),
        (1, 529, KvFormat::Int16, 1e-3),
        (2, 48, KvFormat::Int8, 3e-2),
    ];
    for (query, size, kv, tolerance) in cases {
        let sequence = Sequence {
            heads: HeadShape {
                query,
                key_value: 1,
                size,
                kv,
            },
            queries: Vec::from_iter(noise(1, LEN * query * size).iter().map(|value| value * 6.0)),
            keys: noise(2, LEN * size),
            values: noise(3, LEN * size),
        };
        let whole = sequence.attend(&Cpu::new(1).unwrap(), &[0, LEN]);
        let error = difference(
            &whole,
            &sequence.attend(&Plain::<Flex>::default(), &[0, LEN]),
        );
        assert!(error < tolerance, "{:?}: {error}", sequence.heads);
        let cuts = [0, 7, 250, 255, 256, 257, 260, 500, 511, 515, 516, LEN];
        for (threads, set) in [2, 3, 64]
            .into_iter()
            .zip(instruction_sets().into_iter().rev().cycle())
        {
            let found = sequence.attend(&cpu(threads, set, Precision::F32), &cuts);
            assert!(
                bits(&found) == bits(&whole),
                "{:?} on {threads} threads",
                sequence.heads
            );
        }
    }
}

/// Keys that equal the query give the largest scores. Equal weights of equal values give the
/// largest sums.
#[test]
fn no_sum_of_attention_overflows_at_the_extremes() {
    const LEN: usize = 260;
    const SIZE: usize = 64;
    for kv in [KvFormat::Int16, KvFormat::Int8] {
        for size in [0.0, 1e-12, 1.0, -3e4] {
            // Every third key points away, and has another value.
            let sign = |at: usize| if at / SIZE % 3 == 2 { -1.0 } else { 1.0 };
            let sequence = Sequence {
                heads: HeadShape {
                    query: 1,
                    key_value: 1,
                    size: SIZE,
                    kv,
                },
                queries: vec![size; LEN * SIZE],
                keys: Vec::from_iter((0..LEN * SIZE).map(|at| size * sign(at))),
                values: Vec::from_iter((0..LEN * SIZE).map(|at| 5.0 + sign(at))),
            };
            let found = sequence.attend(&Cpu::new(1).unwrap(), &[0, LEN]);
            let expected = sequence.attend(&Plain::<Flex>::default(), &[0, LEN]);
            assert!(difference(&found, &expected) < 2e-3, "{kv:?}, {size}");
        }
    }
}

#[test]
fn a_key_or_a_value_that_is_not_finite_reaches_only_those_that_see_it() {
    const LEN: usize = 300;
    const SIZE: usize = 32;
    const BROKEN: usize = 261;
    for kv in [KvFormat::Int16, KvFormat::Int8] {
        for (is_key, bad) in [(true, f32::NAN), (true, f32::INFINITY), (false, f32::NAN)] {
            let mut sequence = Sequence {
                heads: HeadShape {
                    query: 1,
                    key_value: 1,
                    size: SIZE,
                    kv,
                },
                queries: noise(1, LEN * SIZE),
                keys: noise(2, LEN * SIZE),
                values: noise(3, LEN * SIZE),
            };
            let numbers = if is_key {
                &mut sequence.keys
            } else {
                &mut sequence.values
            };
            numbers[BROKEN * SIZE + 3] = bad;
            let found = sequence.attend(&Cpu::new(1).unwrap(), &[0, LEN]);
            let (before, after) = found.split_at(BROKEN * SIZE);
            assert!(before.iter().all(|value| value.is_finite()), "{kv:?}");
            assert!(
                after.iter().all(|value| !value.is_finite()),
                "{kv:?}, {is_key}, {bad}"
            );
        }
    }
}
