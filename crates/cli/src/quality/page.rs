//! Fills the page of `eval --html`.

use std::path::Path;

use furcate_engine::Checkpoint;
use furcate_report::Table;
use furcate_report::quality::{Accuracy, Curve, Evaluation, Matrix, QuestionSection};
use furcate_tables::internal::{choose, coverage_by_percent, plural};
use furcate_tables::{Finding, PromptSettings};

use super::{tables, verdicts};

const WRONG_ROWS: usize = 20;
const RIGHT_ROWS: usize = 3;

/// What was measured.
pub struct Subject<'a> {
    pub checkpoint: &'a Checkpoint,
    pub prompts: &'a PromptSettings,
    pub data: &'a Path,
    pub row_count: usize,
}

pub fn to_html(subject: &Subject, findings: &[Finding], accuracy: f64) -> String {
    let chosen = choose(findings).into_iter();
    let page = Evaluation {
        facts: facts(subject),
        overview: tables::overview(findings),
        questions: chosen
            .map(|finding| section(finding, findings, accuracy))
            .collect(),
    };
    page.to_html()
}

fn facts(subject: &Subject) -> Vec<(&'static str, String)> {
    let checkpoint = subject.checkpoint;
    let mut model = match checkpoint.revision() {
        Some(revision) => format!("{}, revision {revision:.8}", checkpoint.name()),
        None => file_name(checkpoint.name().as_ref()),
    };
    if let Some(form) = checkpoint.quantize() {
        model += &format!(", quantized to {form}");
    }
    let mut facts = vec![("Model", model)];
    let files = [
        ("Adapter", checkpoint.adapter_path()),
        ("Heads", subject.prompts.heads.as_deref()),
        ("Template", subject.prompts.template.as_deref()),
    ];
    for (name, path) in files {
        facts.extend(path.map(|path| (name, file_name(path))));
    }
    let data = match subject.data.to_str() {
        Some("-") => "standard input".to_owned(),
        _ => file_name(subject.data),
    };
    let rows = plural(subject.row_count, "labelled row");
    let today = chrono::Local::now().date_naive();
    facts.extend([
        ("Data", format!("{data}, {rows}")),
        (
            "Date",
            format!("{today}, with furcate {}", env!("CARGO_PKG_VERSION")),
        ),
        ("Baseline", tables::GUESSING.to_owned()),
    ]);
    facts
}

/// The page is shared, so it names no folder of this machine.
fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str());
    name.display().to_string()
}

/// The charts have all of a question's findings, and the tables only the `chosen` one.
fn section(chosen: &Finding, findings: &[Finding], accuracy: f64) -> QuestionSection {
    let is_rival = |finding: &&Finding| finding.question.id == chosen.question.id;
    let rivals = Vec::from_iter(findings.iter().filter(is_rival));
    let baseline = chosen.baseline();
    let mut accuracies = Vec::from_iter(rivals.iter().map(|finding| accuracy_bar(finding)));
    accuracies.push(Accuracy {
        name: format!("always {:?}", baseline.answer),
        share: baseline.accuracy,
        interval: None,
    });
    QuestionSection {
        id: chosen.question.id.clone(),
        instructions: chosen.question.instructions.clone(),
        verdicts: verdicts::of_finding(chosen, accuracy),
        accuracies,
        coverage: rivals.iter().map(|finding| coverage(finding)).collect(),
        calibration: rivals.iter().map(|finding| calibration(finding)).collect(),
        matrix: matrix(chosen),
        tables: detail_tables(chosen),
    }
}

fn accuracy_bar(finding: &Finding) -> Accuracy {
    let interval = finding.quality.interval();
    Accuracy {
        name: finding.readout.clone(),
        share: finding.quality.accuracy(),
        interval: Some((interval.low, interval.high)),
    }
}

fn coverage(finding: &Finding) -> Curve {
    let steps = coverage_by_percent(&finding.quality, (10..=100).step_by(10));
    Curve {
        name: finding.readout.clone(),
        points: steps
            .map(|(_, step)| (step.answered, step.accuracy))
            .collect(),
    }
}

fn calibration(finding: &Finding) -> Curve {
    let bins = finding.quality.calibration().into_iter();
    Curve {
        name: finding.readout.clone(),
        points: bins.map(|bin| (bin.probability, bin.accuracy)).collect(),
    }
}

fn matrix(finding: &Finding) -> Matrix {
    let quality = &finding.quality;
    let names = finding.outcomes();
    let shown = tables::shown_options(quality, names.len());
    let mut columns = Vec::from_iter(shown.iter().map(|&option| names[option].to_owned()));
    let mut rows = columns.clone();
    if finding.is_extraction() {
        // A wrong value is never the right answer.
        rows.pop();
    }
    let mut title = format!("Confusions of {}, in rows", finding.readout);
    if shown.len() < names.len() {
        title += &format!(": the {} commonest of {} options", shown.len(), names.len());
        columns.push("others".to_owned());
    }

    let place = |option: usize| shown.iter().position(|&other| other == option);
    let mut counts = vec![vec![0; columns.len()]; rows.len()];
    for (row, row_counts) in counts.iter_mut().enumerate() {
        row_counts[row] = quality.option_counts(shown[row]).right;
    }
    for confusion in quality.confusions() {
        if let Some(row) = place(confusion.right) {
            counts[row][place(confusion.given).unwrap_or(shown.len())] += confusion.count;
        }
    }
    Matrix {
        title,
        rows,
        columns,
        counts,
    }
}

fn detail_tables(finding: &Finding) -> Vec<(String, Table)> {
    let mut titled = Vec::new();
    // An extraction's matrix already says all that its breakdown would.
    if !finding.is_extraction() {
        titled.push((
            "Precision and recall".to_owned(),
            tables::breakdown(finding),
        ));
    }
    let wrong = finding.wrong_rows();
    let shown_wrong = &wrong[..wrong.len().min(WRONG_ROWS)];
    let right = finding.rows.iter().filter(|row| row.is_right);
    let shown_right = Vec::from_iter(right.take(RIGHT_ROWS));
    let examples = [
        (
            tables::wrong_rows_title(shown_wrong.len(), wrong.len()),
            shown_wrong,
        ),
        ("Some right answers".to_owned(), &shown_right[..]),
    ];
    for (title, rows) in examples {
        if !rows.is_empty() {
            titled.push((title, tables::rows(finding, rows, usize::MAX)));
        }
    }
    titled
}
