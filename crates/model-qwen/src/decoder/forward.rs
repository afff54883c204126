//! One forward pass: the layers, the kept states, and the readings.

use furcate_core::pass::{Pass, Place, Row};
use furcate_core::{Error, Output, Read, Reading, Result};
use furcate_kernels::{Dims, Kernels, List, Parent, Pick, RowLayout, Rows, Span};

use super::context::Context;
use super::draft::History;
use super::model::Decoder;
use super::residual::Residual;
use super::state::DecoderState;

/// Readings that are under way, and which of the pass's reads each one answers.
struct Pending<K: Kernels> {
    answers: Vec<K::Answers>,
    order: List<usize>,
}

/// The final rows that a pass can read.
struct Finals<'a, K: Kernels> {
    /// Those of `rows`.
    computed: Option<Rows<K>>,
    rows: &'a [usize],
    roots: List<Option<K::Saved>>,
}

impl<K: Kernels> Decoder<K> {
    pub fn forward(&self, pass: Pass<DecoderState<K>>) -> Result<Output<DecoderState<K>>> {
        self.kernels.enter(|| self.run(pass))
    }

    fn run(&self, mut pass: Pass<DecoderState<K>>) -> Result<Output<DecoderState<K>>> {
        let layout = layout(&pass);
        let kept_roots = pass.kept.iter().map(|place| match *place {
            Place::Root(root) => Some(pass.roots[root].clone()),
            Place::Span(_) => None,
        });
        let kept_roots: List<_> = kept_roots.collect();

        // Only these rows need the last layer's output.
        let history = self.has_head().then(|| History::of(&layout, &pass.tokens));
        let before = history.iter().flat_map(|history| &history.before);
        let read = pass
            .reads
            .iter()
            .map(|(row, _)| row)
            .chain(before)
            .filter_map(|row| match row {
                Row::Token(row) => Some(*row),
                Row::Root(_) => None,
            });
        let ends = || layout.kept().map(|(_, span)| span.rows.end - 1);
        let mut outputs: List<usize> = read.chain(ends()).collect();
        outputs.sort_unstable();
        outputs.dedup();

        let kept = ends().map(|end| DecoderState {
            len: layout.position(end) + 1,
            ..self.empty_state()
        });
        let mut kept: List<_> = kept.collect();
        let mut pending = Pending {
            answers: Vec::new(),
            order: List::new(),
        };
        let computed = self.trunk(&mut pass, &layout, &outputs, &mut kept, &mut pending)?;
        let roots = pass.roots.iter().map(|root| root.hidden.clone()).collect();
        let finals = Finals {
            computed,
            rows: &outputs,
            roots,
        };
        if let Some(computed) = &finals.computed {
            let saved = self.kernels.save(
                &self.pool,
                computed,
                &List::from_iter(ends().map(|end| index(&outputs, end))),
            );
            kept.iter_mut()
                .zip(saved)
                .for_each(|(state, row)| state.hidden = Some(row));
        }
        if let Some(history) = history.filter(|history| !history.before.is_empty()) {
            let hidden = finals.gather(&*self.kernels, &history.before)?;
            self.extend_history(&history, hidden, &mut pass.roots, &mut kept)?;
        }
        self.read_logits(&pass.reads, &finals, &mut pending)?;

        let mut readings = vec![Reading::default(); pass.reads.len()];
        for (read, reading) in pending
            .order
            .into_iter()
            .zip(self.kernels.finish(pending.answers)?)
        {
            readings[read] = reading;
        }
        let kept_spans: List<usize> = layout.kept().map(|(span, _)| span).collect();
        let states = pass
            .kept
            .iter()
            .zip(kept_roots)
            .filter_map(|(place, root)| match *place {
                Place::Root(_) => root,
                Place::Span(span) => Some(kept[index(&kept_spans, span)].clone()),
            });
        Ok(Output::new(readings, states.collect()))
    }

    /// Runs as many layers as are needed, and returns the final rows of `outputs`, if
    /// there are any. The mixers' memory moves from the roots to `kept`.
    fn trunk(
        &self,
        pass: &mut Pass<DecoderState<K>>,
        layout: &RowLayout,
        outputs: &[usize],
        kept: &mut [DecoderState<K>],
        pending: &mut Pending<K>,
    ) -> Result<Option<Rows<K>>> {
        let (kernels, layers) = (&*self.kernels, &self.weights.layers);
        let mut tapped = vec![Vec::new(); layers.len()];
        for (read, (row, what)) in pass.reads.iter().enumerate() {
            match (what, *row) {
                (Read::Hidden(layer), Row::Token(row)) => tapped[layer - 1].push((read, row)),
                (Read::Hidden(_), Row::Root(_)) => {
                    return Err(Error::input(
                        "a root has no hidden states to read; read a span",
                    ));
                }
                _ => {}
            }
        }
        if pass.tokens.is_empty() {
            return Ok(None);
        }
        let only_hidden =
            kept.is_empty() && tapped.iter().map(Vec::len).sum::<usize>() == pass.reads.len();
        let last = tapped
            .iter()
            .rposition(|taps| only_hidden && !taps.is_empty())
            .unwrap_or(layers.len() - 1);

        let context = Context::new(kernels, &self.config, layout, &pass.tokens);
        let (streams, all) = (
            self.config.layers[0].stream_count(),
            List::from_iter(0..layout.rows()),
        );
        let embedded = context.embed(&self.weights.embedding, streams);
        let mut residual = Residual::new(kernels.reshape(embedded, streams * self.config.hidden));
        for (at, (layer, taps)) in layers[..=last].iter().zip(tapped).enumerate() {
            let rows = if at == last { outputs } else { &all[..] };
            let past = pass
                .roots
                .iter_mut()
                .map(|root| std::mem::take(&mut root.layers[at]));
            let (output, memories) = layer.forward(&context, residual, rows, past.collect())?;
            kept.iter_mut()
                .zip(memories)
                .for_each(|(state, memory)| state.layers[at] = memory);
            let Some(output) = output else {
                return Ok(None);
            };
            residual = output;
            if !taps.is_empty() {
                let x = residual.into_rows(kernels);
                let reads: Vec<_> = taps
                    .iter()
                    .map(|&(_, row)| (index(rows, row), &Read::Logits))
                    .collect();
                pending
                    .answers
                    .push(kernels.answer(self.hidden_states(at, x.clone()), &reads));
                pending.order.extend(taps.iter().map(|&(read, _)| read));
                residual = Residual::new(x);
            }
        }
        Ok((!only_hidden).then(|| self.weights.outlet.final_rows(&context, residual)))
    }

    /// Makes one stream of a layer's several: by the model's own mixer after the last layer, and
    /// elsewhere as their sum.
    fn hidden_states(&self, layer: usize, x: Rows<K>) -> Rows<K> {
        let Some(streams) = self.config.streams else {
            return x;
        };
        if layer + 1 == self.weights.layers.len() {
            return self.output_of(x);
        }
        let x = self.kernels.reshape(x, self.config.hidden);
        let stream = |nth| {
            self.kernels.select(
                &x,
                &Vec::from_iter((nth..x.dims()[0]).step_by(streams.count)),
            )
        };
        (1..streams.count).fold(stream(0), |sum, nth| self.kernels.add(sum, stream(nth)))
    }

    /// What is projected onto the vocabulary.
    pub(super) fn output_of(&self, final_rows: Rows<K>) -> Rows<K> {
        self.weights
            .outlet
            .output(&*self.kernels, final_rows, self.config.epsilon)
    }

    /// Projects each row that is read onto the vocabulary, once, a bounded number at a time.
    fn read_logits(
        &self,
        reads: &[(Row, Read)],
        finals: &Finals<K>,
        pending: &mut Pending<K>,
    ) -> Result<()> {
        let mut order: List<usize> = (0..reads.len())
            .filter(|&read| !matches!(reads[read].1, Read::Hidden(_)))
            .collect();
        if self.config.only_decides && !order.is_empty() {
            let message = "this model has only a decision head, and predicts no tokens; \
                           ask it questions with the readout trained";
            return Err(Error::new(furcate_core::ErrorKind::Unsupported, message));
        }
        order.sort_by_key(|&read| reads[read].0);
        let by_row: List<&[usize]> = order.chunk_by(|&a, &b| reads[a].0 == reads[b].0).collect();
        for chunk in by_row.chunks((K::READOUT_VALUES / self.config.vocab_size).max(1)) {
            let rows: List<Row> = chunk.iter().map(|same| reads[same[0]].0).collect();
            let hidden = self.output_of(finals.gather(&*self.kernels, &rows)?);
            let logits = self
                .kernels
                .linear(&[(&hidden, self.weights.output())])
                .remove(0);
            let wanted = chunk
                .iter()
                .zip(0..)
                .flat_map(|(same, row)| same.iter().map(move |&read| (row, &reads[read].1)));
            pending
                .answers
                .push(self.kernels.answer(logits, &wanted.collect::<List<_>>()));
        }
        pending.order.extend_from_slice(&order);
        Ok(())
    }
}

impl<K: Kernels> Finals<'_, K> {
    fn gather(&self, kernels: &K, rows: &[Row]) -> Result<Rows<K>> {
        let picks = rows.iter().map(|&row| match row {
            Row::Token(row) => Ok(Pick::Row(index(self.rows, row))),
            Row::Root(root) => self.roots[root].as_ref().map(Pick::Saved).ok_or_else(|| {
                Error::input("a state that was cut back cannot be read; extend it by a token first")
            }),
        });
        Ok(kernels.gather(self.computed.as_ref(), &picks.collect::<Result<List<_>>>()?))
    }
}

fn index(ascending: &[usize], value: usize) -> usize {
    ascending.partition_point(|&other| other < value)
}

fn layout<S>(pass: &Pass<S>) -> RowLayout {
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
    RowLayout::new(spans)
}
