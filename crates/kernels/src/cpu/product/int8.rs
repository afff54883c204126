//! The product with quantized weights. Activations are rounded to bytes, by a scale for as many
//! inputs as the weights' float scales cover: a block, or for the K-quants a chunk. The dot product
//! under a scale is an exact integer, and those are summed in order, in f32.
//!
//! A block's codes are unpacked once, and stay in registers while the rows pass.

#![allow(clippy::needless_range_loop, reason = "constant ranges keep values in registers")]

use bytemuck::{Pod, Zeroable};

use super::codes::{BLOCKS, BlockLines, own_scales, scale_and_offset, signed_byte, unpack, words};
use super::pieces::{Piece, Pieces};
use crate::cpu::isa::{Codes, Dot, Floats, LANES, Line, Simd, Words};
use crate::cpu::lanes::{ROUND, integer_total, largest_size, load};
use crate::quantized::{BLOCK, STEPS};
use crate::{Quantized, Scales};

/// One block of one row, with its own scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Block {
    bytes: [u32; STEPS],
    scale: f32,
    /// Of the rounded values, for the weights' offset.
    sum: f32,
    /// What a dot product starts from, so that it needs no offset for the zero point.
    start: i32,
}

/// What the blocks of one row share under a chunk's scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Superblock {
    scale: f32,
    /// Of the bytes: of all, of each block, and of each half of one. Two int16 make a word, paired
    /// as a word of the weights' scales is.
    total: i32,
    block_sums: [u32; BLOCKS / 2],
    half_sums: [[u32; 2]; BLOCKS / 2],
}

/// The code that stands for zero in the dot products of `D`.
pub(super) fn zero_point<D: Dot>(_: D, form: Quantized) -> i32 {
    let middle = if form.scales == Scales::Centred { 1 << (form.bits - 1) } else { 0 };
    middle - if D::SIGNED_CODES && form.bits == 8 { 128 } else { 0 }
}

/// A chunk of some rows is all their first blocks, then all their second ones, and so on.
#[inline(always)]
pub(super) fn round_blocks<S: Simd>(
    simd: S,
    values: &[f32],
    zero_point: i32,
    [row, rows]: [usize; 2],
    words: &mut [u32],
) {
    let blocks: &mut [Block] = bytemuck::cast_slice_mut(words);
    for (index, values) in values.as_chunks().0.iter().enumerate() {
        let scale = scale_of(simd, values);
        let (bytes, [low, high]) = round(simd, values, scale.recip());
        let sum = integer_total(low + high);
        let start = sum.wrapping_mul(-zero_point);
        blocks[index * rows + row] = Block { bytes, scale, sum: sum as f32 * scale, start };
    }
}

/// The same order for the bytes, and after them each row's [`Superblock`].
#[inline(always)]
pub(super) fn round_superblock<S: Simd>(
    simd: S,
    values: &[f32],
    [row, rows]: [usize; 2],
    words: &mut [u32],
) {
    let (blocks, superblocks) = words.split_at_mut(BLOCKS * rows * STEPS);
    let (blocks, scale) = (blocks.as_chunks_mut().0, scale_of(simd, values));
    let mut shared = Superblock { scale, ..Zeroable::zeroed() };
    for (index, values) in values.as_chunks().0.iter().enumerate() {
        let (bytes, [low, high]) = round(simd, values, scale.recip());
        let (low, high) = (integer_total(low), integer_total(high));
        let placed = |sum: i32| u32::from(sum as u16) << (index % 2 * 16);
        blocks[index * rows + row] = bytes;
        shared.total += low + high;
        shared.block_sums[index / 2] |= placed(low + high);
        shared.half_sums[index / 2][0] |= placed(low);
        shared.half_sums[index / 2][1] |= placed(high);
    }
    bytemuck::cast_slice_mut(superblocks)[row] = shared;
}

#[inline(always)]
fn scale_of<S: Simd>(simd: S, values: &[f32]) -> f32 {
    // Unlike `max`, this keeps NaN.
    largest_size(simd, values).clamp(1e-30, f32::INFINITY) / 127.0
}

/// A block's bytes, and the same as integers.
#[inline(always)]
fn round<S: Simd>(simd: S, values: &[f32; BLOCK], inverse: f32) -> ([u32; STEPS], [Words<S>; 2]) {
    let (mut bytes, mut integers) = ([[0u8; LANES]; 2], [simd.splat_word(0); 2]);
    for half in 0..2 {
        let rounded = (load(simd, &values[half * LANES..], 0.0) * inverse + ROUND).bits();
        integers[half] = signed_byte(rounded, 0);
        for (byte, word) in bytes[half].iter_mut().zip(rounded.to_array()) {
            *byte = word as u8;
        }
    }
    (bytemuck::must_cast(bytes), integers)
}

pub(super) fn multiply<D: Dot, const PANELS: usize>(
    dot: D,
    form: Quantized,
    mut pieces: Pieces<PANELS>,
) {
    macro_rules! each_piece {
        ($multiply:expr) => {
            dot.enter(
                #[inline(always)]
                move || {
                    while let Some(piece) = pieces.next() {
                        $multiply(dot, form, piece);
                    }
                },
            )
        };
    }
    match (form.scales, form.bits) {
        // This spares the compiler the rest.
        _ if const { PANELS == 2 && !takes_two_panels(D::Simd::REGISTERS) } => unreachable!(),
        (Scales::Superblock, 4) => each_piece!(by_superblock::<D, 4, 1, PANELS>),
        (Scales::Superblock, 5) => each_piece!(by_superblock::<D, 5, 1, PANELS>),
        (Scales::SuperblockHalves, 6) => each_piece!(by_superblock::<D, 6, 2, PANELS>),
        (Scales::Centred, 4) => each_piece!(by_block::<D, 4, false, PANELS>),
        (Scales::Centred, 5) => each_piece!(by_block::<D, 5, false, PANELS>),
        (Scales::Centred, 8) => each_piece!(by_block::<D, 8, false, PANELS>),
        (Scales::Superblock | Scales::SuperblockHalves | Scales::Centred, _) => {
            unreachable!("no format has {form:?}")
        }
        (_, 2) => each_piece!(by_block::<D, 2, true, PANELS>),
        (_, 3) => each_piece!(by_block::<D, 3, true, PANELS>),
        (_, 4) => each_piece!(by_block::<D, 4, true, PANELS>),
        (_, 5) => each_piece!(by_block::<D, 5, true, PANELS>),
        (_, 6) => each_piece!(by_block::<D, 6, true, PANELS>),
        (_, _) => each_piece!(by_block::<D, 8, true, PANELS>),
    }
}

/// Whether the registers hold the codes of two panels.
pub(super) const fn takes_two_panels(registers: usize) -> bool {
    registers == 32
}

/// Evaluates a function of some rows' inputs and sums: for two rows at a time, which hides the
/// latency of their dot products, and then for the last.
macro_rules! by_pairs {
    ($x:expr, $sums:expr, |$own_x:ident, $own_sums:ident, $rows:ident| $body:expr) => {{
        let (x, sums) = ($x.as_chunks::<2>(), $sums.as_chunks_mut::<2>());
        for ($own_x, $own_sums) in x.0.iter().zip(sums.0) {
            const $rows: usize = 2;
            $body;
        }
        if let (Some($own_x), Some($own_sums)) =
            (x.1.first_chunk::<1>(), sums.1.first_chunk_mut::<1>())
        {
            const $rows: usize = 1;
            $body;
        }
    }};
}

#[inline(always)]
fn by_block<D: Dot, const BITS: usize, const OFFSET: bool, const PANELS: usize>(
    dot: D,
    form: Quantized,
    piece: Piece<PANELS>,
) {
    let (simd, panels, rows) = (dot.simd(), piece.panels(), piece.sums.len());
    let x: &[Block] = bytemuck::cast_slice(piece.x);
    let mut ahead = piece.ahead.over(BLOCKS * (BITS + 1));
    for (index, &block) in piece.blocks.iter().enumerate() {
        for _ in 0..BITS + 1 {
            ahead.step::<PANELS>();
        }
        let mut codes = unpack::<_, BITS, PANELS>(simd, panels, block);
        let mut factors = [[simd.splat(0.0); 2]; PANELS];
        for panel in 0..PANELS {
            if OFFSET {
                factors[panel] = scale_and_offset(simd, form, panels[panel], block, [index, 0]);
            } else {
                factors[panel][0] = own_scales(simd, panels[panel], block, index).widen_f16();
            }
            for step in 0..if D::SIGNED_CODES && BITS == 8 { STEPS } else { 0 } {
                codes[step][panel] = codes[step][panel] ^ 0x8080_8080;
            }
        }
        by_pairs!(x[index * rows..][..rows], piece.sums, |x, sums, ROWS| {
            add_block::<D, BITS, OFFSET, ROWS, PANELS>(dot, &codes, factors, x, sums)
        });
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
    for row in 0..ROWS {
        (dots[row], bytes[row]) = ([simd.splat_word(x[row].start as u32); PANELS], &x[row].bytes);
    }
    dot.bytes::<BITS, ROWS, PANELS>(&mut dots, codes, bytes, 0..STEPS, None);
    for row in 0..ROWS {
        for panel in 0..PANELS {
            let ([scale, offset], mut sum) = (factors[panel], simd.floats(sums[row][panel].0));
            if OFFSET {
                sum = offset.mul_add(simd.splat(x[row].sum), sum);
            }
            let term = dots[row][panel].to_float() * x[row].scale;
            sums[row][panel].0 = term.mul_add(scale, sum).to_array();
        }
    }
}

/// Each of a block's `PARTS` has an integer scale, so the whole chunk is summed in integers.
#[inline(always)]
fn by_superblock<D: Dot, const BITS: usize, const PARTS: usize, const PANELS: usize>(
    dot: D,
    _: Quantized,
    piece: Piece<PANELS>,
) {
    let (simd, panels, rows) = (dot.simd(), piece.panels(), piece.sums.len());
    let (x, shared) = piece.x.split_at(BLOCKS * rows * STEPS);
    let (x, shared): (&[[u32; STEPS]], &[Superblock]) =
        (x.as_chunks().0, bytemuck::cast_slice(shared));
    let (blocks, totals) =
        (&piece.blocks[..BLOCKS], &mut piece.spare.as_chunks_mut::<PANELS>().0[..rows]);
    let mut ahead = piece.ahead.over(BLOCKS * (BITS + 1));
    totals.fill([Line::default(); PANELS]);
    for (index, &block) in blocks.iter().enumerate() {
        for _ in 0..BITS + 1 {
            ahead.step::<PANELS>();
        }
        let codes = unpack::<_, BITS, PANELS>(simd, panels, block);
        let mut factors = [[simd.splat_word(0); PANELS]; PARTS];
        for panel in 0..PANELS {
            let own = own_scales(simd, panels[panel], block, index);
            for part in 0..PARTS {
                factors[part][panel] = if PARTS == 1 { own & 255 } else { signed_byte(own, part) };
            }
        }
        by_pairs!(x[index * rows..][..rows], totals, |x, totals, ROWS| {
            add_scaled_block::<D, BITS, PARTS, ROWS, PANELS>(dot, &codes, factors, x, totals)
        });
    }
    for panel in 0..PANELS {
        let offsets = Offsets::<D, PARTS>::new(dot, panels[panel], blocks);
        for ((sums, totals), shared) in piece.sums.iter_mut().zip(&*totals).zip(shared) {
            let (term, sum) =
                (offsets.apply(simd.floats(totals[panel].0).bits(), shared), &mut sums[panel].0);
            *sum = term.mul_add(simd.splat(shared.scale), simd.floats(*sum)).to_array();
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
    for row in 0..ROWS {
        bytes[row] = &x[row];
        for panel in 0..PANELS {
            dots[row][panel] = simd.floats(totals[row][panel].0).bits();
        }
    }
    dot.bytes::<BITS, ROWS, PANELS>(&mut dots, codes, bytes, 0..STEPS / PARTS, Some(factors[0]));
    if const { PARTS == 2 } {
        let second = Some(factors[PARTS - 1]);
        dot.bytes::<BITS, ROWS, PANELS>(&mut dots, codes, bytes, STEPS / 2..STEPS, second);
    }
    for row in 0..ROWS {
        for panel in 0..PANELS {
            totals[row][panel].0 = dots[row][panel].floats().to_array();
        }
    }
}

/// The offsets of one panel's blocks, as pairs of int16, and the floats that scale the chunk.
struct Offsets<D: Dot, const PARTS: usize> {
    dot: D,
    pairs: [[Words<D::Simd>; PARTS]; BLOCKS / 2],
    scales: [Floats<D::Simd>; 2],
}

impl<D: Dot, const PARTS: usize> Offsets<D, PARTS> {
    #[inline(always)]
    fn new(dot: D, panel: &[Line], blocks: &[BlockLines]) -> Self {
        let simd = dot.simd();
        let mut pairs = [[simd.splat_word(0); PARTS]; BLOCKS / 2];
        for (index, pairs) in pairs.iter_mut().enumerate() {
            let bytes = words(simd, panel, blocks[2 * index].scales[1]);
            for part in 0..PARTS {
                // Signed scales are raised by 128, which `apply` takes back.
                let bytes = if PARTS == 1 {
                    bytes >> 8
                } else {
                    (bytes ^ 0x8080_8080) >> (8 * part as u32)
                };
                pairs[part] = bytes & 0x00ff_00ff;
            }
        }
        let floats = words(simd, panel, blocks[0].scales[0]);
        Self { dot, pairs, scales: [floats.widen_f16(), -(floats >> 16).widen_f16()] }
    }

    /// The chunk's product with a row's bytes, from that of the scaled codes alone.
    #[inline(always)]
    fn apply(&self, total: Words<D::Simd>, x: &Superblock) -> Floats<D::Simd> {
        let simd = self.dot.simd();
        let mut offset = simd.splat_word(if PARTS == 1 { 0 } else { (x.total * -128) as u32 });
        for index in 0..BLOCKS / 2 {
            for part in 0..PARTS {
                let sums = if PARTS == 1 { x.block_sums[index] } else { x.half_sums[index][part] };
                offset = self.dot.pairs(offset, self.pairs[index][part], simd.splat_word(sums));
            }
        }
        match PARTS {
            1 => offset.to_float().mul_add(self.scales[1], total.to_float() * self.scales[0]),
            // The middle of six bits stands for zero.
            _ => (total - (offset << 5)).to_float() * self.scales[0],
        }
    }
}
