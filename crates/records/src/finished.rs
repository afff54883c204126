//! Reads the answers back from the output of a run that has finished, and so left no note.

use std::path::Path;
use std::time::SystemTime;

use furcate_core::json::Json;
use furcate_core::{Error, Image, Result};

use crate::answer_columns::{Kind, QuestionColumns, TAG_SEPARATOR};
use crate::assembly::Assembly;
use crate::header::cell_text;
use crate::resume::cannot_resume;
use crate::source::Source;
use crate::table::Row;
use crate::table_writer::{added_cell, same_text};

/// A probability is written with six decimals, so it may be off by this much.
const ROUNDING_ERROR: f64 = 5e-7;

impl Assembly<'_> {
    /// Gives `take` the added cells of each row of the table, from a finished `output`. An output
    /// that lacks a row or an added column, has an answer that is no option, or is older than one of
    /// the table's pictures, is refused.
    ///
    /// Answers are marked as unsure by `min_probabilities`, which has one for each question.
    /// Returns how many of them the output marks otherwise.
    pub fn read_finished(
        &self,
        output: &Path,
        min_probabilities: &[f64],
        take: &mut dyn FnMut(&[Json]) -> Result<()>,
    ) -> Result<usize> {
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
        let first_column = input
            .text_columns
            .first()
            .map_or(self.column, String::as_str);
        let written = Source::new(output, None)?.table(first_column, None);
        let written = written.map_err(refusal)?;
        for (name, &kind) in self.added.names.iter().zip(&self.added.kinds) {
            // The only flags say what is unsure, which the probabilities tell too.
            if kind != Kind::Flag {
                written.require(name).map_err(refusal)?;
            }
        }
        let mut written_rows = written
            .rows
            .filter(|row| row.as_ref().map_or(true, has_text));

        let written_at = modified(output);
        let mut changed_marks = 0;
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
            self.check_pictures(&row, written_at).map_err(refusal)?;
            let mut cells = self.added_cells(&written);
            self.check_options(&cells)
                .map_err(|error| refusal(error.at(format_args!("line {}", written.line))))?;
            changed_marks += self.mark_unsure(&mut cells, min_probabilities);
            take(&cells)?;
        }
        match written_rows.next() {
            Some(_) => Err(refusal(Error::input("it has more rows than the input"))),
            None => Ok(changed_marks),
        }
    }

    /// The output only names a row's picture, so its time is all that tells of another one.
    fn check_pictures(&self, row: &Row, written_at: Option<SystemTime>) -> Result<()> {
        let Some(column) = self.source.image_column() else {
            return Ok(());
        };
        // An image that cannot be read is its own row's error.
        let marks = row.text(&[column.to_owned()]).unwrap_or_default();
        for path in Image::all_in(&marks).iter().filter_map(Image::path) {
            if modified(&path) > written_at {
                let message = format!("{} has changed since it was written", path.display());
                return Err(Error::input(message));
            }
        }
        Ok(())
    }

    /// Refuses the answers to another question. A correction may be in any letter case.
    fn check_options(&self, cells: &[Json]) -> Result<()> {
        for (columns, options) in self.added.questions.iter().zip(&self.added.options) {
            let mut names = Vec::from_iter(options.iter().map(String::as_str));
            let answers = match &cells[columns.answer] {
                Json::Array(tags) => {
                    // Reading a cell splits a tag whose own name has the separator.
                    names = Vec::from_iter(names.iter().flat_map(|name| name.split(TAG_SEPARATOR)));
                    tags.as_slice()
                }
                Json::Null => continue,
                // An extraction has no options.
                _ if options.is_empty() => continue,
                answer => std::slice::from_ref(answer),
            };
            for answer in answers.iter().map(cell_text) {
                let folded = answer.to_lowercase();
                if !names
                    .iter()
                    .any(|name| same_text(&name.to_lowercase(), &folded))
                {
                    let id = &self.added.names[columns.answer];
                    return Err(Error::input(format!("{answer:?} is no option of {id}")));
                }
            }
        }
        Ok(())
    }

    /// Marks a row's answers by their probabilities. Returns how many were marked otherwise.
    fn mark_unsure(&self, cells: &mut [Json], min_probabilities: &[f64]) -> usize {
        let mut changed = 0;
        for (columns, &minimum) in self.added.questions.iter().zip(min_probabilities) {
            let Some(unsure) = columns.unsure else {
                continue;
            };
            let Some(probability) = self.probability(columns, &cells[columns.answer + 1..unsure])
            else {
                continue;
            };
            let is_marked = cells[unsure] != Json::Null;
            // The mark was made before the probability was rounded, and so knows better.
            if is_marked && (probability - minimum).abs() <= ROUNDING_ERROR {
                continue;
            }
            let mark = Json::Bool(probability < minimum);
            changed += usize::from(is_marked && cells[unsure] != mark);
            cells[unsure] = mark;
        }
        changed
    }

    /// An answer's probability, from its `cells`. That of tags is the least sure tag's.
    fn probability(&self, columns: &QuestionColumns, cells: &[Json]) -> Option<f64> {
        let mut lowest = 1.0f64;
        for cell in cells {
            let probability: f64 = cell_text(cell).parse().ok()?;
            lowest = lowest.min(match self.added.kinds[columns.answer] {
                Kind::List => probability.max(1.0 - probability),
                _ => probability,
            });
        }
        Some(lowest)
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

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}
