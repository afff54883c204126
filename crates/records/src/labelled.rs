use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_decide::{Question, QuestionKind};

use crate::error::At;
use crate::header::cell_text;
use crate::table::Table;

/// The options that an error lists.
const OPTIONS_SHOWN: usize = 12;

/// A row with a text and at least one right answer.
#[derive(Clone, Debug)]
pub struct LabelledRow {
    /// The line that it starts on.
    pub line: usize,
    /// Its text.
    pub text: String,
    /// For each [part](Question::parts) of each question, the index of the right option.
    pub labels: Vec<Option<usize>>,
}

impl Table {
    /// Those of its first `limit` rows that are labelled. A question's right answers are in the
    /// column of its id. `place` says where a line is.
    pub fn labelled_rows(
        self,
        questions: &[Question],
        limit: usize,
        place: impl Fn(usize) -> String,
    ) -> Result<Vec<LabelledRow>> {
        let mut rows = Vec::new();
        for row in self.rows.take(limit) {
            let (row, mut labels) = (row?, Vec::new());
            let place = || place(row.line);
            let text = row.text(&self.text_columns).at(place)?;
            for question in questions {
                let cell = row.cell(&question.id).unwrap_or(&Json::Null);
                match question.kind {
                    QuestionKind::Tags => labels.extend(right_tags(question, cell).at(place)?),
                    _ => labels.push(right_option(question, cell_text(cell).trim()).at(place)?),
                }
            }
            if !text.is_empty() && labels.iter().any(Option::is_some) {
                rows.push(LabelledRow { line: row.line, text, labels });
            }
        }
        Ok(rows)
    }
}

/// Yes or no for each tag. They are a list, or stand between semicolons or commas.
fn right_tags(question: &Question, cell: &Json) -> Result<Vec<Option<usize>>> {
    let split = |names: Vec<String>, separator: char| {
        let parts = names.into_iter().flat_map(|name| match question.option_index(&name) {
            Some(_) => vec![name],
            None => name.split(separator).map(|own| own.trim().to_owned()).collect(),
        });
        parts.collect()
    };
    let names: Vec<String> = match cell {
        Json::Array(names) => names.iter().map(cell_text).collect(),
        _ => [';', ','].into_iter().fold(vec![cell_text(cell)], split),
    };
    let mut labels = vec![Some(1); question.options.len()];
    for name in names {
        right_option(question, &name)?.into_iter().for_each(|index| labels[index] = Some(0));
    }
    Ok(labels)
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
