//! Numbers and quantized matrices that follow from a seed.

use furcate_forest::random::mix;

use crate::quantized::{BLOCK, Quantized, Scales};
use crate::source::Matrix;
use crate::weight_type::WeightType;

/// `len` numbers that are uniform between -1 and 1.
pub(crate) fn noise(seed: usize, len: usize) -> impl Iterator<Item = f32> {
    let stream = mix(0, seed as u64);
    (0..len).map(move |index| {
        let top_24_bits = mix(stream, index as u64) >> 40;
        top_24_bits as f32 / (1 << 23) as f32 - 1.0
    })
}

/// A quantized matrix of seeded codes and scales, with weights of about 0.1.
pub fn seeded_codes(format: Quantized, shape: [usize; 2]) -> Matrix {
    let [rows, columns] = shape;
    let weight_type = WeightType::Quantized(format);
    let row_bytes = weight_type.row_bytes(columns);
    let scales_len = size_of::<u32>() * format.scale_words(columns / BLOCK);
    let unused_bits = 8 - format.bits;

    let mut bytes = vec![0; rows * row_bytes];
    for (seed, row) in bytes.chunks_mut(row_bytes).enumerate() {
        let random_bytes: Vec<u8> = noise(seed, columns)
            .map(|value| (value * 128.0 + 128.0) as u8)
            .collect();
        let scales = seeded_scales(format, seed, scales_len, &random_bytes);
        let codes: Vec<u8> = random_bytes
            .iter()
            .map(|byte| byte >> unused_bits)
            .collect();
        format.write_row(row, &scales[..scales_len], &codes);
    }
    Matrix {
        shape,
        weight_type,
        bytes,
    }
}

/// At least `len` bytes of scales.
fn seeded_scales(format: Quantized, seed: usize, len: usize, random_bytes: &[u8]) -> Vec<u8> {
    const MAX_WEIGHT: f32 = 0.2;
    /// A superblock's floats are also multiplied by integers of up to 255.
    const MAX_SUPERBLOCK_WEIGHT: f32 = 1e-3;

    let max_code_value = max_code_value(format);
    let floats = |max_weight: f32, weight_type| {
        let scales: Vec<f32> = noise(seed, len)
            .map(|value| value * max_weight / max_code_value)
            .collect();
        Matrix::new(&scales, [1, len], weight_type).bytes
    };
    if let Some(superblock_words) = format.scales.superblock_words() {
        // The first word of each superblock has floats, and the others have integers.
        let mut scales = floats(MAX_SUPERBLOCK_WEIGHT, WeightType::F16);
        for (index, (byte, &random)) in scales.iter_mut().zip(random_bytes).enumerate() {
            if !(index / size_of::<u32>()).is_multiple_of(superblock_words) {
                *byte = random;
            }
        }
        return scales;
    }
    match format.scales {
        Scales::CentredBf16 | Scales::Bf16(_) => floats(MAX_WEIGHT, WeightType::Bf16),
        Scales::Wide | Scales::F32(_) => floats(MAX_WEIGHT, WeightType::F32),
        _ => floats(MAX_WEIGHT, WeightType::F16),
    }
}

/// About the largest magnitude that a code stands for, once it is centred.
fn max_code_value(format: Quantized) -> f32 {
    let max_code = u8::MAX >> (8 - format.bits);
    let magnitudes = (0..=max_code).map(|code| format.codebook.value(code).abs());
    let largest = magnitudes.fold(format.middle(), f32::max);
    if format.middle() > 0.0 {
        largest / 2.0
    } else {
        largest
    }
}
