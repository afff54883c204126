//! Weights as the kernels read them, in *panels* of 16 outputs.
//!
//! A panel's first line has the first word of each of its 16 rows, its second line their second
//! words, and so on. So each lane of a vector sums one output, and no sum ever crosses lanes.

use std::cell::Cell;
use std::io;
use std::sync::OnceLock;

use bytemuck::cast_slice;

use super::codes::zero_point;
use super::layout::{BlockLines, block_lines, word_lines};
use super::rounding::{Rounding, int16};
use super::tile::CHUNK;
use crate::cpu::arena::WeightMemory;
use crate::cpu::buffer::Buffer;
use crate::cpu::isa::{Isa, LANES, Line, Simd, with_dot, with_simd};
use crate::cpu::lanes::store;
use crate::cpu::precision::Precision;
use crate::cpu::thread_pool;
use crate::source::scale_columns;
use crate::{Codebook, MatrixSource, Quantized, Scales, WeightType};

const WORD_BYTES: usize = size_of::<u32>();
const F16_BYTES: usize = size_of::<u16>();

/// A matrix in panels. Its weights take as many bits as they came in.
#[derive(Debug)]
pub struct PackedWeights {
    pub(in crate::cpu) outputs: usize,
    pub(super) inputs: usize,
    pub(super) weight_type: WeightType,
    /// What a matmul with these weights does to its activations.
    pub(super) rounding: Rounding,
    /// The lines of one panel.
    pub(super) panel_lines: usize,
    /// The panels. Their number is even, for the kernels that take two at once.
    memory: WeightMemory,
    /// It is padded to the outputs of all panels.
    pub(super) bias: Option<Vec<f32>>,
    /// The weights were divided by these, so the activations are multiplied by them.
    pub(super) column_scales: Option<Vec<f32>>,
    /// Where each block lies in a panel. It is empty unless the weights are quantized.
    pub(super) blocks: Vec<BlockLines>,
}

thread_local! {
    /// The rows of the panel that this thread is packing, as they were read.
    static SOURCE_ROWS: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl PackedWeights {
    /// Reads `matrix` and packs it, on all threads. `allocate` gives that many zeroed bytes.
    pub(in crate::cpu) fn new(
        isa: Isa,
        precision: Precision,
        matrix: &dyn MatrixSource,
        mut bias: Option<Vec<f32>>,
        allocate: impl FnOnce(usize) -> io::Result<WeightMemory>,
    ) -> io::Result<Self> {
        let [outputs, inputs] = matrix.shape();
        let weight_type = matrix.weight_type();
        let rounding = choose_rounding(isa, precision, weight_type);
        let panel_lines = match rounding {
            Rounding::Int16 => int16::row_words(inputs),
            _ => weight_type.row_bytes(inputs).div_ceil(WORD_BYTES),
        };
        let column_scales = matrix.column_scales()?.map(<[f32]>::to_vec);
        let padded_outputs = outputs.next_multiple_of(2 * LANES);
        if let Some(bias) = &mut bias {
            bias.resize(padded_outputs, 0.0);
        }
        let mut packed = Self {
            outputs,
            inputs,
            weight_type,
            rounding,
            panel_lines,
            memory: allocate(padded_outputs / LANES * panel_lines * size_of::<Line>())?,
            bias,
            column_scales,
            blocks: Vec::new(),
        };
        packed.fill(isa, matrix)?;
        Ok(packed)
    }

    /// Fills the panels, with a task for each.
    fn fill(&mut self, isa: Isa, matrix: &dyn MatrixSource) -> io::Result<()> {
        let Self {
            outputs,
            inputs,
            weight_type,
            rounding,
            ..
        } = *self;
        let mut line_of_word = Vec::new();
        if let WeightType::Quantized(form) = weight_type {
            line_of_word = word_lines(form, inputs);
            self.blocks = block_lines(form, inputs, &line_of_word);
        }
        let row_bytes = weight_type.row_bytes(inputs);
        let panel_bytes = self.panel_lines * size_of::<Line>();
        let panels = &mut self.memory[..outputs.div_ceil(LANES) * panel_bytes];
        let first_error = OnceLock::new();
        thread_pool::for_each_chunk(panels, panel_bytes, |index, panel| {
            let panel_outputs = index * LANES..outputs.min((index + 1) * LANES);
            let mut rows = SOURCE_ROWS.take();
            rows.resize(panel_outputs.len() * row_bytes, 0);
            if let Err(error) = matrix.read_rows(panel_outputs, &mut rows) {
                first_error.get_or_init(|| error);
            }
            match (rounding, weight_type) {
                (Rounding::Int16, _) => {
                    round_panel_to_int16(isa, weight_type, &rows, inputs, panel)
                }
                (_, WeightType::Quantized(_)) => {
                    interleave::<WORD_BYTES>(&rows, row_bytes, panel, |word| line_of_word[word]);
                }
                // The instruction that widens f16 wants 16 of them side by side.
                (_, WeightType::F16) => {
                    interleave::<F16_BYTES>(&rows, row_bytes, panel, |input| input)
                }
                _ => interleave::<WORD_BYTES>(&rows, row_bytes, panel, |word| word),
            }
            SOURCE_ROWS.set(rows);
        });
        match first_error.into_inner() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// All panels, one after the other.
    pub(super) fn lines(&self) -> &[Line] {
        cast_slice(&self.memory)
    }

    pub(super) fn panels(&self) -> usize {
        self.lines().len() / self.panel_lines
    }

    /// How the weights are quantized. It panics if they are not.
    pub(super) fn quantized_form(&self) -> Quantized {
        match self.weight_type {
            WeightType::Quantized(form) => form,
            other => unreachable!("{other:?} weights have no codes"),
        }
    }

    /// Reads rows back as f32, so that a tied embedding needs no second copy.
    pub(in crate::cpu) fn gather(&self, rows: &[u32]) -> Buffer {
        Buffer::from_zeros(
            [rows.len(), self.inputs],
            self.inputs,
            &|index, _, values| {
                let widened = self.widen_row(rows[index] as usize);
                values.copy_from_slice(&widened[..self.inputs]);
                if let Some(scales) = &self.column_scales {
                    scale_columns(values, scales);
                }
            },
        )
    }

    /// Undoes the packing of one row. The result may end in padding.
    fn widen_row(&self, row: usize) -> Vec<f32> {
        assert!(row < self.outputs);
        let panel = &self.lines()[row / LANES * self.panel_lines..][..self.panel_lines];
        let lane = row % LANES;
        let words: Vec<u32> = panel.iter().map(|line| line.0[lane].to_bits()).collect();
        let widen = |bytes: &[u8]| self.weight_type.widen(bytes, self.inputs);
        match (self.rounding, self.weight_type) {
            (Rounding::Int16, _) => int16::widen_row(&words),
            (_, WeightType::Quantized(form)) => {
                let lines = word_lines(form, self.inputs);
                let in_row_order: Vec<u32> = lines.iter().map(|&line| words[line]).collect();
                widen(cast_slice(&in_row_order))
            }
            (_, WeightType::F16) => {
                let steps: &[[u16; LANES]] = cast_slice(panel);
                let halves: Vec<u16> = steps.iter().map(|step| step[lane]).collect();
                widen(cast_slice(&halves))
            }
            _ => widen(cast_slice(&words)),
        }
    }
}

fn choose_rounding(isa: Isa, precision: Precision, weight_type: WeightType) -> Rounding {
    let form = match weight_type {
        WeightType::Quantized(form) => form,
        WeightType::Bf16 | WeightType::F16 if precision == Precision::Int16Int8 => {
            return Rounding::Int16;
        }
        WeightType::Bf16 | WeightType::F16 | WeightType::F32 => return Rounding::None,
    };
    if form.is_rotated {
        // The rotated forms are made for integer sums, and have no other matmul at any precision.
        match form.scales {
            Scales::Wide => Rounding::Bounded,
            _ => Rounding::Superblocks { rotated: true },
        }
    } else if precision == Precision::F32 || form.codebook == Codebook::Fp8 {
        // The numbers of FP8 span more bits than a byte has.
        Rounding::None
    } else if form.scales.superblock_words().is_some() {
        Rounding::Superblocks { rotated: false }
    } else {
        Rounding::Blocks {
            zero_point: with_dot!(isa, dot => zero_point(dot, form)),
        }
    }
}

/// Cuts each row into elements of `SIZE` bytes, and puts element `i` into the row's lane of step
/// `step_of(i)`.
fn interleave<const SIZE: usize>(
    rows: &[u8],
    row_bytes: usize,
    panel: &mut [u8],
    step_of: impl Fn(usize) -> usize,
) {
    let steps = panel.as_chunks_mut::<SIZE>().0.as_chunks_mut::<LANES>().0;
    for (lane, row) in (0..LANES).zip(rows.chunks_exact(row_bytes)) {
        let (elements, rest) = row.as_chunks();
        for (index, element) in elements.iter().enumerate() {
            steps[step_of(index)][lane] = *element;
        }
        // A row of bf16 with an odd width ends in half a word.
        if !rest.is_empty() {
            steps[elements.len()][lane][..rest.len()].copy_from_slice(rest);
        }
    }
}

/// Rounds `rows` of bf16 or f16 to int16, and puts each into its lane of `panel`.
fn round_panel_to_int16(
    isa: Isa,
    weight_type: WeightType,
    rows: &[u8],
    inputs: usize,
    panel: &mut [u8],
) {
    let lines: &mut [[u32; LANES]] = bytemuck::cast_slice_mut(panel);
    let mut values = [0.0; CHUNK];
    let mut words = [0; int16::CHUNK_WORDS];
    with_simd!(isa, simd => {
        for (chunk, chunk_lines) in lines.chunks_mut(int16::CHUNK_WORDS).enumerate() {
            let values = &mut values[..CHUNK.min(inputs - chunk * CHUNK)];
            for (lane, row) in (0..LANES).zip(rows.chunks_exact(F16_BYTES * inputs)) {
                let bytes = &row[F16_BYTES * chunk * CHUNK..][..F16_BYTES * values.len()];
                widen_16_bit_floats(simd, weight_type, bytes, values);
                int16::round_weights(simd, values, &mut words);
                for (line, word) in chunk_lines.iter_mut().zip(&words) {
                    line[lane] = *word;
                }
            }
        }
    });
}

#[inline(always)]
fn widen_16_bit_floats<S: Simd>(
    simd: S,
    weight_type: WeightType,
    bytes: &[u8],
    values: &mut [f32],
) {
    if weight_type == WeightType::Bf16 {
        for (value, half) in values.iter_mut().zip(bytes.as_chunks().0) {
            *value = f32::from_bits(u32::from(u16::from_le_bytes(*half)) << 16);
        }
        return;
    }
    let (whole_vectors, rest) = bytes.as_chunks::<{ F16_BYTES * LANES }>();
    let mut last_vector = [0; F16_BYTES * LANES];
    last_vector[..rest.len()].copy_from_slice(rest);
    let vectors = whole_vectors.iter().chain([&last_vector]);
    for (values, halves) in values.chunks_mut(LANES).zip(vectors) {
        store(simd.halves(bytemuck::must_cast(*halves)), values);
    }
}
