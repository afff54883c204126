//! Routing in a mixture of experts, and the experts' weights.

use std::ops::Range;
use std::sync::Arc;

/// One row's use of one expert.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub row: usize,
    pub expert: usize,
    /// What the expert's output is multiplied by.
    pub weight: f32,
}

/// The dispatched rows that one expert gets.
pub(crate) struct ExpertBatch {
    pub expert: usize,
    pub rows: Range<usize>,
}

/// Which rows go to which experts.
pub struct Routes {
    /// The number of rows before they are dispatched.
    pub(crate) rows: usize,
    /// One for each dispatched row, sorted by expert and then by row.
    pub(crate) choices: Vec<Choice>,
    /// One for each expert that has rows, in ascending order.
    pub(crate) batches: Vec<ExpertBatch>,
}

impl Routes {
    /// Sorts what [`choose_experts`] gave for each row.
    pub(crate) fn new(choices_by_row: &[Vec<Choice>]) -> Self {
        let mut choices = choices_by_row.concat();
        // The sort is stable, so each expert's rows stay in order.
        choices.sort_by_key(|choice| choice.expert);
        let mut batches = Vec::new();
        let mut start = 0;
        for batch in choices.chunk_by(|a, b| a.expert == b.expert) {
            batches.push(ExpertBatch {
                expert: batch[0].expert,
                rows: start..start + batch.len(),
            });
            start += batch.len();
        }
        Self {
            rows: choices_by_row.len(),
            choices,
            batches,
        }
    }
}

/// The `count` likeliest experts of `row`, given the router's logits for it.
pub(crate) fn choose_experts(
    row: usize,
    logits: &[f32],
    log_sum_exp: f32,
    count: usize,
    renormalise: bool,
) -> Vec<Choice> {
    let likeliest_first = |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
    let mut experts: Vec<usize> = (0..logits.len()).collect();
    if count < experts.len() {
        experts.select_nth_unstable_by(count, likeliest_first);
        experts.truncate(count);
    }
    experts.sort_unstable_by(likeliest_first);

    let probability = |expert: usize| libm::expf(logits[expert] - log_sum_exp);
    let divisor: f32 = if renormalise {
        experts.iter().copied().map(probability).sum()
    } else {
        1.0
    };
    let choice = |expert| Choice {
        row,
        expert,
        weight: probability(expert) / divisor,
    };
    experts.into_iter().map(choice).collect()
}

/// The matrix of each expert that is in memory.
pub struct ExpertWeights<W> {
    by_expert: Vec<Option<Arc<W>>>,
}

impl<W> ExpertWeights<W> {
    /// Takes experts in ascending order of their index.
    pub(crate) fn new(experts: &[(usize, Arc<W>)]) -> Self {
        let mut by_expert = Vec::new();
        for (expert, matrix) in experts {
            by_expert.resize(*expert, None);
            by_expert.push(Some(matrix.clone()));
        }
        Self { by_expert }
    }

    pub(crate) fn get(&self, expert: usize) -> &W {
        self.by_expert[expert]
            .as_ref()
            .expect("an expert that has rows is in memory")
    }
}
