//! Says in plain sentences what the figures mean.

use furcate_engine::{Coverage, Lead, Quality};
use furcate_tables::internal::plural;
use furcate_tables::{Baseline, Finding};

use super::percent;

pub const MORE_LABELS: &str = "A head gets better with more labels. With --min-probability P and \
    --unsure check.xlsx, decide lists the rows that are worth labelling; correct them, and give that \
    file to fit answers too.";

/// What a finding says about guessing, about absent values, and about thresholds for `accuracy`.
pub fn of_finding(finding: &Finding, accuracy: f64) -> Vec<String> {
    let title = format!("{} ({})", finding.question.id, finding.readout);
    let quality = &finding.quality;
    let mut sentences = Vec::new();
    let learned = finding.learned_rows();
    if learned > 0 {
        sentences.push(format!(
            "{title} was fitted on {learned} of these {}, which flatter it. Measure it on others.",
            plural(quality.count(), "row")
        ));
    }
    if learned == quality.count() {
        return sentences;
    }
    sentences.push(against_guessing(&title, quality, &finding.baseline()));
    if let Some((present, absent)) = finding.present_and_absent() {
        let mut clauses = Vec::new();
        if absent.labelled > 0 {
            let values = plural(absent.labelled, "absent value");
            clauses.push(format!("left {} of {values} empty", absent.right));
        }
        if present.labelled > 0 {
            let values = plural(present.labelled, "present value");
            clauses.push(format!("got {} of {values} right", present.right));
        }
        sentences.push(format!("{title} {}.", clauses.join(", and ")));
    }
    if finding.baseline().lead != Lead::None {
        let supported = finding.threshold_for(accuracy);
        sentences.push(threshold(&title, quality, supported, accuracy));
    }
    if let Some(given) = finding.min_probability.filter(|&given| given > 0.0) {
        let coverage = what_it_answers(&quality.coverage_at(given));
        sentences.push(format!("{title}: your --min-probability {coverage}."));
    }
    sentences
}

pub fn against_guessing(title: &str, quality: &Quality, baseline: &Baseline) -> String {
    let verdict = match baseline.lead {
        Lead::None => "is no better than guessing".to_owned(),
        Lead::Unclear => format!(
            "is not clearly better than guessing, on {}",
            plural(quality.count(), "row")
        ),
        Lead::Clear => "beats guessing".to_owned(),
    };
    format!(
        "{title} {verdict}: it gets {} right, and always answering {:?} gets {}.",
        percent(quality.accuracy()),
        baseline.answer,
        percent(baseline.accuracy)
    )
}

pub fn before_and_after(title: &str, before: &Quality, after: &Quality) -> String {
    let figures = format!(
        "{} right before, and {} with its head",
        percent(before.accuracy()),
        percent(after.accuracy())
    );
    if after.accuracy() < before.accuracy() {
        return format!("{title} got worse: {figures}.");
    }
    format!("{title}: {figures}.")
}

/// `supported` is the threshold that the rows support for `accuracy`.
pub fn threshold(
    title: &str,
    quality: &Quality,
    supported: Option<Coverage>,
    accuracy: f64,
) -> String {
    let target = percent(accuracy).replace(".0%", "%");
    match supported {
        Some(coverage) if coverage.answered < 1.0 => format!(
            "{title} reaches {target} with a threshold: --min-probability {}.",
            what_it_answers(&coverage)
        ),
        Some(_) => format!("{title} reaches {target} without a threshold."),
        None if quality.coverage_for(accuracy).is_some() => {
            format!("{title}: too few rows support a threshold for {target}.")
        }
        None => format!("{title}: no threshold reaches {target}."),
    }
}

fn what_it_answers(coverage: &Coverage) -> String {
    let answered = 100.0 * coverage.answered;
    let mut text = format!(
        "{} answers {answered:.0}% of the rows",
        coverage.min_probability
    );
    if answered > 0.0 {
        text += &format!(", {} of them right", percent(coverage.accuracy));
    }
    text
}
