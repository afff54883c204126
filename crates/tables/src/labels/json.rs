//! The JSON lines that report the quality of answers.

use furcate_engine::{Coverage, FitReport, Lead, Quality, Question};
use serde_json::{Value, json};

use super::finding::{AnsweredText, Baseline, Finding};

/// The commonest mistakes that a line lists.
const MAX_CONFUSIONS: usize = 3;
/// Lets a share such as 0.3 count as 30%, though its float is a little less.
const ROUNDING_SLACK: f64 = 1e-9;

impl Finding {
    /// Its JSON, with the threshold that the rows support for `accuracy`.
    #[doc(hidden)]
    pub fn to_json(&self, accuracy: f64) -> Value {
        let quality = &self.quality;
        let by_tenths = (10..=100).step_by(10);
        let coverage = coverage_by_percent(quality, by_tenths).map(|(_, step)| coverage_json(step));
        let at_min_probability = self
            .min_probability
            .map(|threshold| quality.coverage_at(threshold));

        let mut line = quality_json(quality, &self.question, &self.outcomes(), &self.baseline());
        line["readout"] = json!(self.readout);
        line["rows_per_second"] = json!(self.rows_per_second);
        line["coverage"] = coverage.collect();
        line["for_accuracy"] = json!(self.threshold_for(accuracy).map(coverage_json));
        line["at_min_probability"] = json!(at_min_probability.map(coverage_json));
        line["learned_rows"] = json!(self.learned_rows());
        line["extraction"] = json!(self.present_and_absent().map(|(present, absent)| json!({
            "present": present.labelled,
            "right": present.right,
            "absent": absent.labelled,
            "left_empty": absent.right,
        })));
        let wrong_rows = self.wrong_rows().into_iter();
        line["wrong_rows"] = wrong_rows.map(|row| self.row_json(row)).collect();
        line
    }

    fn row_json(&self, row: &AnsweredText) -> Value {
        json!({
            self.unit: row.number,
            "right": row.right,
            "given": row.given,
            "probability": row.probability,
            "text": *row.excerpt,
        })
    }
}

/// What was picked for a question's head, and its quality on the rows that were held out. `before`
/// is the quality without a head, on the same rows.
pub fn fit_json(report: &FitReport, question: &Question, before: Option<&Quality>) -> Value {
    let quality = &report.held_out;
    let options = Vec::from_iter(question.options.iter().map(|option| option.name.as_str()));
    let mut line = quality_json(
        quality,
        question,
        &options,
        &Baseline::of(quality, question),
    );
    line["accuracy_before"] = json!(before.map(Quality::accuracy));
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

/// `names` are those of what `quality` counts.
fn quality_json(
    quality: &Quality,
    question: &Question,
    names: &[&str],
    baseline: &Baseline,
) -> Value {
    let mut confusions = Vec::new();
    for confusion in quality.confusions().iter().take(MAX_CONFUSIONS) {
        confusions.push(json!({
            "right": names[confusion.right],
            "given": names[confusion.given],
            "count": confusion.count,
        }));
    }
    let mut options = Vec::new();
    for (index, option) in question.options.iter().enumerate() {
        let counts = quality.option_counts(index);
        options.push(json!({
            "option": option.name,
            "rows": counts.labelled,
            "given": counts.given,
            "precision": counts.precision(),
            "recall": counts.recall(),
        }));
    }
    let lead = match baseline.lead {
        Lead::None => "none",
        Lead::Unclear => "unclear",
        Lead::Clear => "clear",
    };
    let interval = quality.interval();
    json!({
        "question": question.id,
        "rows": quality.count(),
        "accuracy": quality.accuracy(),
        "interval": [interval.low, interval.high],
        "calibration_error": quality.calibration_error(),
        "baseline": {"answer": baseline.answer, "accuracy": baseline.accuracy, "lead": lead},
        "confusions": confusions,
        "options": options,
    })
}

fn coverage_json(coverage: Coverage) -> Value {
    json!({
        "min_probability": coverage.min_probability,
        "answered": coverage.answered,
        "accuracy": coverage.accuracy,
    })
}
