//! The tables of accuracies, of options and of rows.

use std::cmp::Reverse;

use furcate_engine::{FitReport, Lead, Quality, Question};
use furcate_report::Table;
use furcate_tables::internal::coverage_by_percent;
use furcate_tables::{AnsweredText, Baseline, Finding};

use super::percent;

/// Of more options than this, only the commonest are shown.
const MAX_OPTIONS: usize = 20;
const MISSING: &str = "-";
const NOTHING: &str = "(nothing)";
/// The titles of [`accuracy_cells`].
const ACCURACY_HEADER: [&str; 4] = ["95% interval", "guessing", "beats it", "calibration error"];
pub const GUESSING: &str =
    "Guessing is always giving the commonest label, which for an extraction may be nothing.";

/// A row for each question and readout.
pub fn overview(findings: &[Finding]) -> Table {
    let header = [
        &["question", "readout", "rows", "accuracy"][..],
        &ACCURACY_HEADER,
        &["rows/s"],
    ];
    let mut table = Table::new(header.concat());
    for finding in by_question(findings) {
        let quality = &finding.quality;
        let mut row = vec![
            finding.question.id.clone(),
            finding.readout.clone(),
            quality.count().to_string(),
            percent(quality.accuracy()),
        ];
        row.extend(accuracy_cells(quality, &finding.baseline()));
        row.push(format!("{:.1}", finding.rows_per_second));
        table.push(row);
    }
    table
}

/// A row for each head. `before` has the qualities without heads, if those were measured.
pub fn fitted(questions: &[Question], reports: &[FitReport], before: &[Quality]) -> Table {
    let header = [
        &["question", "examples", "tested", "before", "after"][..],
        &ACCURACY_HEADER,
        &["layer", "pooling"],
    ];
    let mut table = Table::new(header.concat());
    for (index, (question, report)) in questions.iter().zip(reports).enumerate() {
        let after = &report.held_out;
        let mut row = vec![
            question.id.clone(),
            report.examples.to_string(),
            after.count().to_string(),
            percent_if_any(before.get(index).map(Quality::accuracy)),
            percent(after.accuracy()),
        ];
        row.extend(accuracy_cells(after, &Baseline::of(after, question)));
        row.extend([report.layer.to_string(), report.pooling.to_string()]);
        table.push(row);
    }
    table
}

fn accuracy_cells(quality: &Quality, baseline: &Baseline) -> [String; 4] {
    let low = 100.0 * quality.interval().low;
    let high = 100.0 * quality.interval().high;
    let beats_guessing = match baseline.lead {
        Lead::Clear => "yes",
        Lead::Unclear => "unclear",
        Lead::None => "NO",
    };
    [
        format!("{low:.0}% to {high:.0}%"),
        percent(baseline.accuracy),
        beats_guessing.to_owned(),
        format!("{:.3}", quality.calibration_error()),
    ]
}

/// The accuracy of the surest answers, by their share.
pub fn accuracy_by_share(findings: &[Finding]) -> Table {
    let mut table = Table::new(["question", "readout", "20%", "40%", "60%", "80%", "100%"]);
    for finding in by_question(findings) {
        let mut row = vec![finding.question.id.clone(), finding.readout.clone()];
        for (_, coverage) in coverage_by_percent(&finding.quality, (20..=100).step_by(20)) {
            row.push(format!("{:.0}%", 100.0 * coverage.accuracy));
        }
        table.push(row);
    }
    table
}

/// A row for each option or, for an extraction, for the present and for the absent values.
pub fn breakdown(finding: &Finding) -> Table {
    let Some((present, absent)) = finding.present_and_absent() else {
        return by_option(&finding.quality, &finding.outcomes());
    };
    let mut table = Table::new(["value", "rows", "right", "share"]);
    for (name, counts) in [("present", present), ("absent", absent)] {
        table.push([
            name.to_owned(),
            counts.labelled.to_string(),
            counts.right.to_string(),
            percent_if_any(counts.recall()),
        ]);
    }
    table
}

/// The precision and the recall of each option. `names` are those of what `quality` counts.
pub fn by_option(quality: &Quality, names: &[&str]) -> Table {
    let header = [
        "option",
        "rows",
        "given",
        "precision",
        "recall",
        "most often taken for",
    ];
    let mut table = Table::new(header);
    let confusions = quality.confusions();
    let shown = shown_options(quality, names.len());
    for &option in &shown {
        let counts = quality.option_counts(option);
        let commonest = confusions.iter().find(|mistake| mistake.right == option);
        let taken_for =
            commonest.map(|mistake| format!("{} ({})", names[mistake.given], mistake.count));
        table.push([
            names[option].to_owned(),
            counts.labelled.to_string(),
            counts.given.to_string(),
            percent_if_any(counts.precision()),
            percent_if_any(counts.recall()),
            taken_for.unwrap_or_default(),
        ]);
    }
    if shown.len() < names.len() {
        table.push([format!("and {} rarer ones", names.len() - shown.len())]);
    }
    table
}

/// The indices of the options that fit in a table, in their order.
pub fn shown_options(quality: &Quality, option_count: usize) -> Vec<usize> {
    let mut options = Vec::from_iter(0..option_count);
    options.sort_by_cached_key(|&option| Reverse(quality.option_counts(option).labelled));
    options.truncate(MAX_OPTIONS);
    options.sort_unstable();
    options
}

/// Some of a finding's rows, with at most `text_width` characters of each text.
pub fn rows(finding: &Finding, rows: &[&AnsweredText], text_width: usize) -> Table {
    let mut table = Table::new([finding.unit, "right", "given", "probability", "text"]);
    let or_nothing = |answer: &str| if answer.is_empty() { NOTHING } else { answer }.to_owned();
    for row in rows {
        let mut text = Vec::from_iter(row.excerpt.split_whitespace()).join(" ");
        if let Some((end, _)) = text.char_indices().nth(text_width) {
            text.replace_range(end.., "…");
        }
        table.push([
            row.number.to_string(),
            or_nothing(&row.right),
            or_nothing(&row.given),
            format!("{:.0}%", 100.0 * row.probability),
            text,
        ]);
    }
    table
}

/// The title above the first `shown` of `count` wrong rows.
pub fn wrong_rows_title(shown: usize, count: usize) -> String {
    if shown < count {
        return format!("The surest {shown} of {count} wrong answers");
    }
    "The wrong answers, surest first".to_owned()
}

/// The findings of each question stand together, so that its readouts compare.
fn by_question(findings: &[Finding]) -> Vec<&Finding> {
    let mut sorted = Vec::from_iter(findings);
    sorted.sort_by_cached_key(|finding| {
        let is_same = |other: &Finding| other.question.id == finding.question.id;
        findings.iter().rposition(is_same)
    });
    sorted
}

fn percent_if_any(share: Option<f64>) -> String {
    share.map_or_else(|| MISSING.to_owned(), percent)
}
