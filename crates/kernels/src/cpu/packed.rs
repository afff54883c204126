//! Weights in *panels*: the outputs of two vectors side by side, one input after another. A
//! quantized panel has one word of a row after another, in the order of their use.

use std::io;
use std::sync::OnceLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use super::arena::{Arena, Block};
use super::buffer::{Buffer, Unfilled};
use super::team;
use crate::quantized::BLOCK;
use crate::{MatrixSource, Precision, Quantized};

/// The most panels that a tile reads at once. The last group may have half as many.
pub(super) const PANEL_GROUP: usize = 4;

/// A matrix in panels, at the precision that it came in.
#[derive(Debug)]
pub struct Packed {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) precision: Precision,
    /// Outputs a panel.
    pub(super) width: usize,
    pub(super) bytes: Block,
    /// Padded like the outputs.
    pub(super) bias: Option<Vec<f32>>,
    /// Empty unless the weights are quantized.
    pub(super) blocks: Vec<BlockSteps>,
}

/// The steps of a panel at which one block's words lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockSteps {
    pub scales: [u32; 2],
    pub codes: u32,
}

/// The step of each piece of a row. A scale goes just before the first codes that need it, because
/// the processor prefetches only what is read in one sweep: scales kept apart cost a third of the rate.
fn steps(precision: Precision, inputs: usize) -> Vec<usize> {
    let Precision::Quantized(form) = precision else { return (0..inputs).collect() };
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

fn block_steps(form: Quantized, inputs: usize, steps: &[usize]) -> Vec<BlockSteps> {
    let codes = steps[form.scale_words(inputs / BLOCK)..].iter().step_by(form.bits);
    let blocks = codes.enumerate().map(|(block, &codes)| BlockSteps {
        scales: form.places(block).map(|word| steps[word] as u32),
        codes: codes as u32,
    });
    blocks.collect()
}

impl Packed {
    pub(super) fn new(
        level: Level,
        arena: &Arena,
        matrix: &dyn MatrixSource,
        mut bias: Option<Vec<f32>>,
    ) -> io::Result<Self> {
        let ([outputs, inputs], precision) = (matrix.shape(), matrix.precision());
        let width = dispatch!(level, simd => panel_width(simd));
        let (padded, row_bytes) =
            (outputs.next_multiple_of(width * PANEL_GROUP / 2), precision.row_bytes(inputs));
        let mut bytes = arena.allocate(padded * row_bytes)?;
        let (steps, failure) = (steps(precision, inputs), OnceLock::new());
        team::chunks(
            &mut bytes[..outputs.next_multiple_of(width) * row_bytes],
            width * row_bytes,
            |index, panel| {
                let wanted = index * width..outputs.min((index + 1) * width);
                let mut rows = vec![0; wanted.len() * row_bytes];
                if let Err(error) = matrix.read_rows(wanted, &mut rows) {
                    failure.set(error).ok();
                }
                for (column, row) in rows.chunks_exact(row_bytes).enumerate() {
                    let slot = slot(precision, width, column);
                    match precision.unit_bytes() {
                        2 => spread::<2>(row, panel, &steps, width, slot),
                        _ => spread::<4>(row, panel, &steps, width, slot),
                    }
                }
            },
        );
        failure.into_inner().map_or(Ok(()), Err)?;
        bias.iter_mut().for_each(|bias| bias.resize(padded, 0.0));
        let blocks = match precision {
            Precision::Quantized(form) => block_steps(form, inputs, &steps),
            _ => Vec::new(),
        };
        Ok(Self { outputs, inputs, precision, width, bytes, bias, blocks })
    }

    pub(super) fn panel_bytes(&self) -> usize {
        self.width * self.precision.row_bytes(self.inputs)
    }

    pub(super) fn panels(&self) -> usize {
        self.bytes.len() / self.panel_bytes()
    }

    /// Adds the bias to the sums of vector number `index` of a row, and writes those that are outputs.
    ///
    /// # Safety
    /// No other thread may write that vector of that row.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd>(
        &self,
        simd: S,
        output: &Unfilled,
        row: usize,
        index: usize,
        mut sums: S::f32s,
    ) {
        let (lanes, column) = (S::f32s::LEN, index * S::f32s::LEN);
        if let Some(bias) = &self.bias {
            sums += S::f32s::from_slice(simd, &bias[column..column + lanes]);
        }
        // SAFETY: the caller has these columns to itself.
        unsafe {
            match self.outputs.saturating_sub(column) {
                0 => {}
                left if left < lanes => output.write(row, column, &sums.as_slice()[..left]),
                _ => output.write(row, column, sums.as_slice()),
            }
        }
    }

    /// Reads rows back, so that a tied embedding needs no second copy.
    pub(super) fn gather(&self, rows: &[u32]) -> Buffer {
        let (size, steps) = (self.precision.unit_bytes(), steps(self.precision, self.inputs));
        let mut gathered = Buffer::new(vec![0.0; rows.len() * self.inputs], self.inputs);
        gathered.update_rows(|index, values| {
            let row = rows[index] as usize;
            assert!(row < self.outputs);
            let panel = &self.bytes[row / self.width * self.panel_bytes()..][..self.panel_bytes()];
            let slot = slot(self.precision, self.width, row % self.width);
            let pieces =
                steps.iter().map(|step| &panel[(step * self.width + slot) * size..][..size]);
            let bytes: Vec<u8> = pieces.flatten().copied().collect();
            values.copy_from_slice(&self.precision.widen(&bytes, self.inputs));
        });
        gathered
    }
}

#[inline(always)]
pub(super) fn panel_width<S: Simd>(_: S) -> usize {
    2 * S::f32s::LEN
}

/// Where a panel keeps one of its outputs. bf16 interleaves the two vectors, so that a shift
/// widens one and a mask the other.
fn slot(precision: Precision, width: usize, column: usize) -> usize {
    match precision {
        Precision::Bf16 => column % (width / 2) * 2 + column / (width / 2),
        _ => column,
    }
}

fn spread<const SIZE: usize>(
    row: &[u8],
    panel: &mut [u8],
    steps: &[usize],
    width: usize,
    slot: usize,
) {
    let pieces = panel.as_chunks_mut::<SIZE>().0;
    for (step, value) in steps.iter().zip(row.as_chunks().0) {
        pieces[step * width + slot] = *value;
    }
}

/// Widens one input's weights of a panel.
pub(super) trait Format {
    const BYTES: usize;

    /// `step` holds [`panel_width`] values. `upper` is [`upper_halves`].
    fn widen<S: Simd>(simd: S, step: &[u8], upper: S::u32s) -> [S::f32s; 2];
}

/// A mask of each word's upper half. Where the compiler knows its value, it turns the masking into
/// a blend, which on AMD competes with the multiply-adds and costs a fifth of their rate.
#[inline(always)]
pub(super) fn upper_halves<S: Simd>(simd: S) -> S::u32s {
    S::u32s::splat(simd, std::hint::black_box(0xffff_0000))
}

pub(super) struct Bf16;
pub(super) struct F16;
pub(super) struct F32;

impl Format for Bf16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: &[u8], upper: S::u32s) -> [S::f32s; 2] {
        let pairs: S::u32s = S::u8s::from_slice(simd, step).bitcast();
        [(pairs << 16).bitcast(), (pairs & upper).bitcast()]
    }
}

impl Format for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: &[u8], _: S::u32s) -> [S::f32s; 2] {
        let (low, high) = step.split_at(S::u8s::LEN);
        [S::u8s::from_slice(simd, low).bitcast(), S::u8s::from_slice(simd, high).bitcast()]
    }
}

impl Format for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, step: &[u8], _: S::u32s) -> [S::f32s; 2] {
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx2().is_some() {
            use std::arch::x86_64::{_mm_loadu_si128, _mm256_cvtph_ps, _mm256_storeu_ps};
            let mut wide = [0.0; 32];
            for (halves, wide) in step.as_chunks::<16>().0.iter().zip(wide.as_chunks_mut::<8>().0) {
                // SAFETY: the AVX2 level includes F16C, and both arrays hold eight values.
                unsafe {
                    let converted = _mm256_cvtph_ps(_mm_loadu_si128(halves.as_ptr().cast()));
                    _mm256_storeu_ps(wide.as_mut_ptr(), converted);
                }
            }
            let (low, high) = wide[..panel_width(simd)].split_at(S::f32s::LEN);
            return [S::f32s::from_slice(simd, low), S::f32s::from_slice(simd, high)];
        }
        let (low, high) = S::u8s::from_slice(simd, step).bitcast::<S::u16s>().widen();
        [widen_f16::<S>(low), widen_f16::<S>(high)]
    }
}

/// Widens the finite f16 in each word's lower half. No subnormal f32 arises: most of Q6_K's scales
/// would be one, and arithmetic on them is many times slower.
#[inline(always)]
pub(super) fn widen_f16<S: Simd>(halves: S::u32s) -> S::f32s {
    const LEAST_NORMAL: f32 = 1.0 / 16384.0;
    let normal: S::f32s = (((halves & 0x7fff) << 13) + (112 << 23)).bitcast();
    // This takes a subnormal's implied bit away, and is no smaller for any other value.
    let size = normal.min(normal + (normal - LEAST_NORMAL));
    (size.bitcast::<S::u32s>() | (halves & 0x8000) << 16).bitcast()
}
