//! Makes a question from a column of labels, whose values are its options.

use std::collections::HashSet;

use furcate_core::Result;
use furcate_decide::{Question, Request};

use crate::error::{At, bail};
use crate::header::cell_text;
use crate::table::Table;

/// If at least so many labels all differ, the column holds ids or texts.
const MIN_ROWS_TO_REPEAT: usize = 10;

/// The values in a column of labels, from any number of tables.
pub struct LabelValues {
    /// The values so far, as its options. Its id is the column's name.
    question: Question,
    spellings: HashSet<String>,
    labelled_rows: usize,
}

impl LabelValues {
    /// For the question with these `instructions`, whose right answers are in `column`.
    pub fn new(column: &str, instructions: &str) -> Self {
        let no_options: [&str; 0] = [];
        Self {
            question: Question::choice(column, instructions, no_options),
            spellings: HashSet::new(),
            labelled_rows: 0,
        }
    }

    /// Takes a table's labels. Of spellings that name the same option, the first stays.
    pub fn add(&mut self, table: Table) -> Result<()> {
        for row in table.rows {
            let row = row?;
            // The cells of a row that cannot be read may be in the wrong columns.
            let cell = row
                .cell(&self.question.id)
                .filter(|_| row.problem.is_none());
            let text = cell.map(cell_text).unwrap_or_default();
            let label = without_zero_fraction(text.trim());
            if label.is_empty() {
                continue;
            }
            self.labelled_rows += 1;
            if self.spellings.insert(label.to_owned())
                && self.question.option_index(label).is_none()
            {
                self.question.options.push(label.into());
                let request = Request::new("", [self.question.clone()]);
                let column = &self.question.id;
                let too_many = || format!("the column {column:?} has too many different labels");
                request.check().at(too_many)?;
            }
        }
        Ok(())
    }

    /// A `noul` if all labels say yes or no, and otherwise a choice among them, in sorted order.
    pub fn into_question(self) -> Result<Question> {
        let mut question = self.question;
        let column = &question.id;
        let noul = Question::noul(column, &question.instructions);
        let mut names = question.options.iter().map(|option| &option.name);
        match &question.options[..] {
            [] => bail!("the column {column:?} is empty; put the right answers in it"),
            _ if names.all(|name| noul.option_index(name).is_some()) => return Ok(noul),
            [only] => bail!(
                "every label in the column {column:?} is {:?}; label rows with the other options too",
                only.name
            ),
            all if all.len() == self.labelled_rows && all.len() >= MIN_ROWS_TO_REPEAT => bail!(
                "no two rows have the same label in the column {column:?}; \
                 name a column whose values are a few options"
            ),
            _ => {}
        }
        // The order of the options can change answers, so that of the rows must not decide it.
        question.options.sort_by_cached_key(|option| {
            let number = option.name.parse::<i64>().ok();
            (number.is_none(), number, option.name.to_lowercase())
        });
        Ok(question)
    }
}

/// pandas writes `1.0` for `1` in a column with gaps.
fn without_zero_fraction(label: &str) -> &str {
    let whole = label.strip_suffix(".0");
    whole
        .filter(|whole| whole.parse::<i64>().is_ok())
        .unwrap_or(label)
}
