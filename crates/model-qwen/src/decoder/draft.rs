//! Runs the MTP head: over each pass's tokens for its history, and over its own guesses.

use std::collections::HashSet;

use furcate_core::pass::Row;
use furcate_core::{Error, Read, Reading, Result, Token};
use furcate_kernels::{Dims, Kernels, List, Parent, Pick, RowLayout, Rows, Span};

use super::context::{Context, Forwarded};
use super::model::Decoder;
use super::mtp_head::MtpHead;
use super::residual::{Inlet, Residual};
use super::state::{DecoderState, Memory};
use crate::head::missing_head;

/// How many of a context's own tokens join a reduced vocabulary. The latest ones do.
const CONTEXT_TOKENS: usize = 256;
/// A token whose logit is this far below the best counts for nothing.
const NEGLIGIBLE: f32 = 14.0;

pub(crate) struct Draft<K: Kernels> {
    model: u64,
    len: usize,
    memory: Memory<K>,
    hidden: K::Saved,
    /// The context's tokens that a reduced vocabulary lacks, and their output rows.
    rare: Option<(Vec<Token>, Rows<K>)>,
}

impl<K: Kernels> Clone for Draft<K> {
    fn clone(&self) -> Self {
        let (memory, hidden, rare) = (self.memory.clone(), self.hidden.clone(), self.rare.clone());
        Self {
            memory,
            hidden,
            rare,
            ..*self
        }
    }
}

/// The rows that a pass adds to the head's history: one for each token that leads to a kept
/// state, except a sequence's first.
pub(super) struct History {
    layout: RowLayout,
    tokens: Vec<Token>,
    /// For each, the trunk's row before its token.
    pub before: Vec<Row>,
}

impl History {
    pub fn of(trunk: &RowLayout, trunk_tokens: &[Token]) -> Self {
        let mut wanted: Vec<bool> = trunk.spans().iter().map(|span| span.keep).collect();
        for (index, span) in trunk.spans().iter().enumerate().rev() {
            if let Parent::Span(parent) = span.parent {
                wanted[parent] |= wanted[index];
            }
        }
        let (mut spans, mut tokens, mut before) = (Vec::new(), Vec::new(), Vec::new());
        // Where each of the trunk's spans ends among the head's.
        let mut ends = Vec::new();
        for (span, wanted) in trunk.spans().iter().zip(wanted) {
            let (parent, above) = match span.parent {
                Parent::Root(root) => (span.parent, Row::Root(root)),
                Parent::Span(parent) => {
                    (ends[parent], Row::Token(trunk.spans()[parent].rows.end - 1))
                }
            };
            let rows = span.rows.start + usize::from(span.position == 0)..span.rows.end;
            if !wanted || rows.is_empty() {
                ends.push(parent);
                continue;
            }
            ends.push(Parent::Span(spans.len()));
            spans.push(Span {
                parent,
                rows: tokens.len()..tokens.len() + rows.len(),
                position: span.position.saturating_sub(1),
                keep: span.keep,
            });
            tokens.extend(&trunk_tokens[rows.clone()]);
            before.extend(rows.map(|row| {
                if row == span.rows.start {
                    above
                } else {
                    Row::Token(row - 1)
                }
            }));
        }
        Self {
            layout: RowLayout::new(spans),
            tokens,
            before,
        }
    }
}

impl<K: Kernels> Decoder<K> {
    /// Moves the head's memory from `roots` to `kept`. `hidden` has the rows of `history.before`.
    pub(super) fn extend_history(
        &self,
        history: &History,
        hidden: Rows<K>,
        roots: &mut [DecoderState<K>],
        kept: &mut [DecoderState<K>],
    ) -> Result<()> {
        let past = roots
            .iter_mut()
            .map(|root| root.head.take().unwrap_or_default())
            .collect();
        let hidden = self.as_the_head_reads(hidden)?;
        let (_, memories) = self.run_head(&history.layout, &history.tokens, hidden, &[], past)?;
        for (state, memory) in kept.iter_mut().filter(|state| state.len > 1).zip(memories) {
            state.head = Some(memory);
        }
        Ok(())
    }

    pub fn owns_draft(&self, draft: &Draft<K>) -> bool {
        draft.model == self.id
    }

    pub fn start_draft(
        &self,
        state: &DecoderState<K>,
        tokens: &[Token],
        history: bool,
    ) -> Result<Draft<K>> {
        let (head, hidden) = (self.head()?, state.hidden.clone());
        let mut hidden = hidden.ok_or_else(|| Error::input("an empty state cannot draft"))?;
        if self.mixes_for(head) {
            hidden = self.kernels.enter(|| {
                let mixed =
                    self.as_the_head_reads(self.kernels.gather(None, &[Pick::Saved(&hidden)]));
                mixed.map(|mixed| self.kernels.save(&self.pool, &mixed, &[0]).remove(0))
            })?;
        }
        let is_rare = |token: &Token| {
            head.reduced
                .as_ref()
                .is_some_and(|(common, _)| common.binary_search(token).is_err())
        };
        let mut seen = HashSet::new();
        let rare = tokens.iter().rev().copied().filter(|&token| {
            (token as usize) < self.config.vocab_size && is_rare(&token) && seen.insert(token)
        });
        let rare = Some(rare.take(CONTEXT_TOKENS).collect::<Vec<_>>());
        let rare = rare.filter(|tokens| !tokens.is_empty()).map(|tokens| {
            let rows = self
                .kernels
                .enter(|| self.kernels.embed(self.weights.output(), &tokens));
            (tokens, rows)
        });
        let (len, memory) = match state.head.clone().filter(|_| history) {
            Some(memory) => (state.len - 1, memory),
            None => (0, Memory::default()),
        };
        Ok(Draft {
            model: self.id,
            len,
            memory,
            hidden,
            rare,
        })
    }

    pub fn draft(&self, steps: Vec<(Draft<K>, Token, Read)>) -> Result<Vec<(Draft<K>, Reading)>> {
        self.kernels.enter(|| self.draft_step(steps))
    }

    fn draft_step(
        &self,
        mut steps: Vec<(Draft<K>, Token, Read)>,
    ) -> Result<Vec<(Draft<K>, Reading)>> {
        let spans = steps.iter().enumerate().map(|(row, (draft, ..))| Span {
            parent: Parent::Root(row),
            rows: row..row + 1,
            position: draft.len,
            keep: true,
        });
        let layout = RowLayout::new(spans.collect());
        let tokens: Vec<Token> = steps.iter().map(|(_, token, _)| *token).collect();
        let picks: Vec<_> = steps
            .iter()
            .map(|(draft, ..)| Pick::Saved(&draft.hidden))
            .collect();
        let hidden = self.kernels.gather(None, &picks);
        let past = steps
            .iter_mut()
            .map(|(draft, ..)| std::mem::take(&mut draft.memory))
            .collect();
        let all: Vec<usize> = (0..steps.len()).collect();
        let (hidden, memories) = self.run_head(&layout, &tokens, hidden, &all, past)?;
        let hidden = hidden.expect("every row is an output");

        let saved = self.kernels.save(&self.pool, &hidden, &all);
        let hidden = self
            .head()?
            .outlet
            .output(&*self.kernels, hidden, self.config.epsilon);
        let readings = match &self.head()?.reduced {
            Some(common) => self.read_reduced(&hidden, common, &steps)?,
            None => {
                let logits = self
                    .kernels
                    .linear(&[(&hidden, self.weights.output())])
                    .remove(0);
                let reads: Vec<_> = steps.iter().map(|(.., read)| read).enumerate().collect();
                self.kernels
                    .finish(vec![self.kernels.answer(logits, &reads)])?
            }
        };
        let drafts = steps.into_iter().zip(memories).zip(saved);
        let drafts = drafts.map(|(((draft, ..), memory), hidden)| Draft {
            len: draft.len + 1,
            memory,
            hidden,
            ..draft
        });
        Ok(drafts.zip(readings).collect())
    }

    /// Reads among the common tokens and each draft's own rare ones. They are few, so the host does.
    fn read_reduced(
        &self,
        hidden: &Rows<K>,
        (common_tokens, common): &(Vec<Token>, K::Weights),
        steps: &[(Draft<K>, Token, Read)],
    ) -> Result<Vec<Reading>> {
        let (kernels, all) = (
            &*self.kernels,
            Vec::from_iter((0..steps.len()).map(|row| (row, &Read::Logits))),
        );
        let mut answers = vec![kernels.answer(kernels.linear(&[(hidden, common)]).remove(0), &all)];
        answers.extend(steps.iter().enumerate().filter_map(|(row, (draft, ..))| {
            let logits = kernels.dot(&draft.rare.as_ref()?.1, &kernels.select(hidden, &[row]));
            Some(kernels.answer(logits, &all[..1]))
        }));
        let mut common = kernels.finish(answers)?;
        let mut rare = common.split_off(steps.len()).into_iter();
        let readings = common
            .into_iter()
            .zip(steps)
            .map(|(common, (draft, _, read))| {
                let own = draft
                    .rare
                    .as_ref()
                    .and_then(|(tokens, _)| Some((tokens, rare.next()?.values)));
                let known = || {
                    let own = own
                        .iter()
                        .flat_map(|(tokens, logits)| tokens.iter().zip(logits));
                    common_tokens.iter().zip(&common.values).chain(own)
                };
                let top = known()
                    .map(|(_, logit)| *logit)
                    .fold(f32::NEG_INFINITY, f32::max);
                let (tokens, likely): (Vec<Token>, Vec<f32>) = known()
                    .filter(|(_, logit)| logit.is_nan() || **logit > top - NEGLIGIBLE)
                    .unzip();
                let total = top
                    + likely
                        .iter()
                        .map(|logit| (logit - top).exp())
                        .sum::<f32>()
                        .ln();
                if let Read::TopK(_) = read {
                    let mut reading = read.answer(&likely, total)?;
                    reading
                        .tokens
                        .iter_mut()
                        .for_each(|token| *token = tokens[*token as usize]);
                    return Ok(reading);
                }
                let mut logits = vec![f32::NEG_INFINITY; self.config.vocab_size];
                known().for_each(|(&token, &logit)| logits[token as usize] = logit);
                read.answer(&logits, total)
            });
        readings.collect()
    }

    fn head(&self) -> Result<&MtpHead<K>> {
        self.weights
            .mtp_head
            .as_ref()
            .ok_or_else(|| missing_head("the model"))
    }

    /// A fitted head has one stream, even where the model has several.
    fn mixes_for(&self, head: &MtpHead<K>) -> bool {
        matches!(
            (&self.weights.outlet, &head.outlet),
            (Inlet::Streams(_), Inlet::Norm(_))
        )
    }

    fn as_the_head_reads(&self, final_rows: Rows<K>) -> Result<Rows<K>> {
        Ok(if self.mixes_for(self.head()?) {
            self.output_of(final_rows)
        } else {
            final_rows
        })
    }

    fn run_head(
        &self,
        layout: &RowLayout,
        tokens: &[Token],
        hidden: Rows<K>,
        rows: &[usize],
        past: List<Memory<K>>,
    ) -> Result<Forwarded<K>> {
        let (head, kernels) = (self.head()?, &*self.kernels);
        let (context, [streams, width]) = (
            Context::new(kernels, &self.config, layout, tokens),
            head.hidden_norm.dims(),
        );
        // Each stream is joined with the embedding, in a row of its own.
        let embedded = context.norm(
            context.embed(&self.weights.embedding, streams),
            &head.embedding_norm,
        );
        let hidden = kernels.reshape(context.norm(hidden, &head.hidden_norm), width);
        let x = kernels.reshape(
            head.join.apply(kernels, [embedded, hidden]),
            streams * width,
        );
        let (output, kept) = head.block.forward(&context, Residual::new(x), rows, past)?;
        Ok((
            output.map(|residual| head.outlet.final_rows(&context, residual)),
            kept,
        ))
    }
}
