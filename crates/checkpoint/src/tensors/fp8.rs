//! Decodes FP8 matrices, which have a scale for each block in a second tensor.

use std::io;
use std::ops::Range;

use furcate_kernels::{Codebook, QUANTIZED_BLOCK, Quantized, Scales};

use super::lazy::Lazy;
use super::packing::{ScaleBlock, blocks_per_scale};
use super::stored::StoredTensor;

/// E4M3 has one NaN for each sign, in which all other bits are set.
const NAN_BITS: u8 = 0x7f;

/// One FP8 matrix, or a stack of matrices of one shape whose rows are counted through.
#[derive(Clone)]
pub(super) struct Fp8Matrix {
    pub codes: StoredTensor,
    scales: StoredTensor,
    rows_per_matrix: usize,
    columns: usize,
    block: ScaleBlock,
    blocks_per_scale: usize,
    pub format: Quantized,
    scale_values: Lazy<Vec<f32>>,
}

impl Fp8Matrix {
    /// Gives `None` if the shapes do not fit.
    pub fn new(codes: StoredTensor, scales: StoredTensor, block: ScaleBlock) -> Option<Self> {
        let (stack_shape, &[rows, columns]) = codes.shape.split_last_chunk()?;
        let grid_shape = [rows.div_ceil(block.rows), columns.div_ceil(block.columns)];
        if scales.shape != [stack_shape, &grid_shape].concat() || !scales.is_float() {
            return None;
        }
        let blocks_per_scale = blocks_per_scale(block.columns, columns)?;
        let format = Quantized {
            scales: Scales::F32(blocks_per_scale),
            ..Quantized::of(Codebook::Fp8)
        };
        Some(Self {
            codes,
            scales,
            rows_per_matrix: rows,
            columns,
            block,
            blocks_per_scale,
            format,
            scale_values: Lazy::default(),
        })
    }

    /// compressed-tensors has a scale for the whole matrix, for each row, for each group of a row, or
    /// for each `configured_block`. The shape of the scales tells which.
    pub fn from_compressed_tensors(
        codes: StoredTensor,
        mut scales: StoredTensor,
        configured_block: Option<ScaleBlock>,
    ) -> Option<Self> {
        let &[rows, columns] = &codes.shape[..] else {
            return None;
        };
        let block = match scales.shape[..] {
            [] | [1] | [1, 1] => {
                scales.shape = vec![1, 1];
                ScaleBlock { rows, columns }
            }
            [scale_rows, groups] if scale_rows == rows && columns.is_multiple_of(groups) => {
                ScaleBlock {
                    rows: 1,
                    columns: columns / groups,
                }
            }
            _ => configured_block?,
        };
        Self::new(codes, scales, block)
    }

    pub fn read_rows(&self, rows: Range<usize>, output: &mut [u8]) -> io::Result<()> {
        let scales = self
            .scale_values
            .get_or_read(|| self.scales.read_floats())?;
        let codes = self.codes.read_rows_of_size(rows.clone(), self.columns)?;
        if codes.iter().any(|code| code & NAN_BITS == NAN_BITS) {
            return Err(self.codes.invalid_data("has weights that are not numbers"));
        }
        let row_bytes = (output.len() / rows.len().max(1)).max(1);
        let grid_rows = self.rows_per_matrix.div_ceil(self.block.rows);
        let grid_columns = self.columns.div_ceil(self.block.columns);
        let mut factors = Vec::new();
        let rows_with_codes = rows.zip(codes.chunks(self.columns));
        for ((row, codes), output) in rows_with_codes.zip(output.chunks_mut(row_bytes)) {
            let matrix = row / self.rows_per_matrix;
            let grid_row = row % self.rows_per_matrix / self.block.rows;
            let row_scales = &scales[(matrix * grid_rows + grid_row) * grid_columns..];
            factors.clear();
            for column in (0..self.columns).step_by(self.blocks_per_scale * QUANTIZED_BLOCK) {
                let scale = row_scales[column / self.block.columns];
                let offset = 0.0f32;
                factors.extend(scale.to_le_bytes());
                factors.extend(offset.to_le_bytes());
            }
            self.format.write_row(output, &factors, codes);
        }
        Ok(())
    }
}
