//! Weights in panels of 16 outputs. A row is cut into runs of four words, and a panel has its rows'
//! runs side by side, so that neighbouring units load neighbouring vectors. A row has its scales,
//! then each plane of its codes, then its bias. A word holds two 16-bit inputs, as WGSL has no bf16.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;
use rayon::prelude::*;

use super::context::{Bound, Context, Floats, launch};
use super::decode::{Sections, decode, fetch};
use super::team::UNITS;
use super::values::{Quad, at};
use crate::quantized::BLOCK;
use crate::{MatrixSource, WeightType};

pub(super) const PANEL: usize = 16;

/// One matrix, or one for each expert.
pub struct Weights {
    pub(super) parts: Vec<Part>,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) weight_type: WeightType,
}

/// As much as one buffer may hold.
#[derive(Clone)]
pub(super) struct Part {
    pub words: Handle,
    pub experts: Range<usize>,
    pub outputs: Range<usize>,
}

impl Weights {
    /// A stack of single matrices, which shares their buffers.
    pub(super) fn of_experts(experts: &[(usize, Arc<Self>)]) -> Self {
        let parts = experts.iter().flat_map(|&(expert, ref matrix)| {
            matrix.parts.iter().map(move |part| Part {
                experts: expert..expert + 1,
                ..part.clone()
            })
        });
        Self {
            parts: parts.collect(),
            ..*experts[0].1
        }
    }

    pub(super) fn experts(&self) -> usize {
        self.parts.last().map_or(0, |part| part.experts.end)
    }

    /// The inputs are padded with zeros to whole blocks.
    fn blocks(&self) -> usize {
        self.inputs.div_ceil(BLOCK)
    }

    /// The vectors of a row, the last of which has the bias.
    pub(super) fn row_quads(&self) -> usize {
        let sections = Sections::of(self.weight_type);
        let codes = sections
            .planes()
            .map(|plane| (self.blocks() * plane.width).div_ceil(4));
        sections.scale_words(self.blocks()).div_ceil(4) + codes.sum::<usize>() + 1
    }

    /// Where each word of a stored row goes, if it is a panel's first.
    fn places(&self) -> Vec<usize> {
        let (sections, blocks) = (Sections::of(self.weight_type), self.blocks());
        let (scales, bits) = (sections.scale_words(blocks), sections.bits());
        let mut places = Vec::from_iter(0..scales + blocks * bits);
        let mut first = scales.next_multiple_of(4);
        for plane in sections.planes() {
            for word in 0..blocks * plane.width {
                let (block, within) = (word / plane.width, word % plane.width);
                places[scales + block * bits + plane.start + within] = first + word;
            }
            first += (blocks * plane.width).next_multiple_of(4);
        }
        places
            .into_iter()
            .map(|word| word / 4 * 4 * PANEL + word % 4)
            .collect()
    }

    fn fill(
        &self,
        panel: &mut [u32],
        places: &[usize],
        matrix: &dyn MatrixSource,
        first: usize,
        bias: Option<&[f32]>,
    ) -> io::Result<()> {
        let (rows, row_bytes) = (
            first..self.outputs.min(first + PANEL),
            self.weight_type.row_bytes(self.inputs),
        );
        let mut bytes = vec![0; rows.len() * row_bytes];
        match matrix.weight_type() == self.weight_type {
            true => matrix.read_rows(rows.clone(), &mut bytes)?,
            false => bytes.copy_from_slice(bytemuck::cast_slice(&matrix.read_f32(rows.clone())?)),
        }
        for (column, row) in bytes.chunks_exact(row_bytes).enumerate() {
            let (words, rest) = row.as_chunks();
            let last = rest
                .first_chunk()
                .map(|&half| u16::from_le_bytes(half).into());
            let words = words
                .iter()
                .map(|&word| u32::from_le_bytes(word))
                .chain(last);
            words
                .zip(places)
                .for_each(|(word, place)| panel[place + 4 * column] = word);
            panel[panel.len() - 4 * (PANEL - column)] =
                bias.map_or(0, |bias| bias[first + column].to_bits());
        }
        Ok(())
    }
}

/// The first vector of the row for `output`.
#[cube]
pub(super) fn row_start(output: usize, row_quads: usize) -> usize {
    output / PANEL * PANEL * row_quads + output % PANEL
}

#[cube(launch)]
fn embed_kernel(
    words: &Array<Quad<u32>>,
    tokens: &Array<u32>,
    output: &mut Array<f32>,
    count: usize,
    first: usize,
    end: usize,
    inputs: usize,
    row_quads: usize,
    #[comptime] sections: Sections,
) {
    let blocks = inputs.div_ceil(BLOCK);
    let row = ABSOLUTE_POS / blocks;
    let block = ABSOLUTE_POS % blocks;
    if row < count {
        let token = at(tokens, row);
        if token >= first && token < end {
            let mut stored = Array::<Quad<u32>>::new(comptime!(sections.block_quads()));
            fetch(
                words,
                row_start(token - first, row_quads),
                block,
                blocks,
                &mut stored,
                sections,
            );
            let weights = decode(&stored, block, sections);
            for index in 0..usize::min(inputs - block * BLOCK, BLOCK) {
                output[row * inputs + block * BLOCK + index] = weights[index];
            }
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Loads matrices of one shape, in parts of about `part_words`.
    pub fn pack(
        &self,
        matrices: &[&dyn MatrixSource],
        bias: Option<&[f32]>,
        part_words: usize,
    ) -> io::Result<Weights> {
        let ([outputs, inputs], first) = (matrices[0].shape(), matrices[0].weight_type());
        let weight_type = if matrices.iter().all(|matrix| matrix.weight_type() == first) {
            first
        } else {
            WeightType::F32
        };
        let mut weights = Weights {
            parts: Vec::new(),
            outputs,
            inputs,
            weight_type,
        };
        let (panel_words, places) = (4 * PANEL * weights.row_quads(), weights.places());
        let fitting = (part_words / panel_words).max(1);
        for experts in pieces(matrices.len(), (fitting / outputs.div_ceil(PANEL)).max(1)) {
            for outputs in pieces(outputs, fitting * PANEL) {
                let panels = outputs.len().div_ceil(PANEL);
                let mut words = vec![0; experts.len() * panels * panel_words];
                words
                    .par_chunks_mut(panel_words)
                    .enumerate()
                    .try_for_each(|(index, panel)| {
                        let matrix = matrices[experts.start + index / panels];
                        let first = outputs.start + index % panels * PANEL;
                        weights.fill(panel, &places, matrix, first, bias)
                    })?;
                weights.parts.push(Part {
                    words: self.lasting(words.len(), || self.upload(&words)),
                    experts: experts.clone(),
                    outputs,
                });
                // Waiting frees the copy that the upload was staged in.
                self.download(Vec::new());
            }
        }
        Ok(weights)
    }

    pub fn embed(&self, table: &Weights, tokens: &[u32]) -> Floats<R> {
        let (count, output) = (tokens.len(), self.unfilled([tokens.len(), table.inputs]));
        let tokens = self.table(tokens.iter().map(|&token| token as usize));
        for Part { words, outputs, .. } in &table.parts {
            launch!(
                self,
                embed_kernel,
                (count * table.blocks()).div_ceil(UNITS),
                words.arg(),
                tokens.arg(),
                output.arg(),
                count,
                outputs.start,
                outputs.end,
                table.inputs,
                table.row_quads(),
                Sections::of(table.weight_type)
            );
        }
        output
    }
}

pub(super) fn pieces(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len)
        .step_by(most)
        .map(move |start| start..len.min(start + most))
}
