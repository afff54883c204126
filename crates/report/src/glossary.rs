//! Explains the arms and the columns of a report, so that it can be read without the manual.

use crate::content::Content;
use crate::term::{Term, terms};

/// Ends a name that stands for all that start so.
pub(crate) const ANY_ENDING: char = '…';
const COMMON_COLUMNS: [(&str, &str); 2] = [
    (
        "spread",
        "Half the range of the samples, as a share of their median, which is on its left.",
    ),
    (
        "exact",
        "Whether the results had the same bits however they were computed.",
    ),
];

/// The terms that occur in a report's tables, each once.
pub(crate) struct Glossary {
    pub arms: Vec<Term>,
    pub columns: Vec<Term>,
}

impl Glossary {
    pub fn of(report: &(impl Content + ?Sized)) -> Self {
        let mut columns = Vec::new();
        let mut cells = Vec::new();
        for sheet in report.sheets() {
            for (column, text) in sheet.shown().into_iter().flatten() {
                columns.push(column.to_owned());
                cells.push(text);
            }
        }
        let column_terms = [report.columns(), terms(&COMMON_COLUMNS)].concat();
        Self {
            arms: occurring(report.arms(), &cells),
            columns: occurring(column_terms, &columns),
        }
    }

    /// The lists that are not empty, with their headings.
    pub fn lists(&self) -> impl Iterator<Item = (&'static str, &[Term])> {
        let lists = [("Arms", &self.arms[..]), ("Columns", &self.columns[..])];
        lists.into_iter().filter(|(_, terms)| !terms.is_empty())
    }
}

fn occurring(terms: Vec<Term>, texts: &[String]) -> Vec<Term> {
    let mut kept = Vec::new();
    for term in terms {
        let occurs = match term.name.strip_suffix(ANY_ENDING) {
            Some(start) => texts.iter().any(|text| text.starts_with(start)),
            None => texts.contains(&term.name),
        };
        if occurs && !kept.contains(&term) {
            kept.push(term);
        }
    }
    kept
}
