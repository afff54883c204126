//! Decodes MLX's quantized matrices. A weight is its group's scale times its code, plus a bias.

use std::io;
use std::ops::Range;

use furcate_kernels::{QUANTIZED_BLOCK, Quantized, Scales, WeightType};

use super::packing::WORD_BITS;
use super::stored::{Encoding, StoredTensor};

/// A matrix's tensors.
#[derive(Clone)]
pub(super) struct MlxTensors {
    /// Each row is a stream of bits, lowest first.
    pub codes: StoredTensor,
    pub scales: StoredTensor,
    pub biases: StoredTensor,
}

#[derive(Clone)]
pub(super) struct MlxMatrix {
    tensors: MlxTensors,
    groups_per_row: usize,
    pub format: Quantized,
}

impl MlxMatrix {
    /// Takes the bits and the size of a group from the shapes, whatever the config says about this
    /// module. Gives `None` if those do not fit.
    pub fn new(rows: usize, columns: usize, tensors: MlxTensors) -> Option<Self> {
        let words_per_row = *tensors.codes.shape.last()?;
        let groups_per_row = *tensors.scales.shape.last()?;
        let bits = [2, 3, 4, 5, 6, 8]
            .into_iter()
            .find(|bits| bits * columns == WORD_BITS * words_per_row)?;
        let blocks_per_scale = [1, 2, 4]
            .into_iter()
            .find(|blocks| blocks * QUANTIZED_BLOCK * groups_per_row == columns)?;
        let shapes_fit = tensors.codes.element_count() == rows * words_per_row
            && tensors.scales.element_count() == rows * groups_per_row
            && tensors.biases.shape == tensors.scales.shape;
        let (Encoding::Float(scale_type), Encoding::Float(bias_type)) =
            (tensors.scales.encoding, tensors.biases.encoding)
        else {
            return None;
        };
        if !shapes_fit || scale_type != bias_type {
            return None;
        }
        let scales = match scale_type {
            WeightType::F16 => Scales::F16(blocks_per_scale),
            WeightType::Bf16 => Scales::Bf16(blocks_per_scale),
            WeightType::F32 => Scales::F32(blocks_per_scale),
            WeightType::Quantized(_) => return None,
        };
        Some(Self {
            tensors,
            groups_per_row,
            format: Quantized::linear(bits, scales),
        })
    }

    pub fn prefetch(&self, rows: &Range<usize>) {
        self.tensors.codes.prefetch_rows(rows);
        self.tensors.scales.prefetch_rows(rows);
        self.tensors.biases.prefetch_rows(rows);
    }

    pub fn read_rows(&self, rows: Range<usize>, output: &mut [u8]) -> io::Result<()> {
        let row_bytes = (output.len() / rows.len().max(1)).max(1);
        let packed_codes = self.tensors.codes.read_rows(rows.clone())?;
        let scales = self.tensors.scales.read_rows(rows.clone())?;
        let biases = self.tensors.biases.read_rows(rows)?;
        let scale_row_bytes = self.tensors.scales.row_bytes();
        let float_bytes = scale_row_bytes / self.groups_per_row;

        let packed_rows = packed_codes.chunks(self.tensors.codes.row_bytes());
        let factor_rows = scales
            .chunks(scale_row_bytes)
            .zip(biases.chunks(scale_row_bytes));
        let stored_rows = packed_rows.zip(factor_rows);
        let mut factors = Vec::new();
        let mut codes = Vec::new();
        for (output, (packed, (scales, biases))) in output.chunks_mut(row_bytes).zip(stored_rows) {
            factors.clear();
            for (scale, bias) in scales.chunks(float_bytes).zip(biases.chunks(float_bytes)) {
                factors.extend(scale.iter().chain(bias));
            }
            unpack_codes(packed, self.format.bits, &mut codes);
            self.format.write_row(output, &factors, &codes);
        }
        Ok(())
    }
}

/// Replaces `codes` by those in a stream of bits.
fn unpack_codes(packed: &[u8], bits: usize, codes: &mut Vec<u8>) {
    let mask = (1 << bits) - 1;
    codes.clear();
    // Eight codes fill as many bytes as one code has bits.
    for bytes in packed.chunks(bits) {
        let mut word = 0;
        for &byte in bytes.iter().rev() {
            word = word << 8 | u64::from(byte);
        }
        let octet: [u8; 8] = std::array::from_fn(|index| (word >> (index * bits) & mask) as u8);
        codes.extend(octet);
    }
}
