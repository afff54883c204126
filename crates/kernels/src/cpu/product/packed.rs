//! Weights in *panels* of 16 outputs, side by side: a word of each, then the next word of each.

use std::cell::Cell;
use std::io;
use std::sync::OnceLock;

use super::activations::Rounding;
use super::codes::{BlockLines, block_lines, word_lines};
use super::tile::CHUNK;
use super::{int8, int16};
use crate::cpu::arena::Block;
use crate::cpu::buffer::Buffer;
use crate::cpu::isa::{Isa, LANES, Line, Simd, with_dot, with_simd};
use crate::cpu::lanes::store;
use crate::cpu::{Cpu, Precision, team};
use crate::source::scale_columns;
use crate::{Codebook, MatrixSource, Scales, WeightType};

/// A matrix in panels, at the size that it came in.
#[derive(Debug)]
pub struct Packed {
    pub(in crate::cpu) outputs: usize,
    pub(super) inputs: usize,
    pub(super) weight_type: WeightType,
    /// What its product does to activations. With int16, the weights were rounded too.
    pub(super) rounding: Rounding,
    pub(super) panel_lines: usize,
    /// An even number of panels.
    memory: Block,
    /// Padded like the outputs.
    pub(super) bias: Option<Vec<f32>>,
    /// The weights were divided by these, so the activations are multiplied by them.
    pub(super) column_scales: Option<Vec<f32>>,
    /// Empty unless the weights are quantized.
    pub(super) blocks: Vec<BlockLines>,
}

thread_local! {
    /// The rows of a panel, as they were read.
    static ROWS: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Packed {
    pub(in crate::cpu) fn new(
        cpu: &Cpu,
        matrix: &dyn MatrixSource,
        mut bias: Option<Vec<f32>>,
        allocate: impl FnOnce(usize) -> io::Result<Block>,
    ) -> io::Result<Self> {
        let ([outputs, inputs], weight_type) = (matrix.shape(), matrix.weight_type());
        let (rounding, row_bytes) = (rounding(cpu, weight_type), weight_type.row_bytes(inputs));
        let (mut lines, mut blocks) = (Vec::new(), Vec::new());
        if let WeightType::Quantized(form) = weight_type {
            lines = word_lines(form, inputs);
            blocks = block_lines(form, inputs, &lines);
        }
        let panel_lines = match rounding {
            Rounding::Int16 => inputs.div_ceil(CHUNK) + inputs.next_multiple_of(2 * LANES) / 2,
            _ => row_bytes.div_ceil(4),
        };
        let column_scales = matrix.column_scales()?.map(<[f32]>::to_vec);
        let (padded, panel_bytes) = (
            outputs.next_multiple_of(2 * LANES),
            panel_lines * size_of::<Line>(),
        );
        let (mut memory, failure) = (allocate(padded / LANES * panel_bytes)?, OnceLock::new());
        team::chunks(
            &mut memory[..outputs.div_ceil(LANES) * panel_bytes],
            panel_bytes,
            |index, panel| {
                let (wanted, mut rows) =
                    (index * LANES..outputs.min((index + 1) * LANES), ROWS.take());
                rows.resize(wanted.len() * row_bytes, 0);
                if let Err(error) = matrix.read_rows(wanted, &mut rows) {
                    failure.set(error).ok();
                }
                match (rounding, weight_type) {
                    (Rounding::Int16, _) => {
                        round_panel(cpu.isa(), weight_type, &rows, inputs, panel)
                    }
                    (_, WeightType::Quantized(_)) => {
                        interleave::<4>(&rows, row_bytes, panel, |word| lines[word])
                    }
                    (_, WeightType::F16) => interleave::<2>(&rows, row_bytes, panel, |input| input),
                    _ => interleave::<4>(&rows, row_bytes, panel, |word| word),
                }
                ROWS.set(rows);
            },
        );
        failure.into_inner().map_or(Ok(()), Err)?;
        bias.iter_mut().for_each(|bias| bias.resize(padded, 0.0));
        Ok(Self {
            outputs,
            inputs,
            weight_type,
            rounding,
            panel_lines,
            memory,
            bias,
            column_scales,
            blocks,
        })
    }

    pub(super) fn lines(&self) -> &[Line] {
        bytemuck::cast_slice(&self.memory)
    }

    pub(super) fn panels(&self) -> usize {
        self.lines().len() / self.panel_lines
    }

    /// Reads rows back, so that a tied embedding needs no second copy.
    pub(in crate::cpu) fn gather(&self, rows: &[u32]) -> Buffer {
        Buffer::from_zeros(
            [rows.len(), self.inputs],
            self.inputs,
            |[index, _], values| {
                let row = rows[index] as usize;
                assert!(row < self.outputs);
                let panel = &self.lines()[row / LANES * self.panel_lines..][..self.panel_lines];
                let words = Vec::from_iter(panel.iter().map(|line| line.0[row % LANES].to_bits()));
                let widen = |bytes: &[u8]| self.weight_type.widen(bytes, self.inputs);
                let widened = match (self.rounding, self.weight_type) {
                    (Rounding::Int16, _) => words
                        .chunks(int16::CHUNK_WORDS)
                        .flat_map(int16::widen)
                        .collect(),
                    (_, WeightType::Quantized(form)) => {
                        let words = word_lines(form, self.inputs)
                            .into_iter()
                            .map(|line| words[line]);
                        widen(bytemuck::cast_slice(&Vec::from_iter(words)))
                    }
                    (_, WeightType::F16) => {
                        let steps: &[[u16; LANES]] = bytemuck::cast_slice(panel);
                        widen(bytemuck::cast_slice(&Vec::from_iter(
                            steps.iter().map(|step| step[row % LANES]),
                        )))
                    }
                    _ => widen(bytemuck::cast_slice(&words)),
                };
                values.copy_from_slice(&widened[..self.inputs]);
                self.column_scales
                    .iter()
                    .for_each(|scales| scale_columns(values, scales));
            },
        )
    }
}

fn rounding(cpu: &Cpu, weight_type: WeightType) -> Rounding {
    match (weight_type, cpu.precision) {
        // These forms are made for integer sums, and have no other matmul.
        (WeightType::Quantized(form), _) if form.is_rotated => match form.scales {
            Scales::Wide => Rounding::Bounded,
            _ => Rounding::Superblocks { rotated: true },
        },
        (WeightType::F32, _) | (_, Precision::F32) => Rounding::None,
        (WeightType::Bf16 | WeightType::F16, Precision::F32Int8) => Rounding::None,
        (WeightType::Bf16 | WeightType::F16, Precision::Int16Int8) => Rounding::Int16,
        // Its numbers span more bits than an integer product has.
        (WeightType::Quantized(form), _) if form.codebook == Codebook::Fp8 => Rounding::None,
        (WeightType::Quantized(form), _) => match form.scales.superblock_words() {
            Some(_) => Rounding::Superblocks { rotated: false },
            None => Rounding::Blocks {
                zero_point: with_dot!(cpu.isa(), dot => int8::zero_point(dot, form)),
            },
        },
    }
}

/// Puts each `SIZE` bytes of each row into the row's lane of a step.
fn interleave<const SIZE: usize>(
    rows: &[u8],
    row_bytes: usize,
    panel: &mut [u8],
    step_of: impl Fn(usize) -> usize,
) {
    let steps = panel.as_chunks_mut::<SIZE>().0.as_chunks_mut::<LANES>().0;
    for (lane, row) in (0..LANES).zip(rows.chunks_exact(row_bytes)) {
        let (whole, rest) = row.as_chunks();
        for (index, value) in whole.iter().enumerate() {
            steps[step_of(index)][lane] = *value;
        }
        if !rest.is_empty() {
            steps[whole.len()][lane][..rest.len()].copy_from_slice(rest);
        }
    }
}

fn round_panel(isa: Isa, weight_type: WeightType, rows: &[u8], inputs: usize, panel: &mut [u8]) {
    let chunks = bytemuck::cast_slice_mut::<u8, [u32; LANES]>(panel).chunks_mut(int16::CHUNK_WORDS);
    let (mut values, mut words) = ([0.0; CHUNK], [0; int16::CHUNK_WORDS]);
    with_simd!(isa, simd => for (chunk, lines) in chunks.enumerate() {
        let values = &mut values[..CHUNK.min(inputs - chunk * CHUNK)];
        for (lane, row) in (0..LANES).zip(rows.chunks_exact(2 * inputs)) {
            widen(simd, weight_type, &row[2 * chunk * CHUNK..][..2 * values.len()], values);
            int16::round_weights(simd, values, &mut words);
            for (line, word) in lines.iter_mut().zip(&words) {
                line[lane] = *word;
            }
        }
    });
}

#[inline(always)]
fn widen<S: Simd>(simd: S, weight_type: WeightType, bytes: &[u8], values: &mut [f32]) {
    if weight_type == WeightType::Bf16 {
        for (value, half) in values.iter_mut().zip(bytes.as_chunks().0) {
            *value = f32::from_bits(u32::from(u16::from_le_bytes(*half)) << 16);
        }
        return;
    }
    let (whole, rest) = bytes.as_chunks::<{ 2 * LANES }>();
    let mut last = [0; 2 * LANES];
    last[..rest.len()].copy_from_slice(rest);
    for (values, halves) in values.chunks_mut(LANES).zip(whole.iter().chain([&last])) {
        store(simd.halves(bytemuck::must_cast(*halves)), values);
    }
}
