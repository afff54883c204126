//! GGUF's quantized types, taken apart into scales and one code a byte.

use furcate_kernels::{Quantized, Scales};

/// A type of quantized blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockType {
    Q4,
    Q4Offset,
    Q5,
    Q5Offset,
    Q8,
    Q4K,
    Q5K,
    Q6K,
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
