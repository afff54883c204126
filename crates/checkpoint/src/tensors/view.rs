use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use furcate_core::random::mix;
use furcate_kernels::{
    Codebook, MatrixSource, QUANTIZED_BLOCK, Quantized, ROTATED_GROUP, WeightType,
    equalising_scales, quantize_row,
};

use super::blocks::BlockType;
use super::compressed::{Compressed, Parts};
use super::packed::{Floats, Integers, Once};
use super::stored::Stored;

/// Rows of a tensor, in a form that the kernels take. Its last dimension is the columns.
#[derive(Clone)]
pub struct View {
    shape: [usize; 2],
    first_row: usize,
    data: Data,
    /// The form that floats are rounded to as they are read.
    rounded: Option<Quantized>,
    /// For a rotated form, from these rows alone.
    column_scales: Arc<OnceLock<Vec<f32>>>,
}

#[derive(Clone)]
pub(super) enum Data {
    Float(Stored, WeightType),
    Blocks(Stored, BlockType),
    /// Codes, scales and biases.
    Affine([Stored; 3], Quantized),
    Integers(Integers),
    Compressed(Compressed),
    Fp8(Floats),
    /// FP8 without scales, which is read as f32.
    BareFp8(Stored),
    /// Floats whose rows are this view's columns.
    Transposed(Box<View>, Once<Vec<u8>>),
    Random {
        key: u64,
        near_one: bool,
    },
}

impl View {
    pub(super) fn new(shape: [usize; 2], data: Data) -> Self {
        Self {
            shape,
            first_row: 0,
            data,
            rounded: None,
            column_scales: Arc::default(),
        }
    }

    /// Some of its rows.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        Self {
            shape: [rows.len(), self.shape[1]],
            first_row: self.first_row + rows.start,
            column_scales: Arc::default(),
            ..self.clone()
        }
    }

    /// With its rows as columns, unless it is quantized.
    pub fn transposed(self) -> Option<Self> {
        let ([rows, columns], is_float) = (self.shape, matches!(self.data, Data::Float(..)));
        is_float.then(|| {
            Self::new(
                [columns, rows],
                Data::Transposed(Box::new(self), Once::default()),
            )
        })
    }

    /// The same at `bits`, unless it is quantized already or its rows are no whole blocks. It takes
    /// a rotated form if the device `may_rotate` and its rows allow that.
    pub fn quantized(self, bits: usize, may_rotate: bool) -> Self {
        let columns = self.shape[1];
        let rounded = if matches!(self.weight_type(), WeightType::Quantized(_)) {
            None
        } else if may_rotate && columns.is_multiple_of(ROTATED_GROUP) {
            Some(Quantized::rotated(bits))
        } else {
            columns
                .is_multiple_of(QUANTIZED_BLOCK)
                .then(|| Quantized::centred(bits))
        };
        Self {
            rounded,
            column_scales: Arc::default(),
            ..self
        }
    }

    /// The same without what it has read. Some forms hold their whole tensor once a row is read.
    pub fn unread(&self) -> Self {
        let data = match &self.data {
            Data::Integers(matrix) => Data::Integers(matrix.unread()),
            Data::Transposed(stored, _) => Data::Transposed(stored.clone(), Once::default()),
            other => other.clone(),
        };
        Self {
            data,
            column_scales: self.column_scales.clone(),
            ..*self
        }
    }

    fn unrounded(&self) -> Self {
        Self {
            rounded: None,
            ..self.clone()
        }
    }

    /// Reads all its values.
    pub fn values(&self) -> io::Result<Vec<f32>> {
        self.read_f32(0..self.shape[0])
    }
}

impl MatrixSource for View {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn weight_type(&self) -> WeightType {
        self.rounded.map_or_else(
            || match self.data {
                Data::Float(_, weight_type) => weight_type,
                Data::Blocks(_, kind) => WeightType::Quantized(kind.form()),
                Data::Affine(_, form) => WeightType::Quantized(form),
                Data::Integers(Integers { form, .. })
                | Data::Compressed(Compressed { form, .. })
                | Data::Fp8(Floats { form, .. }) => WeightType::Quantized(form),
                Data::Transposed(ref stored, _) => stored.weight_type(),
                Data::BareFp8(_) => WeightType::F32,
                Data::Random { .. } => WeightType::Bf16,
            },
            WeightType::Quantized,
        )
    }

    fn column_scales(&self) -> io::Result<Option<&[f32]>> {
        if !self.rounded.is_some_and(|form| form.is_rotated) {
            return Ok(None);
        }
        if let Some(known) = self.column_scales.get() {
            return Ok(Some(known));
        }
        let scales = equalising_scales(&self.unrounded())?;
        Ok(Some(self.column_scales.get_or_init(|| scales)))
    }

    fn prefetch(&self, own: Range<usize>) {
        let rows = &(self.first_row + own.start..self.first_row + own.end);
        match &self.data {
            Data::Float(stored, form) => stored.prefetch(rows, form.row_bytes(self.shape[1])),
            Data::Blocks(stored, _)
            | Data::BareFp8(stored)
            | Data::Compressed(Compressed {
                parts: Parts { codes: stored, .. },
                ..
            })
            | Data::Fp8(Floats { codes: stored, .. }) => {
                stored.prefetch(rows, stored.row_bytes());
            }
            Data::Affine(parts, _) => parts
                .iter()
                .for_each(|own| own.prefetch(rows, own.row_bytes())),
            Data::Integers(_) | Data::Transposed(..) | Data::Random { .. } => {}
        }
    }

    fn read_rows(&self, own: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let (columns, row_bytes) = (self.shape[1], self.weight_type().row_bytes(self.shape[1]));
        if let Some(form) = self.rounded {
            let mut values = self.unrounded().read_f32(own)?;
            // Rounding would turn them into finite numbers, and hide the damage.
            if values
                .iter()
                .fold(false, |found, value| found | !value.is_finite())
            {
                let cause = "a weight is not finite; fetch or convert the weights again";
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            if let Some(scales) = self.column_scales()? {
                for row in values.chunks_mut(columns) {
                    row.iter_mut()
                        .zip(scales)
                        .for_each(|(value, scale)| *value /= scale);
                }
            }
            bytes
                .chunks_mut(row_bytes)
                .zip(values.chunks(columns))
                .for_each(|(row, values)| quantize_row(form, row, values));
            return Ok(());
        }
        let rows = self.first_row + own.start..self.first_row + own.end;
        let (offset, mut scales, mut codes) =
            ((rows.start * row_bytes) as u64, Vec::new(), Vec::new());
        match &self.data {
            Data::Float(stored, _) => stored.shard.read_at(stored.offset + offset, bytes)?,
            Data::Blocks(stored, kind) => {
                let raw = stored.read(rows, stored.row_bytes())?;
                for (row, raw) in bytes
                    .chunks_mut(row_bytes)
                    .zip(raw.chunks(stored.row_bytes()))
                {
                    kind.unpack(raw, &mut scales, &mut codes);
                    kind.form().write_row(row, &scales, &codes);
                }
            }
            Data::Affine(parts, form) => {
                let sizes = parts.each_ref().map(Stored::row_bytes);
                let [stream, factors, biases] =
                    [0, 1, 2].map(|part| parts[part].read(rows.clone(), sizes[part]));
                let (stream, factors, biases, float) = (
                    stream?,
                    factors?,
                    biases?,
                    sizes[1] / parts[1].shape[parts[1].shape.len() - 1],
                );
                let numbers = factors.chunks(sizes[1]).zip(biases.chunks(sizes[2]));
                for ((row, stream), (factors, biases)) in bytes
                    .chunks_mut(row_bytes)
                    .zip(stream.chunks(sizes[0]))
                    .zip(numbers)
                {
                    scales.clear();
                    scales.extend(
                        factors
                            .chunks(float)
                            .zip(biases.chunks(float))
                            .flat_map(|(factor, bias)| factor.iter().chain(bias)),
                    );
                    codes.clear();
                    // As many bytes as a code has bits hold eight codes.
                    for eight in stream.chunks(form.bits) {
                        let bits = eight
                            .iter()
                            .rev()
                            .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                        codes.extend(
                            [0, 1, 2, 3, 4, 5, 6, 7].map(|at| {
                                (bits >> (at * form.bits) & ((1 << form.bits) - 1)) as u8
                            }),
                        );
                    }
                    form.write_row(row, &scales, &codes);
                }
            }
            Data::Integers(matrix) => matrix.read_rows(rows, bytes)?,
            Data::Compressed(matrix) => matrix.read_rows(rows, bytes)?,
            Data::Fp8(matrix) => matrix.read_rows(rows, bytes)?,
            Data::BareFp8(stored) => {
                for (value, code) in bytes
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(stored.read(rows, columns)?)
                {
                    *value = Codebook::Fp8.value(code).to_le_bytes();
                }
            }
            Data::Transposed(stored, read) => {
                let (size, stride) = (row_bytes / columns, row_bytes / columns * stored.shape[1]);
                let all = read.get(|| {
                    let mut all = vec![0; columns * stride];
                    stored.read_rows(0..columns, &mut all).map(|()| all)
                })?;
                for (row, bytes) in rows.zip(bytes.chunks_mut(row_bytes)) {
                    for (value, line) in bytes.chunks_mut(size).zip(all.chunks(stride)) {
                        value.copy_from_slice(&line[row * size..][..size]);
                    }
                }
            }
            &Data::Random { key, near_one } => {
                // Four bf16 values a draw: from 1 to 1.06, or from 1/128 to 1/32 with either sign.
                let (kept, set) = if near_one {
                    (0x0007, 0x3f80)
                } else {
                    (0x80ff, 0x3c00)
                };
                let [kept, set] = [kept, set].map(|bits: u64| bits * 0x0001_0001_0001_0001);
                let draw = |at: u64| (mix(key, at) & kept | set).to_le_bytes();
                let (words, rest) = bytes.as_chunks_mut::<8>();
                words
                    .iter_mut()
                    .zip(offset / 8..)
                    .for_each(|(word, at)| *word = draw(at));
                rest.copy_from_slice(&draw(offset)[..rest.len()]);
            }
        }
        Ok(())
    }
}
