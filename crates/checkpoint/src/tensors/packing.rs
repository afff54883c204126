//! The kinds of quantization in safetensors files, and the arithmetic that their decoders share.

use furcate_kernels::QUANTIZED_BLOCK;

/// The bits of the words that integer codes are packed into.
pub(super) const WORD_BITS: usize = 32;

/// How a checkpoint's config says that it is quantized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// AWQ: a word has eight outputs of one input, interleaved.
    Awq,
    /// GPTQ: a word has several inputs of one output.
    Gptq {
        /// What is added to a stored zero point. The first format stores each less one.
        zero_shift: u32,
    },
    /// FP8, with a scale for each block.
    Fp8(ScaleBlock),
    /// compressed-tensors: integers or FP8, each matrix in its own way.
    CompressedTensors {
        /// The block of those FP8 matrices that have blocks.
        block: Option<ScaleBlock>,
    },
}

/// The rectangle of a matrix that shares one scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaleBlock {
    /// Its height.
    pub rows: usize,
    /// Its width.
    pub columns: usize,
}

/// How many of the kernels' blocks share a scale: the largest of 4, 2 and 1 that divides both a
/// group and a row.
pub(super) fn blocks_per_scale(group_size: usize, columns: usize) -> Option<usize> {
    [4, 2, 1].into_iter().find(|blocks| {
        let width = blocks * QUANTIZED_BLOCK;
        group_size.is_multiple_of(width) && columns.is_multiple_of(width)
    })
}

/// Field number `index` of a stream of fields of `bits` each, whose words lie `stride` apart.
pub(super) fn word_field(words: &[u32], stride: usize, bits: usize, index: usize) -> u32 {
    let word = index * bits / WORD_BITS;
    let shift = index * bits % WORD_BITS;
    let from_next_word = if shift + bits > WORD_BITS {
        words[(word + 1) * stride] << (WORD_BITS - shift)
    } else {
        0
    };
    (words[word * stride] >> shift | from_next_word) & ((1 << bits) - 1)
}

/// Field number `index` of a stream of fields of `bits` each, none of which crosses a byte.
pub(super) fn byte_field(bytes: &[u8], bits: usize, index: usize) -> u8 {
    bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1)
}

/// Whether a `g_idx` tensor leaves the inputs in their order, as the kernels need.
pub(super) fn groups_are_in_order(group_indices: &[u32], group_size: usize) -> bool {
    let mut inputs = group_indices.iter().enumerate();
    inputs.all(|(input, &group)| group as usize == input / group_size)
}
