//! The one quantized form: a weight is `scale * code + offset`, with an unsigned code, or a scale
//! times what the code stands for in a [`Codebook`].
//!
//! A row is 32-bit words: first its scales, at the size that they came in, then the codes of each
//! block of 32 inputs, in as many words as they have bits. A word's bytes belong to four inputs in a
//! row, as integer dot products want them.

use half::{bf16, f16};

use crate::Codebook;
use crate::hadamard::{LARGEST_GROUP, rotate_back};

/// The inputs of a block.
pub const BLOCK: usize = 32;
/// The groups of four inputs in a block.
pub(crate) const STEPS: usize = BLOCK / 4;

/// The inputs that are rotated together.
pub const ROTATED_GROUP: usize = LARGEST_GROUP;
/// The inputs that share a scale of [`Scales::Wide`].
pub(crate) const WIDE_RUN: usize = 128;

/// How a quantized row is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantized {
    /// The bits of a code: 2 to 6, or 8.
    pub bits: usize,
    /// How the scales and offsets are stored.
    pub scales: Scales,
    /// What the codes stand for.
    pub codebook: Codebook,
    /// Whether each 256 weights went through a Hadamard transform before they were rounded.
    pub is_rotated: bool,
}

/// How a row stores its scales and offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scales {
    /// An f16 scale a block. The middle code stands for zero.
    Centred,
    /// The same in bf16.
    CentredBf16,
    /// An f32 scale for four blocks. The middle code stands for zero.
    Wide,
    /// A scale and an offset in f16, for each run of this many blocks.
    F16(usize),
    /// The same in bf16.
    Bf16(usize),
    /// The same in f32.
    F32(usize),
    /// Two f16 for eight blocks, then two bytes a block. Their products are the scale and the
    /// negated offset.
    Superblock,
    /// The same room: the first f16 times a signed byte is the scale of half a block,
    /// and the middle code stands for zero.
    SuperblockHalves,
    /// The same room: a byte for half a block. Its low and high nibbles times the two f16 are the
    /// scale and the negated offset.
    SuperblockNibbles,
    /// A word with an f16 for eight blocks, then a signed byte a block, in the order 0, 2, 1, 3.
    /// Their product is the scale.
    SuperblockBytes,
}

impl Scales {
    /// Whether a float scale is all that it has.
    pub(crate) const fn is_centred(self) -> bool {
        matches!(self, Self::Centred | Self::CentredBf16 | Self::Wide)
    }

    /// The words of eight blocks, if those share floats that integers multiply.
    pub(crate) const fn superblock_words(self) -> Option<usize> {
        match self {
            Self::Superblock | Self::SuperblockHalves | Self::SuperblockNibbles => Some(5),
            Self::SuperblockBytes => Some(3),
            _ => None,
        }
    }
}

/// Some bits of every code of a block.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub width: usize,
    /// Its first word in the block, and its lowest bit in a code.
    pub start: usize,
}

impl Plane {
    /// The planes of a code, lowest bits first. Those of width zero are not there.
    pub const fn all(bits: usize) -> [Self; 4] {
        [
            Self {
                width: bits & 8,
                start: 0,
            },
            Self {
                width: bits & 4,
                start: 0,
            },
            Self {
                width: bits & 2,
                start: bits & 4,
            },
            Self {
                width: bits & 1,
                start: bits & 6,
            },
        ]
    }

    /// The word and the shift at which it holds a step.
    #[inline(always)]
    pub const fn place(self, step: usize) -> (usize, usize) {
        (self.start + step * self.width / 8, step * self.width % 8)
    }

    #[inline(always)]
    pub const fn mask(self) -> u32 {
        ((1 << self.width) - 1) * 0x0101_0101
    }
}

impl Quantized {
    /// The form whose codes stand for themselves.
    pub const fn linear(bits: usize, scales: Scales) -> Self {
        Self {
            bits,
            scales,
            codebook: Codebook::Linear,
            is_rotated: false,
        }
    }

    /// The form whose codes stand for the numbers of `codebook`.
    pub const fn of(codebook: Codebook) -> Self {
        let (bits, scales) = match codebook {
            Codebook::Linear => (8, Scales::Centred),
            Codebook::Iq4 | Codebook::Iq3 | Codebook::Iq3Xxs => (4, Scales::SuperblockBytes),
            Codebook::Iq2 => (3, Scales::SuperblockHalves),
            Codebook::Fp4 => (4, Scales::CentredBf16),
            Codebook::Fp8 => (8, Scales::F32(4)),
        };
        Self {
            bits,
            scales,
            codebook,
            is_rotated: false,
        }
    }

    /// A row's words before its first code.
    pub(crate) fn scale_words(self, blocks: usize) -> usize {
        match self.scales {
            Scales::Centred | Scales::CentredBf16 => blocks.div_ceil(2),
            Scales::Wide => blocks * BLOCK / WIDE_RUN,
            Scales::F16(run) | Scales::Bf16(run) => blocks / run,
            Scales::F32(run) => 2 * blocks / run,
            Scales::Superblock | Scales::SuperblockHalves | Scales::SuperblockNibbles => {
                blocks / 8 * 5
            }
            Scales::SuperblockBytes => blocks / 8 * 3,
        }
    }

    pub(crate) fn row_words(self, inputs: usize) -> usize {
        self.scale_words(inputs / BLOCK) + inputs / BLOCK * self.bits
    }

    /// The two words that a block's scale and offset come from.
    #[inline(always)]
    pub(crate) fn places(self, block: usize) -> [usize; 2] {
        match self.scales {
            Scales::Centred | Scales::CentredBf16 => [block / 2; 2],
            Scales::Wide => [block * BLOCK / WIDE_RUN; 2],
            Scales::SuperblockBytes => [block / 8 * 3, block / 8 * 3 + 1 + block % 8 / 4],
            Scales::F16(run) | Scales::Bf16(run) => [block >> run.trailing_zeros(); 2],
            Scales::F32(run) => [0, 1].map(|word| 2 * (block >> run.trailing_zeros()) + word),
            Scales::Superblock | Scales::SuperblockHalves | Scales::SuperblockNibbles => {
                [block / 8 * 5, block / 8 * 5 + 1 + block % 8 / 2]
            }
        }
    }

    /// What the middle code is worth. A codebook is centred already.
    pub(crate) fn middle(self) -> f32 {
        if self.codebook == Codebook::Linear {
            (1 << (self.bits - 1)) as f32
        } else {
            0.0
        }
    }

    /// Fills `row` from its scales, as [`Scales`] describes their bytes, and one code a byte.
    pub fn write_row(self, row: &mut [u8], scales: &[u8], codes: &[u8]) {
        let (start, blocks) = row.split_at_mut(4 * self.scale_words(codes.len() / BLOCK));
        start.fill(0);
        start[..scales.len()].copy_from_slice(scales);
        for (block, codes) in blocks
            .chunks_exact_mut(4 * self.bits)
            .zip(codes.as_chunks::<BLOCK>().0)
        {
            let mut words = [0u32; STEPS];
            for plane in Plane::all(self.bits)
                .into_iter()
                .filter(|plane| plane.width > 0)
            {
                for (step, &four) in codes.as_chunks().0.iter().enumerate() {
                    let (word, shift) = plane.place(step);
                    words[word] |=
                        (u32::from_le_bytes(four) >> plane.start & plane.mask()) << shift;
                }
            }
            block
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(words)
                .for_each(|(bytes, word)| *bytes = word.to_le_bytes());
        }
    }

    /// The centred form of 8 or 4 bits, with a scale for each block.
    pub const fn centred(bits: usize) -> Self {
        Self::linear(bits, Scales::Centred)
    }

    /// The form of 8 or 4 bits that suits the CPU's integer sums. Only the CPU multiplies it, and
    /// its rows must be whole [groups](ROTATED_GROUP).
    pub const fn rotated(bits: usize) -> Self {
        let scales = if bits == 8 {
            Scales::Wide
        } else {
            Scales::Superblock
        };
        Self {
            is_rotated: true,
            ..Self::linear(bits, scales)
        }
    }

    pub(crate) fn widen_row(self, row: &[u8], inputs: usize) -> Vec<f32> {
        let word = |at: usize| u32::from_le_bytes(row.as_chunks().0[at]);
        let (first_code, half) = (self.scale_words(inputs / BLOCK), |bits: u32| {
            f16::from_bits(bits as u16).to_f32()
        });
        let steps = (0..inputs / 4).flat_map(|at| {
            let (block, step) = (at / STEPS, at % STEPS);
            let [first, second] = self.places(block).map(word);
            let (own, centred) = (second >> (block % 2 * 16), |scale: f32| {
                (scale, -scale * self.middle())
            });
            let (scale, offset) = match self.scales {
                Scales::Centred => centred(half(own)),
                Scales::CentredBf16 => centred(bf16::from_bits(own as u16).to_f32()),
                Scales::Wide => centred(f32::from_bits(first)),
                Scales::SuperblockBytes => {
                    centred(half(first) * f32::from((own >> (block / 2 % 2 * 8)) as i8))
                }
                Scales::SuperblockNibbles => {
                    let byte = (own >> (step / 4 * 8)) as u8;
                    (
                        half(first) * f32::from(byte & 15),
                        -half(first >> 16) * f32::from(byte >> 4),
                    )
                }
                Scales::F16(_) => (half(first), half(first >> 16)),
                Scales::Bf16(_) => [first, first >> 16]
                    .map(|bits| bf16::from_bits(bits as u16).to_f32())
                    .into(),
                Scales::F32(_) => (f32::from_bits(first), f32::from_bits(second)),
                Scales::Superblock => (
                    half(first) * f32::from(own as u8),
                    -half(first >> 16) * f32::from((own >> 8) as u8),
                ),
                Scales::SuperblockHalves => {
                    centred(half(first) * f32::from((own >> (step / 4 * 8)) as i8))
                }
            };
            let codes = Plane::all(self.bits)
                .into_iter()
                .filter(|plane| plane.width > 0)
                .fold(0, |codes, plane| {
                    let (index, shift) = plane.place(step);
                    codes
                        | (word(first_code + block * self.bits + index) >> shift & plane.mask())
                            << plane.start
                });
            codes
                .to_le_bytes()
                .map(|code| scale * self.codebook.value(code) + offset)
        });
        let mut values: Vec<f32> = steps.collect();
        if self.is_rotated {
            values.chunks_exact_mut(ROTATED_GROUP).for_each(rotate_back);
        }
        values
    }
}
