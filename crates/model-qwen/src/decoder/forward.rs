//! The forward pass: embed the tokens, run the layers, and read the results out.
//!
//! A stage runs only some of the layers. Wherever they are cut, the results have the same bits.

use std::ops::Range;

use furcate_core::pass::Pass;
use furcate_core::{Output, Read, Result};
use furcate_kernels::{Dims, Kernels, List, RowUpdate, Rows};

use super::adapters::RowAdapters;
use super::context::Context;
use super::hidden::{Hidden, StageOutput};
use super::model::Decoder;
use super::pass::{DecoderPass, GivenRows, index_of};
use super::residual::Residual;
use super::state::{DecoderState, PassStates};

impl<K: Kernels> Decoder<K> {
    pub fn forward(&self, pass: Pass<DecoderState<K>>) -> Result<Output<DecoderState<K>>> {
        Ok(self.forward_stage(pass, None)?.into_output())
    }

    /// Runs this decoder's layers. Unless it has the first, `rows` are what the stage before gave.
    pub fn forward_stage(
        &self,
        pass: Pass<DecoderState<K>>,
        rows: Option<Vec<f32>>,
    ) -> Result<StageOutput<DecoderState<K>>> {
        let (pass, mut states) = self.prepare(pass)?;
        let kernels = &*self.kernels;
        let range = self.weights.range.clone();
        kernels.enter(|| {
            let width = self.config.stream_count() * self.config.hidden_size;
            let hidden = match range.start {
                0 => self.embed(&pass),
                _ => Hidden::new(rows.map(|rows| kernels.upload(rows, [pass.tokens.len(), width]))),
            };
            let hidden = self.run_layers(range.clone(), hidden, &pass, &mut states)?;
            if range.end == self.layer_count() {
                return self.read_out(hidden, &pass, states);
            }
            let passed_on = hidden.residual.filter(|_| range.end < pass.layers_needed);
            Ok(StageOutput {
                readings: hidden.reads.finish(kernels),
                rows: passed_on.map(|residual| kernels.download(residual.into_rows(kernels))),
                kept: states.into_kept(&pass),
            })
        })
    }

    /// Splits a pass into its description, which the steps only read, and the states that they change.
    /// It also encodes the images.
    pub(super) fn prepare(
        &self,
        pass: Pass<DecoderState<K>>,
    ) -> Result<(DecoderPass, PassStates<K>)> {
        let Pass {
            roots,
            spans,
            tokens,
            reads,
            kept,
            ..
        } = pass;
        let mut pass = DecoderPass::new(&spans, tokens, reads, kept, self.layer_count())?;
        pass.set_adapters(|root| roots[root].adapter);
        let images = self.add_images(&mut pass, &roots)?;
        if self.has_mtp_head() {
            pass.add_mtp_prefill();
        }
        let states = PassStates::new(roots, &pass, &images, || self.empty_state());
        Ok((pass, states))
    }

    /// The input of the first layer: each token's embedding, or the row that is given in its place.
    pub(super) fn embed(&self, pass: &DecoderPass) -> Hidden<K> {
        if pass.tokens.is_empty() {
            return Hidden::new(None);
        }
        // Every residual stream starts as a copy of the embedding.
        let streams = self.config.stream_count();
        let copies = match &pass.given_rows {
            None => self.embed_tokens(&pass.tokens, streams),
            Some(given) => self.embed_with_given_rows(pass, given, streams),
        };
        let x = self
            .kernels
            .reshape(copies, streams * self.config.hidden_size);
        Hidden::new(Some(x))
    }

    /// Runs the layers of `range`, and moves their part of the states from the roots to the kept spans.
    ///
    /// Layers whose output nothing reads are skipped. The last one that runs computes its output only
    /// for the pass's `output_rows`.
    pub(super) fn run_layers(
        &self,
        range: Range<usize>,
        mut hidden: Hidden<K>,
        pass: &DecoderPass,
        states: &mut PassStates<K>,
    ) -> Result<Hidden<K>> {
        let range = range.start..range.end.min(pass.layers_needed);
        if range.is_empty() {
            return Ok(hidden);
        }
        let context = Context::new(
            &*self.kernels,
            &self.config,
            &pass.layout,
            &pass.tokens,
            &pass.adapters,
            &pass.positions,
        );
        let all_rows: List<usize> = (0..pass.tokens.len()).collect();
        for index in range {
            let Some(residual) = hidden.residual.take() else {
                break;
            };
            let is_last = index + 1 == pass.layers_needed;
            let output_rows = if is_last {
                &pass.output_rows
            } else {
                &all_rows
            };

            // A stage has the weights and the states of its own layers only.
            let own_index = index - self.weights.range.start;
            let past = states.take_past(own_index);
            let layer = &self.weights.layers[own_index];
            let output = layer.forward(&context, residual, output_rows, past)?;
            states.store_kept(own_index, output.kept);
            hidden.residual = output
                .residual
                .map(|residual| self.add_deepstack(index, residual, output_rows, pass));
            self.read_hidden_states(index, output_rows, &mut hidden, pass);
        }
        Ok(hidden)
    }

    /// Adds the tower's term for `layer`, if it has one, to the images' rows among `output_rows`.
    fn add_deepstack(
        &self,
        layer: usize,
        residual: Residual<K>,
        output_rows: &[usize],
        pass: &DecoderPass,
    ) -> Residual<K> {
        let Some(given) = &pass.given_rows else {
            return residual;
        };
        let width = self.config.hidden_size;
        let all_terms = given.deepstack.get(layer).map_or(&[][..], Vec::as_slice);
        let mut rows = Vec::new();
        let mut terms = Vec::new();
        for (row, row_terms) in given.rows.iter().zip(all_terms.chunks(width)) {
            if let Ok(index) = output_rows.binary_search(row) {
                rows.push(index);
                terms.extend(row_terms);
            }
        }
        if rows.is_empty() {
            return residual;
        }
        let kernels = &*self.kernels;
        let terms = &kernels.upload(terms, [rows.len(), width]);
        let update = RowUpdate { rows: &rows, terms };
        Residual::new(kernels.add_to_rows(residual.into_rows(kernels), &[update]))
    }

    /// Like the embedding of the tokens, `copies` rows for each, but with the given rows in it.
    fn embed_with_given_rows(
        &self,
        pass: &DecoderPass,
        given: &GivenRows,
        copies: usize,
    ) -> Rows<K> {
        let kernels = &*self.kernels;
        let width = self.config.hidden_size;
        let row_count = pass.tokens.len();
        let mut values = vec![0.0; row_count * width];
        let mut is_given = vec![false; row_count];
        for (&row, row_values) in given.rows.iter().zip(given.values.chunks(width)) {
            values[row * width..][..width].copy_from_slice(row_values);
            is_given[row] = true;
        }
        // In `pairs`, each token's embedding is followed by the row that may replace it.
        let embedded = self.embed_tokens(&pass.tokens, 1);
        let uploaded = kernels.upload(values, [row_count, width]);
        let pairs = kernels.reshape(kernels.concat_columns(embedded, uploaded), width);
        let mut chosen = Vec::new();
        for (row, is_given) in is_given.into_iter().enumerate() {
            chosen.extend(std::iter::repeat_n(2 * row + usize::from(is_given), copies));
        }
        kernels.select(&pairs, &chosen)
    }

    /// Starts the pass's reads of the hidden states after `layer`, whose output has `output_rows`.
    fn read_hidden_states(
        &self,
        layer: usize,
        output_rows: &[usize],
        hidden: &mut Hidden<K>,
        pass: &DecoderPass,
    ) {
        let wanted = pass.hidden_reads_after(layer);
        let Some(residual) = hidden.residual.take_if(|_| !wanted.is_empty()) else {
            return;
        };
        let x = residual.into_rows(&self.kernels);
        // `Read::Logits` gives a row's values as they are.
        let reads: Vec<_> = wanted
            .iter()
            .map(|read| (index_of(output_rows, read.row), &Read::Logits))
            .collect();
        let merged = self.merge_streams(layer, x.clone(), pass.adapters.select(output_rows));
        let started = self.kernels.start_reads(merged, &reads);
        hidden
            .reads
            .push(started, wanted.iter().map(|read| read.read_index));
        hidden.residual = Some(Residual::new(x));
    }

    /// Makes one hidden state of several residual streams: by the model's own mixer after the last
    /// layer, and elsewhere as their sum.
    fn merge_streams(&self, layer: usize, x: Rows<K>, adapters: RowAdapters) -> Rows<K> {
        let Some(streams) = self.config.streams else {
            return x;
        };
        if layer + 1 == self.layer_count() {
            return self.lm_head_input(x, adapters);
        }
        let x = self.kernels.reshape(x, self.config.hidden_size);
        let [row_count, _] = x.dims();
        let select_stream = |stream: usize| {
            let rows: Vec<usize> = (stream..row_count).step_by(streams.count).collect();
            self.kernels.select(&x, &rows)
        };
        let mut sum = select_stream(0);
        for stream in 1..streams.count {
            sum = self.kernels.add(sum, select_stream(stream));
        }
        sum
    }
}
