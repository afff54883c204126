use furcate_core::{Error, Result};
use furcate_decide::Question;

use crate::error::At;
use crate::source::Source;

/// The options that an error lists.
const OPTIONS_SHOWN: usize = 12;

/// A row with a text and at least one right answer.
#[derive(Clone, Debug)]
pub struct LabelledRow {
    /// The line that it starts on.
    pub line: usize,
    /// Its text.
    pub text: String,
    /// For each question, the index of the right option.
    pub labels: Vec<Option<usize>>,
}

impl Source {
    /// Those of a table's first `limit` rows that are labelled. A question's right answers are in
    /// the column of its id.
    pub fn labelled_rows(
        &self,
        (column, sheet): (&str, Option<&str>),
        questions: &[Question],
        limit: usize,
    ) -> Result<Vec<LabelledRow>> {
        let (table, mut rows) = (self.table(column, sheet)?, Vec::new());
        for question in questions {
            let required = table.require(&question.id);
            required.at(|| format!("{} needs the right answers to each question", self.name()))?;
        }
        for row in table.rows.take(limit) {
            let (row, mut labels) = (row?, Vec::new());
            let place = || format!("{}, line {}", self.name(), row.line);
            let text = row.text(column).at(place)?;
            for question in questions {
                let cell = row.text(&question.id).unwrap_or_default();
                labels.push(right_option(question, &cell).at(place)?);
            }
            if !text.is_empty() && labels.iter().any(Option::is_some) {
                rows.push(LabelledRow { line: row.line, text, labels });
            }
        }
        Ok(rows)
    }
}

fn right_option(question: &Question, cell: &str) -> Result<Option<usize>> {
    if cell.is_empty() {
        return Ok(None);
    } else if let Some(index) = question.option_index(cell) {
        return Ok(Some(index));
    }
    let names = question.options.iter().take(OPTIONS_SHOWN).map(|option| &option.name[..]);
    let (id, names) = (&question.id, Vec::from_iter(names).join(", "));
    let more = if question.options.len() > OPTIONS_SHOWN { ", …" } else { "" };
    Err(Error::input(format!("{cell:?} is no option of {id}; use one of {names}{more}")))
}
