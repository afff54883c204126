//! Where a device reads a matrix from while it loads weights.

use std::io;
use std::ops::Range;

use half::{bf16, f16};

use crate::weight_type::WeightType;

/// A matrix that is read a few rows at a time, so that loading never holds it twice.
pub trait MatrixSource: Sync {
    /// The number of its rows (outputs), and of its columns (inputs).
    fn shape(&self) -> [usize; 2];

    /// How its values are stored.
    fn weight_type(&self) -> WeightType;

    /// Fills `bytes` with `rows`, little-endian.
    fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()>;

    /// What each stored column must be multiplied by, if anything. Only rotated formats have these.
    fn column_scales(&self) -> io::Result<Option<&[f32]>> {
        Ok(None)
    }

    /// Says that `rows` will soon be read, so that a disk can fetch them along with others.
    fn prefetch(&self, _rows: Range<usize>) {}

    /// Reads `rows` as `f32`.
    fn read_f32(&self, rows: Range<usize>) -> io::Result<Vec<f32>> {
        let [_, columns] = self.shape();
        let weight_type = self.weight_type();
        let mut bytes = vec![0; rows.len() * weight_type.row_bytes(columns)];
        self.read_rows(rows, &mut bytes)?;
        let mut values = weight_type.widen(&bytes, columns);
        if let Some(scales) = self.column_scales()? {
            for row in values.chunks_mut(scales.len()) {
                scale_columns(row, scales);
            }
        }
        Ok(values)
    }
}

/// Multiplies each value of a row by the scale of its column.
#[inline(always)]
pub(crate) fn scale_columns(row: &mut [f32], scales: &[f32]) {
    for (value, scale) in row.iter_mut().zip(scales) {
        *value *= scale;
    }
}

/// A matrix in memory.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(crate) shape: [usize; 2],
    pub(crate) weight_type: WeightType,
    pub(crate) bytes: Vec<u8>,
}

impl Matrix {
    /// Rounds `values`, given row by row, to `weight_type`, which must not be quantized.
    pub fn new(values: &[f32], shape: [usize; 2], weight_type: WeightType) -> Self {
        let [rows, columns] = shape;
        assert_eq!(values.len(), rows * columns);
        let bytes = match weight_type {
            WeightType::Bf16 => encode(values, |value| bf16::from_f32(value).to_le_bytes()),
            WeightType::F16 => encode(values, |value| f16::from_f32(value).to_le_bytes()),
            WeightType::F32 => encode(values, f32::to_le_bytes),
            WeightType::Quantized(_) => panic!("a quantized matrix is made from its codes"),
        };
        Self {
            shape,
            weight_type,
            bytes,
        }
    }
}

fn encode<const BYTES: usize>(values: &[f32], to_bytes: impl Fn(f32) -> [u8; BYTES]) -> Vec<u8> {
    values.iter().copied().flat_map(to_bytes).collect()
}

impl MatrixSource for Matrix {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn weight_type(&self) -> WeightType {
        self.weight_type
    }

    fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let [_, columns] = self.shape;
        let row_bytes = self.weight_type.row_bytes(columns);
        bytes.copy_from_slice(&self.bytes[rows.start * row_bytes..rows.end * row_bytes]);
        Ok(())
    }
}

/// Some rows of another matrix, in any order.
pub struct SelectedRows<'a> {
    /// The whole matrix.
    pub matrix: &'a dyn MatrixSource,
    /// The rows that are taken from it.
    pub rows: &'a [usize],
}

impl MatrixSource for SelectedRows<'_> {
    fn shape(&self) -> [usize; 2] {
        let [_, columns] = self.matrix.shape();
        [self.rows.len(), columns]
    }

    fn weight_type(&self) -> WeightType {
        self.matrix.weight_type()
    }

    fn column_scales(&self) -> io::Result<Option<&[f32]>> {
        self.matrix.column_scales()
    }

    fn read_rows(&self, rows: Range<usize>, mut bytes: &mut [u8]) -> io::Result<()> {
        let row_bytes = bytes.len() / rows.len().max(1);
        // Rows that follow each other in the matrix are read together.
        for run in self.rows[rows].chunk_by(|row, next| row + 1 == *next) {
            let run_bytes = bytes
                .split_off_mut(..run.len() * row_bytes)
                .expect("each row has its bytes");
            let first = run[0];
            self.matrix.read_rows(first..first + run.len(), run_bytes)?;
        }
        Ok(())
    }
}
