//! The log-probabilities of cached prompts, so that a hit can serve a request that scores its
//! prompt.

use std::collections::BTreeMap;

use furcate_core::{Prediction, Token};

use crate::sequences::{Sequence, SequenceMap, nearest};

#[derive(Default)]
pub(crate) struct PredictionCache {
    /// Grouped by how many of the likeliest tokens each prediction lists. A sequence has one
    /// prediction for each of its tokens but the first.
    by_top_count: BTreeMap<usize, SequenceMap<Vec<Prediction>>>,
}

impl PredictionCache {
    /// The predictions of the longest prefix of `tokens` that has `top_count` tokens listed.
    pub fn get(&self, tokens: &[Token], top_count: usize) -> Vec<Prediction> {
        let detailed_enough = self.by_top_count.range(top_count..);
        let matches = detailed_enough.filter_map(|(_, sequences)| nearest(sequences, tokens));
        let Some(best) = matches.max_by_key(|found| found.shared) else {
            return Vec::new();
        };
        let mut predictions = best.value[..best.shared.saturating_sub(1)].to_vec();
        for prediction in &mut predictions {
            prediction.top.truncate(top_count);
        }
        predictions
    }

    /// Stores the predictions of a sequence, and returns the bytes that this adds.
    pub fn insert(&mut self, sequence: &Sequence, predictions: &[Prediction]) -> usize {
        if predictions.len() + 1 != sequence.len() {
            return 0;
        }
        let top_counts = predictions.iter().map(|prediction| prediction.top.len());
        let Some(top_count) = top_counts.min() else {
            return 0;
        };
        let sequences = self.by_top_count.entry(top_count).or_default();
        match sequences.insert(sequence.clone(), predictions.to_vec()) {
            Some(_replaced) => 0,
            None => size_in_bytes(predictions, top_count),
        }
    }

    /// Drops the predictions of a sequence, and returns the bytes that this frees.
    pub fn remove(&mut self, tokens: &[Token]) -> usize {
        let mut freed_bytes = 0;
        for (&top_count, sequences) in &mut self.by_top_count {
            if let Some(predictions) = sequences.remove(tokens) {
                freed_bytes += size_in_bytes(&predictions, top_count);
            }
        }
        freed_bytes
    }
}

fn size_in_bytes(predictions: &[Prediction], top_count: usize) -> usize {
    predictions.len() * (size_of::<Prediction>() + top_count * size_of::<(Token, f32)>())
}
