//! How `eval` and `fit answers` show the quality of answers.

use furcate_engine::{Coverage, FitReport, Quality, Question};
use furcate_report::quality::Measured;
use serde_json::{Value, json};

const CONFUSIONS_SHOWN: usize = 3;
const CONFUSIONS_DRAWN: usize = 12;

pub const HEADER: [&str; 4] = ["rows", "accuracy", "95% interval", "calibration error"];

pub fn cells(quality: &Quality) -> [String; 4] {
    let [low, high] = quality.interval().map(|share| 100.0 * share);
    [
        quality.count().to_string(),
        format!("{:.1}%", 100.0 * quality.accuracy()),
        format!("{low:.0}% to {high:.0}%"),
        format!("{:.3}", quality.calibration_error()),
    ]
}

fn confusions<'a>(
    quality: &Quality,
    question: &'a Question,
) -> impl Iterator<Item = (&'a str, &'a str, usize)> {
    let name = |index: usize| &question.options[index].name[..];
    quality
        .confusions()
        .into_iter()
        .map(move |own| (name(own.right), name(own.given), own.count))
}

/// A line with the commonest mistakes, if there are any.
pub fn mistakes(title: &str, quality: &Quality, question: &Question) -> String {
    let all = Vec::from_iter(
        confusions(quality, question)
            .take(CONFUSIONS_SHOWN)
            .map(|(right, given, count)| format!("{right} taken for {given} ({count})")),
    );
    if all.is_empty() {
        String::new()
    } else {
        furcate_report::printable(&format!("{title}: {}\n", all.join(", ")))
    }
}

pub fn to_json(quality: &Quality, question: &Question) -> Value {
    let confusions = confusions(quality, question)
        .take(CONFUSIONS_SHOWN)
        .map(|(right, given, count)| json!({"right": right, "given": given, "count": count}));
    json!({
        "question": question.id,
        "rows": quality.count(),
        "accuracy": quality.accuracy(),
        "interval": quality.interval(),
        "calibration_error": quality.calibration_error(),
        "confusions": Vec::from_iter(confusions),
    })
}

pub fn fit_json(report: &FitReport, question: &Question) -> Value {
    let mut line = to_json(&report.held_out, question);
    (line["examples"], line["layer"], line["pooling"]) = (
        report.examples.into(),
        report.layer.into(),
        report.pooling.to_string().into(),
    );
    (line["penalty"], line["temperature"]) = (report.penalty.into(), report.temperature.into());
    line
}

/// For each tenth of the answers, what is left of the surest that are at least as many.
pub fn by_tenths(quality: &Quality) -> Vec<(usize, Coverage)> {
    let steps = quality.coverage();
    let at = |percent: usize| {
        steps
            .iter()
            .find(|own| 100.0 * own.answered + 1e-9 >= percent as f64)
    };
    (10..=100)
        .step_by(10)
        .filter_map(|percent| Some((percent, *at(percent)?)))
        .collect()
}

pub fn coverage_json(own: &Coverage) -> Value {
    json!({"min_probability": own.min_probability, "answered": own.answered, "accuracy": own.accuracy})
}

/// The threshold is rounded down, so that the answers at it stay.
pub fn coverage_text(own: &Coverage) -> String {
    let threshold = (own.min_probability * 1e6).floor() / 1e6;
    let right = if own.answered > 0.0 {
        format!(", {:.1}% right", 100.0 * own.accuracy)
    } else {
        String::new()
    };
    format!(
        "--min-probability {threshold} answers {:.0}%{right}",
        100.0 * own.answered
    )
}

pub fn to_draw(quality: &Quality, question: &Question, readout: &str) -> Measured {
    let confusions = confusions(quality, question).take(CONFUSIONS_DRAWN);
    let middle = |probability: f64| (10 * (10.0 * probability) as usize).min(90) + 5;
    let bins = quality.calibration().into_iter();
    Measured {
        question: question.id.clone(),
        readout: readout.to_owned(),
        confusions: Vec::from_iter(
            confusions
                .map(|(right, given, count)| (format!("{right} taken for {given}"), count as f64)),
        ),
        calibration: bins
            .map(|bin| (middle(bin.probability), 100.0 * bin.accuracy))
            .collect(),
        coverage: by_tenths(quality)
            .iter()
            .map(|(x, own)| (*x, 100.0 * own.accuracy))
            .collect(),
    }
}
