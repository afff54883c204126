//! How `eval` and `fit answers` show the quality of answers to a person.

use furcate_engine::{Coverage, Quality, Question};
use furcate_report::printable;
use furcate_report::quality::Measured;
use furcate_tables::Finding;
use furcate_tables::internal::coverage_by_percent;

const CONFUSIONS_LISTED: usize = 3;
const CONFUSIONS_DRAWN: usize = 12;

/// The titles of [`cells`].
pub const HEADER: [&str; 4] = ["rows", "accuracy", "95% interval", "calibration error"];

pub fn cells(quality: &Quality) -> [String; 4] {
    let low = 100.0 * quality.interval().low;
    let high = 100.0 * quality.interval().high;
    [
        quality.count().to_string(),
        format!("{:.1}%", 100.0 * quality.accuracy()),
        format!("{low:.0}% to {high:.0}%"),
        format!("{:.3}", quality.calibration_error()),
    ]
}

/// A line with the commonest mistakes, if there are any.
pub fn mistakes(title: &str, quality: &Quality, question: &Question) -> String {
    let commonest = confusions(quality, question).take(CONFUSIONS_LISTED);
    let listed = Vec::from_iter(commonest.map(|(mistake, count)| format!("{mistake} ({count})")));
    if listed.is_empty() {
        return String::new();
    }
    printable(&format!("{title}: {}\n", listed.join(", ")))
}

pub fn threshold_text(coverage: &Coverage) -> String {
    // It is rounded down to six digits, so that the answers at it stay.
    let threshold = (coverage.min_probability * 1e6).floor() / 1e6;
    let answered = 100.0 * coverage.answered;
    let mut text = format!("--min-probability {threshold} answers {answered:.0}%");
    if answered > 0.0 {
        text += &format!(", {:.1}% right", 100.0 * coverage.accuracy);
    }
    text
}

pub fn chart_data(finding: &Finding) -> Measured {
    let quality = &finding.quality;
    let confusions = confusions(quality, &finding.question).take(CONFUSIONS_DRAWN);
    let bins = quality.calibration().into_iter();
    let coverage = coverage_by_percent(quality, (10..=100).step_by(10));
    Measured {
        question: finding.question.id.clone(),
        readout: finding.readout.clone(),
        confusions: confusions
            .map(|(mistake, count)| (mistake, count as f64))
            .collect(),
        calibration: bins
            .map(|bin| (bin_middle_percent(bin.probability), 100.0 * bin.accuracy))
            .collect(),
        coverage: coverage
            .map(|(percent, step)| (percent, 100.0 * step.accuracy))
            .collect(),
    }
}

/// Where a calibration bin is drawn, given any probability in it.
fn bin_middle_percent(probability: f64) -> usize {
    const BINS: usize = 10;
    const WIDTH_PERCENT: usize = 100 / BINS;
    let bin = ((BINS as f64 * probability) as usize).min(BINS - 1);
    bin * WIDTH_PERCENT + WIDTH_PERCENT / 2
}

/// Each mistake in words, with its count. The commonest comes first.
fn confusions(quality: &Quality, question: &Question) -> impl Iterator<Item = (String, usize)> {
    quality.confusions().into_iter().map(|confusion| {
        let right = &question.options[confusion.right].name;
        let given = &question.options[confusion.given].name;
        (format!("{right} taken for {given}"), confusion.count)
    })
}
