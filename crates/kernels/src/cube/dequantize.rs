//! Turns weights of any type into f32, one block of 32 inputs at a time.
//!
//! Loading a block is a step of its own, so that a kernel can do other work while the words are on
//! their way from memory.

use cubecl::prelude::*;

use super::math::Vec4;
use super::weight_layout::{PANEL, WeightLayout};
use crate::codebook::FP8_IN_F16;
use crate::quantized::BLOCK;
use crate::{Codebook, Quantized, Scales, WeightType};

/// In every format, the scales of this many blocks take a whole number of words.
const SUPERBLOCK: usize = 8;

const F16_SIGN: u32 = 0x8000;
const F16_MAGNITUDE: u32 = 0x7fff;
/// The bits of the smallest f16 that is not subnormal.
const F16_MIN_NORMAL: u32 = 0x400;
/// The value of a subnormal f16's lowest bit.
const F16_SUBNORMAL_STEP: f32 = 1.0 / 16_777_216.0;
/// How many more bits of mantissa f32 has than f16.
const F16_MANTISSA_SHIFT: u32 = 13;
/// The difference between the exponent biases of f32 and f16, in the place of f32's exponent.
const F16_EXPONENT_OFFSET: u32 = 0x3800_0000;
/// 2^23 and its bits. From there on, the lowest bit of an f32 is worth one.
const TWO_TO_23: f32 = 8_388_608.0;
const TWO_TO_23_BITS: u32 = 0x4b00_0000;

/// The index, in its row, of the first (`which` is 0) or second (1) word that a block's scale and
/// offset come from. It mirrors [`Quantized::places`].
#[cube]
fn scale_word_index(
    block: usize,
    #[comptime] which: usize,
    #[comptime] format: Quantized,
) -> usize {
    if comptime!(format.scales.superblock_words().is_some()) {
        let words = comptime!(format.scale_words(SUPERBLOCK));
        let blocks_per_word = comptime!(SUPERBLOCK / (words - 1));
        block / SUPERBLOCK * words + which * (1 + block % SUPERBLOCK / blocks_per_word)
    } else if comptime!(matches!(format.scales, Scales::F32(_))) {
        block / comptime!(2 * SUPERBLOCK / format.scale_words(SUPERBLOCK)) * 2 + which
    } else {
        block / comptime!(SUPERBLOCK / format.scale_words(SUPERBLOCK))
    }
}

/// Loads one block's scales and codes into `loaded`. The row, whose first vector is at
/// `row_start` and which has `blocks` blocks, must exist.
#[cube]
pub(super) fn load_block(
    weights: &Array<Vec4<u32>>,
    row_start: usize,
    block: usize,
    blocks: usize,
    loaded: &mut Array<Vec4<u32>>,
    #[comptime] layout: WeightLayout,
) {
    // The first plane starts after the vectors of scales.
    let superblock_words = comptime!(layout.scale_words(SUPERBLOCK));
    let mut plane_start = (blocks * superblock_words).div_ceil(comptime!(4 * SUPERBLOCK));
    #[unroll]
    for which in 0..comptime!(layout.scale_vectors()) {
        let word = scale_word_index(block, which, comptime!(layout.quantized().unwrap()));
        loaded[which] = weights.read_unchecked(row_start + word / 4 * PANEL);
    }
    #[unroll]
    for plane in 0..comptime!(layout.bit_planes().count()) {
        let width = comptime!(layout.bit_plane(plane).width);
        #[unroll]
        for vector in 0..comptime!(width.div_ceil(4)) {
            let index = row_start + (plane_start + block * width / 4 + vector) * PANEL;
            loaded[comptime!(layout.first_vector(plane) + vector)] = weights.read_unchecked(index);
        }
        plane_start += (blocks * width).div_ceil(4);
    }
}

/// `vector[index % 4]`. Indexing a vector by a variable would move it from registers to memory.
#[cube]
fn select_word(vector: Vec4<u32>, index: usize) -> u32 {
    let is_even = index.is_multiple_of(2);
    select(
        index % 4 < 2,
        select(is_even, vector[0], vector[1]),
        select(is_even, vector[2], vector[3]),
    )
}

/// Converts the f16 in the low half of `bits`.
#[cube]
fn from_f16(bits: u32) -> f32 {
    // GPUs flush subnormal floats to zero, so a subnormal f16 is scaled as an integer.
    let magnitude_bits = bits & F16_MAGNITUDE;
    let magnitude = select(
        magnitude_bits < F16_MIN_NORMAL,
        from_small_integer(magnitude_bits) * F16_SUBNORMAL_STEP,
        f32::reinterpret((magnitude_bits << F16_MANTISSA_SHIFT) + F16_EXPONENT_OFFSET),
    );
    select((bits & F16_SIGN) == 0, magnitude, -magnitude)
}

/// Converts an integer below 2^23, without the slow instruction that converts any integer.
#[cube]
fn from_small_integer(integer: u32) -> f32 {
    f32::reinterpret(integer | TWO_TO_23_BITS) - TWO_TO_23
}

/// Converts the two's-complement byte at the bottom of `bits`.
#[cube]
fn from_signed_byte(bits: u32) -> f32 {
    ((bits & 255) ^ 128) as f32 - 128.0
}

/// Four entries of a codebook's table in one word. Each is raised by 128, to make it unsigned.
fn table_word(codebook: Codebook, index: usize) -> u32 {
    let table = codebook.table().unwrap_or_default().map(i8::cast_unsigned);
    let (words, _rest) = table.as_chunks();
    u32::from_le_bytes(words[index]) ^ 0x8080_8080
}

/// The number that `code` stands for.
#[cube]
fn code_value(code: u32, #[comptime] codebook: Codebook) -> f32 {
    if comptime!(codebook == Codebook::Linear) {
        from_small_integer(code)
    } else if comptime!(codebook == Codebook::Fp8) {
        // The sign moves to f16's sign, and the other seven bits to just below f16's top one.
        from_f16(((code & 0x80) << 8) | ((code & 0x7f) << 7)) * FP8_IN_F16
    } else {
        // The table's 16 bytes are four constants. Bits 2 and 3 of the code pick one of them.
        let is_even_word = (code & 4) == 0;
        let low_word = select(
            is_even_word,
            comptime!(table_word(codebook, 0)),
            comptime!(table_word(codebook, 1)),
        );
        let high_word = select(
            is_even_word,
            comptime!(table_word(codebook, 2)),
            comptime!(table_word(codebook, 3)),
        );
        let raised = (select(code < 8, low_word, high_word) >> ((code & 3) * 8)) & 255;
        (from_small_integer(raised) - 128.0) * comptime!(codebook.unit())
    }
}

/// The 32 weights of a block that [`load_block`] has loaded.
#[cube]
pub(super) fn dequantize_block(
    loaded: &Array<Vec4<u32>>,
    block: usize,
    #[comptime] layout: WeightLayout,
) -> Array<f32> {
    let mut weights = Array::<f32>::new(BLOCK);
    let bits = comptime!(layout.bits());

    // Put the block's words back into the order in which the host stores them.
    let mut words = Array::<u32>::new(bits);
    #[unroll]
    for plane in 0..comptime!(layout.bit_planes().count()) {
        let width = comptime!(layout.bit_plane(plane).width);
        #[unroll]
        for word in 0..width {
            let vector = loaded[comptime!(layout.first_vector(plane) + word / 4)];
            let target = comptime!(layout.bit_plane(plane).start + word);
            if comptime!(width >= 4) {
                words[target] = vector[comptime!(word % 4)];
            } else {
                // Several blocks share a vector of a narrow plane.
                words[target] = select_word(vector, block * width + word);
            }
        }
    }

    if comptime!(layout.quantized().is_some()) {
        dequantize_codes(loaded, &words, block, &mut weights, layout);
    } else {
        #[unroll]
        for index in 0..BLOCK {
            let word = words[comptime!(index * bits / 32)] >> comptime!((index * bits % 32) as u32);
            if comptime!(layout.weight_type == WeightType::F16) {
                weights[index] = from_f16(word);
            } else {
                // A bf16 is the top half of an f32.
                weights[index] = f32::reinterpret(word << comptime!(32 - bits as u32));
            }
        }
    }
    weights
}

/// In some formats, each half of a block has a scale of its own.
fn scales_per_block(format: Quantized) -> usize {
    match format.scales {
        Scales::SuperblockHalves | Scales::SuperblockNibbles => 2,
        _ => 1,
    }
}

/// Computes `scale * code + offset` for each weight. A step has four codes, one in each byte.
#[cube]
fn dequantize_codes(
    loaded: &Array<Vec4<u32>>,
    words: &Array<u32>,
    block: usize,
    weights: &mut Array<f32>,
    #[comptime] layout: WeightLayout,
) {
    let format = comptime!(layout.quantized().unwrap());
    let first_word = select_word(loaded[0], scale_word_index(block, 0usize, format));
    let second_word = select_word(loaded[1], scale_word_index(block, 1usize, format));
    let halves = comptime!(scales_per_block(format));
    let steps = comptime!(BLOCK / 4 / halves);
    #[unroll]
    for half in 0..halves {
        let (scale, offset) = scale_and_offset(first_word, second_word, block, half, format);
        #[unroll]
        for step in comptime!(half * steps)..comptime!((half + 1) * steps) {
            let mut codes = 0u32;
            #[unroll]
            for plane in 0..comptime!(layout.bit_planes().count()) {
                let word = comptime!(layout.bit_plane(plane).place(step).0);
                let shift = comptime!(layout.bit_plane(plane).place(step).1 as u32);
                let bits = (words[word] >> shift) & comptime!(layout.bit_plane(plane).mask());
                codes |= bits << comptime!(layout.bit_plane(plane).start as u32);
            }
            #[unroll]
            for byte in 0..4usize {
                let code = (codes >> comptime!(8 * byte as u32)) & 255;
                let value = code_value(code, format.codebook);
                weights[comptime!(4 * step + byte)] = fma(scale, value, offset);
            }
        }
    }
}

/// Unpacks the scale and the offset of one half of a block. [`Scales`] describes each format.
#[cube]
fn scale_and_offset(
    first_word: u32,
    second_word: u32,
    block: usize,
    #[comptime] half: usize,
    #[comptime] format: Quantized,
) -> (f32, f32) {
    // Where two blocks share the second word, this has the block's own 16 bits at the bottom.
    let block_bits = second_word >> (block % 2 * 16) as u32;
    let minus_middle = comptime!(-format.middle());
    // This is right for `Scales::F16`, and it is the superblock's pair where there is one.
    let mut scale = from_f16(first_word);
    let mut offset = from_f16(first_word >> 16);
    if comptime!(format.scales == Scales::Centred) {
        scale = from_f16(block_bits);
        offset = scale * minus_middle;
    } else if comptime!(format.scales == Scales::CentredBf16) {
        scale = f32::reinterpret(block_bits << 16);
        offset = scale * minus_middle;
    } else if comptime!(format.scales == Scales::SuperblockBytes) {
        scale *= from_signed_byte(block_bits >> (block / 2 % 2 * 8) as u32);
        offset = scale * minus_middle;
    } else if comptime!(format.scales == Scales::SuperblockNibbles) {
        scale *= ((block_bits >> comptime!(8 * half as u32)) & 15) as f32;
        offset *= -(((block_bits >> comptime!(8 * half as u32 + 4)) & 15) as f32);
    } else if comptime!(format.scales == Scales::Superblock) {
        scale *= (block_bits & 255) as f32;
        offset *= -(((block_bits >> 8) & 255) as f32);
    } else if comptime!(format.scales == Scales::SuperblockHalves) {
        scale *= from_signed_byte(block_bits >> comptime!(8 * half as u32));
        offset = scale * minus_middle;
    } else if comptime!(matches!(format.scales, Scales::F32(_))) {
        scale = f32::reinterpret(first_word);
        offset = f32::reinterpret(second_word);
    } else if comptime!(matches!(format.scales, Scales::Bf16(_))) {
        scale = f32::reinterpret(first_word << 16);
        offset = f32::reinterpret((first_word >> 16) << 16);
    }
    (scale, offset)
}
