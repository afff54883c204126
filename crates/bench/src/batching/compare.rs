//! Compares a batched arm's times and results with the serial arm's.

use furcate_report::batching::Comparison;

use super::task::{Arm, Method, Outcome, Task, TaskResult};
use crate::measure::{Sample, peak_mb, seconds};

pub(super) fn compare(
    task: &Task,
    arm: Arm,
    serial: &[Sample<TaskResult>],
    batched: &[Sample<TaskResult>],
) -> Comparison {
    let expected = &serial[0].result;
    let first_batched = &batched[0].result;
    // An example counts once, in however many samples it changed.
    let count_changed = |differs: fn(&Outcome, &Outcome) -> bool| {
        let has_changed = |&(index, outcome): &(usize, &Outcome)| {
            batched
                .iter()
                .any(|sample| differs(outcome, &sample.result.outcomes[index]))
        };
        expected
            .outcomes
            .iter()
            .enumerate()
            .filter(has_changed)
            .count()
    };

    let mut row = Comparison::default();
    match arm.method {
        Method::Choice(strategy) => {
            row.kind = "choice".to_owned();
            row.strategy = strategy.to_string();
        }
        Method::Generation(schedule) => {
            row.kind = "generation".to_owned();
            row.strategy = schedule.to_string();
        }
    }
    row.task = task.name.clone();
    row.batch_size = arm.batch_size;
    row.examples = task.len();
    row.scope = task.digest();
    row.set_samples(seconds(serial), seconds(batched));
    row.changed_predictions = count_changed(|a, b| a.prediction != b.prediction);
    row.max_logprob_delta = max_log_prob_delta(expected, batched);
    row.serial_score = accuracy(&expected.outcomes);
    row.batched_score = accuracy(&first_batched.outcomes);
    if row.serial_score.is_some() {
        row.changed_item_scores = Some(count_changed(|a, b| a.is_right != b.is_right));
    }
    row.serial_tokens = Some(expected.usage.tokens);
    let usage = first_batched.usage;
    row.batched_tokens = Some(usage.tokens);
    row.padding_share = Some(usage.padding as f64 / usage.tokens as f64);
    row.peak_mem_mb = peak_mb(batched);
    row
}

fn max_log_prob_delta(expected: &TaskResult, samples: &[Sample<TaskResult>]) -> Option<f64> {
    let mut deltas = Vec::new();
    for sample in samples {
        for (wanted, found) in expected.outcomes.iter().zip(&sample.result.outcomes) {
            let pairs = wanted.log_probs.iter().zip(&found.log_probs);
            deltas.extend(pairs.map(|(a, b)| (a - b).abs()));
        }
    }
    deltas.into_iter().max_by(f32::total_cmp).map(f64::from)
}

/// `None` if no example has an answer.
fn accuracy(outcomes: &[Outcome]) -> Option<f64> {
    let grades = outcomes.iter().filter_map(|outcome| outcome.is_right);
    let graded = grades.clone().count();
    let right = grades.filter(|&is_right| is_right).count();
    (graded > 0).then(|| right as f64 / graded as f64)
}

#[cfg(test)]
mod tests {
    use furcate_core::{Token, Usage};
    use furcate_engine::Strategy;

    use super::*;

    fn outcome(prediction: Token, log_prob: f32) -> Outcome {
        const ANSWERS: [Token; 2] = [0, 1];
        Outcome {
            prediction: vec![prediction],
            log_probs: vec![log_prob],
            is_right: Some(ANSWERS.contains(&prediction)),
        }
    }

    /// Of two examples, the first always gives the same.
    fn sample(second: Outcome) -> Sample<TaskResult> {
        let outcomes = vec![outcome(0, -1.0), second];
        Sample {
            result: TaskResult {
                outcomes,
                usage: Usage::default(),
            },
            seconds: 1.0,
            peak_mb: None,
        }
    }

    #[test]
    fn a_comparison_counts_what_changed_in_any_sample() {
        let serial = [sample(outcome(1, -2.0))];
        let batched = [sample(outcome(1, -2.0)), sample(outcome(2, -2.25))];
        let arm = Arm {
            method: Method::Choice(Strategy::Padded),
            batch_size: 4,
        };
        let row = compare(&Task::built_in()[0], arm, &serial, &batched);
        assert_eq!(row.changed_predictions, 1);
        assert_eq!(row.changed_item_scores, Some(1));
        assert_eq!(row.max_logprob_delta, Some(0.25));
    }
}
