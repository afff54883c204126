//! GGUF's quantized types, taken apart into scales and one code a byte.

use furcate_kernels::{Codebook, Quantized, Scales};

use super::grids;

/// A type of quantized blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockType {
    Q4,
    Q4Offset,
    Q5,
    Q5Offset,
    Q8,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq2Xxs,
    Iq2Xs,
    Iq2S,
    Iq3Xxs,
    Iq3S,
    Iq4Nl,
    Iq4Xs,
    Mxfp4,
}

impl BlockType {
    /// The values and the bytes of a block.
    pub fn block(self) -> (usize, usize) {
        match self {
            Self::Q4 => (32, 18),
            Self::Q4Offset => (32, 20),
            Self::Q5 => (32, 22),
            Self::Q5Offset => (32, 24),
            Self::Q8 => (32, 34),
            Self::Q4K => (256, 144),
            Self::Q5K => (256, 176),
            Self::Q6K => (256, 210),
            Self::Q2K => (256, 84),
            Self::Q3K | Self::Iq3S => (256, 110),
            Self::Iq2Xxs => (256, 66),
            Self::Iq2Xs => (256, 74),
            Self::Iq2S => (256, 82),
            Self::Iq3Xxs => (256, 98),
            Self::Iq4Nl => (32, 18),
            Self::Iq4Xs => (256, 136),
            Self::Mxfp4 => (32, 17),
        }
    }

    pub fn form(self) -> Quantized {
        let (bits, scales) = match self {
            Self::Q4 => (4, Scales::Centred),
            Self::Q4Offset => (4, Scales::F16(1)),
            Self::Q5 => (5, Scales::Centred),
            Self::Q5Offset => (5, Scales::F16(1)),
            Self::Q8 => (8, Scales::Centred),
            Self::Q4K => (4, Scales::Superblock),
            Self::Q5K => (5, Scales::Superblock),
            Self::Q6K => (6, Scales::SuperblockHalves),
            Self::Q2K => (2, Scales::SuperblockNibbles),
            Self::Q3K => (3, Scales::SuperblockHalves),
            Self::Iq2Xxs | Self::Iq2Xs | Self::Iq2S => return Quantized::of(Codebook::Iq2),
            Self::Iq3Xxs => return Quantized::of(Codebook::Iq3Xxs),
            Self::Iq3S => return Quantized::of(Codebook::Iq3),
            Self::Iq4Nl => {
                return Quantized {
                    scales: Scales::Centred,
                    ..Quantized::of(Codebook::Iq4)
                };
            }
            Self::Iq4Xs => return Quantized::of(Codebook::Iq4),
            Self::Mxfp4 => return Quantized::of(Codebook::Fp4),
        };
        Quantized::linear(bits, scales)
    }

    /// Replaces `scales` and `codes` by those of a row.
    pub fn unpack(self, row: &[u8], scales: &mut Vec<u8>, codes: &mut Vec<u8>) {
        let (values, bytes) = self.block();
        scales.clear();
        codes.resize(row.len() / bytes * values, 0);
        for (block, codes) in row.chunks_exact(bytes).zip(codes.chunks_exact_mut(values)) {
            match self {
                Self::Q8 => {
                    scales.extend(&block[..2]);
                    codes
                        .iter_mut()
                        .zip(&block[2..])
                        .for_each(|(code, signed)| *code = signed ^ 128);
                }
                Self::Q4 | Self::Q4Offset | Self::Q5 | Self::Q5Offset | Self::Iq4Nl => {
                    let (factors, rest) =
                        block.split_at(if matches!(self, Self::Q4Offset | Self::Q5Offset) {
                            4
                        } else {
                            2
                        });
                    let (fifths, nibbles) = rest.split_at(rest.len() - 16);
                    scales.extend(factors);
                    spread(codes, nibbles, 16, 4, 0);
                    if let Some(&fifths) = fifths.first_chunk() {
                        (0..).zip(codes).for_each(|(at, code)| {
                            *code |= (u32::from_le_bytes(fifths) >> at & 1) as u8 * 16
                        });
                    }
                }
                Self::Q4K | Self::Q5K => {
                    // Sixteen factors of six bits: the last eight keep their top bits in the first.
                    let packed = &block[4..16];
                    scales.extend(&block[..4]);
                    scales.extend((0..4).flat_map(|at| [packed[at] & 63, packed[at + 4] & 63]));
                    scales.extend((0..4).flat_map(|at| {
                        [
                            packed[at + 8] & 15 | (packed[at] >> 6) << 4,
                            packed[at + 8] >> 4 | (packed[at + 4] >> 6) << 4,
                        ]
                    }));
                    spread(codes, &block[bytes - 128..], 32, 4, 0);
                    spread(codes, &block[16..bytes - 128], 32, 1, 4);
                }
                Self::Q6K => {
                    scales.extend(block[208..].iter().chain(&[0, 0]).chain(&block[192..208]));
                    spread(codes, &block[..128], 64, 4, 0);
                    spread(codes, &block[128..192], 32, 2, 4);
                }
                Self::Q2K => {
                    scales.extend(block[80..].iter().chain(&block[..16]));
                    spread(codes, &block[16..80], 32, 2, 0);
                }
                Self::Q3K => {
                    let mut factors = [0; 16];
                    spread(&mut factors, &block[96..104], 8, 4, 0);
                    spread(&mut factors, &block[104..108], 4, 2, 4);
                    scales.extend(block[108..].iter().chain(&[0, 0]));
                    scales.extend(factors.map(|factor| factor.wrapping_sub(32)));
                    spread(codes, &block[32..96], 32, 2, 0);
                    spread(codes, &block[..32], 32, 1, 2);
                }
                Self::Iq4Xs => {
                    let factor = |at: usize| {
                        let high = field(&block[2..], 2, at) << 4;
                        (field(&block[4..], 4, at) | high).wrapping_sub(32)
                    };
                    scales.extend(block[..2].iter().chain(&[0, 0]));
                    scales.extend(BYTE_ORDER.map(factor));
                    spread(codes, &block[8..], 16, 4, 0);
                }
                Self::Mxfp4 => {
                    // Half of a power of two, as bf16, in which the two smallest are subnormal.
                    let power = u16::from(block[0]);
                    let half = if power < 2 {
                        0x20 << power
                    } else {
                        (power - 1) << 7
                    };
                    scales.extend(half.to_le_bytes());
                    spread(codes, &block[1..], 16, 4, 0);
                }
                Self::Iq2Xxs | Self::Iq2Xs | Self::Iq2S | Self::Iq3Xxs | Self::Iq3S => {
                    scales.extend(block[..2].iter().chain(&[0, 0]));
                    self.unpack_points(&block[2..], scales, codes);
                }
            }
        }
    }

    /// The types that index a grid. Each eight weights have their signs, and one point or two.
    fn unpack_points(self, block: &[u8], scales: &mut Vec<u8>, codes: &mut [u8]) {
        let word = |at: usize| u32::from_le_bytes(block[at..].as_chunks().0[0]);
        // Seven signs are stored, and the eighth makes their number even.
        let even = |seven: u32| (seven & 127 | ((seven & 127).count_ones() & 1) << 7) as u8;
        let high = |start, width, at| usize::from(field(&block[start..], width, at)) << 8;
        for (at, eight) in codes.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let (own, shift) = (at / 4, 7 * (at % 4));
            let two = |point: &dyn Fn(usize) -> u16| {
                u32::from(point(2 * at)) | u32::from(point(2 * at + 1)) << 16
            };
            let (sizes, width, signs) = match self {
                Self::Iq2Xxs => {
                    let point = grids::IQ2_XXS[usize::from(block[8 * own + at % 4])];
                    (point.into(), 2, even(word(8 * own + 4) >> shift))
                }
                Self::Iq2Xs => {
                    let both = word(2 * at) & 0xffff;
                    (
                        grids::IQ2_XS[both as usize & 511].into(),
                        2,
                        even(both >> 9),
                    )
                }
                Self::Iq2S => (
                    grids::IQ2_S[usize::from(block[at]) | high(64, 2, at)].into(),
                    2,
                    block[32 + at],
                ),
                Self::Iq3Xxs => {
                    let sizes = two(&|at| grids::IQ3_XXS[usize::from(block[at])]);
                    (sizes, 4, even(word(64 + 4 * own) >> shift))
                }
                _ => {
                    let sizes = two(&|at| grids::IQ3_S[usize::from(block[at]) | high(64, 1, at)]);
                    (sizes, 4, block[72 + at])
                }
            };
            for (index, code) in eight.iter_mut().enumerate() {
                *code = ((sizes >> (width * index)) as u8 & ((1 << width) - 1)) << 1
                    | signs >> index & 1;
            }
        }
        let odd = |nibble: u8| 2 * nibble + 1;
        match self {
            Self::Iq2Xxs => scales.extend((0..16).map(|half| odd(block[half / 2 * 8 + 7] >> 4))),
            Self::Iq2Xs => scales.extend((0..16).map(|half| odd(field(&block[64..], 4, half)))),
            Self::Iq2S => scales.extend((0..16).map(|half| odd(field(&block[72..], 4, half)))),
            Self::Iq3Xxs => scales.extend(BYTE_ORDER.map(|own| odd(block[64 + 4 * own + 3] >> 4))),
            _ => scales.extend(BYTE_ORDER.map(|own| odd(field(&block[104..], 4, own)))),
        }
    }
}

/// The blocks of [`Scales::SuperblockBytes`], in the order of their bytes.
const BYTE_ORDER: [usize; 8] = [0, 2, 1, 3, 4, 6, 5, 7];

/// Field number `at` of those of `width` bits that follow each other, lowest first.
fn field(bytes: &[u8], width: usize, at: usize) -> u8 {
    bytes[at * width / 8] >> (at * width % 8) & ((1 << width) - 1)
}

/// Puts fields of `width` bits into the codes, at bit `place`. Each `run` of bytes holds that many
/// codes in its lowest fields, then as many in its next ones. Place zero starts the codes anew.
#[inline(always)]
fn spread(codes: &mut [u8], fields: &[u8], run: usize, width: usize, place: u8) {
    for (codes, fields) in codes
        .chunks_exact_mut(run * 8 / width)
        .zip(fields.chunks_exact(run))
    {
        for (index, codes) in codes.chunks_exact_mut(run).enumerate() {
            for (code, field) in codes.iter_mut().zip(fields) {
                *code = if place == 0 { 0 } else { *code }
                    | (field >> (index * width) & ((1 << width) - 1)) << place;
            }
        }
    }
}
