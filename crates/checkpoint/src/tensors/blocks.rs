//! Takes GGUF's quantized blocks apart into scales and one code a byte.
//!
//! The layouts are ggml's. The scales come out in the order that each variant of [`Scales`] states.

use furcate_kernels::{Codebook, Quantized, Scales};

use super::grid_blocks::{self, SUB_BLOCK_ORDER};
use super::packing::byte_field;

/// A type of quantized blocks, under ggml's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockType {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq2Xxs,
    Iq2Xs,
    Iq2S,
    Iq3Xxs,
    Iq3S,
    Iq4Nl,
    Iq4Xs,
    Mxfp4,
}

#[derive(Clone, Copy)]
pub(crate) struct BlockSize {
    pub values: usize,
    pub bytes: usize,
}

const F16_BYTES: usize = 2;

impl BlockType {
    pub fn size(self) -> BlockSize {
        let block = |bytes| BlockSize { values: 32, bytes };
        let superblock = |bytes| BlockSize { values: 256, bytes };
        match self {
            Self::Q4_0 => block(18),
            Self::Q4_1 => block(20),
            Self::Q5_0 => block(22),
            Self::Q5_1 => block(24),
            Self::Q8_0 => block(34),
            Self::Iq4Nl => block(18),
            Self::Mxfp4 => block(17),
            Self::Q2K => superblock(84),
            Self::Q3K => superblock(110),
            Self::Q4K => superblock(144),
            Self::Q5K => superblock(176),
            Self::Q6K => superblock(210),
            Self::Iq2Xxs => superblock(66),
            Self::Iq2Xs => superblock(74),
            Self::Iq2S => superblock(82),
            Self::Iq3Xxs => superblock(98),
            Self::Iq3S => superblock(110),
            Self::Iq4Xs => superblock(136),
        }
    }

    /// The kernels' format that holds this type without loss.
    pub fn format(self) -> Quantized {
        match self {
            Self::Q4_0 => Quantized::linear(4, Scales::Centred),
            Self::Q4_1 => Quantized::linear(4, Scales::F16(1)),
            Self::Q5_0 => Quantized::linear(5, Scales::Centred),
            Self::Q5_1 => Quantized::linear(5, Scales::F16(1)),
            Self::Q8_0 => Quantized::linear(8, Scales::Centred),
            Self::Q2K => Quantized::linear(2, Scales::SuperblockNibbles),
            Self::Q3K => Quantized::linear(3, Scales::SuperblockHalves),
            Self::Q4K => Quantized::linear(4, Scales::Superblock),
            Self::Q5K => Quantized::linear(5, Scales::Superblock),
            Self::Q6K => Quantized::linear(6, Scales::SuperblockHalves),
            Self::Iq2Xxs | Self::Iq2Xs | Self::Iq2S => Quantized::of(Codebook::Iq2),
            Self::Iq3Xxs => Quantized::of(Codebook::Iq3Xxs),
            Self::Iq3S => Quantized::of(Codebook::Iq3),
            Self::Iq4Nl => Quantized {
                scales: Scales::Centred,
                ..Quantized::of(Codebook::Iq4)
            },
            Self::Iq4Xs => Quantized::of(Codebook::Iq4),
            Self::Mxfp4 => Quantized::of(Codebook::Fp4),
        }
    }

    /// Replaces `scales` and `codes` by those of a row.
    pub fn unpack_row(self, row: &[u8], scales: &mut Vec<u8>, codes: &mut Vec<u8>) {
        let size = self.size();
        scales.clear();
        codes.resize(row.len() / size.bytes * size.values, 0);
        let blocks = row.chunks_exact(size.bytes);
        for (block, codes) in blocks.zip(codes.chunks_exact_mut(size.values)) {
            match self {
                Self::Q4_0 | Self::Q5_0 | Self::Iq4Nl => {
                    unpack_q4_q5(block, F16_BYTES, scales, codes);
                }
                Self::Q4_1 | Self::Q5_1 => unpack_q4_q5(block, 2 * F16_BYTES, scales, codes),
                Self::Q8_0 => unpack_q8_0(block, scales, codes),
                Self::Q2K => unpack_q2_k(block, scales, codes),
                Self::Q3K => unpack_q3_k(block, scales, codes),
                Self::Q4K | Self::Q5K => unpack_q4_q5_k(block, scales, codes),
                Self::Q6K => unpack_q6_k(block, scales, codes),
                Self::Iq2Xxs => grid_blocks::unpack_iq2_xxs(block, scales, codes),
                Self::Iq2Xs => grid_blocks::unpack_iq2_xs(block, scales, codes),
                Self::Iq2S => grid_blocks::unpack_iq2_s(block, scales, codes),
                Self::Iq3Xxs => grid_blocks::unpack_iq3_xxs(block, scales, codes),
                Self::Iq3S => grid_blocks::unpack_iq3_s(block, scales, codes),
                Self::Iq4Xs => unpack_iq4_xs(block, scales, codes),
                Self::Mxfp4 => unpack_mxfp4(block, scales, codes),
            }
        }
    }
}

/// A block has a scale and perhaps an offset, then in Q5 the fifth bits, and then the low four bits.
fn unpack_q4_q5(block: &[u8], scale_bytes: usize, scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (scale, rest) = block.split_at(scale_bytes);
    let (fifth_bits, low_bits) = rest.split_at(rest.len() - 16);
    scales.extend(scale);
    unpack_bits::<4, 0>(codes, low_bits, 16);
    if let Some(&fifth_bits) = fifth_bits.first_chunk() {
        let fifth_bits = u32::from_le_bytes(fifth_bits);
        for (index, code) in codes.iter_mut().enumerate() {
            *code |= ((fifth_bits >> index & 1) as u8) << 4;
        }
    }
}

fn unpack_q8_0(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (scale, signed_codes) = block.split_at(F16_BYTES);
    scales.extend(scale);
    for (code, signed) in codes.iter_mut().zip(signed_codes) {
        // This adds 128, which makes the code unsigned.
        *code = signed ^ 0x80;
    }
}

fn unpack_q2_k(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (sub_scales, rest) = block.split_at(16);
    let (code_bits, scale_and_min) = rest.split_at(64);
    scales.extend(scale_and_min);
    scales.extend(sub_scales);
    unpack_bits::<2, 0>(codes, code_bits, 32);
}

fn unpack_q3_k(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (high_bits, rest) = block.split_at(32);
    let (low_bits, rest) = rest.split_at(64);
    let (sub_scale_low_bits, rest) = rest.split_at(8);
    let (sub_scale_high_bits, scale) = rest.split_at(4);
    let mut sub_scales = [0; 16];
    unpack_bits::<4, 0>(&mut sub_scales, sub_scale_low_bits, 8);
    unpack_bits::<2, 4>(&mut sub_scales, sub_scale_high_bits, 4);
    grid_blocks::push_scale_without_min(scales, scale);
    scales.extend(sub_scales.map(signed_sub_scale));
    unpack_bits::<2, 0>(codes, low_bits, 32);
    unpack_bits::<1, 2>(codes, high_bits, 32);
}

/// Q4_K is Q5_K without the fifth bits.
fn unpack_q4_q5_k(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (scale_and_min, rest) = block.split_at(2 * F16_BYTES);
    let (packed, rest) = rest.split_at(12);
    let (fifth_bits, low_bits) = rest.split_at(rest.len() - 128);
    scales.extend(scale_and_min);
    // Each of the eight sub-blocks has a scale and a minimum of six bits. Those of the first four
    // are the low bits of the first eight bytes, whose top bits belong to those of the last four.
    let mut sub_scales = [0; 16];
    for index in 0..4 {
        let scale_byte = packed[index];
        let min_byte = packed[index + 4];
        let nibbles = packed[index + 8];
        sub_scales[2 * index] = scale_byte & 0x3f;
        sub_scales[2 * index + 1] = min_byte & 0x3f;
        sub_scales[2 * index + 8] = nibbles & 0x0f | (scale_byte >> 6) << 4;
        sub_scales[2 * index + 9] = nibbles >> 4 | (min_byte >> 6) << 4;
    }
    scales.extend(sub_scales);
    unpack_bits::<4, 0>(codes, low_bits, 32);
    unpack_bits::<1, 4>(codes, fifth_bits, 32);
}

fn unpack_q6_k(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (low_bits, rest) = block.split_at(128);
    let (high_bits, rest) = rest.split_at(64);
    let (sub_scales, scale) = rest.split_at(16);
    grid_blocks::push_scale_without_min(scales, scale);
    scales.extend(sub_scales);
    unpack_bits::<4, 0>(codes, low_bits, 64);
    unpack_bits::<2, 4>(codes, high_bits, 32);
}

fn unpack_iq4_xs(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (scale, rest) = block.split_at(F16_BYTES);
    let (sub_scale_high_bits, rest) = rest.split_at(2);
    let (sub_scale_low_bits, code_bits) = rest.split_at(4);
    grid_blocks::push_scale_without_min(scales, scale);
    scales.extend(SUB_BLOCK_ORDER.map(|sub_block| {
        let low = byte_field(sub_scale_low_bits, 4, sub_block);
        let high = byte_field(sub_scale_high_bits, 2, sub_block);
        signed_sub_scale(low | high << 4)
    }));
    unpack_bits::<4, 0>(codes, code_bits, 16);
}

fn unpack_mxfp4(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    // The scale is half of a power of two, written as bf16, in which the two smallest are subnormal.
    let exponent = u16::from(block[0]);
    let scale_bits = if exponent < 2 {
        0x20 << exponent
    } else {
        (exponent - 1) << 7
    };
    scales.extend(scale_bits.to_le_bytes());
    unpack_bits::<4, 0>(codes, &block[1..], 16);
}

/// A signed scale of six bits is stored raised by 32.
fn signed_sub_scale(stored: u8) -> u8 {
    stored.wrapping_sub(32)
}

/// Puts fields of `WIDTH` bits into the codes, at bit `SHIFT`. A shift of zero overwrites the codes.
///
/// Each `run` of bytes holds that many codes in its lowest fields, then as many in its next fields.
#[inline(always)]
fn unpack_bits<const WIDTH: usize, const SHIFT: u8>(codes: &mut [u8], packed: &[u8], run: usize) {
    let mask = (1 << WIDTH) - 1;
    let runs_of_codes = codes.chunks_exact_mut(run * 8 / WIDTH);
    for (codes, bytes) in runs_of_codes.zip(packed.chunks_exact(run)) {
        for (field, codes) in codes.chunks_exact_mut(run).enumerate() {
            for (code, byte) in codes.iter_mut().zip(bytes) {
                let lower_bits = if SHIFT == 0 { 0 } else { *code };
                *code = lower_bits | (byte >> (field * WIDTH) & mask) << SHIFT;
            }
        }
    }
}
