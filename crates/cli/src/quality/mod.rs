//! How `eval` and `fit answers` show the quality of answers to a person.

pub mod page;
pub mod tables;
pub mod verdicts;

/// The accuracy that is aimed at, unless `--accuracy` names another.
pub const DEFAULT_ACCURACY: f64 = 0.9;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
