//! Weights of any form, as f32, a block of 32 inputs at a time. Loading is apart from decoding, so
//! that a kernel can do other work while the words are on their way.

use cubecl::prelude::*;

use super::values::Quad;
use super::weights::PANEL;
use crate::codebook::FP8_IN_F16;
use crate::quantized::{BLOCK, Plane};
use crate::{Codebook, Quantized, Scales, WeightType};

/// The parts of a row. Floats are one plane, without scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sections(WeightType);

impl Sections {
    pub fn of(weight_type: WeightType) -> Self {
        Self(weight_type)
    }

    fn form(self) -> Option<Quantized> {
        if let WeightType::Quantized(form) = self.0 {
            Some(form)
        } else {
            None
        }
    }

    /// The bits of a weight, and so the words of a block.
    pub fn bits(self) -> usize {
        self.form()
            .map_or(8 * self.0.unit_bytes(), |form| form.bits)
    }

    pub fn scale_words(self, blocks: usize) -> usize {
        self.form().map_or(0, |form| form.scale_words(blocks))
    }

    pub fn planes(self) -> impl Iterator<Item = Plane> {
        let whole = self.form().is_none().then_some(Plane {
            width: self.bits(),
            start: 0,
        });
        Plane::all(self.bits())
            .into_iter()
            .filter(|plane| plane.width > 0)
            .chain(whole)
    }

    fn plane(self, index: usize) -> Plane {
        self.planes().nth(index).expect("the plane exists")
    }

    /// Where a plane starts among a block's vectors. The two with its scales come first.
    fn first_quad(self, plane: usize) -> usize {
        2 + self
            .planes()
            .take(plane)
            .map(|plane| plane.width.div_ceil(4))
            .sum::<usize>()
    }

    pub fn block_quads(self) -> usize {
        self.first_quad(usize::MAX)
    }
}

/// One of the two words that a block's scale and offset come from, as [`Quantized::places`] says.
#[cube]
fn scale_place(block: usize, #[comptime] which: usize, #[comptime] form: Quantized) -> usize {
    if comptime!(form.scales.superblock_words().is_some()) {
        let words = comptime!(form.scale_words(8));
        block / 8 * words + which * (1 + block % 8 / comptime!(8 / (words - 1)))
    } else if comptime!(matches!(form.scales, Scales::F32(_))) {
        block / comptime!(16 / form.scale_words(8)) * 2 + which
    } else {
        block / comptime!(8 / form.scale_words(8))
    }
}

/// Loads what a block needs. The row, whose first vector is at `row`, must exist.
#[cube]
pub(super) fn fetch(
    words: &Array<Quad<u32>>,
    row: usize,
    block: usize,
    blocks: usize,
    stored: &mut Array<Quad<u32>>,
    #[comptime] sections: Sections,
) {
    // Eight blocks take a whole number of words in every form.
    let mut first = (blocks * comptime!(sections.scale_words(8))).div_ceil(32);
    #[unroll]
    for which in 0..comptime!(2 * sections.form().iter().len()) {
        let place = scale_place(block, which, comptime!(sections.form().unwrap()));
        stored[which] = words.read_unchecked(row + place / 4 * PANEL);
    }
    #[unroll]
    for plane in 0..comptime!(sections.planes().count()) {
        let width = comptime!(sections.plane(plane).width);
        #[unroll]
        for quad in 0..comptime!(width.div_ceil(4)) {
            stored[comptime!(sections.first_quad(plane) + quad)] =
                words.read_unchecked(row + (first + block * width / 4 + quad) * PANEL);
        }
        first += (blocks * width).div_ceil(4);
    }
}

/// Indexing a vector by a variable would put it in slow memory.
#[cube]
fn word_of(quad: Quad<u32>, index: usize) -> u32 {
    let is_even = index.is_multiple_of(2);
    select(
        index % 4 < 2,
        select(is_even, quad[0], quad[1]),
        select(is_even, quad[2], quad[3]),
    )
}

#[cube]
fn from_f16(bits: u32) -> f32 {
    // GPUs flush subnormal numbers, so those of f16 are scaled as integers.
    let rest = bits & 0x7fff;
    let size = select(
        rest < 0x400,
        small_number(rest) * comptime!(1.0f32 / 16_777_216.0),
        f32::reinterpret((rest << 13) + 0x3800_0000),
    );
    select((bits & 0x8000) == 0, size, -size)
}

/// A number below 2^23, without the slow instruction that converts any.
#[cube]
fn small_number(number: u32) -> f32 {
    f32::reinterpret(number | 0x4b00_0000) - 8_388_608.0
}

/// Four entries of a codebook's table, each raised by 128.
fn table_word(codebook: Codebook, index: usize) -> u32 {
    let table = codebook.table().unwrap_or_default().map(i8::cast_unsigned);
    u32::from_le_bytes(table.as_chunks().0[index]) ^ 0x8080_8080
}

#[cube]
fn value_of(code: u32, #[comptime] codebook: Codebook) -> f32 {
    if comptime!(codebook == Codebook::Linear) {
        small_number(code)
    } else if comptime!(codebook == Codebook::Fp8) {
        from_f16(((code & 0x80) << 8) | ((code & 0x7f) << 7)) * FP8_IN_F16
    } else {
        let is_even = (code & 4) == 0;
        let low = select(
            is_even,
            comptime!(table_word(codebook, 0)),
            comptime!(table_word(codebook, 1)),
        );
        let high = select(
            is_even,
            comptime!(table_word(codebook, 2)),
            comptime!(table_word(codebook, 3)),
        );
        let raised = (select(code < 8, low, high) >> ((code & 3) * 8)) & 255;
        (small_number(raised) - 128.0) * comptime!(codebook.unit())
    }
}

/// The weights of a block that was fetched.
#[cube]
pub(super) fn decode(
    stored: &Array<Quad<u32>>,
    block: usize,
    #[comptime] sections: Sections,
) -> Array<f32> {
    let mut weights = Array::<f32>::new(BLOCK);
    let bits = comptime!(sections.bits());
    let mut words = Array::<u32>::new(bits);
    #[unroll]
    for plane in 0..comptime!(sections.planes().count()) {
        let width = comptime!(sections.plane(plane).width);
        #[unroll]
        for word in 0..width {
            let quad = stored[comptime!(sections.first_quad(plane) + word / 4)];
            let place = comptime!(sections.plane(plane).start + word);
            if comptime!(width >= 4) {
                words[place] = quad[comptime!(word % 4)];
            } else {
                words[place] = word_of(quad, block * width + word);
            }
        }
    }
    if comptime!(sections.form().is_some()) {
        decode_codes(stored, &words, block, &mut weights, sections);
    } else {
        #[unroll]
        for index in 0..BLOCK {
            let word = words[comptime!(index * bits / 32)] >> comptime!((index * bits % 32) as u32);
            if comptime!(sections.0 == WeightType::F16) {
                weights[index] = from_f16(word);
            } else {
                weights[index] = f32::reinterpret(word << comptime!(32 - bits as u32));
            }
        }
    }
    weights
}

#[cube]
fn decode_codes(
    stored: &Array<Quad<u32>>,
    words: &Array<u32>,
    block: usize,
    weights: &mut Array<f32>,
    #[comptime] sections: Sections,
) {
    let form = comptime!(sections.form().unwrap());
    let first = word_of(stored[0], scale_place(block, 0usize, form));
    let second = word_of(stored[1], scale_place(block, 1usize, form));
    let halves = comptime!(
        1 + usize::from(matches!(
            form.scales,
            Scales::SuperblockHalves | Scales::SuperblockNibbles
        ))
    );
    #[unroll]
    for half in 0..halves {
        let (scale, offset) = scale_and_offset(first, second, block, half, form);
        #[unroll]
        for step in comptime!(half * 8 / halves)..comptime!((half + 1) * 8 / halves) {
            let mut codes = 0u32;
            #[unroll]
            for index in 0..comptime!(sections.planes().count()) {
                let place = comptime!(sections.plane(index).place(step).0);
                let shift = comptime!(sections.plane(index).place(step).1 as u32);
                let bits = (words[place] >> shift) & comptime!(sections.plane(index).mask());
                codes |= bits << comptime!(sections.plane(index).start as u32);
            }
            #[unroll]
            for byte in 0..4usize {
                let code = value_of((codes >> comptime!(8 * byte as u32)) & 255, form.codebook);
                weights[comptime!(4 * step + byte)] = fma(scale, code, offset);
            }
        }
    }
}

#[cube]
fn scale_and_offset(
    first: u32,
    second: u32,
    block: usize,
    #[comptime] half: usize,
    #[comptime] form: Quantized,
) -> (f32, f32) {
    let own = second >> (block % 2 * 16) as u32;
    let middle = comptime!(-form.middle());
    let mut scale = from_f16(first);
    let mut offset = from_f16(first >> 16);
    if comptime!(form.scales == Scales::Centred) {
        scale = from_f16(own);
        offset = scale * middle;
    } else if comptime!(form.scales == Scales::CentredBf16) {
        scale = f32::reinterpret(own << 16);
        offset = scale * middle;
    } else if comptime!(form.scales == Scales::SuperblockBytes) {
        scale *= (((own >> (block / 2 % 2 * 8) as u32) & 255) ^ 128) as f32 - 128.0;
        offset = scale * middle;
    } else if comptime!(form.scales == Scales::SuperblockNibbles) {
        scale *= ((own >> comptime!(8 * half as u32)) & 15) as f32;
        offset *= -(((own >> comptime!(8 * half as u32 + 4)) & 15) as f32);
    } else if comptime!(form.scales == Scales::Superblock) {
        scale *= (own & 255) as f32;
        offset *= -(((own >> 8) & 255) as f32);
    } else if comptime!(form.scales == Scales::SuperblockHalves) {
        scale *= (((own >> comptime!(8 * half as u32)) & 255) ^ 128) as f32 - 128.0;
        offset = scale * middle;
    } else if comptime!(matches!(form.scales, Scales::F32(_))) {
        scale = f32::reinterpret(first);
        offset = f32::reinterpret(second);
    } else if comptime!(matches!(form.scales, Scales::Bf16(_))) {
        scale = f32::reinterpret(first << 16);
        offset = f32::reinterpret((first >> 16) << 16);
    }
    (scale, offset)
}
