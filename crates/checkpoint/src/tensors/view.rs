//! A tensor as a matrix, whose rows are read on demand in a format that the kernels take.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use furcate_core::random::mix;
use furcate_kernels::{
    Codebook, MatrixSource, QUANTIZED_BLOCK, Quantized, ROTATED_GROUP, WeightType,
    equalising_scales, quantize_row,
};

use super::blocks::BlockType;
use super::compressed::CompressedMatrix;
use super::fp8::Fp8Matrix;
use super::gptq::GptqMatrix;
use super::lazy::Lazy;
use super::mlx::MlxMatrix;
use super::stored::StoredTensor;

/// Some rows of a tensor, in a format that the kernels take. Its last dimension is the columns.
#[derive(Clone)]
pub struct View {
    row_count: usize,
    columns: usize,
    /// The row of the source that the view starts at.
    first_row: usize,
    source: Source,
    /// The format that floats are quantized to as they are read.
    quantize_to: Option<Quantized>,
    /// The scales of a rotated format. They are computed from this view's rows alone.
    column_scales: Arc<OnceLock<Vec<f32>>>,
}

/// Where a view's rows come from.
#[derive(Clone)]
pub(super) enum Source {
    Float(StoredTensor, WeightType),
    Blocks(StoredTensor, BlockType),
    Mlx(MlxMatrix),
    Gptq(GptqMatrix),
    Compressed(CompressedMatrix),
    Fp8(Fp8Matrix),
    /// FP8 without scales, which is read as f32.
    BareFp8(StoredTensor),
    /// Floats whose rows are this view's columns. All of them are read for the first row.
    Transposed {
        original: Box<View>,
        contents: Lazy<Vec<u8>>,
    },
    Random {
        seed: u64,
        range: RandomRange,
    },
}

/// A range of bf16 values, as the bits that are random and the bits that are always set.
#[derive(Clone, Copy)]
pub(super) struct RandomRange {
    random_bits: u16,
    set_bits: u16,
}

impl RandomRange {
    /// From 1 to 1.06, for the weights of a norm.
    const NEAR_ONE: Self = Self {
        random_bits: 0x0007,
        set_bits: 0x3f80,
    };
    /// From 1/128 to 1/32, with either sign.
    const SMALL: Self = Self {
        random_bits: 0x80ff,
        set_bits: 0x3c00,
    };
}

impl Source {
    /// Values that depend only on the tensor's name.
    pub fn random(name: &str) -> Self {
        let seed = name.bytes().fold(0, |seed, byte| mix(seed, byte.into()));
        let range = if name.ends_with("norm.weight") {
            RandomRange::NEAR_ONE
        } else {
            RandomRange::SMALL
        };
        Self::Random { seed, range }
    }

    fn transposed(original: Box<View>) -> Self {
        Self::Transposed {
            original,
            contents: Lazy::default(),
        }
    }

    fn weight_type(&self) -> WeightType {
        match self {
            Self::Float(_, weight_type) => *weight_type,
            Self::Blocks(_, block_type) => WeightType::Quantized(block_type.format()),
            Self::Mlx(matrix) => WeightType::Quantized(matrix.format),
            Self::Gptq(matrix) => WeightType::Quantized(matrix.format),
            Self::Compressed(matrix) => WeightType::Quantized(matrix.format),
            Self::Fp8(matrix) => WeightType::Quantized(matrix.format),
            Self::BareFp8(_) => WeightType::F32,
            Self::Transposed { original, .. } => original.weight_type(),
            Self::Random { .. } => WeightType::Bf16,
        }
    }
}

impl View {
    pub(super) fn new(row_count: usize, columns: usize, source: Source) -> Self {
        Self {
            row_count,
            columns,
            first_row: 0,
            source,
            quantize_to: None,
            column_scales: Arc::default(),
        }
    }

    /// Some of its rows.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        Self {
            row_count: rows.len(),
            first_row: self.first_row + rows.start,
            column_scales: Arc::default(),
            ..self.clone()
        }
    }

    /// Its transpose, unless it is stored quantized.
    pub fn transposed(self) -> Option<Self> {
        let Source::Float(..) = self.source else {
            return None;
        };
        let Self {
            row_count, columns, ..
        } = self;
        let source = Source::transposed(Box::new(self));
        Some(Self::new(columns, row_count, source))
    }

    /// The same rows at `bits`, unless they are quantized already or are not whole blocks. They take
    /// a rotated format if the device `may_rotate` and their length allows that.
    pub fn quantized(self, bits: usize, may_rotate: bool) -> Self {
        let quantize_to = if matches!(self.weight_type(), WeightType::Quantized(_)) {
            None
        } else if may_rotate && self.columns.is_multiple_of(ROTATED_GROUP) {
            Some(Quantized::rotated(bits))
        } else if self.columns.is_multiple_of(QUANTIZED_BLOCK) {
            Some(Quantized::centred(bits))
        } else {
            None
        };
        Self {
            quantize_to,
            column_scales: Arc::default(),
            ..self
        }
    }

    /// A copy that holds no data. Some sources keep their whole tensor once a row has been read.
    pub fn without_cache(&self) -> Self {
        let source = match &self.source {
            Source::Gptq(matrix) => Source::Gptq(matrix.without_cache()),
            Source::Transposed { original, .. } => Source::transposed(original.clone()),
            other => other.clone(),
        };
        Self {
            source,
            column_scales: self.column_scales.clone(),
            ..*self
        }
    }

    /// Reads all its values.
    pub fn values(&self) -> io::Result<Vec<f32>> {
        self.read_f32(0..self.row_count)
    }

    fn as_stored(&self) -> Self {
        Self {
            quantize_to: None,
            ..self.clone()
        }
    }

    fn source_rows(&self, rows: Range<usize>) -> Range<usize> {
        self.first_row + rows.start..self.first_row + rows.end
    }

    fn read_and_quantize(
        &self,
        format: Quantized,
        rows: Range<usize>,
        output: &mut [u8],
    ) -> io::Result<()> {
        let mut values = self.as_stored().read_f32(rows)?;
        // Quantizing would turn these into finite numbers, and so hide the damage. The loop has no
        // early exit, so that it is vectorized.
        let mut has_non_finite = false;
        for value in &values {
            has_non_finite |= !value.is_finite();
        }
        if has_non_finite {
            let cause = "a weight is not finite; fetch or convert the weights again";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        if let Some(scales) = self.column_scales()? {
            for row in values.chunks_mut(self.columns) {
                for (value, scale) in row.iter_mut().zip(scales) {
                    *value /= scale;
                }
            }
        }
        let row_bytes = WeightType::Quantized(format).row_bytes(self.columns);
        for (output, row) in output
            .chunks_mut(row_bytes)
            .zip(values.chunks(self.columns))
        {
            quantize_row(format, output, row);
        }
        Ok(())
    }
}

impl MatrixSource for View {
    fn shape(&self) -> [usize; 2] {
        [self.row_count, self.columns]
    }

    fn weight_type(&self) -> WeightType {
        match self.quantize_to {
            Some(format) => WeightType::Quantized(format),
            None => self.source.weight_type(),
        }
    }

    fn column_scales(&self) -> io::Result<Option<&[f32]>> {
        if !self.quantize_to.is_some_and(|format| format.is_rotated) {
            return Ok(None);
        }
        if let Some(scales) = self.column_scales.get() {
            return Ok(Some(scales));
        }
        let scales = equalising_scales(&self.as_stored())?;
        Ok(Some(self.column_scales.get_or_init(|| scales)))
    }

    fn prefetch(&self, rows: Range<usize>) {
        let rows = &self.source_rows(rows);
        match &self.source {
            Source::Float(stored, weight_type) => {
                stored.prefetch_rows_of_size(rows, weight_type.row_bytes(self.columns));
            }
            Source::Blocks(stored, _) | Source::BareFp8(stored) => stored.prefetch_rows(rows),
            Source::Mlx(matrix) => matrix.prefetch(rows),
            Source::Compressed(matrix) => matrix.tensors.codes.prefetch_rows(rows),
            Source::Fp8(matrix) => matrix.codes.prefetch_rows(rows),
            Source::Gptq(_) | Source::Transposed { .. } | Source::Random { .. } => {}
        }
    }

    fn read_rows(&self, rows: Range<usize>, output: &mut [u8]) -> io::Result<()> {
        if let Some(format) = self.quantize_to {
            return self.read_and_quantize(format, rows, output);
        }
        let rows = self.source_rows(rows);
        let row_bytes = self.weight_type().row_bytes(self.columns);
        match &self.source {
            Source::Float(stored, _) => stored.read_into(rows.start * row_bytes, output),
            Source::Blocks(stored, block_type) => {
                read_blocks(stored, *block_type, rows, output.chunks_mut(row_bytes))
            }
            Source::Mlx(matrix) => matrix.read_rows(rows, output),
            Source::Gptq(matrix) => matrix.read_rows(rows, output),
            Source::Compressed(matrix) => matrix.read_rows(rows, output),
            Source::Fp8(matrix) => matrix.read_rows(rows, output),
            Source::BareFp8(stored) => {
                let codes = stored.read_rows_of_size(rows, self.columns)?;
                let (values, _) = output.as_chunks_mut();
                for (value, code) in values.iter_mut().zip(codes) {
                    *value = Codebook::Fp8.value(code).to_le_bytes();
                }
                Ok(())
            }
            Source::Transposed { original, contents } => {
                read_columns(original, contents, rows, output)
            }
            Source::Random { seed, range } => {
                fill_random(*seed, *range, (rows.start * row_bytes) as u64, output);
                Ok(())
            }
        }
    }
}

fn read_blocks<'a>(
    stored: &StoredTensor,
    block_type: BlockType,
    rows: Range<usize>,
    output_rows: impl Iterator<Item = &'a mut [u8]>,
) -> io::Result<()> {
    let blocks = stored.read_rows(rows)?;
    let format = block_type.format();
    let mut scales = Vec::new();
    let mut codes = Vec::new();
    for (output, row) in output_rows.zip(blocks.chunks(stored.row_bytes())) {
        block_type.unpack_row(row, &mut scales, &mut codes);
        format.write_row(output, &scales, &codes);
    }
    Ok(())
}

/// Writes some columns of `original` as rows.
fn read_columns(
    original: &View,
    contents: &Lazy<Vec<u8>>,
    columns: Range<usize>,
    output: &mut [u8],
) -> io::Result<()> {
    let column_bytes = original.weight_type().row_bytes(original.row_count);
    let value_bytes = column_bytes / original.row_count;
    let row_bytes = value_bytes * original.columns;
    let contents = contents.get_or_read(|| {
        let mut contents = vec![0; original.row_count * row_bytes];
        original.read_rows(0..original.row_count, &mut contents)?;
        Ok(contents)
    })?;
    for (column, output) in columns.zip(output.chunks_mut(column_bytes)) {
        for (value, row) in output
            .chunks_mut(value_bytes)
            .zip(contents.chunks(row_bytes))
        {
            value.copy_from_slice(&row[column * value_bytes..][..value_bytes]);
        }
    }
    Ok(())
}

/// Fills `output` with the bf16 values from byte number `start` of a random tensor.
fn fill_random(seed: u64, range: RandomRange, start: u64, output: &mut [u8]) {
    // One draw of 64 bits gives four values.
    let four_times = |bits: u16| u64::from(bits) * 0x0001_0001_0001_0001;
    let random_bits = four_times(range.random_bits);
    let set_bits = four_times(range.set_bits);
    let draw = |counter: u64| (mix(seed, counter) & random_bits | set_bits).to_le_bytes();
    let (words, rest) = output.as_chunks_mut::<8>();
    for (word, counter) in words.iter_mut().zip(start / 8..) {
        *word = draw(counter);
    }
    rest.copy_from_slice(&draw(start)[..rest.len()]);
}
