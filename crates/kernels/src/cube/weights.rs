//! Weight matrices on the device: uploading them, and reading embeddings from them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use cubecl::server::Handle;
use rayon::prelude::*;

use super::arithmetic::Arithmetic;
use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::dequantize::{dequantize_block, load_block};
use super::f16_range::scale_of_row;
use super::math::{Vec4, read_usize};
use super::util::split_range;
use super::weight_layout::{
    BIAS_WORD, F16_SCALE_WORD, PANEL, WeightLayout, from_fragment_order, row_start,
    to_fragment_order,
};
use super::workgroup::workgroups_for;
use crate::quantized::BLOCK;
use crate::{MatrixSource, WeightType};

/// One matrix, or one for each expert. A single matrix counts as expert 0.
pub struct Weights {
    pub(super) shards: Vec<Shard>,
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) layout: WeightLayout,
}

/// What one buffer holds: some whole experts, or some of the outputs of one.
#[derive(Clone)]
pub(super) struct Shard {
    pub buffer: Handle,
    pub experts: Range<usize>,
    pub outputs: Range<usize>,
}

impl Weights {
    /// Stacks single matrices, each under its expert's number. The stack shares their buffers.
    pub(super) fn of_experts(experts: &[(usize, Arc<Self>)]) -> Self {
        let mut shards = Vec::new();
        for &(expert, ref matrix) in experts {
            shards.extend(matrix.shards.iter().map(|shard| Shard {
                experts: expert..expert + 1,
                ..shard.clone()
            }));
        }
        let (_, first_matrix) = &experts[0];
        Self {
            shards,
            ..**first_matrix
        }
    }

    /// One more than the number of the last expert.
    pub(super) fn expert_count(&self) -> usize {
        self.shards.last().map_or(0, |shard| shard.experts.end)
    }

    /// The blocks of a row. The inputs are padded with zeros to fill the last.
    fn blocks(&self) -> usize {
        self.inputs.div_ceil(BLOCK)
    }

    pub(super) fn row_vectors(&self) -> usize {
        self.layout.row_vectors(self.blocks())
    }

    /// Reads the rows of `matrix` from `first_output` on, and interleaves them in `panel`.
    fn fill_panel(
        &self,
        panel: &mut [u32],
        panel_indices: &[usize],
        matrix: &dyn MatrixSource,
        first_output: usize,
        bias: Option<&[f32]>,
        arithmetic: Arithmetic,
    ) -> io::Result<()> {
        let outputs = first_output..self.outputs.min(first_output + PANEL);
        let row_bytes = self.layout.weight_type.row_bytes(self.inputs);
        let mut bytes = vec![0; outputs.len() * row_bytes];
        if matrix.weight_type() == self.layout.weight_type {
            matrix.read_rows(outputs, &mut bytes)?;
        } else {
            bytes.copy_from_slice(bytemuck::cast_slice(&matrix.read_f32(outputs)?));
        }
        let last_vectors = panel.len() - 4 * PANEL;
        for (row, bytes) in bytes.chunks_exact(row_bytes).enumerate() {
            for (word, index) in words_of(bytes).zip(panel_indices) {
                panel[index + 4 * row] = word;
            }
            let last_vector = &mut panel[last_vectors + 4 * row..];
            last_vector[BIAS_WORD] = bias.map_or(0, |bias| bias[first_output + row].to_bits());
            if arithmetic == Arithmetic::F16 {
                let values = self.layout.weight_type.widen(bytes, self.inputs);
                last_vector[F16_SCALE_WORD] = scale_of_row(&values).to_bits();
            }
        }
        if self.layout.in_fragment_order {
            to_fragment_order(&mut panel[..last_vectors]);
        }
        Ok(())
    }
}

/// The words of a row. An odd number of 16-bit floats leaves half a word, which is padded.
fn words_of(row: &[u8]) -> impl Iterator<Item = u32> {
    let (words, rest) = row.as_chunks();
    let half_word = rest.first_chunk().map(|&half| u16::from_le_bytes(half));
    let words = words.iter().map(|&word| u32::from_le_bytes(word));
    words.chain(half_word.map(u32::from))
}

/// Loads one block of a row, in the order that dequantizing expects.
#[cube]
fn load_embedding(
    shard: &Array<Vec4<u32>>,
    row: usize,
    block: usize,
    blocks: usize,
    row_vectors: usize,
    #[comptime] layout: WeightLayout,
) -> Array<Vec4<u32>> {
    let vectors = comptime!(layout.block_vectors());
    let mut loaded = Array::<Vec4<u32>>::new(vectors);
    if comptime!(layout.in_fragment_order) {
        let half_panel = comptime!(PANEL / 2);
        let upper_start = row_start(row / PANEL * PANEL + row % half_panel, row_vectors);
        let mut second = Array::<Vec4<u32>>::new(vectors);
        load_block(shard, upper_start, block, blocks, &mut loaded, layout);
        load_block(
            shard,
            upper_start + half_panel,
            block,
            blocks,
            &mut second,
            layout,
        );
        #[unroll]
        for vector in comptime!(layout.first_vector(0))..vectors {
            loaded[vector] = from_fragment_order(loaded[vector], second[vector], row);
        }
    } else {
        load_block(
            shard,
            row_start(row, row_vectors),
            block,
            blocks,
            &mut loaded,
            layout,
        );
    }
    loaded
}

/// A thread dequantizes one block of one token's embedding, if this shard has that token.
#[cube(launch)]
fn embed_kernel(
    shard: &Array<Vec4<u32>>,
    tokens: &Array<u32>,
    output: &mut Array<f32>,
    token_count: usize,
    first_token: usize,
    end_token: usize,
    width: usize,
    row_vectors: usize,
    #[comptime] layout: WeightLayout,
) {
    let blocks = width.div_ceil(BLOCK);
    let row = ABSOLUTE_POS / blocks;
    let block = ABSOLUTE_POS % blocks;
    if row < token_count {
        let token = read_usize(tokens, row);
        if token >= first_token && token < end_token {
            let loaded = load_embedding(
                shard,
                token - first_token,
                block,
                blocks,
                row_vectors,
                layout,
            );
            let weights = dequantize_block(&loaded, block, layout);
            for index in 0..usize::min(width - block * BLOCK, BLOCK) {
                output[row * width + block * BLOCK + index] = weights[index];
            }
        }
    }
}

impl<R: CubeRuntime> Context<R> {
    /// Uploads matrices of one shape, in shards of about `max_shard_words`. If their types differ,
    /// they all become f32.
    pub fn upload_weights(
        &self,
        matrices: &[&dyn MatrixSource],
        bias: Option<&[f32]>,
        max_shard_words: usize,
    ) -> io::Result<Weights> {
        let [outputs, inputs] = matrices[0].shape();
        let mut weight_type = matrices[0].weight_type();
        if matrices
            .iter()
            .any(|matrix| matrix.weight_type() != weight_type)
        {
            weight_type = WeightType::F32;
        }
        let mut weights = Weights {
            shards: Vec::new(),
            outputs,
            inputs,
            layout: WeightLayout::of(weight_type, self.arithmetic),
        };
        let panel_words = 4 * PANEL * weights.row_vectors();
        let panel_indices = weights.layout.panel_indices(weights.blocks());
        let panels_per_shard = (max_shard_words / panel_words).max(1);
        let experts_per_shard = (panels_per_shard / outputs.div_ceil(PANEL)).max(1);
        for experts in split_range(matrices.len(), experts_per_shard) {
            for outputs in split_range(outputs, panels_per_shard * PANEL) {
                let panels_per_expert = outputs.len().div_ceil(PANEL);
                let mut words = vec![0; experts.len() * panels_per_expert * panel_words];
                let arithmetic = self.arithmetic;
                let panels = words.par_chunks_mut(panel_words).enumerate();
                panels.try_for_each(|(index, panel)| {
                    let matrix = matrices[experts.start + index / panels_per_expert];
                    let first_output = outputs.start + index % panels_per_expert * PANEL;
                    weights.fill_panel(
                        panel,
                        &panel_indices,
                        matrix,
                        first_output,
                        bias,
                        arithmetic,
                    )
                })?;
                weights.shards.push(Shard {
                    buffer: self.allocate_with(words.len(), || self.upload(&words)),
                    experts: experts.clone(),
                    outputs,
                });
                // Waiting frees the staging copy of the upload.
                self.synchronise();
            }
        }
        Ok(weights)
    }

    pub fn embed(&self, embeddings: &Weights, tokens: &[u32]) -> GpuTensor<R> {
        let token_count = tokens.len();
        let output = self.empty_tensor([token_count, embeddings.inputs]);
        let tokens = self.table(tokens.iter().map(|&token| token as usize));
        for shard in &embeddings.shards {
            launch!(
                self,
                workgroups_for(token_count * embeddings.blocks()),
                embed_kernel(
                    shard.buffer.arg(),
                    tokens.arg(),
                    output.arg(),
                    token_count,
                    shard.outputs.start,
                    shard.outputs.end,
                    embeddings.inputs,
                    embeddings.row_vectors(),
                    embeddings.layout
                )
            );
        }
        output
    }
}
