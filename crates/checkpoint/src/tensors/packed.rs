//! The integer checkpoints of AWQ and GPTQ, and FP8 ones. Each has its scales in other tensors.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use furcate_kernels::{Codebook, QUANTIZED_BLOCK, Quantized, Scales};

use super::stored::Stored;

/// How a checkpoint's config says that it is quantized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// A word has eight outputs of one input, interleaved.
    Awq,
    /// A word has several inputs of one output. The first format stores each zero point less one.
    Gptq {
        /// What is added to a stored zero point.
        zero_shift: u32,
    },
    /// A scale for each block of this many rows and columns.
    Fp8([usize; 2]),
    /// Integers or FP8, each matrix in its own way.
    CompressedTensors {
        /// The rows and columns that share a scale, where FP8 has blocks.
        block: Option<[usize; 2]>,
    },
}

/// What is read once for all of a matrix's rows, because it does not lie row by row.
pub(super) struct Once<T>(Arc<Mutex<Option<Arc<T>>>>);

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Once<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Once<T> {
    pub fn get(&self, read: impl FnOnce() -> io::Result<T>) -> io::Result<Arc<T>> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let value = held.clone().map_or_else(|| read().map(Arc::new), Ok)?;
        Ok(held.insert(value).clone())
    }
}

/// The longest run of blocks, of those that the kernels take, that never crosses a group.
pub(super) fn run_within(group: usize, columns: usize) -> Option<usize> {
    let divides = |run: &usize| {
        [group, columns]
            .iter()
            .all(|len| len % (run * QUANTIZED_BLOCK) == 0)
    };
    [4, 2, 1].into_iter().find(divides)
}

/// Field number `index` of a stream of bits, whose words lie `stride` apart.
pub(super) fn bit_field(words: &[u32], stride: usize, bits: usize, index: usize) -> u32 {
    let word = index * bits / 32;
    let shift = index * bits % 32;
    let rest = if shift + bits > 32 {
        words[(word + 1) * stride] << (32 - shift)
    } else {
        0
    };
    (words[word * stride] >> shift | rest) & ((1 << bits) - 1)
}

pub(super) fn invalid(stored: &Stored, cause: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("{} {cause}", stored.shard.path.display()),
    )
}

/// A matrix of AWQ or GPTQ: a weight is its group's scale times its code less the group's zero.
#[derive(Clone)]
pub(super) struct Integers {
    /// The codes, the zero points and the scales, and each input's group if that is stored.
    stored: ([Stored; 3], Option<Stored>),
    packing: Packing,
    shape: [usize; 2],
    group: usize,
    run: usize,
    pub form: Quantized,
    read: Once<([Vec<u32>; 2], Vec<f32>)>,
}

impl Integers {
    /// The shapes give the bits and the size of a group.
    pub fn new(
        shape @ [rows, columns]: [usize; 2],
        stored: ([Stored; 3], Option<Stored>),
        packing: Packing,
    ) -> Option<Self> {
        let [codes, zeros, scales] = &stored.0;
        let groups = *scales
            .shape
            .first()
            .filter(|&&groups| groups > 0 && columns % groups == 0)?;
        let bits = [2, 3, 4, 8].into_iter().find(|bits| match packing {
            Packing::Awq => *bits == 4 && rows % 8 == 0 && codes.shape == [columns, rows / 8],
            _ => codes.shape == [columns * bits / 32, rows],
        })?;
        let (group, run) = (columns / groups, run_within(columns / groups, columns)?);
        let fits = scales.shape == [groups, rows]
            && zeros.shape == [groups, (rows * bits).div_ceil(32)]
            && zeros.bytes == 4 * zeros.shape.iter().product::<usize>()
            && scales.is_float();
        let form = Quantized::linear(bits, Scales::F32(run));
        fits.then_some(Self {
            stored,
            packing,
            shape,
            group,
            run,
            form,
            read: Once::default(),
        })
    }

    pub fn unread(&self) -> Self {
        Self {
            read: Once::default(),
            ..self.clone()
        }
    }

    fn load(&self) -> io::Result<([Vec<u32>; 2], Vec<f32>)> {
        let ([codes, zeros, scales], groups) = &self.stored;
        if let Some(groups) = groups
            && !groups
                .words()?
                .iter()
                .enumerate()
                .all(|(at, &own)| own as usize == at / self.group)
        {
            return Err(invalid(
                groups,
                "reorders its inputs; use one made without desc_act",
            ));
        }
        Ok(([codes.words()?, zeros.words()?], scales.floats()?))
    }

    pub fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let (([codes, zeros], scales), [outputs, inputs]) =
            (&*self.read.get(|| self.load())?, self.shape);
        let (bits, row_bytes) = (self.form.bits, bytes.len() / rows.len().max(1));
        let mask = (1 << bits) - 1;
        let field =
            |words: &[u32], stride: usize, index: usize| bit_field(words, stride, bits, index);
        let (zero_words, mut own) = ((outputs * bits).div_ceil(32), vec![0; inputs]);
        for (row, bytes) in rows.zip(bytes.chunks_mut(row_bytes.max(1))) {
            let (place, zero_shift) = match self.packing {
                Packing::Gptq { zero_shift } => (row, zero_shift),
                _ => (row / 8 * 8 + row % 8 / 2 + row % 2 * 4, 0),
            };
            for (input, code) in own.iter_mut().enumerate() {
                *code = match self.packing {
                    Packing::Awq => field(&codes[input * zero_words..], 1, place),
                    _ => field(&codes[row..], outputs, input),
                } as u8;
            }
            let factors = (0..inputs)
                .step_by(self.run * QUANTIZED_BLOCK)
                .flat_map(|input| {
                    let group = input / self.group;
                    let zero = (field(&zeros[group * zero_words..], 1, place) + zero_shift) & mask;
                    let scale = scales[group * outputs + row];
                    [scale, -scale * zero as f32].map(f32::to_le_bytes)
                });
            self.form
                .write_row(bytes, &Vec::from_iter(factors.flatten()), &own);
        }
        Ok(())
    }
}

/// One FP8 matrix, or several of one height, with a scale for each block.
#[derive(Clone)]
pub(super) struct Floats {
    pub codes: Stored,
    scales: Stored,
    block: [usize; 2],
    run: usize,
    pub form: Quantized,
    read: Once<Vec<f32>>,
}

impl Floats {
    pub fn new(codes: Stored, scales: Stored, block: [usize; 2]) -> Option<Self> {
        let (matrices, &[rows, columns]) = codes.shape.split_last_chunk()?;
        let blocks = [rows.div_ceil(block[0]), columns.div_ceil(block[1])];
        let fits = scales.shape == [matrices, &blocks].concat() && scales.is_float();
        let run = run_within(block[1], columns).filter(|_| fits)?;
        let form = Quantized {
            scales: Scales::F32(run),
            ..Quantized::of(Codebook::Fp8)
        };
        Some(Self {
            codes,
            scales,
            block,
            run,
            form,
            read: Once::default(),
        })
    }

    /// For compressed-tensors, which has a scale for the whole matrix, each row, each group of a
    /// row, or each `block`.
    pub fn of_any_block(
        codes: Stored,
        mut scales: Stored,
        block: Option<[usize; 2]>,
    ) -> Option<Self> {
        let &[rows, columns] = &codes.shape[..] else {
            return None;
        };
        let block = match scales.shape[..] {
            [] | [1] | [1, 1] => {
                scales.shape = vec![1, 1];
                [rows, columns]
            }
            [each_row, groups] if each_row == rows && columns.is_multiple_of(groups) => {
                [1, columns / groups]
            }
            _ => block?,
        };
        Self::new(codes, scales, block)
    }

    pub fn read_rows(&self, rows: Range<usize>, bytes: &mut [u8]) -> io::Result<()> {
        let (scales, row_bytes) = (
            self.read.get(|| self.scales.floats())?,
            bytes.len() / rows.len().max(1),
        );
        let last = |stored: &Stored| *stored.shape.last_chunk().expect("it is a matrix");
        let ([height, columns], [down, across]) = (last(&self.codes), last(&self.scales));
        let codes = self.codes.read(rows.clone(), columns)?;
        if codes.iter().any(|code| code & 0x7f == 0x7f) {
            return Err(invalid(&self.codes, "has weights that are not numbers"));
        }
        for ((row, codes), bytes) in rows
            .zip(codes.chunks(columns))
            .zip(bytes.chunks_mut(row_bytes.max(1)))
        {
            let own = &scales[(row / height * down + row % height / self.block[0]) * across..];
            let factors = (0..columns)
                .step_by(self.run * QUANTIZED_BLOCK)
                .flat_map(|column| [own[column / self.block[1]], 0.0].map(f32::to_le_bytes));
            self.form
                .write_row(bytes, &Vec::from_iter(factors.flatten()), codes);
        }
        Ok(())
    }
}
