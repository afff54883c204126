//! Reads the codes and the scales of quantized panels.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::pieces::Piece;
use super::tile::CHUNK;
use crate::codebook::FP8_IN_F16;
use crate::cpu::isa::{Codes, Floats, Line, Simd, Words};
use crate::quantized::{BLOCK, Plane, STEPS};
use crate::{Codebook, Quantized, Scales};

/// The blocks of a chunk.
pub(super) const BLOCKS: usize = CHUNK / BLOCK;

/// Masks the first and the third byte of a word.
pub(super) const EVEN_BYTES: u32 = 0x00ff_00ff;

/// The lines of a panel at which one block's words lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockLines {
    pub scales: [u32; 2],
    pub codes: u32,
}

/// The line of each word of a row. A scale goes just before the first codes that need it, because
/// the processor prefetches only what is read in one sweep: scales kept apart cost a third of the rate.
pub(super) fn word_lines(form: Quantized, inputs: usize) -> Vec<usize> {
    let (mut scales, mut codes) = (Vec::new(), Vec::new());
    for block in 0..inputs / BLOCK {
        while scales.len() <= form.places(block)[1] {
            scales.push(scales.len() + codes.len());
        }
        let next = scales.len() + codes.len();
        codes.extend(next..next + form.bits);
    }
    [scales, codes].concat()
}

pub(super) fn block_lines(form: Quantized, inputs: usize, lines: &[usize]) -> Vec<BlockLines> {
    let codes = lines[form.scale_words(inputs / BLOCK)..]
        .iter()
        .step_by(form.bits);
    let blocks = codes.enumerate().map(|(block, &codes)| BlockLines {
        scales: form.places(block).map(|word| lines[word] as u32),
        codes: codes as u32,
    });
    blocks.collect()
}

#[inline(always)]
pub(super) fn words<S: Simd>(simd: S, panel: &[Line], line: u32) -> Words<S> {
    simd.floats(panel[line as usize].0).bits()
}

#[inline(always)]
pub(super) fn unpack<S: Simd, const BITS: usize, const PANELS: usize>(
    simd: S,
    panels: [&[Line]; PANELS],
    block: BlockLines,
) -> Codes<S, PANELS> {
    let mut codes = [[simd.splat_word(0); PANELS]; STEPS];
    for panel in 0..PANELS {
        let lines = &panels[panel][block.codes as usize..][..BITS];
        macro_rules! planes {
            ($($index:literal)*) => {$(
                if const { Plane::all(BITS)[$index].width > 0 } {
                    let plane = const { Plane::all(BITS)[$index] };
                    for step in 0..STEPS {
                        let (line, shift) = plane.place(step);
                        let bits = words(simd, lines, line as u32);
                        let bits = match shift.checked_sub(plane.start) {
                            Some(places) => bits >> places as u32,
                            None => bits << (plane.start - shift) as u32,
                        };
                        codes[step][panel] = codes[step][panel] | bits & (plane.mask() << plane.start);
                    }
                }
            )*};
        }
        planes!(0 1 2 3);
    }
    codes
}

/// [`unpack`] for one panel, where the width of the codes is not a constant.
#[inline(always)]
fn unpack_any<S: Simd>(
    simd: S,
    bits: usize,
    panel: &[Line],
    block: BlockLines,
) -> [Words<S>; STEPS] {
    let codes = match bits {
        2 => unpack::<S, 2, 1>(simd, [panel], block),
        3 => unpack::<S, 3, 1>(simd, [panel], block),
        4 => unpack::<S, 4, 1>(simd, [panel], block),
        5 => unpack::<S, 5, 1>(simd, [panel], block),
        6 => unpack::<S, 6, 1>(simd, [panel], block),
        _ => unpack::<S, 8, 1>(simd, [panel], block),
    };
    let mut steps = [codes[0][0]; STEPS];
    steps.copy_from_slice(codes.as_flattened());
    steps
}

/// The bits of the codes in dot products. A codebook's numbers are raised to the middle of these.
pub(super) const fn dot_bits(form: Quantized) -> usize {
    match form.codebook {
        Codebook::Linear | Codebook::Fp8 => form.bits,
        Codebook::Fp4 => 5,
        Codebook::Iq3 | Codebook::Iq3Xxs => 6,
        Codebook::Iq2 => 7,
        Codebook::Iq4 => 8,
    }
}

/// Reads a form's codes as unsigned bytes.
pub(super) struct CodeReader {
    form: Quantized,
    /// A codebook's numbers, raised by the middle.
    table: Option<[u8; 16]>,
    /// What stands for zero, unless the form has offsets.
    pub middle: u8,
}

impl CodeReader {
    pub fn new(form: Quantized) -> Self {
        let middle: u8 = 1 << (dot_bits(form) - 1);
        let raise = |number: i8| number.cast_unsigned().wrapping_add(middle);
        Self {
            form,
            table: form.codebook.table().map(|table| table.map(raise)),
            middle,
        }
    }

    #[inline(always)]
    pub fn block<S: Simd>(&self, simd: S, panel: &[Line], block: BlockLines) -> [Words<S>; STEPS] {
        let mut codes = unpack_any(simd, self.form.bits, panel, block);
        if let Some(table) = self.table {
            for step in &mut codes {
                *step = step.look_up(table);
            }
        }
        codes
    }
}

/// How a K-quant stores the integers that scale its blocks.
#[derive(Clone, Copy)]
pub(super) struct IntegerScales {
    /// Whether each has an integer offset beside it. Otherwise they are signed.
    pub has_minima: bool,
    /// How many a block has.
    pub parts: usize,
}

impl IntegerScales {
    pub fn of(scales: Scales) -> Self {
        let has_minima = matches!(scales, Scales::Superblock | Scales::SuperblockNibbles);
        let has_halves = matches!(scales, Scales::SuperblockHalves | Scales::SuperblockNibbles);
        Self {
            has_minima,
            parts: if has_halves { 2 } else { 1 },
        }
    }

    /// That of one part of block number `index`, from its [`own_scales`].
    #[inline(always)]
    pub fn read<S: Simd>(self, packed: Words<S>, index: usize, part: usize) -> Words<S> {
        match (self.has_minima, self.parts) {
            (true, 1) => packed & 255,
            (true, _) => packed >> (8 * part as u32) & 15,
            (false, 1) => signed_byte(packed, index / 2 % 2),
            (false, _) => signed_byte(packed, part),
        }
    }
}

/// The 16 bits of scales that block number `index` has to itself, in the words' lower halves.
#[inline(always)]
pub(super) fn own_scales<S: Simd>(
    simd: S,
    panel: &[Line],
    block: BlockLines,
    index: usize,
) -> Words<S> {
    let both = words(simd, panel, block.scales[1]);
    if index % 2 == 1 { both >> 16 } else { both }
}

/// Byte number `half` of `own`, as a signed number.
#[inline(always)]
pub(super) fn signed_byte<S: Simd>(own: Words<S>, half: usize) -> Words<S> {
    ((own >> (8 * half as u32) & 255) ^ 128) - 128
}

/// The scale and the offset of one half of a block.
#[inline(always)]
pub(super) fn scale_and_offset<S: Simd>(
    simd: S,
    form: Quantized,
    panel: &[Line],
    block: BlockLines,
    [index, half]: [usize; 2],
) -> [Floats<S>; 2] {
    let (first, own) = (
        words(simd, panel, block.scales[0]),
        own_scales(simd, panel, block, index),
    );
    let scale = match form.scales {
        Scales::F16(_) => return [first.widen_f16(), (first >> 16).widen_f16()],
        Scales::Bf16(_) => return [(first << 16).floats(), (first & 0xffff_0000).floats()],
        Scales::F32(_) => return [first.floats(), words(simd, panel, block.scales[1]).floats()],
        Scales::Superblock => {
            return [
                first.widen_f16() * (own & 255).to_float(),
                -(first >> 16).widen_f16() * (own >> 8 & 255).to_float(),
            ];
        }
        Scales::SuperblockNibbles => {
            let byte = own >> (8 * half as u32);
            return [
                first.widen_f16() * (byte & 15).to_float(),
                -(first >> 16).widen_f16() * (byte >> 4 & 15).to_float(),
            ];
        }
        Scales::Wide => first.floats(),
        Scales::Centred => own.widen_f16(),
        Scales::CentredBf16 => (own << 16).floats(),
        Scales::SuperblockBytes => first.widen_f16() * signed_byte(own, index / 2 % 2).to_float(),
        Scales::SuperblockHalves => first.widen_f16() * signed_byte(own, half).to_float(),
    };
    [scale, scale * -form.middle()]
}

/// Fills the piece's spare room with its weights in f32: a chunk of lines for each panel.
#[inline(always)]
pub(super) fn dequantize<S: Simd, const PANELS: usize>(
    simd: S,
    form: Quantized,
    piece: &mut Piece<PANELS>,
) {
    let (panels, blocks) = (piece.panels().into_iter(), piece.blocks);
    for (panel, widened) in panels.zip(piece.spare.chunks_exact_mut(CHUNK)) {
        for (index, (&block, widened)) in blocks
            .iter()
            .zip(widened.chunks_exact_mut(BLOCK))
            .enumerate()
        {
            let codes = unpack_any(simd, form.bits, panel, block);
            for (half, widened) in widened.chunks_exact_mut(BLOCK / 2).enumerate() {
                let [scale, offset] = scale_and_offset(simd, form, panel, block, [index, half]);
                let codes = &codes[half * STEPS / 2..];
                macro_rules! each_input {
                    (|$four:ident, $byte:ident| $value:expr) => {
                        for (input, line) in widened.iter_mut().enumerate() {
                            let ($four, $byte) = (codes[input / 4], input % 4);
                            line.0 = (scale * $value + offset).to_array();
                        }
                    };
                }
                if let Some(table) = form.codebook.table() {
                    let (table, unit) = (table.map(i8::cast_unsigned), form.codebook.unit());
                    each_input!(
                        |four, byte| (signed_byte(four.look_up(table), byte).to_float() * unit)
                    );
                } else if form.codebook == Codebook::Fp8 {
                    each_input!(|four, byte| widen_fp8(four >> (8 * byte as u32)));
                } else {
                    each_input!(|four, byte| (four >> (8 * byte as u32) & 255).to_float());
                }
            }
        }
    }
}

/// Widens the FP8 in each word's lowest byte.
#[inline(always)]
fn widen_fp8<S: Simd>(code: Words<S>) -> Floats<S> {
    ((code & 0x80) << 8 | (code & 0x7f) << 7).widen_f16() * FP8_IN_F16
}
