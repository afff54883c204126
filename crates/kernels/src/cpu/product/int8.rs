//! The product with quantized weights. Activations are rounded to bytes, by a scale for as many
//! inputs as the weights' float scales cover: a block, or for the K-quants a chunk. The dot product
//! under a scale is an exact integer, and those are summed in order, in f32.
//!
//! A block's codes are unpacked once, and stay in registers while the rows pass.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep values in registers"
)]

use super::bytes::{Block, Superblock};
use super::codes::{
    BLOCKS, BlockLines, IntegerScales, dot_bits, own_scales, scale_and_offset, unpack, words,
};
use super::pieces::{Piece, Pieces};
use crate::cpu::isa::{Codes, Dot, Floats, Line, Simd, Words};
use crate::quantized::STEPS;
use crate::{Quantized, Scales};

/// The code that stands for zero in the dot products of `D`.
pub(super) fn zero_point<D: Dot>(_: D, form: Quantized) -> i32 {
    let bits = dot_bits(form);
    (if form.scales.is_centred() {
        1 << (bits - 1)
    } else {
        0
    }) - if D::SIGNED_CODES && bits == 8 { 128 } else { 0 }
}

/// What is added to a codebook's numbers.
const fn raised<D: Dot>(bits: usize) -> u8 {
    if D::SIGNED_CODES && bits == 8 {
        0
    } else {
        1 << (bits - 1)
    }
}

/// A block's codes of `BITS` bits. If they are stored in fewer, they pick from the form's codebook.
#[inline(always)]
fn dot_codes<D: Dot, const STORED: usize, const BITS: usize, const PANELS: usize>(
    dot: D,
    table: [u8; 16],
    panels: [&[Line]; PANELS],
    block: BlockLines,
) -> Codes<D::Simd, PANELS> {
    let mut codes = unpack::<_, STORED, PANELS>(dot.simd(), panels, block);
    for step in 0..STEPS {
        for panel in 0..PANELS {
            if const { STORED < BITS } {
                codes[step][panel] = codes[step][panel].look_up(table);
            } else if const { D::SIGNED_CODES && BITS == 8 } {
                codes[step][panel] = codes[step][panel] ^ 0x8080_8080;
            }
        }
    }
    codes
}

pub(super) fn multiply<D: Dot, const PANELS: usize>(
    dot: D,
    form: Quantized,
    mut pieces: Pieces<PANELS>,
) {
    let raise = |number: i8| {
        number
            .cast_unsigned()
            .wrapping_add(raised::<D>(dot_bits(form)))
    };
    let table = form.codebook.table().unwrap_or_default().map(raise);
    macro_rules! each_piece {
        ($multiply:ident, $($constant:literal),*) => {
            dot.enter(
                #[inline(always)]
                move || {
                    while let Some(piece) = pieces.next() {
                        $multiply::<D, $($constant,)* PANELS>(dot, form, table, piece);
                    }
                },
            )
        };
    }
    match (form.scales, form.bits, dot_bits(form)) {
        // This spares the compiler the rest.
        _ if const { PANELS == 2 && !takes_two_panels(D::Simd::REGISTERS) } => unreachable!(),
        (Scales::SuperblockNibbles, 2, 2) => each_piece!(by_superblock, 2, 2, 2, true),
        (Scales::Superblock, 4, 4) => each_piece!(by_superblock, 4, 4, 1, true),
        (Scales::Superblock, 5, 5) => each_piece!(by_superblock, 5, 5, 1, true),
        (Scales::SuperblockHalves, 3, 3) => each_piece!(by_superblock, 3, 3, 2, false),
        (Scales::SuperblockHalves, 3, 7) => each_piece!(by_superblock, 3, 7, 2, false),
        (Scales::SuperblockHalves, 6, 6) => each_piece!(by_superblock, 6, 6, 2, false),
        (Scales::SuperblockBytes, 4, 6) => each_piece!(by_superblock, 4, 6, 1, false),
        (Scales::SuperblockBytes, 4, 8) => each_piece!(by_superblock, 4, 8, 1, false),
        (Scales::CentredBf16, 4, 5) => each_piece!(by_block, 4, 5, false),
        (Scales::Centred, 4, 4) => each_piece!(by_block, 4, 4, false),
        (Scales::Centred, 4, 8) => each_piece!(by_block, 4, 8, false),
        (Scales::Centred, 5, 5) => each_piece!(by_block, 5, 5, false),
        (Scales::Centred, 8, 8) => each_piece!(by_block, 8, 8, false),
        (Scales::F16(_) | Scales::Bf16(_) | Scales::F32(_), bits, _) => match bits {
            2 => each_piece!(by_block, 2, 2, true),
            3 => each_piece!(by_block, 3, 3, true),
            4 => each_piece!(by_block, 4, 4, true),
            5 => each_piece!(by_block, 5, 5, true),
            6 => each_piece!(by_block, 6, 6, true),
            _ => each_piece!(by_block, 8, 8, true),
        },
        _ => unreachable!("no format has {form:?}"),
    }
}

/// Whether the registers hold the codes of two panels.
pub(super) const fn takes_two_panels(registers: usize) -> bool {
    registers == 32
}

/// Evaluates a function of a block's codes and of some rows' inputs and sums, for all the rows.
macro_rules! by_tiles {
    ($dot:ty, $unpack:expr, $x:expr, $sums:expr, |$codes:ident, $tile_x:ident, $tile_sums:ident, $rows:ident| $body:expr) => {{
        let (mut x, mut sums) = (&$x[..], &mut $sums[..]);
        if const { <$dot>::BYTE_ROWS == 4 } && x.len() >= 4 {
            // These tiles need all the registers. Hiding the codes puts them in memory, once.
            let stored = $unpack;
            let $codes = std::hint::black_box(&stored);
            by_tiles!(@ 4, x, sums, $tile_x, $tile_sums, $rows, $body);
            by_tiles!(@ rest, x, sums, $tile_x, $tile_sums, $rows, $body);
        } else {
            let $codes = &$unpack;
            by_tiles!(@ rest, x, sums, $tile_x, $tile_sums, $rows, $body);
        }
    }};
    (@ rest, $x:ident, $sums:ident, $tile_x:ident, $tile_sums:ident, $rows:ident, $body:expr) => {{
        by_tiles!(@ 2, $x, $sums, $tile_x, $tile_sums, $rows, $body);
        if let (Some($tile_x), Some($tile_sums)) = ($x.first_chunk::<1>(), $sums.first_chunk_mut::<1>()) {
            const $rows: usize = 1;
            $body;
        }
    }};
    (@ $height:literal, $x:ident, $sums:ident, $tile_x:ident, $tile_sums:ident, $rows:ident, $body:expr) => {{
        const $rows: usize = $height;
        let (x_tiles, x_rest) = $x.as_chunks::<$height>();
        let (sum_tiles, sum_rest) = $sums.as_chunks_mut::<$height>();
        for ($tile_x, $tile_sums) in x_tiles.iter().zip(sum_tiles) {
            $body;
        }
        $x = x_rest;
        $sums = sum_rest;
    }};
}

#[inline(always)]
fn by_block<
    D: Dot,
    const STORED: usize,
    const BITS: usize,
    const OFFSET: bool,
    const PANELS: usize,
>(
    dot: D,
    form: Quantized,
    table: [u8; 16],
    piece: Piece<PANELS>,
) {
    let (simd, panels, rows) = (dot.simd(), piece.panels(), piece.sums.len());
    let x: &[Block] = bytemuck::cast_slice(piece.x);
    let mut ahead = piece.ahead.over(BLOCKS * (STORED + 1));
    for (index, &block) in piece.blocks.iter().enumerate() {
        ahead.steps::<PANELS>(STORED + 1);
        let mut factors = [[simd.splat(0.0); 2]; PANELS];
        for panel in 0..PANELS {
            if OFFSET {
                factors[panel] = scale_and_offset(simd, form, panels[panel], block, [index, 0]);
            } else {
                let own = own_scales(simd, panels[panel], block, index);
                // Of these forms, only MXFP4 has its scales in bf16.
                let is_bf16 = const { STORED < BITS && BITS < 8 };
                factors[panel][0] = if is_bf16 {
                    (own << 16).floats()
                } else {
                    own.widen_f16()
                };
            }
        }
        by_tiles!(
            D,
            dot_codes::<D, STORED, BITS, PANELS>(dot, table, panels, block),
            x[index * rows..][..rows],
            piece.sums,
            |codes, x, sums, ROWS| {
                add_block::<D, BITS, OFFSET, ROWS, PANELS>(dot, codes, factors, x, sums)
            }
        );
    }
}

#[inline(always)]
fn add_block<
    D: Dot,
    const BITS: usize,
    const OFFSET: bool,
    const ROWS: usize,
    const PANELS: usize,
>(
    dot: D,
    codes: &Codes<D::Simd, PANELS>,
    factors: [[Floats<D::Simd>; 2]; PANELS],
    x: &[Block; ROWS],
    sums: &mut [[Line; PANELS]; ROWS],
) {
    let simd = dot.simd();
    let (mut dots, mut bytes) = ([[simd.splat_word(0); PANELS]; ROWS], [&x[0].bytes; ROWS]);
    // A tall tile has no registers for what its sums start from, and adds that afterwards.
    let is_tall = ROWS > 2;
    for row in 0..ROWS {
        bytes[row] = &x[row].bytes;
        if !is_tall {
            dots[row] = [simd.splat_word(x[row].start as u32); PANELS];
        }
    }
    dot.bytes::<BITS, ROWS, PANELS>(&mut dots, codes, bytes, 0..STEPS, None);
    for row in 0..ROWS {
        for panel in 0..PANELS {
            let ([scale, offset], mut sum) = (factors[panel], simd.floats(sums[row][panel].0));
            if is_tall {
                dots[row][panel] = dots[row][panel] + x[row].start as u32;
            }
            if OFFSET {
                sum = offset.mul_add(simd.splat(x[row].sum), sum);
            }
            sums[row][panel].0 =
                add_block_term(dots[row][panel], x[row].scale, scale, sum).to_array();
        }
    }
}

/// Adds a block's dot products to a row's sums. Vectors and tiles both end here.
#[inline(always)]
pub(super) fn add_block_term<S: Simd>(
    dots: Words<S>,
    x_scale: f32,
    weight_scales: Floats<S>,
    sums: Floats<S>,
) -> Floats<S> {
    (dots.to_float() * x_scale).mul_add(weight_scales, sums)
}

/// The same for a chunk's product with a row's bytes.
#[inline(always)]
pub(super) fn add_chunk<S: Simd>(simd: S, term: Floats<S>, x: &Superblock, sums: &mut Line) {
    sums.0 = term
        .mul_add(simd.splat(x.scale), simd.floats(sums.0))
        .to_array();
}

/// The float that scales a panel's chunk of integers.
#[inline(always)]
pub(super) fn chunk_scale<S: Simd>(
    simd: S,
    form: Quantized,
    panel: &[Line],
    blocks: &[BlockLines],
) -> Floats<S> {
    words(simd, panel, blocks[0].scales[0]).widen_f16() * form.codebook.unit()
}

/// Each of a block's `PARTS` has an integer scale, so the whole chunk is summed in integers.
/// With `MINIMA` each has an offset too, and otherwise the middle code stands for zero.
#[inline(always)]
fn by_superblock<
    D: Dot,
    const STORED: usize,
    const BITS: usize,
    const PARTS: usize,
    const MINIMA: bool,
    const PANELS: usize,
>(
    dot: D,
    form: Quantized,
    table: [u8; 16],
    piece: Piece<PANELS>,
) {
    let (simd, panels, rows) = (dot.simd(), piece.panels(), piece.sums.len());
    let (x, shared) = piece.x.split_at(BLOCKS * rows * STEPS);
    let (x, shared): (&[[u32; STEPS]], &[Superblock]) =
        (x.as_chunks().0, bytemuck::cast_slice(shared));
    let (blocks, totals) = (
        &piece.blocks[..BLOCKS],
        &mut piece.spare.as_chunks_mut::<PANELS>().0[..rows],
    );
    let mut ahead = piece.ahead.over(BLOCKS * (STORED + 1));
    totals.fill([Line::default(); PANELS]);
    for (index, &block) in blocks.iter().enumerate() {
        ahead.steps::<PANELS>(STORED + 1);
        let mut factors = [[simd.splat_word(0); PANELS]; PARTS];
        for panel in 0..PANELS {
            let packed = own_scales(simd, panels[panel], block, index);
            for part in 0..PARTS {
                let scales = IntegerScales {
                    has_minima: MINIMA,
                    parts: PARTS,
                };
                factors[part][panel] = scales.read(packed, index, part);
            }
        }
        by_tiles!(
            D,
            dot_codes::<D, STORED, BITS, PANELS>(dot, table, panels, block),
            x[index * rows..][..rows],
            totals,
            |codes, x, totals, ROWS| {
                add_scaled_block::<D, BITS, PARTS, ROWS, PANELS>(dot, codes, factors, x, totals)
            }
        );
    }
    for panel in 0..PANELS {
        let offsets = Offsets::<D, PARTS, MINIMA>::new(dot, form, panels[panel], blocks);
        for ((sums, totals), shared) in piece.sums.iter_mut().zip(&*totals).zip(shared) {
            let term = offsets.apply(simd.line(&totals[panel]), shared, raised::<D>(BITS));
            add_chunk(simd, term, shared, &mut sums[panel]);
        }
    }
}

#[inline(always)]
fn add_scaled_block<
    D: Dot,
    const BITS: usize,
    const PARTS: usize,
    const ROWS: usize,
    const PANELS: usize,
>(
    dot: D,
    codes: &Codes<D::Simd, PANELS>,
    factors: [[Words<D::Simd>; PANELS]; PARTS],
    x: &[[u32; STEPS]; ROWS],
    totals: &mut [[Line; PANELS]; ROWS],
) {
    let simd = dot.simd();
    let (mut dots, mut bytes) = ([[simd.splat_word(0); PANELS]; ROWS], [&x[0]; ROWS]);
    // A tall tile has no registers for the totals so far, and adds them afterwards.
    let is_tall = ROWS > 2;
    for row in 0..ROWS {
        bytes[row] = &x[row];
        for panel in 0..PANELS {
            if !is_tall {
                dots[row][panel] = simd.line(&totals[row][panel]);
            }
        }
    }
    if const { BITS == 8 } {
        let mut unscaled = [[simd.splat_word(0); PANELS]; ROWS];
        dot.bytes::<BITS, ROWS, PANELS>(&mut unscaled, codes, bytes, 0..STEPS, None);
        for row in 0..ROWS {
            for panel in 0..PANELS {
                dots[row][panel] = dots[row][panel] + unscaled[row][panel] * factors[0][panel];
            }
        }
    } else {
        dot.bytes::<BITS, ROWS, PANELS>(
            &mut dots,
            codes,
            bytes,
            0..STEPS / PARTS,
            Some(factors[0]),
        );
    }
    if const { PARTS == 2 } {
        let second = Some(factors[PARTS - 1]);
        dot.bytes::<BITS, ROWS, PANELS>(&mut dots, codes, bytes, STEPS / 2..STEPS, second);
    }
    for row in 0..ROWS {
        for panel in 0..PANELS {
            if is_tall {
                dots[row][panel] = dots[row][panel] + simd.line(&totals[row][panel]);
            }
            totals[row][panel] = dots[row][panel].to_line();
        }
    }
}

/// The offsets of one panel's blocks, as pairs of int16, and the floats that scale the chunk.
pub(super) struct Offsets<D: Dot, const PARTS: usize, const MINIMA: bool> {
    dot: D,
    pairs: [[Words<D::Simd>; PARTS]; BLOCKS / 2],
    scales: [Floats<D::Simd>; 2],
}

impl<D: Dot, const PARTS: usize, const MINIMA: bool> Offsets<D, PARTS, MINIMA> {
    #[inline(always)]
    pub fn new(dot: D, form: Quantized, panel: &[Line], blocks: &[BlockLines]) -> Self {
        let simd = dot.simd();
        let mut pairs = [[simd.splat_word(0); PARTS]; BLOCKS / 2];
        for (index, pairs) in pairs.iter_mut().enumerate() {
            let bytes = words(simd, panel, blocks[2 * index].scales[1]);
            for part in 0..PARTS {
                // Signed scales are raised by 128, which `apply` takes back.
                pairs[part] = match (MINIMA, PARTS) {
                    (true, 1) => bytes >> 8 & 0x00ff_00ff,
                    (true, _) => bytes >> (8 * part as u32 + 4) & 0x000f_000f,
                    (false, 1) => (bytes ^ 0x8080_8080) >> (8 * (index as u32 % 2)) & 0x00ff_00ff,
                    (false, _) => (bytes ^ 0x8080_8080) >> (8 * part as u32) & 0x00ff_00ff,
                };
            }
        }
        let floats = words(simd, panel, blocks[0].scales[0]);
        Self {
            dot,
            pairs,
            scales: [
                chunk_scale(simd, form, panel, blocks),
                -(floats >> 16).widen_f16(),
            ],
        }
    }

    /// The chunk's product with a row's bytes, from that of the scaled codes alone. Without minima,
    /// the code `zero` stands for zero.
    #[inline(always)]
    pub fn apply(&self, total: Words<D::Simd>, x: &Superblock, zero: u8) -> Floats<D::Simd> {
        let simd = self.dot.simd();
        let mut offset = simd.splat_word(if MINIMA { 0 } else { (x.total * -128) as u32 });
        for index in 0..BLOCKS / 2 {
            for part in 0..PARTS {
                let sums = if PARTS == 1 {
                    x.block_sums[index]
                } else {
                    x.half_sums[index][part]
                };
                offset = self
                    .dot
                    .pairs(offset, self.pairs[index][part], simd.splat_word(sums));
            }
        }
        match MINIMA {
            true => offset
                .to_float()
                .mul_add(self.scales[1], total.to_float() * self.scales[0]),
            false => (total - offset * u32::from(zero)).to_float() * self.scales[0],
        }
    }
}
