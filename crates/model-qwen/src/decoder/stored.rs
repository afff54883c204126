//! A decoder's state as bytes. A run has blocks of every KV cache. The end has their last blocks,
//! and all that is not kept by position.

use std::io;

use furcate_core::{RUN_ALIGNMENT, Token};
use furcate_kernels::{KvKind, PartReader, PartWriter, StoreStates};

use super::layer::Layer;
use super::model::Decoder;
use super::state::{DecoderState, LayerState};

/// A layer, and how many positions its KV cache lags behind the tokens.
type LaggingLayer<'a, K> = (&'a Layer<K>, usize);

impl<K: StoreStates> Decoder<K> {
    /// The MTP head comes last. Its row for a position is made from the next token.
    fn stateful_layers(&self) -> impl Iterator<Item = LaggingLayer<'_, K>> {
        let own = self.weights.layers.iter().map(|layer| (layer, 0));
        own.chain(self.weights.mtp_head.iter().map(|head| (&head.layer, 1)))
    }

    /// Writes the run from `start` to `end`, or without an end all that the state has from there.
    pub fn write_state(
        &self,
        state: &DecoderState<K>,
        start: usize,
        end: Option<usize>,
    ) -> Vec<u8> {
        let last = end.unwrap_or(state.len);
        assert!(start.is_multiple_of(RUN_ALIGNMENT) && start <= last && last <= state.len);
        let kernels = self.kernels();
        let mut writer = PartWriter::default();
        writer.count(last);
        state.images.write(start, last, &mut writer);
        let layer_states = state.layers.iter().chain(&state.mtp_layer);
        for ((layer, lag), state) in self.stateful_layers().zip(layer_states) {
            let heads = self.config.heads;
            let group = layer.indexer_group();
            let kind = match group {
                Some(_) => KvKind::Sparse(heads),
                None => KvKind::Dense(heads),
            };
            let start = start.saturating_sub(lag);
            let end = end.map(|end| end.saturating_sub(lag));
            kernels.write_kv(&state.kv_cache, kind, start, end, &mut writer);
            if let Some(group) = group {
                let kind = KvKind::GroupKeys(group);
                kernels.write_kv(&state.group_keys, kind, start, end, &mut writer);
            }
            if end.is_none() {
                self.write_fixed_part(state, &mut writer);
            }
        }
        if end.is_none() {
            kernels.write_rows(state.last_hidden.as_slice(), &mut writer);
        }
        writer.finish()
    }

    fn write_fixed_part(&self, state: &LayerState<K>, writer: &mut PartWriter) {
        let kernels = self.kernels();
        kernels.write_rows(&state.conv_window, writer);
        kernels.write_recurrent(&state.recurrent, writer);
        kernels.write_rows(&state.ngrams.conv_window, writer);
        writer.count(state.ngrams.tokens.len());
        for &token in &state.ngrams.tokens {
            writer.count(token as usize);
        }
    }

    /// Adds the next run, or the end, to `state`.
    pub fn read_state(
        &self,
        state: &mut DecoderState<K>,
        bytes: &[u8],
        is_end: bool,
    ) -> io::Result<()> {
        let kernels = self.kernels();
        let reader = &mut PartReader(bytes);
        state.len = reader.count()?;
        state.images.read(reader)?;
        let layer_states = state.layers.iter_mut().chain(&mut state.mtp_layer);
        for ((layer, _), state) in self.stateful_layers().zip(layer_states) {
            let pool = layer.mixer_pool();
            kernels.read_kv(pool, &mut state.kv_cache, reader)?;
            if layer.indexer_group().is_some() {
                kernels.read_kv(pool, &mut state.group_keys, reader)?;
            }
            if is_end {
                state.conv_window = kernels.read_rows(pool, reader)?;
                state.recurrent = kernels.read_recurrent(pool, reader)?;
                let ngram_pool = layer.ngram_pool().unwrap_or(pool);
                state.ngrams.conv_window = kernels.read_rows(ngram_pool, reader)?;
                state.ngrams.tokens = reader.list(|reader| Ok(reader.count()? as Token))?;
            }
        }
        if is_end {
            state.last_hidden = kernels.read_rows(&self.pool, reader)?.pop();
        }
        Ok(())
    }

    /// Whether its states can be cut back to any prefix.
    pub fn can_cut_back(&self) -> bool {
        !self.has_mtp_head() && self.empty_state().has_only_kv_caches
    }
}
