//! Puts a table and the journal of its answers together, as a whole file.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use furcate_core::Result;
use furcate_core::json::Json;

use crate::answer_columns::AnswerColumns;
use crate::columns::{AnsweredRow, Columns};
use crate::error::{At, io_error};
use crate::form::Form;
use crate::source::Source;
use crate::table::{Row, Table};
use crate::table_writer::TableWriter;
use crate::whole_file::fill_whole;
use crate::{parquet, workbook};

/// What is put together. The source must be a file, or have been kept.
pub struct Assembly<'a> {
    /// The table.
    pub source: &'a Source,
    /// Its text column.
    pub column: &'a str,
    /// Its sheet.
    pub sheet: Option<&'a str>,
    /// The columns that it gains.
    pub added: &'a AnswerColumns,
    /// Whether delimited text has numbers such as 0,9.
    pub decimal_comma: bool,
}

/// What a file is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It holds the results.
    Output,
    /// A person corrects its unsure answers. A workbook is then sorted, marked and given controls.
    Review,
}

impl Assembly<'_> {
    /// Opens the table at its first row.
    pub fn table(&self) -> Result<Table> {
        self.source.table(self.column, self.sheet)
    }

    /// Counts the table's rows, and refuses it if files of these `forms` could not hold the first
    /// `limit` of them.
    pub fn count_rows(&self, forms: &[Form], limit: usize) -> Result<usize> {
        let table = self.table()?;
        let needs_columns = forms.iter().any(|&form| form != Form::Json);
        let mut columns = Columns::new(&table, self.added);
        let mut count = 0;
        for row in table.rows {
            let row = row?;
            self.added.check(&row)?;
            if count < limit && needs_columns && table.form == Form::Json {
                columns.add(&row).at(|| self.source.name())?;
            }
            if count < limit && forms.contains(&Form::Workbook) {
                workbook::check_fits(count, &row, self.added.names.len())
                    .at(|| self.source.name())?;
            }
            count += 1;
        }
        Ok(count)
    }

    /// Replaces `path` in one step. Each line of `journal` has the added cells of the next row.
    /// A row is written if `is_wanted` says so of its index and those cells.
    pub fn write(
        &self,
        path: &Path,
        form: Form,
        purpose: Purpose,
        journal: &Path,
        is_wanted: impl Fn(usize, &[Json]) -> bool,
    ) -> Result<()> {
        let answers = || self.wanted_answers(journal, &is_wanted);
        let mut table = self.table()?;
        if form == Form::Parquet
            && table.form == Form::Parquet
            && let Some(input) = self.source.file()
        {
            return fill_whole(path, |out| {
                parquet::write_copy(out, input, self.added, answers()?)
            });
        }

        let mut columns = Columns::new(&table, self.added);
        if form != Form::Json {
            for (_, row) in answers()?.zip(self.table()?.rows) {
                columns.add(&row?)?;
            }
            table.header = columns.names().to_vec();
        }
        let writer = TableWriter::new(&table, self.added.clone(), form, self.decimal_comma);
        let rows = answers()?
            .zip(table.rows)
            .map(|(answers, row)| answered(row?, answers?));
        let rows = rows.filter_map(Result::transpose);
        fill_whole(path, |out| match form {
            Form::Workbook if purpose == Purpose::Review => {
                workbook::write_for_review(out, &columns, self.added, &table.text_columns, rows)
            }
            Form::Workbook => workbook::write(out, &columns, self.added, rows),
            Form::Parquet => parquet::write_new(out, &columns, self.added, rows),
            Form::Json => write_lines(out, &writer, rows),
            Form::Delimited(_) => {
                let rows = rows.map(|row| row.map(|row| columns.with_every_cell(row)));
                write_lines(out, &writer, rows)
            }
        })
    }

    /// The added cells of each row in the journal, or `None` for a row that is not wanted.
    fn wanted_answers(
        &self,
        journal: &Path,
        is_wanted: &impl Fn(usize, &[Json]) -> bool,
    ) -> Result<impl Iterator<Item = Result<Option<Vec<Json>>>>> {
        let file = File::open(journal).at(|| format!("cannot read {}", journal.display()))?;
        let lines = BufReader::new(file).split(b'\n').enumerate();
        Ok(lines.map(move |(index, line)| {
            let cells = self.added.from_line(&line.map_err(io_error)?)?;
            Ok(is_wanted(index, &cells).then_some(cells))
        }))
    }
}

fn answered(row: Row, answers: Option<Vec<Json>>) -> Result<Option<AnsweredRow>> {
    Ok(answers.map(|answers| AnsweredRow { row, answers }))
}

fn write_lines(
    out: &mut File,
    writer: &TableWriter,
    rows: impl Iterator<Item = Result<AnsweredRow>>,
) -> Result<()> {
    let mut out = BufWriter::new(out);
    out.write_all(writer.header(true)?.unwrap_or_default().as_bytes())
        .map_err(io_error)?;
    for row in rows {
        let AnsweredRow { row, answers } = row?;
        out.write_all(writer.row(&row, &answers)?.as_bytes())
            .map_err(io_error)?;
    }
    out.flush().map_err(io_error)
}
