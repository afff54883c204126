//! The JSON lines that report the quality of answers.

use furcate_engine::{Coverage, FitReport, Quality, Question};
use serde_json::{Value, json};

use super::evaluation::Finding;

/// The commonest mistakes that a line lists.
const MAX_CONFUSIONS: usize = 3;
/// Lets a share such as 0.3 count as 30%, though its float is a little less.
const ROUNDING_SLACK: f64 = 1e-9;

impl Finding {
    /// Its JSON, with the threshold that reaches `accuracy`, and what `min_probability` leaves.
    pub fn to_json(&self, accuracy: f64, min_probability: Option<f64>) -> Value {
        let quality = &self.quality;
        let by_tenths = (10..=100).step_by(10);
        let coverage = coverage_by_percent(quality, by_tenths).map(|(_, step)| coverage_json(step));
        let at_min_probability = min_probability.map(|threshold| quality.coverage_at(threshold));

        let mut line = quality_json(quality, &self.question);
        line["readout"] = json!(self.readout);
        line["rows_per_second"] = json!(self.rows_per_second);
        line["coverage"] = coverage.collect();
        line["for_accuracy"] = json!(quality.coverage_for(accuracy).map(coverage_json));
        line["at_min_probability"] = json!(at_min_probability.map(coverage_json));
        line
    }
}

/// What was picked for a question's head, and its quality on the rows that were held out.
pub fn fit_json(report: &FitReport, question: &Question) -> Value {
    let mut line = quality_json(&report.held_out, question);
    line["examples"] = json!(report.examples);
    line["layer"] = json!(report.layer);
    line["pooling"] = json!(report.pooling.to_string());
    line["penalty"] = json!(report.penalty);
    line["temperature"] = json!(report.temperature);
    line
}

/// For each percentage, the highest threshold that still answers so many of the rows.
pub fn coverage_by_percent(
    quality: &Quality,
    percents: impl Iterator<Item = usize>,
) -> impl Iterator<Item = (usize, Coverage)> {
    let steps = quality.coverage();
    percents.filter_map(move |percent| {
        let is_enough = |step: &&Coverage| 100.0 * step.answered + ROUNDING_SLACK >= percent as f64;
        Some((percent, *steps.iter().find(is_enough)?))
    })
}

fn quality_json(quality: &Quality, question: &Question) -> Value {
    let mut confusions = Vec::new();
    for confusion in quality.confusions().iter().take(MAX_CONFUSIONS) {
        confusions.push(json!({
            "right": question.options[confusion.right].name,
            "given": question.options[confusion.given].name,
            "count": confusion.count,
        }));
    }
    let interval = quality.interval();
    json!({
        "question": question.id,
        "rows": quality.count(),
        "accuracy": quality.accuracy(),
        "interval": [interval.low, interval.high],
        "calibration_error": quality.calibration_error(),
        "confusions": confusions,
    })
}

fn coverage_json(coverage: Coverage) -> Value {
    json!({
        "min_probability": coverage.min_probability,
        "answered": coverage.answered,
        "accuracy": coverage.accuracy,
    })
}
