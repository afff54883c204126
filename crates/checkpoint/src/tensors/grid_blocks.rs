//! Takes apart the superblocks of GGUF's IQ2 and IQ3 types, which index a grid of points.
//!
//! A superblock has 256 weights, in 8 sub-blocks of 4 octets. An octet of weights has a byte of
//! signs, and takes its magnitudes from one IQ2 point or from two IQ3 points. A code is the
//! magnitude followed by the sign bit.

use std::array;

use super::grids::{IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS};
use super::packing::byte_field;

/// The sub-blocks in the order in which `Scales::SuperblockBytes` has their scales.
pub(super) const SUB_BLOCK_ORDER: [usize; 8] = [0, 2, 1, 3, 4, 6, 5, 7];
const OCTETS_PER_SUB_BLOCK: usize = 4;
/// IQ2's format in the kernels has a scale for each half of a sub-block.
const HALF_SUB_BLOCKS: usize = 16;
const IQ2_MAGNITUDE_BITS: usize = 2;
const IQ3_MAGNITUDE_BITS: usize = 4;

/// The kernels' superblocks have room for an f16 minimum after the scale. It is zero in most types.
pub(super) fn push_scale_without_min(scales: &mut Vec<u8>, scale: &[u8]) {
    scales.extend(scale);
    scales.extend([0, 0]);
}

/// Moves the f16 that a superblock starts with to `scales`, and returns the rest.
fn take_scale<'a>(block: &'a [u8], scales: &mut Vec<u8>) -> &'a [u8] {
    let (scale, rest) = block.split_at(2);
    push_scale_without_min(scales, scale);
    rest
}

/// Each sub-block has four indices, and then a word of signs whose top four bits are its scale.
pub(super) fn unpack_iq2_xxs(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let sub_blocks = take_scale(block, scales);
    let signs_and_scale = |sub_block: usize| word(sub_blocks, 2 * sub_block + 1);
    for (octet, codes) in octets(codes) {
        let sub_block = octet / OCTETS_PER_SUB_BLOCK;
        let index = sub_blocks[8 * sub_block + octet % OCTETS_PER_SUB_BLOCK];
        let signs = signs_in_word(signs_and_scale(sub_block), octet);
        let point = IQ2_XXS[usize::from(index)];
        write_octet(codes, point.into(), IQ2_MAGNITUDE_BITS, signs);
    }
    push_half_scales(scales, |half| top_nibble(signs_and_scale(half / 2)));
}

/// Each octet has nine bits of index and seven of signs.
pub(super) fn unpack_iq2_xs(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (entries, sub_scales) = take_scale(block, scales).split_at(64);
    for (octet, codes) in octets(codes) {
        let entry = u16::from_le_bytes(entries.as_chunks().0[octet]);
        let point = IQ2_XS[usize::from(entry & 0x1ff)];
        let signs = with_eighth_sign(u32::from(entry >> 9));
        write_octet(codes, point.into(), IQ2_MAGNITUDE_BITS, signs);
    }
    push_half_scales(scales, |half| byte_field(sub_scales, 4, half));
}

pub(super) fn unpack_iq2_s(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (index_low_bits, rest) = take_scale(block, scales).split_at(32);
    let (signs, rest) = rest.split_at(32);
    let (index_high_bits, sub_scales) = rest.split_at(8);
    for (octet, codes) in octets(codes) {
        let high = usize::from(byte_field(index_high_bits, 2, octet));
        let point = IQ2_S[usize::from(index_low_bits[octet]) | high << 8];
        write_octet(codes, point.into(), IQ2_MAGNITUDE_BITS, signs[octet]);
    }
    push_half_scales(scales, |half| byte_field(sub_scales, 4, half));
}

/// After the indices, each sub-block has a word of signs whose top four bits are its scale.
pub(super) fn unpack_iq3_xxs(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (indices, signs_and_scales) = take_scale(block, scales).split_at(64);
    let point = |number: usize| IQ3_XXS[usize::from(indices[number])];
    for (octet, codes) in octets(codes) {
        let signs = signs_in_word(word(signs_and_scales, octet / OCTETS_PER_SUB_BLOCK), octet);
        write_octet(codes, two_points(point, octet), IQ3_MAGNITUDE_BITS, signs);
    }
    let sub_scale = |sub_block| odd_scale(top_nibble(word(signs_and_scales, sub_block)));
    scales.extend(SUB_BLOCK_ORDER.map(sub_scale));
}

pub(super) fn unpack_iq3_s(block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
    let (index_low_bits, rest) = take_scale(block, scales).split_at(64);
    let (index_high_bits, rest) = rest.split_at(8);
    let (signs, sub_scales) = rest.split_at(32);
    let point = |number: usize| {
        let high = usize::from(byte_field(index_high_bits, 1, number));
        IQ3_S[usize::from(index_low_bits[number]) | high << 8]
    };
    for (octet, codes) in octets(codes) {
        let magnitudes = two_points(point, octet);
        write_octet(codes, magnitudes, IQ3_MAGNITUDE_BITS, signs[octet]);
    }
    let sub_scale = |sub_block| odd_scale(byte_field(sub_scales, 4, sub_block));
    scales.extend(SUB_BLOCK_ORDER.map(sub_scale));
}

fn octets(codes: &mut [u8]) -> impl Iterator<Item = (usize, &mut [u8; 8])> {
    codes.as_chunks_mut().0.iter_mut().enumerate()
}

#[inline(always)]
fn write_octet(codes: &mut [u8; 8], magnitudes: u32, magnitude_bits: usize, signs: u8) {
    let mask = (1 << magnitude_bits) - 1;
    for (index, code) in codes.iter_mut().enumerate() {
        let magnitude = (magnitudes >> (magnitude_bits * index)) as u8 & mask;
        *code = magnitude << 1 | signs >> index & 1;
    }
}

fn two_points(point: impl Fn(usize) -> u16, octet: usize) -> u32 {
    u32::from(point(2 * octet)) | u32::from(point(2 * octet + 1)) << 16
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

fn top_nibble(word: u32) -> u8 {
    (word >> 28) as u8
}

/// A sub-block's word has seven bits for each of its octets.
fn signs_in_word(word: u32, octet: usize) -> u8 {
    with_eighth_sign(word >> (7 * (octet % OCTETS_PER_SUB_BLOCK)))
}

/// Only seven signs are stored. The eighth makes the number of negative weights even.
fn with_eighth_sign(bits: u32) -> u8 {
    let seven = bits & 0x7f;
    (seven | (seven.count_ones() & 1) << 7) as u8
}

fn push_half_scales(scales: &mut Vec<u8>, nibble: impl Fn(usize) -> u8) {
    let sub_scales: [u8; HALF_SUB_BLOCKS] = array::from_fn(|half| odd_scale(nibble(half)));
    scales.extend(sub_scales);
}

/// The four bits of a sub-block's scale stand for an odd number.
fn odd_scale(nibble: u8) -> u8 {
    2 * nibble + 1
}
