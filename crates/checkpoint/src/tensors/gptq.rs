//! Decodes the matrices of GPTQ and AWQ, which differ only in how their codes are packed.
//!
//! A weight is its group's scale times its code less the group's zero point. Both formats store the
//! matrix transposed, so all of it is read when the first row is asked for.

use std::io;
use std::ops::Range;

use furcate_kernels::{QUANTIZED_BLOCK, Quantized, Scales};

use super::lazy::Lazy;
use super::packing::{Packing, WORD_BITS, blocks_per_scale, groups_are_in_order, word_field};
use super::stored::StoredTensor;

/// Where in an AWQ word each of its eight outputs lies.
const AWQ_ORDER: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// A matrix's tensors.
#[derive(Clone)]
pub(super) struct GptqTensors {
    pub codes: StoredTensor,
    pub zero_points: StoredTensor,
    pub scales: StoredTensor,
    /// Each input's group, if that is stored.
    pub group_indices: Option<StoredTensor>,
}

/// The contents of the [`GptqTensors`].
struct Contents {
    codes: Vec<u32>,
    zero_points: Vec<u32>,
    scales: Vec<f32>,
}

#[derive(Clone)]
pub(super) struct GptqMatrix {
    tensors: GptqTensors,
    packing: Packing,
    rows: usize,
    columns: usize,
    group_size: usize,
    blocks_per_scale: usize,
    pub format: Quantized,
    contents: Lazy<Contents>,
}

impl GptqMatrix {
    /// Takes the bits and the size of a group from the shapes. Gives `None` if those do not fit.
    pub fn new(
        rows: usize,
        columns: usize,
        tensors: GptqTensors,
        packing: Packing,
    ) -> Option<Self> {
        let groups = *tensors.scales.shape.first()?;
        if groups == 0 || !columns.is_multiple_of(groups) {
            return None;
        }
        let codes_shape = &tensors.codes.shape;
        let bits = [2, 3, 4, 8].into_iter().find(|&bits| match packing {
            Packing::Awq => {
                bits == 4 && rows.is_multiple_of(8) && *codes_shape == [columns, rows / 8]
            }
            _ => *codes_shape == [columns * bits / WORD_BITS, rows],
        })?;
        let group_size = columns / groups;
        let blocks_per_scale = blocks_per_scale(group_size, columns)?;
        let zero_points = &tensors.zero_points;
        let shapes_fit = tensors.scales.shape == [groups, rows]
            && tensors.scales.is_float()
            && zero_points.shape == [groups, (rows * bits).div_ceil(WORD_BITS)]
            && zero_points.bytes == size_of::<u32>() * zero_points.element_count();
        if !shapes_fit {
            return None;
        }
        Some(Self {
            tensors,
            packing,
            rows,
            columns,
            group_size,
            blocks_per_scale,
            format: Quantized::linear(bits, Scales::F32(blocks_per_scale)),
            contents: Lazy::default(),
        })
    }

    pub fn without_cache(&self) -> Self {
        Self {
            contents: Lazy::default(),
            ..self.clone()
        }
    }

    fn read_contents(&self) -> io::Result<Contents> {
        if let Some(indices) = &self.tensors.group_indices
            && !groups_are_in_order(&indices.read_words()?, self.group_size)
        {
            return Err(indices.invalid_data("reorders its inputs; use one made without desc_act"));
        }
        Ok(Contents {
            codes: self.tensors.codes.read_words()?,
            zero_points: self.tensors.zero_points.read_words()?,
            scales: self.tensors.scales.read_floats()?,
        })
    }

    pub fn read_rows(&self, rows: Range<usize>, output: &mut [u8]) -> io::Result<()> {
        let contents = self.contents.get_or_read(|| self.read_contents())?;
        let bits = self.format.bits;
        let code_mask = (1 << bits) - 1;
        let row_bytes = (output.len() / rows.len().max(1)).max(1);
        // A line has a field for every row. It holds one group's zero points, or in AWQ one column.
        let words_per_line = (self.rows * bits).div_ceil(WORD_BITS);
        let line_field = |words: &[u32], line: usize, position: usize| {
            word_field(&words[line * words_per_line..], 1, bits, position)
        };
        let zero_shift = match self.packing {
            Packing::Gptq { zero_shift } => zero_shift,
            _ => 0,
        };
        let mut codes = vec![0; self.columns];
        let mut factors = Vec::new();
        for (row, output) in rows.zip(output.chunks_mut(row_bytes)) {
            let position_in_line = match self.packing {
                Packing::Awq => row / 8 * 8 + AWQ_ORDER[row % 8],
                _ => row,
            };
            for (column, code) in codes.iter_mut().enumerate() {
                let field = match self.packing {
                    Packing::Awq => line_field(&contents.codes, column, position_in_line),
                    _ => word_field(&contents.codes[row..], self.rows, bits, column),
                };
                *code = field as u8;
            }
            factors.clear();
            for column in (0..self.columns).step_by(self.blocks_per_scale * QUANTIZED_BLOCK) {
                let group = column / self.group_size;
                let stored_zero_point = line_field(&contents.zero_points, group, position_in_line);
                let zero_point = (stored_zero_point + zero_shift) & code_mask;
                let scale = contents.scales[group * self.rows + row];
                let offset = -scale * zero_point as f32;
                factors.extend(scale.to_le_bytes());
                factors.extend(offset.to_le_bytes());
            }
            self.format.write_row(output, &factors, &codes);
        }
        Ok(())
    }
}
