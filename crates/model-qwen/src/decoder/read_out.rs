//! The last step of a forward pass: the final norm, the LM head, and the states that are kept.

use furcate_core::pass::Row;
use furcate_core::{Error, ErrorKind, Result};
use furcate_kernels::{Kernels, List, RowSource, Rows};

use super::adapters::RowAdapters;
use super::hidden::{Hidden, StageOutput, StartedReads};
use super::model::Decoder;
use super::pass::{DecoderPass, index_of};
use super::state::{DecoderState, PassStates};

impl<K: Kernels> Decoder<K> {
    /// Answers the pass's reads from the last layer's output, and completes the kept states.
    pub(super) fn read_out(
        &self,
        hidden: Hidden<K>,
        pass: &DecoderPass,
        mut states: PassStates<K>,
    ) -> Result<StageOutput<DecoderState<K>>> {
        let kernels = &*self.kernels;
        let Hidden {
            residual,
            mut reads,
        } = hidden;
        let final_rows = residual.filter(|_| pass.needs_final_rows).map(|residual| {
            self.weights
                .final_norm
                .final_rows(kernels, residual, self.config.epsilon)
        });
        let final_rows = final_rows.as_ref();

        if let Some(final_rows) = final_rows {
            let last_rows: List<usize> = pass
                .kept_rows()
                .map(|row| index_of(&pass.output_rows, row))
                .collect();
            let cached_rows = kernels.cache_rows(&self.pool, final_rows, &last_rows);
            for (state, row) in states.kept_spans.iter_mut().zip(cached_rows) {
                state.last_hidden = Some(row);
            }
        }
        if let Some(prefill) = &pass.mtp_prefill {
            let hidden_rows =
                self.gather_final_rows(&prefill.hidden_rows, final_rows, pass, &states)?;
            self.prefill_mtp_head(prefill, hidden_rows, &mut states)?;
        }
        self.read_logits(final_rows, pass, &states, &mut reads)?;
        Ok(StageOutput {
            rows: None,
            readings: reads.finish(kernels),
            kept: states.into_kept(pass),
        })
    }

    /// Projects each row that is read onto the vocabulary, once however often it is read. It takes a
    /// few rows at a time, because all of a long prompt's logits would take gigabytes.
    fn read_logits(
        &self,
        final_rows: Option<&Rows<K>>,
        pass: &DecoderPass,
        states: &PassStates<K>,
        started: &mut StartedReads<K>,
    ) -> Result<()> {
        let read_indices = pass.logit_reads();
        if self.config.lacks_lm_head && !read_indices.is_empty() {
            let message = if self.config.has_decision_head {
                "this model has only a decision head, and predicts no tokens; \
                 ask it questions with the readout trained"
            } else {
                "this model has no output layer, and predicts no tokens; use it to embed or to rerank"
            };
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let reads_by_row: List<&[usize]> = read_indices
            .chunk_by(|&a, &b| pass.read_row(a) == pass.read_row(b))
            .collect();
        let max_rows = (K::MAX_LOGITS / self.config.vocab_size).max(1);
        for chunk in reads_by_row.chunks(max_rows) {
            let rows: List<Row> = chunk
                .iter()
                .map(|indices| pass.read_row(indices[0]))
                .collect();
            let adapters = RowAdapters::new(rows.iter().map(|&row| match row {
                Row::Token(row) => pass.adapters.of(row),
                Row::Root(root) => states.roots[root].adapter,
            }));
            let gathered = self.gather_final_rows(&rows, final_rows, pass, states)?;
            let hidden = self.lm_head_input(gathered, adapters);
            let logits = self.logits(&hidden);

            let mut reads = List::new();
            for (logits_row, &indices) in chunk.iter().enumerate() {
                for &index in indices {
                    let (_, read) = &pass.reads[index];
                    reads.push((logits_row, read));
                }
            }
            let batch = self.kernels.start_reads(logits, &reads);
            started.push(batch, chunk.iter().copied().flatten().copied());
        }
        Ok(())
    }

    /// A copy of `rows`. A token's row is among `final_rows`, and a root has its own.
    fn gather_final_rows(
        &self,
        rows: &[Row],
        final_rows: Option<&Rows<K>>,
        pass: &DecoderPass,
        states: &PassStates<K>,
    ) -> Result<Rows<K>> {
        let mut sources = List::with_capacity(rows.len());
        for &row in rows {
            sources.push(match row {
                Row::Token(row) => RowSource::Current(index_of(&pass.output_rows, row)),
                Row::Root(root) => RowSource::Cached(states.roots[root].readable_hidden()?),
            });
        }
        Ok(self.kernels.gather(final_rows, &sources))
    }
}
