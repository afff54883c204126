//! How `eval` and `fit answers` show the quality of answers.

use furcate_engine::{Quality, Question};
use serde_json::{Value, json};

const CONFUSIONS_SHOWN: usize = 3;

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
        .take(CONFUSIONS_SHOWN)
        .map(move |own| (name(own.right), name(own.given), own.count))
}

/// A line with the commonest mistakes, if there are any.
pub fn mistakes(title: &str, quality: &Quality, question: &Question) -> String {
    let all = Vec::from_iter(
        confusions(quality, question)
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
