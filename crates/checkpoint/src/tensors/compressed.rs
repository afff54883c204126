//! Decodes the integer matrices of compressed-tensors, which llm-compressor writes.
//!
//! A weight is its group's scale times its signed code less the group's zero point. A row's codes
//! are a stream of bits, lowest first, each raised by half its range. Zero points are packed
//! likewise, but down each column. Codes and zero points of eight bits may also be plain bytes.

use std::io;
use std::ops::Range;

use furcate_kernels::{QUANTIZED_BLOCK, Quantized, Scales, WeightType};
use half::{bf16, f16};

use super::lazy::Lazy;
use super::packing::{WORD_BITS, blocks_per_scale, groups_are_in_order, word_field};
use super::stored::{Encoding, StoredTensor, little_endian_words};

/// A matrix's tensors.
#[derive(Clone)]
pub(super) struct CompressedTensors {
    pub codes: StoredTensor,
    pub scales: StoredTensor,
    /// A symmetric quantization has none.
    pub zero_points: Option<StoredTensor>,
    /// Each input's group, if that is stored.
    pub group_indices: Option<StoredTensor>,
}

#[derive(Clone)]
pub(super) struct CompressedMatrix {
    pub tensors: CompressedTensors,
    columns: usize,
    groups_per_row: usize,
    blocks_per_scale: usize,
    pub format: Quantized,
    zero_points: Lazy<Vec<u32>>,
}

impl CompressedMatrix {
    /// Takes the bits and the size of a group from the shapes. Gives `None` if those do not fit.
    pub fn new(rows: usize, columns: usize, tensors: CompressedTensors) -> Option<Self> {
        let bits = [2, 3, 4, 5, 6, 8]
            .into_iter()
            .find(|bits| 8 * tensors.codes.bytes == rows * columns * bits)?;
        // Plain bytes hold one code each, so any other width means that the shape is wrong.
        if matches!(tensors.codes.encoding, Encoding::I8) && bits != 8 {
            return None;
        }
        let scale_count = tensors.scales.element_count();
        let groups_per_row = (scale_count / rows).max(1);
        let zero_points_fit = |zero_points: &StoredTensor| match zero_points.encoding {
            Encoding::I32 => {
                zero_points.shape == [(rows * bits).div_ceil(WORD_BITS), groups_per_row]
            }
            Encoding::I8 => zero_points.element_count() == scale_count,
            _ => false,
        };
        let shapes_fit = tensors.codes.shape.first() == Some(&rows)
            && columns.is_multiple_of(groups_per_row)
            && (tensors.scales.shape == [rows, groups_per_row] || scale_count == 1)
            && tensors.zero_points.as_ref().is_none_or(zero_points_fit);
        if !shapes_fit {
            return None;
        }
        let blocks_per_scale = blocks_per_scale(columns / groups_per_row, columns)?;
        // Without zero points, an offset is its scale times a power of two, which loses no bit.
        let scales = match (tensors.scales.encoding, &tensors.zero_points) {
            (Encoding::Float(WeightType::Bf16), None) => Scales::Bf16(blocks_per_scale),
            (Encoding::Float(WeightType::F16), None) => Scales::F16(blocks_per_scale),
            (Encoding::Float(_), _) => Scales::F32(blocks_per_scale),
            _ => return None,
        };
        Some(Self {
            tensors,
            columns,
            groups_per_row,
            blocks_per_scale,
            format: Quantized::linear(bits, scales),
            zero_points: Lazy::default(),
        })
    }

    fn group_size(&self) -> usize {
        self.columns / self.groups_per_row
    }

    pub fn read_rows(&self, rows: Range<usize>, output: &mut [u8]) -> io::Result<()> {
        let row_bytes = (output.len() / rows.len().max(1)).max(1);
        let zero_points = self.zero_points.get_or_read(|| self.read_zero_points())?;
        let codes = self.read_codes(rows.clone())?;
        let scales = self.read_scales(rows.clone())?;
        let group_size = self.group_size();
        let middle_code = 1 << (self.format.bits - 1);
        let mut factors = Vec::new();
        for (index, (row, output)) in rows.zip(output.chunks_mut(row_bytes)).enumerate() {
            factors.clear();
            for column in (0..self.columns).step_by(self.blocks_per_scale * QUANTIZED_BLOCK) {
                let group = column / group_size;
                let scale = scales[index * self.groups_per_row + group];
                let zero_point = match zero_points.len() {
                    0 => middle_code,
                    1 => zero_points[0],
                    _ => zero_points[row * self.groups_per_row + group],
                };
                self.push_factor(&mut factors, scale);
                self.push_factor(&mut factors, -scale * zero_point as f32);
            }
            let row_codes = &codes[index * self.columns..][..self.columns];
            self.format.write_row(output, &factors, row_codes);
        }
        Ok(())
    }

    fn push_factor(&self, factors: &mut Vec<u8>, value: f32) {
        match self.format.scales {
            Scales::Bf16(_) => factors.extend(bf16::from_f32(value).to_le_bytes()),
            Scales::F16(_) => factors.extend(f16::from_f32(value).to_le_bytes()),
            _ => factors.extend(value.to_le_bytes()),
        }
    }

    /// The codes of some rows, unsigned and a byte each.
    fn read_codes(&self, rows: Range<usize>) -> io::Result<Vec<u8>> {
        let stored = &self.tensors.codes;
        let count = rows.len() * self.columns;
        let bytes = stored.read_rows(rows)?;
        if let Encoding::I8 = stored.encoding {
            return Ok(bytes.into_iter().map(|signed| signed ^ 0x80).collect());
        }
        let words = little_endian_words(&bytes);
        let code = |index| word_field(&words, 1, self.format.bits, index) as u8;
        Ok((0..count).map(code).collect())
    }

    /// A scale for each group of each of `rows`.
    fn read_scales(&self, rows: Range<usize>) -> io::Result<Vec<f32>> {
        let scales = &self.tensors.scales;
        if scales.element_count() == 1 {
            return Ok(scales.read_floats()?.repeat(rows.len()));
        }
        scales.read_float_rows(rows)
    }

    /// All the zero points, unsigned and in the order of the scales. This runs once for a matrix, so
    /// it also checks the order of the inputs.
    fn read_zero_points(&self) -> io::Result<Vec<u32>> {
        if let Some(indices) = &self.tensors.group_indices
            && !groups_are_in_order(&indices.read_words()?, self.group_size())
        {
            return Err(indices.invalid_data("reorders its inputs; use one made without actorder"));
        }
        let Some(stored) = &self.tensors.zero_points else {
            return Ok(Vec::new());
        };
        let bits = self.format.bits;
        if let Encoding::I8 = stored.encoding {
            let unsigned = |byte: u8| (i32::from(byte.cast_signed()) + (1 << (bits - 1))) as u32;
            return Ok(stored.read_all()?.into_iter().map(unsigned).collect());
        }
        let words = stored.read_words()?;
        let row_count = self.tensors.codes.shape[0];
        let mut zero_points = Vec::with_capacity(row_count * self.groups_per_row);
        for row in 0..row_count {
            for group in 0..self.groups_per_row {
                zero_points.push(word_field(&words[group..], self.groups_per_row, bits, row));
            }
        }
        Ok(zero_points)
    }
}
