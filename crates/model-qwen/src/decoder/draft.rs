//! Runs the MTP head: over each pass's tokens to fill its KV cache, and over its own drafts.

use std::mem::take;

use furcate_core::{Error, Read, Reading, Result, Token};
use furcate_kernels::{Kernels, List, Parent, RowLayout, RowSource, Rows, Span};

use super::adapters::RowAdapters;
use super::context::{Context, MixerOutput};
use super::linear::Projector;
use super::model::Decoder;
use super::mtp_head::{MtpHead, ReducedLmHead};
use super::mtp_prefill::MtpPrefill;
use super::pass::cache_positions;
use super::reduced_vocabulary::{self, TokenLogits, rare_tokens};
use super::residual::PreNorm;
use super::state::{DecoderState, LayerState, PassStates};
use crate::mtp::missing_head;

/// What the MTP head remembers along one chain of drafts.
pub(crate) struct DraftState<K: Kernels> {
    model_id: u64,
    /// How many rows the head's KV cache has.
    len: usize,
    layer: LayerState<K>,
    /// The final row that the next step starts from: the model's at first, and then the head's own.
    hidden: K::CachedRow,
    rare: Option<RareTokens<Rows<K>>>,
}

/// The context's tokens that a reduced vocabulary lacks.
#[derive(Clone)]
struct RareTokens<V> {
    tokens: Vec<Token>,
    /// Their rows of the LM head.
    lm_head_rows: V,
}

/// Extends one draft by a token, and reads the head's prediction of the next.
pub(crate) struct DraftStep<K: Kernels> {
    pub state: DraftState<K>,
    pub token: Token,
    pub read: Read,
}

impl<K: Kernels> Clone for DraftState<K> {
    fn clone(&self) -> Self {
        Self {
            layer: self.layer.clone(),
            hidden: self.hidden.clone(),
            rare: self.rare.clone(),
            ..*self
        }
    }
}

impl<K: Kernels> Decoder<K> {
    /// Moves the head's state from the roots to the kept spans. `hidden` has the model's final rows
    /// for `prefill.hidden_rows`.
    pub(super) fn prefill_mtp_head(
        &self,
        prefill: &MtpPrefill,
        hidden: Rows<K>,
        states: &mut PassStates<K>,
    ) -> Result<()> {
        let past = states
            .roots
            .iter_mut()
            .map(|root| root.mtp_layer.take().unwrap_or_default())
            .collect();
        let hidden = if self.head_needs_mixed_streams(self.mtp_head()?) {
            self.lm_head_input(hidden, self.mtp_adapters())
        } else {
            hidden
        };
        let output = self.run_mtp_head(&prefill.layout, &prefill.tokens, hidden, &[], past)?;
        // A sequence of one token has no row in the head's KV cache, and so no span in the prefill.
        let extended = states.kept_spans.iter_mut().filter(|state| state.len > 1);
        for (state, layer_state) in extended.zip(output.kept) {
            state.mtp_layer = Some(layer_state);
        }
        Ok(())
    }

    /// Whether this model made the draft.
    pub fn owns_draft(&self, draft: &DraftState<K>) -> bool {
        draft.model_id == self.id
    }

    /// Starts drafting after `state`, which has read `context`. Without `use_history`, the head
    /// attends only to its own drafts.
    pub fn start_draft(
        &self,
        state: &DecoderState<K>,
        context: &[Token],
        use_history: bool,
    ) -> Result<DraftState<K>> {
        let kernels = &*self.kernels;
        let head = self.mtp_head()?;
        let Some(mut hidden) = state.last_hidden.clone() else {
            return Err(Error::input("an empty state cannot draft"));
        };
        if self.head_needs_mixed_streams(head) {
            hidden = kernels.enter(|| {
                let streams = kernels.gather(None, &[RowSource::Cached(&hidden)]);
                kernels
                    .cache_rows(
                        &self.pool,
                        &self.lm_head_input(streams, self.mtp_adapters()),
                        &[0],
                    )
                    .remove(0)
            });
        }
        let mut draft = DraftState {
            model_id: self.id,
            len: 0,
            layer: LayerState::default(),
            hidden,
            rare: None,
        };
        if let Some(reduced) = &head.reduced_lm_head {
            let tokens = rare_tokens(context, &reduced.tokens, self.config.vocab_size);
            if !tokens.is_empty() {
                let lm_head_rows = kernels.enter(|| kernels.embed(self.weights.lm_head(), &tokens));
                draft.rare = Some(RareTokens {
                    tokens,
                    lm_head_rows,
                });
            }
        }
        if use_history && let Some(layer) = &state.mtp_layer {
            draft.len = state.len - 1;
            draft.layer = layer.clone();
        }
        Ok(draft)
    }

    /// Takes one step of each draft, all in one batch.
    pub fn draft(&self, steps: Vec<DraftStep<K>>) -> Result<Vec<(DraftState<K>, Reading)>> {
        self.kernels.enter(|| self.draft_on_device(steps))
    }

    fn draft_on_device(
        &self,
        mut steps: Vec<DraftStep<K>>,
    ) -> Result<Vec<(DraftState<K>, Reading)>> {
        let kernels = &*self.kernels;
        let head = self.mtp_head()?;
        let spans = steps.iter().enumerate().map(|(row, step)| Span {
            parent: Parent::Root(row),
            rows: row..row + 1,
            position: step.state.len,
            keep: true,
        });
        let layout = RowLayout::new(spans.collect());
        let tokens: Vec<Token> = steps.iter().map(|step| step.token).collect();
        let sources: Vec<_> = steps
            .iter()
            .map(|step| RowSource::Cached(&step.state.hidden))
            .collect();
        let hidden = kernels.gather(None, &sources);
        let past = steps
            .iter_mut()
            .map(|step| take(&mut step.state.layer))
            .collect();
        let all_rows: Vec<usize> = (0..steps.len()).collect();

        let output = self.run_mtp_head(&layout, &tokens, hidden, &all_rows, past)?;
        let final_rows = output.rows.expect("every row is an output");
        let cached_rows = kernels.cache_rows(&self.pool, &final_rows, &all_rows);
        let hidden = head.final_norm.lm_head_input(
            &Projector::new(&*self.kernels, self.mtp_adapters()),
            final_rows,
            self.config.epsilon,
        );
        let readings = match &head.reduced_lm_head {
            Some(reduced) => self.read_reduced(&hidden, reduced, &steps)?,
            None => {
                let reads: Vec<_> = steps.iter().map(|step| &step.read).enumerate().collect();
                let started = kernels.start_reads(self.logits(&hidden), &reads);
                let finished = kernels.finish_reads(vec![started]);
                finished.into_iter().collect::<Result<_>>()?
            }
        };

        let drafts =
            steps
                .into_iter()
                .zip(output.kept)
                .zip(cached_rows)
                .map(|((step, layer), hidden)| DraftState {
                    len: step.state.len + 1,
                    layer,
                    hidden,
                    ..step.state
                });
        Ok(drafts.zip(readings).collect())
    }

    /// Reads among the common tokens and each draft's own rare ones. The device gives their logits,
    /// and since those are few, the host answers the reads.
    fn read_reduced(
        &self,
        hidden: &Rows<K>,
        reduced: &ReducedLmHead<K>,
        steps: &[DraftStep<K>],
    ) -> Result<Vec<Reading>> {
        let kernels = &*self.kernels;
        let whole_rows: Vec<_> = (0..steps.len()).map(|row| (row, &Read::Logits)).collect();
        let common_logits = kernels.linear(&[(hidden, &reduced.matrix)]).remove(0);
        let mut started = vec![kernels.start_reads(common_logits, &whole_rows)];
        for (row, step) in steps.iter().enumerate() {
            if let Some(rare) = &step.state.rare {
                let rare_logits = kernels.dot(&rare.lm_head_rows, &kernels.select(hidden, &[row]));
                started.push(kernels.start_reads(rare_logits, &[(0, &Read::Logits)]));
            }
        }
        let finished = kernels.finish_reads(started).into_iter();
        let finished = finished.collect::<Result<Vec<_>>>()?;
        let (common_rows, rare_rows) = finished.split_at(steps.len());

        let mut rare_rows = rare_rows.iter();
        let mut readings = Vec::with_capacity(steps.len());
        for (step, common_row) in steps.iter().zip(common_rows) {
            let common = TokenLogits {
                tokens: &reduced.tokens,
                logits: &common_row.values,
            };
            let mut rare = TokenLogits::default();
            if let Some(rare_tokens) = &step.state.rare {
                rare.tokens = &rare_tokens.tokens;
                rare.logits = &rare_rows.next().expect("their logits were read").values;
            }
            readings.push(reduced_vocabulary::answer(
                &step.read,
                common,
                rare,
                self.config.vocab_size,
            )?);
        }
        Ok(readings)
    }

    fn run_mtp_head(
        &self,
        layout: &RowLayout,
        tokens: &[Token],
        hidden: Rows<K>,
        output_rows: &[usize],
        past: List<LayerState<K>>,
    ) -> Result<MixerOutput<K>> {
        let head = self.mtp_head()?;
        // The head's positions are always its own cache's indices, whatever the model's are. They can
        // change only the acceptance rate.
        let positions = cache_positions(layout);
        let adapters = self.mtp_adapters();
        let context = Context::new(
            &*self.kernels,
            &self.config,
            layout,
            tokens,
            &adapters,
            &positions,
        );
        let embedded = self.embed_tokens(tokens, head.stream_count());
        head.forward(&context, embedded, hidden, output_rows, past)
    }

    /// The head drafts for every state with the same adapter, which changes only the acceptance rate.
    fn mtp_adapters(&self) -> RowAdapters {
        RowAdapters::Same(self.default_adapter)
    }

    fn mtp_head(&self) -> Result<&MtpHead<K>> {
        self.weights
            .mtp_head
            .as_ref()
            .ok_or_else(|| missing_head("the model"))
    }

    /// Whether the model has several residual streams and the head only one, as a fitted head does.
    fn head_needs_mixed_streams(&self, head: &MtpHead<K>) -> bool {
        self.config.streams.is_some() && matches!(head.final_norm, PreNorm::RmsNorm(_))
    }
}
