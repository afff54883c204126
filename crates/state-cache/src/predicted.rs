//! The log-probabilities of kept prompts, so that a hit can serve a request that scores its prompt.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use furcate_core::{Prediction, Token, common_length};

type Sorted<V> = BTreeMap<Arc<[Token]>, V>;

/// By how many of the likeliest tokens they list.
#[derive(Default)]
pub(crate) struct Predicted(BTreeMap<usize, Sorted<Vec<Prediction>>>);

impl Predicted {
    pub fn get(&self, tokens: &[Token], top: usize) -> Vec<Prediction> {
        let found = self
            .0
            .range(top..)
            .filter_map(|(_, sorted)| nearest(sorted, tokens));
        let Some((_, predictions, shared)) = found.max_by_key(|(.., shared)| *shared) else {
            return Vec::new();
        };
        let mut predictions = predictions[..shared.saturating_sub(1)].to_vec();
        predictions
            .iter_mut()
            .for_each(|prediction| prediction.top.truncate(top));
        predictions
    }

    /// Returns the bytes that this adds.
    pub fn insert(&mut self, tokens: &Arc<[Token]>, predictions: &[Prediction]) -> usize {
        let top = predictions
            .iter()
            .map(|prediction| prediction.top.len())
            .min();
        let Some(top) = top.filter(|_| predictions.len() + 1 == tokens.len()) else {
            return 0;
        };
        match self
            .0
            .entry(top)
            .or_default()
            .insert(tokens.clone(), predictions.to_vec())
        {
            Some(_) => 0,
            None => bytes(predictions, top),
        }
    }

    /// Returns the bytes that this frees.
    pub fn remove(&mut self, tokens: &[Token]) -> usize {
        self.0
            .iter_mut()
            .filter_map(|(&top, sorted)| Some(bytes(&sorted.remove(tokens)?, top)))
            .sum()
    }
}

fn bytes(predictions: &[Prediction], top: usize) -> usize {
    predictions.len() * (size_of::<Prediction>() + top * size_of::<(Token, f32)>())
}

/// The sequence that starts with the most of `tokens`, its value, and with how many.
pub(crate) fn nearest<'a, V>(
    sorted: &'a Sorted<V>,
    tokens: &[Token],
) -> Option<(&'a Arc<[Token]>, &'a V, usize)> {
    let after = sorted
        .range::<[Token], _>((Excluded(tokens), Unbounded))
        .next();
    let before = sorted
        .range::<[Token], _>((Unbounded, Included(tokens)))
        .next_back();
    let neighbours = after.into_iter().chain(before);
    neighbours
        .map(|(key, value)| (key, value, common_length(key, tokens)))
        .max_by_key(|(.., shared)| *shared)
}
