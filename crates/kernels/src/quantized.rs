//! The quantized formats of weights. Every format of a checkpoint is converted to one of these.
//!
//! A weight is `scale * code + offset` with an unsigned code, or a scale times what the code stands
//! for in a [`Codebook`].
//!
//! A row consists of 32-bit words. First come its scales, at the size that they had in the
//! checkpoint. Then come the codes of each block of 32 inputs, in as many words as a code has bits.
//! The four bytes of a word belong to four successive inputs, as integer dot products want them.

use half::{bf16, f16};

use crate::codebook::Codebook;
use crate::hadamard::{MAX_GROUP, rotate_back};

/// The inputs of a block.
pub const BLOCK: usize = 32;
/// The inputs of a step: one for each byte of a word.
const STEP_INPUTS: usize = 4;
/// The steps of a block.
pub(crate) const STEPS: usize = BLOCK / STEP_INPUTS;
/// The blocks of a superblock, which share the floats that their integer scales multiply.
const SUPERBLOCK_BLOCKS: usize = 8;
const WORD_BYTES: usize = size_of::<u32>();

/// The inputs that are rotated together.
pub const ROTATED_GROUP: usize = MAX_GROUP;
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
    /// An f16 scale for each block. The middle code stands for zero.
    Centred,
    /// A bf16 scale for each block. The middle code stands for zero.
    CentredBf16,
    /// An f32 scale for each four blocks. The middle code stands for zero.
    Wide,
    /// A scale and an offset in f16, for each run of this many blocks.
    F16(usize),
    /// A scale and an offset in bf16, for each run of this many blocks.
    Bf16(usize),
    /// A scale and an offset in f32, for each run of this many blocks.
    F32(usize),
    /// As in Q4_K: two f16 for eight blocks, then two bytes for each block. The first f16 times the
    /// first byte is the scale, and the second times the second is the negated offset.
    Superblock,
    /// As in Q6_K, in the space of [`Superblock`](Self::Superblock): the first f16 times a signed byte
    /// is the scale of half a block. The middle code stands for zero.
    SuperblockHalves,
    /// As in Q2_K, in the space of [`Superblock`](Self::Superblock): a byte for each half of a block.
    /// Its low and high nibbles, times the two f16, are the scale and the negated offset.
    SuperblockNibbles,
    /// As in IQ4_XS: a word with an f16 for eight blocks, then a signed byte for each block, in the
    /// order 0, 2, 1, 3. The f16 times the byte is the scale.
    SuperblockBytes,
}

impl Scales {
    /// Whether a block has only a float scale, with no offset and no integer scale.
    pub(crate) const fn is_centred(self) -> bool {
        matches!(self, Self::Centred | Self::CentredBf16 | Self::Wide)
    }

    /// The words that hold the scales of a superblock, if the format has superblocks.
    pub(crate) const fn superblock_words(self) -> Option<usize> {
        match self {
            Self::Superblock | Self::SuperblockHalves | Self::SuperblockNibbles => Some(5),
            Self::SuperblockBytes => Some(3),
            _ => None,
        }
    }
}

/// A bit plane: the same few bits of every code of a block. A code of 5 bits, say, is stored as a
/// plane of 4 bits and a plane of 1, so that no code straddles two bytes.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    /// How many bits of each code it has.
    pub width: usize,
    /// Its first word in the block, which is also its lowest bit in a code.
    pub start: usize,
}

impl Plane {
    /// The planes of a code of `bits` bits, lowest bits first. Those of width zero are not stored.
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

    fn stored(bits: usize) -> impl Iterator<Item = Self> {
        Self::all(bits).into_iter().filter(|plane| plane.width > 0)
    }

    /// The word of a block, and the shift within each of its bytes, at which a step is stored.
    #[inline(always)]
    pub const fn place(self, step: usize) -> (usize, usize) {
        let bit = step * self.width;
        (self.start + bit / 8, bit % 8)
    }

    /// The lowest `width` bits of each byte of a word.
    #[inline(always)]
    pub const fn mask(self) -> u32 {
        ((1 << self.width) - 1) * 0x0101_0101
    }
}

/// How the codes of a step become weights: `scale * value + offset`.
struct Affine {
    scale: f32,
    offset: f32,
}

impl Quantized {
    /// The format whose codes stand for themselves.
    pub const fn linear(bits: usize, scales: Scales) -> Self {
        Self {
            bits,
            scales,
            codebook: Codebook::Linear,
            is_rotated: false,
        }
    }

    /// The format whose codes stand for the numbers of `codebook`.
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

    /// The words before the first code, in a row of `blocks` blocks.
    pub(crate) fn scale_words(self, blocks: usize) -> usize {
        match self.scales {
            Scales::Centred | Scales::CentredBf16 => blocks.div_ceil(2),
            Scales::Wide => blocks * BLOCK / WIDE_RUN,
            Scales::F16(run) | Scales::Bf16(run) => blocks / run,
            Scales::F32(run) => 2 * blocks / run,
            Scales::Superblock | Scales::SuperblockHalves | Scales::SuperblockNibbles => {
                blocks / SUPERBLOCK_BLOCKS * 5
            }
            Scales::SuperblockBytes => blocks / SUPERBLOCK_BLOCKS * 3,
        }
    }

    pub(crate) fn row_words(self, inputs: usize) -> usize {
        let blocks = inputs / BLOCK;
        self.scale_words(blocks) + blocks * self.bits
    }

    /// The indices of the two words of a row that a block's scale and offset come from. They are the
    /// same if one word has both. In a superblock, the first has the floats and the second the integers.
    #[inline(always)]
    pub(crate) fn places(self, block: usize) -> [usize; 2] {
        let superblock = block / SUPERBLOCK_BLOCKS;
        let block_within = block % SUPERBLOCK_BLOCKS;
        match self.scales {
            Scales::Centred | Scales::CentredBf16 => [block / 2; 2],
            Scales::Wide => [block * BLOCK / WIDE_RUN; 2],
            // A run is a power of two, and a shift is faster than a division.
            Scales::F16(run) | Scales::Bf16(run) => [block >> run.trailing_zeros(); 2],
            Scales::F32(run) => {
                let scale = 2 * (block >> run.trailing_zeros());
                [scale, scale + 1]
            }
            Scales::Superblock | Scales::SuperblockHalves | Scales::SuperblockNibbles => {
                let floats = superblock * 5;
                [floats, floats + 1 + block_within / 2]
            }
            Scales::SuperblockBytes => {
                let float = superblock * 3;
                [float, float + 1 + block_within / 4]
            }
        }
    }

    /// The value of the middle code, which a centred format subtracts. A table is centred already.
    pub(crate) fn middle(self) -> f32 {
        if self.codebook == Codebook::Linear {
            (1 << (self.bits - 1)) as f32
        } else {
            0.0
        }
    }

    /// Fills `row` from its scales, as [`Scales`] describes their bytes, and one code a byte.
    pub fn write_row(self, row: &mut [u8], scales: &[u8], codes: &[u8]) {
        let scale_words = self.scale_words(codes.len() / BLOCK);
        let (scale_bytes, code_bytes) = row.split_at_mut(WORD_BYTES * scale_words);
        scale_bytes.fill(0);
        scale_bytes[..scales.len()].copy_from_slice(scales);

        let stored_blocks = code_bytes.chunks_exact_mut(WORD_BYTES * self.bits);
        let (blocks, _) = codes.as_chunks::<BLOCK>();
        for (stored_block, block) in stored_blocks.zip(blocks) {
            let mut words = [0u32; STEPS];
            let (steps, _) = block.as_chunks::<STEP_INPUTS>();
            for plane in Plane::stored(self.bits) {
                for (step, &step_codes) in steps.iter().enumerate() {
                    let (word, shift) = plane.place(step);
                    let bits = (u32::from_le_bytes(step_codes) >> plane.start) & plane.mask();
                    words[word] |= bits << shift;
                }
            }
            let (stored_words, _) = stored_block.as_chunks_mut();
            for (stored, word) in stored_words.iter_mut().zip(words) {
                *stored = word.to_le_bytes();
            }
        }
    }

    /// The centred format of 8 or 4 bits, with a scale for each block.
    pub const fn centred(bits: usize) -> Self {
        Self::linear(bits, Scales::Centred)
    }

    /// The format of 8 or 4 bits that suits the CPU's integer sums. Only the CPU multiplies it, and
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

    /// Decodes a row of `inputs` weights. This is the definition that the kernels are tested against.
    pub(crate) fn widen_row(self, row: &[u8], inputs: usize) -> Vec<f32> {
        let (words, _) = row.as_chunks::<WORD_BYTES>();
        let word = |index: usize| u32::from_le_bytes(words[index]);
        let first_code_word = self.scale_words(inputs / BLOCK);
        let mut weights = Vec::with_capacity(inputs);
        for row_step in 0..inputs / STEP_INPUTS {
            let block = row_step / STEPS;
            let step = row_step % STEPS;
            let mut codes = 0;
            for plane in Plane::stored(self.bits) {
                let (index, shift) = plane.place(step);
                let stored = word(first_code_word + block * self.bits + index);
                codes |= ((stored >> shift) & plane.mask()) << plane.start;
            }
            let Affine { scale, offset } = self.affine(self.places(block).map(word), block, step);
            let weight = |code| scale * self.codebook.value(code) + offset;
            weights.extend(codes.to_le_bytes().map(weight));
        }
        if self.is_rotated {
            for group in weights.chunks_exact_mut(ROTATED_GROUP) {
                rotate_back(group);
            }
        }
        weights
    }

    /// The scale and the offset of a step, from the two words that [`places`](Self::places) names.
    fn affine(self, [first, second]: [u32; 2], block: usize, step: usize) -> Affine {
        let low_f16 = |word: u32| f16::from_bits(word as u16).to_f32();
        let low_bf16 = |word: u32| bf16::from_bits(word as u16).to_f32();
        let centred = |scale: f32| Affine {
            scale,
            offset: -scale * self.middle(),
        };
        // Two blocks share the second word. This has the block's own 16 bits at the bottom.
        let block_bits = second >> (block % 2 * 16);
        let half_block_byte = (block_bits >> (step / (STEPS / 2) * 8)) as u8;
        match self.scales {
            Scales::Centred => centred(low_f16(block_bits)),
            Scales::CentredBf16 => centred(low_bf16(block_bits)),
            Scales::Wide => centred(f32::from_bits(first)),
            Scales::F16(_) => Affine {
                scale: low_f16(first),
                offset: low_f16(first >> 16),
            },
            Scales::Bf16(_) => Affine {
                scale: low_bf16(first),
                offset: low_bf16(first >> 16),
            },
            Scales::F32(_) => Affine {
                scale: f32::from_bits(first),
                offset: f32::from_bits(second),
            },
            Scales::Superblock => Affine {
                scale: low_f16(first) * f32::from(block_bits as u8),
                offset: -low_f16(first >> 16) * f32::from((block_bits >> 8) as u8),
            },
            Scales::SuperblockHalves => centred(low_f16(first) * f32::from(half_block_byte as i8)),
            Scales::SuperblockNibbles => Affine {
                scale: low_f16(first) * f32::from(half_block_byte & 0xf),
                offset: -low_f16(first >> 16) * f32::from(half_block_byte >> 4),
            },
            Scales::SuperblockBytes => {
                let factor = (block_bits >> (block / 2 % 2 * 8)) as i8;
                centred(low_f16(first) * f32::from(factor))
            }
        }
    }
}
