//! Weights in panels of 32 outputs, side by side, so that neighbouring units read neighbouring
//! words. A word holds two 16-bit inputs, because WGSL has no bf16. The biases end the panel.

use std::io;
use std::ops::Range;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;
use rayon::prelude::*;

use super::context::{Bound, Context, Floats, WORD, launch};
use super::decode::decode;
use super::elementwise::UNITS;
use super::reductions::at;
use crate::{MatrixSource, WeightType};

pub(super) const PANEL: usize = 32;
/// The inputs are padded with zeros to whole chunks.
pub(super) const CHUNK: usize = 32;

/// One matrix, or one for each expert.
pub struct Weights {
    pub(super) parts: Vec<Part>,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) weight_type: WeightType,
    pub(super) has_bias: bool,
}

/// As much as one buffer may hold.
pub(super) struct Part {
    pub words: Handle,
    pub experts: Range<usize>,
    pub outputs: Range<usize>,
}

impl Weights {
    pub(super) fn panel_words(&self) -> usize {
        (self.weight_type.row_bytes(self.inputs.next_multiple_of(CHUNK)) / WORD + 1) * PANEL
    }

    fn fill(
        &self,
        panel: &mut [u32],
        matrix: &dyn MatrixSource,
        first: usize,
        bias: Option<&[f32]>,
    ) -> io::Result<()> {
        let (rows, row_bytes) =
            (first..self.outputs.min(first + PANEL), self.weight_type.row_bytes(self.inputs));
        let mut bytes = vec![0; rows.len() * row_bytes];
        match matrix.weight_type() == self.weight_type {
            true => matrix.read_rows(rows.clone(), &mut bytes)?,
            false => bytes.copy_from_slice(bytemuck::cast_slice(&matrix.read_f32(rows.clone())?)),
        }
        for (column, row) in bytes.chunks_exact(row_bytes).enumerate() {
            for (step, bytes) in panel.chunks_exact_mut(PANEL).zip(row.chunks(WORD)) {
                step[column] =
                    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
            }
        }
        let biases = panel.len() - PANEL;
        for (word, bias) in panel[biases..].iter_mut().zip(bias.map_or(&[][..], |bias| &bias[rows]))
        {
            *word = bias.to_bits();
        }
        Ok(())
    }
}

#[cube]
pub(super) fn weight(
    words: &Array<u32>,
    output: usize,
    input: usize,
    inputs: usize,
    panel_words: usize,
    #[comptime] weight_type: WeightType,
) -> f32 {
    let mut weights = Array::<f32>::new(1usize);
    decode(
        words,
        output / PANEL * panel_words + output % PANEL,
        input,
        inputs,
        &mut weights,
        1usize,
        weight_type,
    );
    weights[0]
}

#[cube(launch)]
fn embed_kernel(
    words: &Array<u32>,
    tokens: &Array<u32>,
    output: &mut Array<f32>,
    count: usize,
    first: usize,
    end: usize,
    inputs: usize,
    panel_words: usize,
    #[comptime] weight_type: WeightType,
) {
    if ABSOLUTE_POS < count * inputs {
        let token = at(tokens, ABSOLUTE_POS / inputs);
        if token >= first && token < end {
            output[ABSOLUTE_POS] = weight(
                words,
                token - first,
                ABSOLUTE_POS % inputs,
                inputs,
                panel_words,
                weight_type,
            );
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
        let mut weights =
            Weights { parts: Vec::new(), outputs, inputs, weight_type, has_bias: bias.is_some() };
        let fitting = (part_words / weights.panel_words()).max(1);
        for experts in pieces(matrices.len(), (fitting / outputs.div_ceil(PANEL)).max(1)) {
            for outputs in pieces(outputs, fitting * PANEL) {
                let panels = outputs.len().div_ceil(PANEL);
                let mut words = vec![0; experts.len() * panels * weights.panel_words()];
                words.par_chunks_mut(weights.panel_words()).enumerate().try_for_each(
                    |(index, panel)| {
                        let matrix = matrices[experts.start + index / panels];
                        weights.fill(panel, matrix, outputs.start + index % panels * PANEL, bias)
                    },
                )?;
                weights.parts.push(Part {
                    words: self.upload(&words),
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
                (count * table.inputs).div_ceil(UNITS),
                UNITS,
                words.arg(),
                tokens.arg(),
                output.arg(),
                count,
                outputs.start,
                outputs.end,
                table.inputs,
                table.panel_words(),
                table.weight_type
            );
        }
        output
    }
}

pub(super) fn pieces(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}
