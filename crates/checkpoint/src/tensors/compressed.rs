//! The integer matrices of compressed-tensors, which llm-compressor writes.
//!
//! A weight is its group's scale times its signed code less the group's zero point. A row's codes
//! are a stream of bits, lowest first, each raised by half its range. Zero points are packed
//! likewise, but down each column. Codes and zero points of eight bits may also be plain bytes.

use std::io;
use std::ops::Range;

use furcate_kernels::{QUANTIZED_BLOCK, Quantized, Scales, WeightType};
use half::{bf16, f16};

use super::packed::{Once, bit_field, invalid, run_within};
use super::stored::{Encoding, Stored};

/// A matrix's tensors.
#[derive(Clone)]
pub(super) struct Parts {
    pub codes: Stored,
    pub scales: Stored,
    /// Absent where the quantization is symmetric.
    pub zero_points: Option<Stored>,
    /// Each input's group, if that is stored.
    pub group_indices: Option<Stored>,
}

#[derive(Clone)]
pub(super) struct Compressed {
    pub parts: Parts,
    columns: usize,
    /// The scales of a row.
    groups: usize,
    /// The blocks that share a scale in memory.
    run: usize,
    pub form: Quantized,
    zero_points: Once<Vec<u32>>,
}

impl Compressed {
    /// The shapes give the bits and the size of a group.
    pub fn new([rows, columns]: [usize; 2], parts: Parts) -> Option<Self> {
        let count = |tensor: &Stored| tensor.shape.iter().product::<usize>();
        let bits = [2, 3, 4, 5, 6, 8]
            .into_iter()
            .find(|bits| 8 * parts.codes.bytes == rows * columns * bits)?;
        let groups = (count(&parts.scales) / rows).max(1);
        let fits = parts.codes.shape.first() == Some(&rows)
            && columns.is_multiple_of(groups)
            && (parts.scales.shape == [rows, groups] || count(&parts.scales) == 1)
            && parts
                .zero_points
                .as_ref()
                .is_none_or(|zeros| match zeros.encoding {
                    Encoding::Integers => zeros.shape == [(rows * bits).div_ceil(32), groups],
                    Encoding::Bytes => count(zeros) == count(&parts.scales),
                    _ => false,
                });
        let run = run_within(columns / groups, columns).filter(|_| fits)?;
        // Without zero points an offset is its scale times a power of two, which loses no bit.
        let scales = match (parts.scales.encoding, &parts.zero_points) {
            (Encoding::Float(WeightType::Bf16), None) => Scales::Bf16(run),
            (Encoding::Float(WeightType::F16), None) => Scales::F16(run),
            (Encoding::Float(_), _) => Scales::F32(run),
            _ => return None,
        };
        let form = Quantized::linear(bits, scales);
        Some(Self {
            parts,
            columns,
            groups,
            run,
            form,
            zero_points: Once::default(),
        })
    }

    pub fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let row_bytes = (bytes.len() / rows.len().max(1)).max(1);
        let zero_points = self.zero_points.get(|| self.read_zero_points())?;
        let codes = self.read_codes(rows.clone())?;
        let scales = self.read_scales(rows.clone())?;
        let group_size = self.columns / self.groups;
        let middle = 1 << (self.form.bits - 1);
        let each_row = codes.chunks(self.columns).zip(scales.chunks(self.groups));
        for ((row, bytes), (codes, scales)) in rows.zip(bytes.chunks_mut(row_bytes)).zip(each_row) {
            let mut factors = Vec::new();
            for column in (0..self.columns).step_by(self.run * QUANTIZED_BLOCK) {
                let group = column / group_size;
                let zero_point = match zero_points.len() {
                    0 => middle,
                    1 => zero_points[0],
                    _ => zero_points[row * self.groups + group],
                };
                self.push_factor(&mut factors, scales[group]);
                self.push_factor(&mut factors, -scales[group] * zero_point as f32);
            }
            self.form.write_row(bytes, &factors, codes);
        }
        Ok(())
    }

    fn push_factor(&self, factors: &mut Vec<u8>, value: f32) {
        match self.form.scales {
            Scales::Bf16(_) => factors.extend(bf16::from_f32(value).to_le_bytes()),
            Scales::F16(_) => factors.extend(f16::from_f32(value).to_le_bytes()),
            _ => factors.extend(value.to_le_bytes()),
        }
    }

    /// Unsigned, a byte each.
    fn read_codes(&self, rows: Range<usize>) -> io::Result<Vec<u8>> {
        let count = rows.len() * self.columns;
        let bytes = self.parts.codes.read(rows, self.parts.codes.row_bytes())?;
        if let Encoding::Bytes = self.parts.codes.encoding {
            return Ok(bytes.into_iter().map(|signed| signed ^ 0x80).collect());
        }
        let words: Vec<u32> = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word))
            .collect();
        Ok((0..count)
            .map(|index| bit_field(&words, 1, self.form.bits, index) as u8)
            .collect())
    }

    /// One for each group of each of `rows`.
    fn read_scales(&self, rows: Range<usize>) -> io::Result<Vec<f32>> {
        let scales = &self.parts.scales;
        if scales.shape.iter().product::<usize>() == 1 {
            return Ok(scales.floats()?.repeat(rows.len()));
        }
        scales.float_rows(rows)
    }

    /// Unsigned, in the order of the scales.
    fn read_zero_points(&self) -> io::Result<Vec<u32>> {
        if let Some(indices) = &self.parts.group_indices {
            let group_size = self.columns / self.groups;
            let mut groups = indices.words()?.into_iter().enumerate();
            if groups.any(|(input, group)| group as usize != input / group_size) {
                return Err(invalid(
                    indices,
                    "reorders its inputs; use one made without actorder",
                ));
            }
        }
        let Some(stored) = &self.parts.zero_points else {
            return Ok(Vec::new());
        };
        let bits = self.form.bits;
        if let Encoding::Bytes = stored.encoding {
            let raised = |signed: u8| (i32::from(signed.cast_signed()) + (1 << (bits - 1))) as u32;
            return Ok(stored
                .read(0..1, stored.bytes)?
                .into_iter()
                .map(raised)
                .collect());
        }
        let words = stored.words()?;
        let count = self.parts.codes.shape[0] * self.groups;
        let unpack = |index: usize| {
            bit_field(
                &words[index % self.groups..],
                self.groups,
                bits,
                index / self.groups,
            )
        };
        Ok((0..count).map(unpack).collect())
    }
}
