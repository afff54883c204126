//! From what was read to a decision model's probabilities.

use std::ops::Range;
use std::sync::Arc;

use furcate_core::decision::{Dialect, Format, Head};

use crate::{Answer, Question, QuestionKind};

/// Where the scores of one question's options are.
#[derive(Clone, Debug)]
pub(crate) struct Scores {
    format: Arc<Format>,
    /// The index of the trie that the slots are in.
    pub trie: usize,
    /// A second one has the options in reverse.
    pub(super) variants: Vec<Source>,
}

/// Ranges of slots.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Labels(Range<usize>),
    /// A hidden state, of which the head makes a score for each option.
    Outputs(Range<usize>),
    /// Hidden states: the head's first half makes a query, and its second each option's key.
    Pointer {
        query: Range<usize>,
        keys: Vec<Range<usize>>,
    },
}

impl Scores {
    pub(super) fn new(format: &Arc<Format>) -> Self {
        Self {
            format: format.clone(),
            trie: 0,
            variants: Vec::new(),
        }
    }

    pub fn answer(&self, question: Question, values: &[f32]) -> Answer {
        let (temperature, mut mean) = (self.temperature(&question), Vec::new());
        for (turn, source) in self.variants.iter().enumerate() {
            let mut scores = self.scores(source, &question, values);
            for (level, score) in scores.iter_mut().enumerate() {
                let bias = self
                    .format
                    .level_biases
                    .get(&(question.options.len(), level));
                let bias = bias.filter(|_| question.kind == QuestionKind::Score);
                *score = (*score + bias.unwrap_or(&0.0)) / temperature;
            }
            if turn == 1 {
                scores.reverse();
            }
            mean.resize(scores.len(), 0.0);
            let shares = Answer::from_scores(question.clone(), &scores).probabilities;
            for (sum, share) in mean.iter_mut().zip(shares) {
                *sum += share / self.variants.len() as f64;
            }
        }
        if question.kind == QuestionKind::Noul && self.format.dialect == Dialect::Lev {
            let top = (mean.len() - 1) as f64;
            let yes: f64 = mean
                .iter()
                .zip(0..)
                .map(|(p, rating)| p * f64::from(rating) / top)
                .sum();
            mean = vec![yes, 1.0 - yes];
        } else if question.kind == QuestionKind::Noul && !self.format.true_first {
            mean.reverse();
        }
        Answer::new(question, mean)
    }

    fn temperature(&self, question: &Question) -> f64 {
        let counts = match (self.format.dialect == Dialect::Lev, question.options.len()) {
            (true, ..=8) => "small",
            (true, ..=26) => "mid",
            (true, _) => "large",
            (_, ..=2) => "2",
            (_, ..=5) => "3_5",
            (_, ..=10) => "6_10",
            _ => "11",
        };
        let (all, kind) = (&self.format.temperatures, question.kind.name());
        all.get(&format!("{kind}.{counts}"))
            .or(all.get(kind))
            .copied()
            .unwrap_or(1.0)
    }

    fn scores(&self, source: &Source, question: &Question, values: &[f32]) -> Vec<f64> {
        let head = || {
            self.format
                .head
                .as_ref()
                .expect("hidden states are read only for a head")
        };
        match source {
            Source::Labels(slots) => values[slots.clone()]
                .iter()
                .map(|&own| own.into())
                .collect(),
            Source::Outputs(slots) => {
                let first = head().first_outputs[question.kind.name()];
                let rows = first..first + question.options.len();
                let outputs = outputs(head(), rows, &values[slots.clone()]).into_iter();
                let capped = |own: f64| head().soft_cap.map_or(own, |cap| cap * (own / cap).tanh());
                outputs.map(|own| capped(own.into())).collect()
            }
            Source::Pointer { query, keys } => pointer(
                head(),
                &values[query.clone()],
                keys.iter().map(|own| &values[own.clone()]),
            ),
        }
    }
}

fn outputs(head: &Head, rows: Range<usize>, hidden: &[f32]) -> Vec<f32> {
    let scale = norm_scale(head, hidden);
    let weights = head.weights.chunks(hidden.len()).skip(rows.start);
    weights
        .zip(&head.biases[rows])
        .map(|(row, bias)| scale * dot(row, hidden) + bias)
        .collect()
}

/// The query goes back through the keys' weights once, so that an option costs one dot product.
/// The keys' biases would add the same to every option.
fn pointer<'a>(head: &Head, last: &[f32], options: impl Iterator<Item = &'a [f32]>) -> Vec<f64> {
    let (width, mut direction) = (head.biases.len() / 2, vec![0.0; last.len()]);
    let keys = head.weights.chunks(last.len()).skip(width);
    for (row, factor) in keys.zip(outputs(head, 0..width, last)) {
        direction
            .iter_mut()
            .zip(row)
            .for_each(|(sum, weight)| *sum += factor * weight);
    }
    let score = |hidden| f64::from(norm_scale(head, hidden) * dot(&direction, hidden));
    options
        .map(|hidden| score(hidden) / (width as f64).sqrt())
        .collect()
}

fn norm_scale(head: &Head, hidden: &[f32]) -> f32 {
    (dot(hidden, hidden) / hidden.len() as f32 + head.epsilon)
        .sqrt()
        .recip()
}

/// In fixed lanes, which compile to vectors and give the same bits everywhere.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut lanes = [0.0; 16];
    for (a, b) in a.chunks(lanes.len()).zip(b.chunks(lanes.len())) {
        lanes
            .iter_mut()
            .zip(a.iter().zip(b))
            .for_each(|(sum, (a, b))| *sum += a * b);
    }
    lanes.iter().sum()
}
