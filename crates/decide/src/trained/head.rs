//! Runs a decision model's head on hidden states.

use std::ops::Range;

use crate::format::Head;

/// A dot product keeps this many partial sums. They compile to vectors, and as their number is
/// fixed, every machine gives the same bits.
const LANES: usize = 16;

/// Some of the head's outputs, as the scores of a question's options.
pub(super) fn linear_scores(head: &Head, outputs: Range<usize>, hidden: &[f32]) -> Vec<f64> {
    let mut scores = Vec::with_capacity(outputs.len());
    for output in project(head, outputs, hidden) {
        let score = f64::from(output);
        scores.push(match head.soft_cap {
            Some(cap) => cap * (score / cap).tanh(),
            None => score,
        });
    }
    scores
}

/// The first half of a pointer head's outputs makes a query of the prompt's last hidden state. The
/// second half makes a key of each option's, and a score is the scaled dot product of the two.
pub(super) fn pointer_scores<'a>(
    head: &Head,
    last_hidden: &[f32],
    option_hiddens: impl Iterator<Item = &'a [f32]>,
) -> Vec<f64> {
    let key_size = head.biases.len() / 2;
    let query = project(head, 0..key_size, last_hidden);
    // The query goes back through the keys' weights once, so that an option costs one dot product.
    // The keys' biases are left out, as they would add the same to every score.
    let mut direction = vec![0.0; last_hidden.len()];
    let key_weights = head.weights.chunks(last_hidden.len()).skip(key_size);
    for (row, factor) in key_weights.zip(query) {
        for (sum, weight) in direction.iter_mut().zip(row) {
            *sum += factor * weight;
        }
    }
    let mut scores = Vec::new();
    for hidden in option_hiddens {
        let similarity = inverse_rms(hidden, head.epsilon) * dot(&direction, hidden);
        scores.push(f64::from(similarity) / (key_size as f64).sqrt());
    }
    scores
}

/// Applies the norm and some rows of the linear layer.
fn project(head: &Head, outputs: Range<usize>, hidden: &[f32]) -> Vec<f32> {
    let scale = inverse_rms(hidden, head.epsilon);
    let rows = head.weights.chunks(hidden.len()).skip(outputs.start);
    rows.zip(&head.biases[outputs])
        .map(|(row, bias)| scale * dot(row, hidden) + bias)
        .collect()
}

fn inverse_rms(hidden: &[f32], epsilon: f32) -> f32 {
    let mean_square = dot(hidden, hidden) / hidden.len() as f32;
    (mean_square + epsilon).sqrt().recip()
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for (left, right) in left.chunks(LANES).zip(right.chunks(LANES)) {
        for (sum, (left, right)) in sums.iter_mut().zip(left.iter().zip(right)) {
            *sum += left * right;
        }
    }
    sums.iter().sum()
}
