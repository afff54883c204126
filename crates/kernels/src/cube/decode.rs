//! Weights of any form, as f32. Quantized ones are decoded as they are read, and the activations
//! that they multiply are not rounded.

use cubecl::prelude::*;

use super::weights::{CHUNK, PANEL};
use crate::quantized::Plane;
use crate::{Quantized, Scales, WeightType};

#[cube]
fn from_f16(bits: u32) -> f32 {
    // GPUs flush subnormal numbers, so those of f16 are scaled as integers.
    let rest = bits & 0x7fff;
    let size = select(
        rest < 0x400,
        rest as f32 / 16_777_216.0,
        f32::reinterpret((rest << 13) + 0x3800_0000),
    );
    select((bits & 0x8000) == 0, size, -size)
}

/// `count` weights of the row whose first word is at `row`, from input `first` on. They lie in one
/// chunk, and `first` is a multiple of `count`.
#[cube]
pub(super) fn decode(
    words: &Array<u32>,
    row: usize,
    first: usize,
    inputs: usize,
    weights: &mut Array<f32>,
    #[comptime] count: usize,
    #[comptime] weight_type: WeightType,
) {
    if comptime!(matches!(weight_type, WeightType::Quantized(_))) {
        decode_codes(
            words,
            row,
            first,
            inputs / CHUNK,
            weights,
            count,
            comptime!(form_of(weight_type)),
        );
    } else {
        #[unroll]
        for index in 0..count {
            if comptime!(weight_type == WeightType::F32) {
                weights[index] = f32::reinterpret(words[row + (first + index) * PANEL]);
            } else {
                let bits = words[row + (first / 2 + index / 2) * PANEL]
                    >> ((first + index) % 2 * 16) as u32;
                if comptime!(weight_type == WeightType::Bf16) {
                    weights[index] = f32::reinterpret(bits << 16);
                } else {
                    weights[index] = from_f16(bits);
                }
            }
        }
    }
}

fn form_of(weight_type: WeightType) -> Quantized {
    if let WeightType::Quantized(form) = weight_type { form } else { Quantized::centred(8) }
}

#[cube]
fn decode_codes(
    words: &Array<u32>,
    row: usize,
    first: usize,
    blocks: usize,
    weights: &mut Array<f32>,
    #[comptime] count: usize,
    #[comptime] form: Quantized,
) {
    let block = first / CHUNK;
    let within = if comptime!(count == CHUNK) { 0usize.runtime() } else { first % CHUNK };
    // Eight blocks take a whole number of words in every form.
    let scale_words = (blocks * comptime!(form.scale_words(8))).div_ceil(8);
    let codes = row + (scale_words + block * comptime!(form.bits)) * PANEL;
    let mut factors = Array::<f32>::new(2usize);
    #[unroll]
    for index in 0..count {
        if comptime!(index == 0 || (index == CHUNK / 2 && form.scales == Scales::SuperblockHalves))
        {
            scale_and_offset(words, row, block, (within + index) / 16, &mut factors, form);
        }
        let step = within / 4 + index / 4;
        let mut code = 0u32;
        #[unroll]
        for plane in 0..4usize {
            let width = comptime!(Plane::all(form.bits)[plane].width);
            let start = comptime!(Plane::all(form.bits)[plane].start);
            if comptime!(width > 0) {
                let word = words[codes + (start + step * width / 8) * PANEL];
                let shift = (step * width % 8 + (within + index) % 4 * 8) as u32;
                code |=
                    ((word >> shift) & comptime!((1u32 << width) - 1)) << comptime!(start as u32);
            }
        }
        weights[index] = fma(factors[0], code as f32, factors[1]);
    }
}

#[cube]
fn scale_and_offset(
    words: &Array<u32>,
    row: usize,
    block: usize,
    half: usize,
    factors: &mut Array<f32>,
    #[comptime] form: Quantized,
) {
    let shift = (block % 2 * 16) as u32;
    let middle = comptime!(-form.middle());
    if comptime!(form.scales == Scales::Centred) {
        factors[0] = from_f16(words[row + block / 2 * PANEL] >> shift);
        factors[1] = factors[0] * middle;
    } else if comptime!(matches!(form.scales, Scales::Superblock | Scales::SuperblockHalves)) {
        let shared = words[row + block / 8 * 5 * PANEL];
        let own = words[row + (block / 8 * 5 + 1 + block % 8 / 2) * PANEL] >> shift;
        if comptime!(form.scales == Scales::Superblock) {
            factors[0] = from_f16(shared) * (own & 255) as f32;
            factors[1] = -from_f16(shared >> 16) * ((own >> 8) & 255) as f32;
        } else {
            factors[0] =
                from_f16(shared) * ((((own >> (8 * half) as u32) & 255) ^ 128) as f32 - 128.0);
            factors[1] = factors[0] * middle;
        }
    } else if comptime!(matches!(form.scales, Scales::F32(_))) {
        let first = row + block / comptime!(16 / form.scale_words(8)) * 2 * PANEL;
        factors[0] = f32::reinterpret(words[first]);
        factors[1] = f32::reinterpret(words[first + PANEL]);
    } else {
        let word = words[row + block / comptime!(8 / form.scale_words(8)) * PANEL];
        if comptime!(matches!(form.scales, Scales::F16(_))) {
            factors[0] = from_f16(word);
            factors[1] = from_f16(word >> 16);
        } else {
            factors[0] = f32::reinterpret(word << 16);
            factors[1] = f32::reinterpret((word >> 16) << 16);
        }
    }
}
