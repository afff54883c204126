//! Reads the answers back from the output of a run that has finished, and so left no note.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::assembly::Assembly;
use crate::header::cell_text;
use crate::resume::cannot_resume;
use crate::source::Source;
use crate::table::Row;
use crate::table_writer::{added_cell, same_text};

impl Assembly<'_> {
    /// Gives `take` the added cells of each row of the table, from a finished `output`. An output
    /// that lacks a row or an added column is refused.
    pub fn read_finished(
        &self,
        output: &Path,
        take: &mut dyn FnMut(&[Json]) -> Result<()>,
    ) -> Result<()> {
        let refusal = |cause: Error| {
            let cause = format!(
                "no unfinished run is on record, and it is not this run's finished output ({cause})"
            );
            cannot_resume(output, &cause)
        };
        let input = self.table()?;
        let text = |row: &Row| {
            let cells = input.text_columns.iter().filter_map(|name| row.cell(name));
            Vec::from_iter(cells.map(cell_text)).join(" ")
        };
        // Some formats lose a row that is blank, so the rows without a text do not count.
        let has_text = |row: &Row| !text(row).trim().is_empty();
        let written = Source::new(output, None)?.table(self.column, None);
        let written = written.map_err(refusal)?;
        for name in &self.added.names {
            written.require(name).map_err(refusal)?;
        }
        let mut written_rows = written
            .rows
            .filter(|row| row.as_ref().map_or(true, has_text));

        for row in input.rows {
            let row = row?;
            if !has_text(&row) {
                take(&self.added.cells(&[], None))?;
                continue;
            }
            let written = written_rows.next().transpose().map_err(refusal)?;
            let Some(written) = written.filter(|written| same_text(&text(written), &text(&row)))
            else {
                let cause = format!("line {} of the input is not in its place", row.line);
                return Err(refusal(Error::input(cause)));
            };
            take(&self.added_cells(&written))?;
        }
        match written_rows.next() {
            Some(_) => Err(refusal(Error::input("it has more rows than the input"))),
            None => Ok(()),
        }
    }

    fn added_cells(&self, written: &Row) -> Vec<Json> {
        let mut texts = Vec::new();
        for name in &self.added.names {
            let cell = written.cell(name).unwrap_or(&Json::Null);
            texts.push(cell_text(&crate::AnswerColumns::flat(cell)));
        }
        let mut cells = Vec::new();
        for (index, &kind) in self.added.kinds.iter().enumerate() {
            // A row that was answered has a probability beside each answer.
            let was_answered = texts.get(index + 1).is_some_and(|next| !next.is_empty());
            cells.push(added_cell(kind, &texts[index], was_answered));
        }
        cells
    }
}
