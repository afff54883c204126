//! How a weight matrix lies in device memory.
//!
//! Each output has one row of 32-bit words: first its scales, then each bit plane of its codes,
//! then its bias and its scale for f16. Each of these sections is padded to whole vectors of four
//! words. Float weights are one plane without scales, and a word holds two 16-bit floats, because
//! WGSL has no bf16.
//!
//! [`PANEL`] rows form a panel, which interleaves them vector by vector. So neighbouring threads,
//! which have neighbouring rows, load neighbouring vectors.
//!
//! Weights in bf16 that `mma.sync` multiplies are in *fragment order*: each vector of a panel's row
//! `q` is mixed with that of row `q + 8`, into [two A operands](super::mma::a_fragment).

use cubecl::prelude::*;

use super::arithmetic::Arithmetic;
use super::math::Vec4;
use crate::quantized::Plane;
use crate::{Quantized, WeightType};

/// The rows of a panel.
pub(super) const PANEL: usize = 16;

// The words of a row's last vector.
pub(super) const BIAS_WORD: usize = 0;
pub(super) const F16_SCALE_WORD: usize = 1;

/// A block's scale and offset come from two words, and so from up to two vectors.
pub(super) const SCALE_VECTORS: usize = 2;

/// The sections of a row, for one type of weights. Kernels are compiled for each layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct WeightLayout {
    pub weight_type: WeightType,
    pub in_fragment_order: bool,
}

impl WeightLayout {
    pub fn of(weight_type: WeightType, arithmetic: Arithmetic) -> Self {
        Self {
            weight_type,
            in_fragment_order: weight_type == WeightType::Bf16 && arithmetic == Arithmetic::Bf16,
        }
    }

    pub fn quantized(self) -> Option<Quantized> {
        match self.weight_type {
            WeightType::Quantized(format) => Some(format),
            _ => None,
        }
    }

    /// The bits of a weight. A block has 32 weights, so this is also the words of a block.
    pub fn bits(self) -> usize {
        match self.quantized() {
            Some(format) => format.bits,
            None => 8 * self.weight_type.unit_bytes(),
        }
    }

    /// The words of scales in a row of `blocks`.
    pub fn scale_words(self, blocks: usize) -> usize {
        self.quantized()
            .map_or(0, |format| format.scale_words(blocks))
    }

    /// How many vectors of scales a thread loads for one block.
    pub fn scale_vectors(self) -> usize {
        if self.quantized().is_some() {
            SCALE_VECTORS
        } else {
            0
        }
    }

    pub fn bit_planes(self) -> impl Iterator<Item = Plane> {
        let whole_floats = self.quantized().is_none().then_some(Plane {
            width: self.bits(),
            start: 0,
        });
        let code_planes = Plane::all(self.bits()).into_iter();
        code_planes
            .filter(|plane| plane.width > 0)
            .chain(whole_floats)
    }

    pub fn bit_plane(self, index: usize) -> Plane {
        self.bit_planes().nth(index).expect("the plane exists")
    }

    /// Where a bit plane starts among the vectors that a thread loads for one block. The room for
    /// the scales comes first.
    pub fn first_vector(self, plane_index: usize) -> usize {
        let earlier_planes = self.bit_planes().take(plane_index);
        SCALE_VECTORS
            + earlier_planes
                .map(|plane| plane.width.div_ceil(4))
                .sum::<usize>()
    }

    /// The vectors that a thread holds for one block.
    pub fn block_vectors(self) -> usize {
        self.first_vector(self.bit_planes().count())
    }

    /// The vectors of a row of `blocks`. The last of them holds the bias.
    pub fn row_vectors(self, blocks: usize) -> usize {
        let scale_vectors = self.scale_words(blocks).div_ceil(4);
        let plane_vectors = self
            .bit_planes()
            .map(|plane| (blocks * plane.width).div_ceil(4));
        scale_vectors + plane_vectors.sum::<usize>() + 1
    }

    /// For each word of a row as the host stores it, its index in a panel whose first row that
    /// is. The host stores codes block by block, and the device plane by plane.
    pub fn panel_indices(self, blocks: usize) -> Vec<usize> {
        let scale_words = self.scale_words(blocks);
        let block_words = self.bits();
        let mut row_indices = Vec::from_iter(0..scale_words + blocks * block_words);
        let mut plane_start = scale_words.next_multiple_of(4);
        for plane in self.bit_planes() {
            for word in 0..blocks * plane.width {
                let block_start = scale_words + word / plane.width * block_words;
                row_indices[block_start + plane.start + word % plane.width] = plane_start + word;
            }
            plane_start += (blocks * plane.width).next_multiple_of(4);
        }
        let interleave = |word: usize| word / 4 * 4 * PANEL + word % 4;
        row_indices.into_iter().map(interleave).collect()
    }
}

/// Puts a panel's weights, without its last vectors, into fragment order.
pub(super) fn to_fragment_order(weights: &mut [u32]) {
    let (vectors, _) = weights.as_chunks_mut::<4>();
    for vectors in vectors.chunks_exact_mut(PANEL) {
        let (upper_rows, lower_rows) = vectors.split_at_mut(PANEL / 2);
        for (upper, lower) in upper_rows.iter_mut().zip(lower_rows) {
            let first = [upper[0], lower[0], upper[1], lower[1]];
            *lower = [upper[2], lower[2], upper[3], lower[3]];
            *upper = first;
        }
    }
}

/// One vector of `row`, from the two that it was mixed into.
#[cube]
pub(super) fn from_fragment_order(first: Vec4<u32>, second: Vec4<u32>, row: usize) -> Vec4<u32> {
    let is_upper = row % PANEL < PANEL / 2;
    let mut vector = Vec4::<u32>::empty();
    vector[0] = select(is_upper, first[0], first[1]);
    vector[1] = select(is_upper, first[2], first[3]);
    vector[2] = select(is_upper, second[0], second[1]);
    vector[3] = select(is_upper, second[2], second[3]);
    vector
}

/// The index of a row's first vector. Its later vectors follow at a stride of [`PANEL`].
#[cube]
pub(super) fn row_start(row: usize, row_vectors: usize) -> usize {
    row / PANEL * PANEL * row_vectors + row % PANEL
}
