use std::io;
use std::ops::Range;

use half::{bf16, f16};

use crate::Quantized;

/// How weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightType {
    /// The upper half of an `f32`.
    Bf16,
    /// IEEE half precision.
    F16,
    /// IEEE single precision.
    F32,
    /// Codes with scales.
    Quantized(Quantized),
}

impl WeightType {
    /// The size of the pieces that a row consists of.
    pub(crate) fn unit_bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 | Self::Quantized(_) => 4,
        }
    }

    /// The size of a row.
    pub fn row_bytes(self, columns: usize) -> usize {
        self.unit_bytes()
            * if let Self::Quantized(form) = self {
                form.row_words(columns)
            } else {
                columns
            }
    }

    /// Decodes little-endian rows.
    pub fn widen(self, bytes: &[u8], columns: usize) -> Vec<f32> {
        let halves = bytes.as_chunks().0.iter();
        match self {
            Self::Bf16 => halves
                .map(|&half| bf16::from_le_bytes(half).to_f32())
                .collect(),
            Self::F16 => halves
                .map(|&half| f16::from_le_bytes(half).to_f32())
                .collect(),
            Self::F32 => bytes
                .as_chunks()
                .0
                .iter()
                .map(|&word| f32::from_le_bytes(word))
                .collect(),
            Self::Quantized(form) => bytes
                .chunks(self.row_bytes(columns))
                .flat_map(|row| form.widen_row(row, columns))
                .collect(),
        }
    }
}

/// A matrix that is read a few rows at a time, so that loading never holds it twice.
pub trait MatrixSource: Sync {
    /// Its rows (outputs) and columns (inputs).
    fn shape(&self) -> [usize; 2];

    /// How its values are stored.
    fn weight_type(&self) -> WeightType;

    /// Fills `bytes` with `rows`, little-endian.
    fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()>;

    /// What each stored column must be multiplied by, if anything. Only rotated forms have these.
    fn column_scales(&self) -> io::Result<Option<&[f32]>> {
        Ok(None)
    }

    /// Says that `rows` will soon be read, so that a disk can fetch them along with others.
    fn prefetch(&self, _rows: Range<usize>) {}

    /// Reads `rows` as `f32`.
    fn read_f32(&self, rows: Range<usize>) -> io::Result<Vec<f32>> {
        let mut bytes = vec![0; rows.len() * self.weight_type().row_bytes(self.shape()[1])];
        self.read_rows(rows, &mut bytes)?;
        let mut values = self.weight_type().widen(&bytes, self.shape()[1]);
        if let Some(scales) = self.column_scales()? {
            values
                .chunks_mut(scales.len())
                .for_each(|row| scale_columns(row, scales));
        }
        Ok(values)
    }
}

#[inline(always)]
pub(crate) fn scale_columns(row: &mut [f32], scales: &[f32]) {
    row.iter_mut()
        .zip(scales)
        .for_each(|(value, scale)| *value *= scale);
}

/// A matrix in memory.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(crate) shape: [usize; 2],
    pub(crate) weight_type: WeightType,
    pub(crate) bytes: Vec<u8>,
}

impl Matrix {
    /// Rounds `values`, given row by row, to `precision`, which is a float.
    pub fn new(values: &[f32], shape: [usize; 2], weight_type: WeightType) -> Self {
        assert_eq!(values.len(), shape[0] * shape[1]);
        let values = values.iter().copied();
        let bytes = match weight_type {
            WeightType::Bf16 => values
                .flat_map(|x| bf16::from_f32(x).to_le_bytes())
                .collect(),
            WeightType::F16 => values
                .flat_map(|x| f16::from_f32(x).to_le_bytes())
                .collect(),
            WeightType::F32 => values.flat_map(f32::to_le_bytes).collect(),
            WeightType::Quantized(_) => panic!("a quantized matrix is made from its codes"),
        };
        Self {
            shape,
            weight_type,
            bytes,
        }
    }
}

impl MatrixSource for Matrix {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn weight_type(&self) -> WeightType {
        self.weight_type
    }

    fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let row_bytes = self.weight_type.row_bytes(self.shape[1]);
        bytes.copy_from_slice(&self.bytes[rows.start * row_bytes..rows.end * row_bytes]);
        Ok(())
    }
}

/// Some rows of a matrix, in any order.
pub struct Selected<'a>(pub &'a dyn MatrixSource, pub &'a [usize]);

impl MatrixSource for Selected<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.1.len(), self.0.shape()[1]]
    }

    fn weight_type(&self) -> WeightType {
        self.0.weight_type()
    }

    fn column_scales(&self) -> io::Result<Option<&[f32]>> {
        self.0.column_scales()
    }

    fn read_rows(&self, rows: Range<usize>, mut bytes: &mut [u8]) -> io::Result<()> {
        let row_bytes = bytes.len() / rows.len().max(1);
        self.1[rows]
            .chunk_by(|a, b| a + 1 == *b)
            .try_for_each(|run| {
                let own = bytes
                    .split_off_mut(..run.len() * row_bytes)
                    .expect("each row has its bytes");
                self.0.read_rows(run[0]..run[0] + run.len(), own)
            })
    }
}
