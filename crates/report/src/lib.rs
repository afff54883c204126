//! The reports of furcate's benchmarks: their types, statistics and tables. It needs no model.
//!
//! Each report keeps the field names of the published run that it reproduces, and adds a [`Run`]
//! and every sample. What was not measured is null.

pub mod batching;
pub mod decode;
pub mod mtp;
pub mod native;
mod run;
mod statistics;
mod table;

pub use run::{Machine, Run, SCHEMA_VERSION};
pub use statistics::{median, standard_error};
pub use table::{Table, printable};

/// What every report can do.
pub trait Report {
    /// The contents of its file.
    fn to_json(&self) -> String;

    /// The report for a terminal: what ran, then a table.
    fn to_text(&self) -> String;

    /// Whether every arm gave the results that it must.
    fn is_exact(&self) -> bool;
}

fn pretty(report: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(report).expect("a report is plain data") + "\n"
}

fn yes_or_no(value: bool) -> String {
    if value { "yes" } else { "NO" }.to_owned()
}

/// The values of each key, with the keys in the order of their first appearance.
fn grouped<K: PartialEq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(own, _)| *own == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}
