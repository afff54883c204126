//! Where the scales and the codes of quantized weights lie in a panel.
//!
//! A quantized row is 32-bit words: all its scales, then all its codes. In a panel each word becomes
//! a lane of a line, and each scale moves to just before the first codes that need it. The hardware
//! prefetches only what is read in one sweep, so scales kept apart cost a third of the bandwidth.

use crate::Quantized;
use crate::quantized::BLOCK;

/// The lines of a panel that hold one block.
#[derive(Clone, Copy, Debug)]
pub struct BlockLines {
    /// The line with the block's float scale. In a K-quant the whole chunk shares it.
    pub first_scales: u32,
    /// The line with a K-quant's integer scales, or with an f32 offset. Other formats have only one
    /// line of scales, and this is the same one.
    pub second_scales: u32,
    /// The first of the block's lines of codes. There are as many as a code has bits.
    pub codes: u32,
}

/// For each word of a row, the line of the panel that it goes to.
pub fn word_lines(form: Quantized, inputs: usize) -> Vec<usize> {
    let mut scale_lines = Vec::new();
    let mut code_lines = Vec::new();
    let mut next_line = 0;
    for block in 0..inputs / BLOCK {
        let [_, last_scale_word] = form.places(block);
        while scale_lines.len() <= last_scale_word {
            scale_lines.push(next_line);
            next_line += 1;
        }
        code_lines.extend(next_line..next_line + form.bits);
        next_line += form.bits;
    }
    [scale_lines, code_lines].concat()
}

/// The lines of each block of a row, from its [`word_lines`].
pub fn block_lines(form: Quantized, inputs: usize, word_lines: &[usize]) -> Vec<BlockLines> {
    let blocks = inputs / BLOCK;
    let first_code_word = form.scale_words(blocks);
    let lines_of = |block: usize| {
        let [first_scale_word, second_scale_word] = form.places(block);
        BlockLines {
            first_scales: word_lines[first_scale_word] as u32,
            second_scales: word_lines[second_scale_word] as u32,
            codes: word_lines[first_code_word + block * form.bits] as u32,
        }
    };
    (0..blocks).map(lines_of).collect()
}
