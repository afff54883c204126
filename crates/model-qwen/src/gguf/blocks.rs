//! GGUF's quantized types, taken apart into scales and one code a byte.

use furcate_kernels::{Quantized, Scales, WeightType};

use crate::tensors::Encoding;

/// A type of quantized blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockType {
    Q4,
    Q4Offset,
    Q5,
    Q5Offset,
    Q8,
    Q4Nested,
    Q5Nested,
    Q6Nested,
}

pub(super) const SUPPORTED: &str =
    "F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K";

/// A type's encoding with the values and bytes of a block, or else its name.
pub(super) fn tensor_type(id: u32) -> Result<(Encoding, usize, usize), String> {
    let kind = match id {
        0 => return Ok((Encoding::Float(WeightType::F32), 1, 4)),
        1 => return Ok((Encoding::Float(WeightType::F16), 1, 2)),
        30 => return Ok((Encoding::Float(WeightType::Bf16), 1, 2)),
        2 => BlockType::Q4,
        3 => BlockType::Q4Offset,
        6 => BlockType::Q5,
        7 => BlockType::Q5Offset,
        8 => BlockType::Q8,
        12 => BlockType::Q4Nested,
        13 => BlockType::Q5Nested,
        14 => BlockType::Q6Nested,
        _ => {
            #[rustfmt::skip]
            let others = [
                (9, "Q8_1"), (10, "Q2_K"), (11, "Q3_K"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"),
                (18, "IQ3_XXS"), (19, "IQ1_S"), (20, "IQ4_NL"), (21, "IQ3_S"), (22, "IQ2_S"), (23, "IQ4_XS"),
                (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (39, "MXFP4"), (40, "NVFP4"), (41, "Q1_0"),
                (42, "Q2_0"), (43, "F8_E4M3"),
            ];
            return Err(others
                .iter()
                .find(|(own, _)| *own == id)
                .map_or(format!("number {id}"), |(_, name)| (*name).to_owned()));
        }
    };
    let (values, bytes) = kind.block();
    Ok((Encoding::Blocks(kind), values, bytes))
}

impl BlockType {
    /// The values and the bytes of a block.
    fn block(self) -> (usize, usize) {
        match self {
            Self::Q4 => (32, 18),
            Self::Q4Offset => (32, 20),
            Self::Q5 => (32, 22),
            Self::Q5Offset => (32, 24),
            Self::Q8 => (32, 34),
            Self::Q4Nested => (256, 144),
            Self::Q5Nested => (256, 176),
            Self::Q6Nested => (256, 210),
        }
    }

    pub fn form(self) -> Quantized {
        let (bits, scales) = match self {
            Self::Q4 => (4, Scales::Centred),
            Self::Q4Offset => (4, Scales::F16(1)),
            Self::Q5 => (5, Scales::Centred),
            Self::Q5Offset => (5, Scales::F16(1)),
            Self::Q8 => (8, Scales::Centred),
            Self::Q4Nested => (4, Scales::Nested),
            Self::Q5Nested => (5, Scales::Nested),
            Self::Q6Nested => (6, Scales::NestedHalves),
        };
        Quantized { bits, scales }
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
                Self::Q4 | Self::Q4Offset | Self::Q5 | Self::Q5Offset => {
                    let (factors, rest) =
                        block.split_at(if matches!(self, Self::Q4 | Self::Q5) { 2 } else { 4 });
                    let (fifths, nibbles) = rest.split_at(rest.len() - 16);
                    scales.extend(factors);
                    spread(codes, nibbles, 16, 4, 0);
                    if let Some(&fifths) = fifths.first_chunk() {
                        (0..).zip(codes).for_each(|(at, code)| {
                            *code |= (u32::from_le_bytes(fifths) >> at & 1) as u8 * 16
                        });
                    }
                }
                Self::Q4Nested | Self::Q5Nested => {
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
                Self::Q6Nested => {
                    scales.extend(block[208..].iter().chain(&[0, 0]).chain(&block[192..208]));
                    spread(codes, &block[..128], 64, 4, 0);
                    spread(codes, &block[128..192], 32, 2, 4);
                }
            }
        }
    }
}

/// Puts fields of `width` bits into the codes, at bit `place`. Each `run` of bytes holds that many
/// codes in its lowest fields, then as many in its next ones. Place zero starts the codes anew.
#[inline(always)]
fn spread(codes: &mut [u8], fields: &[u8], run: usize, width: usize, place: u8) {
    for (codes, fields) in codes.chunks_exact_mut(run * 8 / width).zip(fields.chunks_exact(run)) {
        for (index, codes) in codes.chunks_exact_mut(run).enumerate() {
            for (code, field) in codes.iter_mut().zip(fields) {
                *code = if place == 0 { 0 } else { *code }
                    | (field >> (index * width) & ((1 << width) - 1)) << place;
            }
        }
    }
}
