//! Checks that a device computes the right results.
//!
//! [`can_multiply`] is the quick check before a device is chosen. With the feature `burn`,
//! `operations` runs every operation against the plain reference.

mod seeded;
#[cfg(any(test, feature = "burn"))]
mod suite;
mod tolerance;

#[cfg(all(test, feature = "cubecl"))]
pub(crate) use self::seeded::noise;
pub use self::seeded::seeded_codes;
#[cfg(all(test, feature = "cubecl"))]
pub(crate) use self::suite::FLOAT_KV_FORMATS;
#[cfg(all(test, feature = "cuda"))]
pub(crate) use self::suite::attention_with_heads_of;
#[cfg(test)]
pub(crate) use self::suite::{
    CPU_ONLY_FORMATS, Pass, QUANTIZED_FORMATS, Sizes, evaluate, operations_with,
};
#[cfg(any(test, feature = "burn"))]
pub use self::suite::{Verdict, WeightFormats, operations};
pub use self::tolerance::difference;
use crate::ops::Kernels;
use crate::source::Matrix;
use crate::weight_type::WeightType;

/// Whether one small matmul comes out right: the least that a device must do to be chosen.
pub fn can_multiply<K: Kernels>(kernels: &K) -> bool {
    const SIDE: usize = 64;
    // These are small whole numbers, which no precision rounds.
    let values: Vec<f32> = (0..SIDE * SIDE)
        .map(|index| (index * index % 7) as f32 - 3.0)
        .collect();
    let matrix = Matrix::new(&values, [SIDE, SIDE], WeightType::Bf16);
    let x = &values[..SIDE];
    let dot_with_x = |row: &[f32]| row.iter().zip(x).map(|(a, b)| a * b).sum();
    let expected: Vec<f32> = values.chunks(SIDE).map(dot_with_x).collect();

    kernels.enter(|| {
        let Ok(weights) = kernels.pack(&matrix, None) else {
            return false;
        };
        let x = kernels.upload(x.to_vec(), [1, SIDE]);
        let output = kernels.linear(&[(&x, &weights)]).remove(0);
        kernels.download(output) == expected
    })
}
