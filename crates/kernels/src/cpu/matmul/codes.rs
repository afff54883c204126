//! Unpacks the codes of quantized panels into bytes.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::layout::BlockLines;
use crate::cpu::isa::{BitWidth, Bits, Codes, Dot, Line, Simd, Words};
use crate::quantized::{Plane, STEPS};
use crate::{Codebook, Quantized};

/// Masks the first and the third byte of a word.
pub const EVEN_BYTES: u32 = 0x00ff_00ff;
/// The top bit of each byte. Flipping it turns an unsigned byte into a signed one, less 128.
pub const SIGN_BITS: u32 = 0x8080_8080;

/// The bits of the numbers that dot products multiply: the codes, or their entries in a codebook.
pub const fn dot_bits(form: Quantized) -> usize {
    match form.codebook {
        Codebook::Linear | Codebook::Fp8 => form.bits,
        Codebook::Fp4 => 5,
        Codebook::Iq3 | Codebook::Iq3Xxs => 6,
        Codebook::Iq2 => 7,
        Codebook::Iq4 => 8,
    }
}

/// The middle of the unsigned numbers of `bits` bits.
const fn middle_code(bits: usize) -> u8 {
    1 << (bits - 1)
}

/// Whether `D` multiplies numbers of `bits` bits as signed bytes. Narrower ones are the same
/// whether they are read as signed or not.
const fn is_signed<D: Dot>(bits: usize) -> bool {
    D::SIGNED_CODES && bits == 8
}

/// The byte that stands for zero in `D`'s dot products, in a format without offsets.
pub const fn zero_code<D: Dot>(bits: usize) -> u8 {
    if is_signed::<D>(bits) {
        0
    } else {
        middle_code(bits)
    }
}

/// What to subtract from each byte that `D` multiplies, to get the number that the block's scale
/// applies to.
pub fn zero_point<D: Dot>(_: D, form: Quantized) -> i32 {
    let bits = dot_bits(form);
    if form.scales.is_centred() {
        zero_code::<D>(bits).into()
    } else if is_signed::<D>(bits) {
        -128
    } else {
        0
    }
}

/// The entries of a codebook plus `zero_code`, which makes them unsigned for the instructions that
/// need that. It is `None` if the codes stand for themselves.
pub fn shifted_codebook(codebook: Codebook, zero_code: u8) -> Option<[u8; 16]> {
    let entries = codebook.table()?;
    Some(entries.map(|entry| entry.cast_unsigned().wrapping_add(zero_code)))
}

/// One block of each panel, with a code in each byte.
#[inline(always)]
fn unpack<S: Simd, W: BitWidth, const PANELS: usize>(
    simd: S,
    panels: [&[Line]; PANELS],
    block: BlockLines,
) -> Codes<S, PANELS> {
    let mut codes = [[simd.splat_word(0); PANELS]; STEPS];
    for panel in 0..PANELS {
        let lines = &panels[panel][block.codes as usize..][..W::BITS];
        // A code is stored in up to four planes, of 8, 4, 2 and 1 bits. This is a macro and not a
        // loop, so that every shift and mask is a constant.
        macro_rules! add_planes {
            ($($index:literal)*) => {$(
                if const { Plane::all(W::BITS)[$index].width > 0 } {
                    let plane = const { Plane::all(W::BITS)[$index] };
                    for step in 0..STEPS {
                        let (line, shift) = plane.place(step);
                        let stored = simd.line(&lines[line]);
                        let aligned = match shift.checked_sub(plane.start) {
                            Some(places) => stored >> places as u32,
                            None => stored << (plane.start - shift) as u32,
                        };
                        let bits = aligned & (plane.mask() << plane.start);
                        codes[step][panel] = codes[step][panel] | bits;
                    }
                }
            )*};
        }
        add_planes!(0 1 2 3);
    }
    codes
}

/// One block of one panel, with a code in each byte. The width is known only at run time.
#[inline(always)]
pub fn unpack_any_width<S: Simd>(
    simd: S,
    bits: usize,
    panel: &[Line],
    block: BlockLines,
) -> [Words<S>; STEPS] {
    let codes = match bits {
        2 => unpack::<S, Bits<2>, 1>(simd, [panel], block),
        3 => unpack::<S, Bits<3>, 1>(simd, [panel], block),
        4 => unpack::<S, Bits<4>, 1>(simd, [panel], block),
        5 => unpack::<S, Bits<5>, 1>(simd, [panel], block),
        6 => unpack::<S, Bits<6>, 1>(simd, [panel], block),
        _ => unpack::<S, Bits<8>, 1>(simd, [panel], block),
    };
    let mut steps = [codes[0][0]; STEPS];
    steps.copy_from_slice(codes.as_flattened());
    steps
}

/// The table that [`unpack_for_dot`] needs for `form`.
pub fn codebook_for_dot<D: Dot>(form: Quantized) -> [u8; 16] {
    shifted_codebook(form.codebook, zero_code::<D>(dot_bits(form))).unwrap_or_default()
}

/// One block of each panel, as the bytes that `D` multiplies.
#[inline(always)]
pub fn unpack_for_dot<D: Dot, Stored: BitWidth, Multiplied: BitWidth, const PANELS: usize>(
    dot: D,
    codebook: [u8; 16],
    panels: [&[Line]; PANELS],
    block: BlockLines,
) -> Codes<D::Simd, PANELS> {
    let mut codes = unpack::<_, Stored, PANELS>(dot.simd(), panels, block);
    for step in 0..STEPS {
        for panel in 0..PANELS {
            if const { Stored::BITS < Multiplied::BITS } {
                codes[step][panel] = codes[step][panel].look_up(codebook);
            } else if const { is_signed::<D>(Multiplied::BITS) } {
                codes[step][panel] = codes[step][panel] ^ SIGN_BITS;
            }
        }
    }
    codes
}

/// Reads the codes of any format as unsigned bytes. It serves the kernels that unpack once for many
/// rows, and so need no copy of their own for each format.
pub struct CodeReader {
    bits: usize,
    codebook: Option<[u8; 16]>,
    /// The byte that stands for zero, unless the format has offsets.
    pub zero_code: u8,
}

impl CodeReader {
    pub fn new(form: Quantized) -> Self {
        let zero_code = middle_code(dot_bits(form));
        Self {
            bits: form.bits,
            codebook: shifted_codebook(form.codebook, zero_code),
            zero_code,
        }
    }

    #[inline(always)]
    pub fn read_block<S: Simd>(
        &self,
        simd: S,
        panel: &[Line],
        block: BlockLines,
    ) -> [Words<S>; STEPS] {
        let mut steps = unpack_any_width(simd, self.bits, panel, block);
        if let Some(codebook) = self.codebook {
            for codes in &mut steps {
                *codes = codes.look_up(codebook);
            }
        }
        steps
    }
}

/// Byte number `byte` of each word, as a signed number.
#[inline(always)]
pub fn signed_byte<S: Simd>(words: Words<S>, byte: usize) -> Words<S> {
    ((words >> (8 * byte as u32) & 0xff) ^ 128) - 128
}
