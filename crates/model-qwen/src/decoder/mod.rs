//! The one decoder that every family is a variation of.

mod attention;
mod delta_net;
mod head;
mod layer;
mod linear;
mod loader;
mod mlp;
mod state;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn_tensor::Tensor;
use furcate_core::pass::{Pass, Place, Row};
use furcate_core::{Error, Output, Read, Reading, Result};
use furcate_kernels::{Kernels, Layout, Parent, Rows, Span};

pub(crate) use self::head::Draft;
use self::head::{Head, History};
use self::layer::{Context, Layer};
pub(crate) use self::loader::Sources;
use self::loader::{Loader, Storage};
pub(crate) use self::state::DecoderState;
use crate::config::Config;

/// The most logits that exist at once.
const READOUT_VALUES: usize = 4 << 20;
const EMBEDDING: &str = "embed_tokens.weight";

pub(crate) struct Decoder<K: Kernels> {
    /// Tells this model's states from another's.
    id: u64,
    kernels: K,
    config: Config,
    weights: Weights<K>,
}

struct Weights<S: Storage> {
    embedding: S::Matrix,
    layers: Vec<Layer<S>>,
    norm: S::Values,
    /// `None` if the embedding serves.
    output: Option<S::Matrix>,
    draft_head: Option<Head<S>>,
}

impl<S: Storage> Weights<S> {
    fn load(loader: &mut Loader<S>) -> Result<Self> {
        let config = loader.config();
        let shape = [config.vocab_size, config.hidden];
        let layers = config.layers.iter().enumerate();
        let layers =
            layers.map(|(index, kinds)| Layer::load(loader, &format!("layers.{index}"), kinds));
        let layers = layers.collect::<Result<_>>()?;
        let embedding = loader.matrix(EMBEDDING, shape)?;
        let own = loader.has_own_output()?.then_some("lm_head.weight");
        let draft_head =
            loader.head().map(|head| Head::load(loader, own.unwrap_or(EMBEDDING), head.vocabulary));
        Ok(Self {
            layers,
            embedding,
            norm: loader.norm("norm", config.hidden)?,
            output: own.map(|name| loader.matrix(name, shape)).transpose()?,
            draft_head: draft_head.transpose()?,
        })
    }

    /// The projection onto the vocabulary.
    fn output(&self) -> &S::Matrix {
        self.output.as_ref().unwrap_or(&self.embedding)
    }
}

impl<K: Kernels> Decoder<K> {
    pub fn load(kernels: K, sources: &Sources) -> Result<Self> {
        static LOADED: AtomicU64 = AtomicU64::new(0);
        let weights = kernels.enter(|| Weights::load(&mut Loader::new(&kernels, sources)))?;
        let id = LOADED.fetch_add(1, Ordering::Relaxed);
        Ok(Self { id, kernels, config: sources.config.clone(), weights })
    }

    pub fn empty_state(&self) -> DecoderState<K> {
        let layers = self.weights.layers.iter().map(|_| Default::default()).collect();
        let head = self.has_head().then(Default::default);
        DecoderState { model: self.id, len: 0, layers, head, hidden: None }
    }

    pub fn owns(&self, state: &DecoderState<K>) -> bool {
        state.model == self.id
    }

    pub fn owns_draft(&self, draft: &Draft<K>) -> bool {
        draft.model == self.id
    }

    pub fn forward(&self, pass: Pass<DecoderState<K>>) -> Result<Output<DecoderState<K>>> {
        self.kernels.enter(|| self.run(pass))
    }

    fn run(&self, mut pass: Pass<DecoderState<K>>) -> Result<Output<DecoderState<K>>> {
        let layout = layout(&pass);
        let kept_roots: Vec<_> = pass
            .kept
            .iter()
            .map(|place| match *place {
                Place::Root(root) => Some(pass.roots[root].clone()),
                Place::Span(_) => None,
            })
            .collect();

        // Only these rows need the last layer's output.
        let history = self.has_head().then(|| History::of(&layout, &pass.tokens));
        let before = history.iter().flat_map(|history| &history.before);
        let read =
            pass.reads.iter().map(|(row, _)| row).chain(before).filter_map(|row| match row {
                Row::Token(row) => Some(*row),
                Row::Root(_) => None,
            });
        let mut outputs: Vec<usize> =
            read.chain(layout.kept().map(|(_, span)| span.rows.end - 1)).collect();
        outputs.sort_unstable();
        outputs.dedup();

        let mut kept: Vec<_> = layout
            .kept()
            .map(|(_, span)| DecoderState {
                len: span.position + span.rows.len(),
                ..self.empty_state()
            })
            .collect();
        let hidden = self.trunk(&pass.tokens, &layout, &outputs, &mut pass.roots, &mut kept);
        let hidden_of = |row: usize| {
            let index = outputs.partition_point(|&output| output < row);
            self.kernels.select(hidden.as_ref().expect("an output row was computed"), &[index])
        };
        for (state, (_, span)) in kept.iter_mut().zip(layout.kept()) {
            state.hidden = Some(Arc::new(hidden_of(span.rows.end - 1)));
        }

        let saved: Vec<_> = pass.roots.iter().map(|root| root.hidden.clone()).collect();
        let gather = |rows: &[Row]| self.gather(rows, &saved, hidden.as_ref(), &outputs);
        if let Some(history) = history.filter(|history| !history.before.is_empty()) {
            self.extend_history(&history, gather(&history.before)?, &mut pass.roots, &mut kept)?;
        }
        let readings = self.read(&pass.reads, gather)?;
        let kept_spans: Vec<usize> = layout.kept().map(|(index, _)| index).collect();
        let states = pass.kept.iter().zip(kept_roots).filter_map(|(place, root)| match place {
            Place::Root(_) => root,
            Place::Span(span) => {
                Some(kept[kept_spans.partition_point(|index| index < span)].clone())
            }
        });
        Ok(Output::new(readings, states.collect()))
    }

    /// The final, normed hidden states of the rows in `outputs`, if there are any. The mixers'
    /// memory moves from `roots` to `kept`.
    fn trunk(
        &self,
        tokens: &[u32],
        layout: &Layout,
        outputs: &[usize],
        roots: &mut [DecoderState<K>],
        kept: &mut [DecoderState<K>],
    ) -> Option<Rows<K>> {
        if tokens.is_empty() {
            return None;
        }
        let context = Context::new(&self.kernels, &self.config, layout);
        let all: Vec<usize> = (0..layout.rows()).collect();
        let mut x = self.kernels.embed(&self.weights.embedding, tokens);
        for (index, layer) in self.weights.layers.iter().enumerate() {
            let rows = if index + 1 == self.weights.layers.len() { outputs } else { &all };
            let past = roots.iter_mut().map(|root| std::mem::take(&mut root.layers[index]));
            let (output, memories) = layer.forward(&context, x, rows, past.collect());
            kept.iter_mut().zip(memories).for_each(|(state, memory)| state.layers[index] = memory);
            x = output?;
        }
        Some(context.norm(x, &self.weights.norm))
    }

    /// The final hidden states of `rows`: those `saved` in roots, or those computed for `outputs`.
    fn gather(
        &self,
        rows: &[Row],
        saved: &[Option<Arc<Rows<K>>>],
        computed: Option<&Rows<K>>,
        outputs: &[usize],
    ) -> Result<Rows<K>> {
        let mut parts: Vec<Rows<K>> = computed.cloned().into_iter().collect();
        let mut next = outputs.len();
        let indices = rows.iter().map(|&row| match row {
            Row::Token(row) => Ok(outputs.partition_point(|&output| output < row)),
            Row::Root(root) => {
                parts.push(saved[root].as_deref().cloned().ok_or_else(|| {
                    Error::input(
                        "a state that was cut back cannot be read; extend it by a token first",
                    )
                })?);
                next += 1;
                Ok(next - 1)
            }
        });
        let indices = indices.collect::<Result<Vec<_>>>()?;
        let all = if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, 0) };
        Ok(self.kernels.select(&all, &indices))
    }

    /// Projects each row that is read onto the vocabulary, once, a bounded number at a time.
    fn read(
        &self,
        reads: &[(Row, Read)],
        hidden: impl Fn(&[Row]) -> Result<Rows<K>>,
    ) -> Result<Vec<Reading>> {
        let mut order: Vec<usize> = (0..reads.len()).collect();
        order.sort_by_key(|&read| reads[read].0);
        let by_row: Vec<&[usize]> = order.chunk_by(|&a, &b| reads[a].0 == reads[b].0).collect();
        let mut readings = vec![Reading::default(); reads.len()];
        for chunk in by_row.chunks((READOUT_VALUES / self.config.vocab_size).max(1)) {
            let rows: Vec<Row> = chunk.iter().map(|same| reads[same[0]].0).collect();
            let logits = self.kernels.linear(&[(&hidden(&rows)?, self.weights.output())]).remove(0);
            let (logits, totals) = self.kernels.read_logits(logits);
            for ((same, logits), total) in
                chunk.iter().zip(logits.chunks(self.config.vocab_size)).zip(totals)
            {
                for &read in *same {
                    readings[read] = reads[read].1.answer(logits, total)?;
                }
            }
        }
        Ok(readings)
    }
}

fn layout<S>(pass: &Pass<S>) -> Layout {
    let spans = pass.spans.iter().map(|span| Span {
        parent: match span.parent {
            Place::Root(root) => Parent::Root(root),
            Place::Span(span) => Parent::Span(span),
        },
        rows: span.rows.clone(),
        position: span.position,
        keep: false,
    });
    let mut spans: Vec<Span> = spans.collect();
    for place in &pass.kept {
        if let Place::Span(span) = *place {
            spans[span].keep = true;
        }
    }
    Layout::new(spans)
}
