//! Writes a table as a workbook with one sheet.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::review;
use crate::answer_columns::{AnswerColumns, Kind};
use crate::cell::{DATE_CODE, Formatted, serial_day};
use crate::columns::{AnsweredRow, Columns, MAX_COLUMNS};
use crate::error::{bail, io_error};
use crate::header::cell_text;
use crate::table::Row;

const MAX_ROWS: usize = 1 << 20;
const MAX_CHARACTERS: usize = 32_767;
/// The digits that Excel keeps of a number.
const MAX_DIGITS: usize = 15;
const WIDEST_PIXELS: u32 = 400;

/// Refuses the row with this index if a sheet cannot hold it.
pub(crate) fn check_fits(index: usize, row: &Row, added: usize) -> Result<()> {
    let remedy = "write CSV or Parquet";
    let is_long = |cell: &Json| cell_text(cell).encode_utf16().count() > MAX_CHARACTERS;
    let column_count = row.cells.len() + row.stray.len() + added;
    if index + 1 >= MAX_ROWS || column_count > MAX_COLUMNS {
        bail!("a sheet holds {MAX_ROWS} rows and {MAX_COLUMNS} columns; {remedy}");
    }
    let mut cells = row.cells.iter().map(|(_, cell)| cell).chain(&row.stray);
    if cells.any(is_long) {
        bail!(
            "line {}: a sheet's cell holds {MAX_CHARACTERS} characters; {remedy}",
            row.line
        );
    }
    Ok(())
}

pub(crate) fn write(
    out: &mut File,
    columns: &Columns,
    added: &AnswerColumns,
    rows: impl Iterator<Item = Result<AnsweredRow>>,
) -> Result<()> {
    save(out, fill(columns, added, rows)?)
}

/// Writes unsure rows for a person to correct.
pub(crate) fn write_for_review(
    out: &mut File,
    columns: &Columns,
    added: &AnswerColumns,
    text_columns: &[String],
    rows: impl Iterator<Item = Result<AnsweredRow>>,
) -> Result<()> {
    let mut rows: Vec<AnsweredRow> = rows.collect::<Result<_>>()?;
    review::sort_by_doubt(&mut rows, added, text_columns);
    let first_added = columns.names().len();
    let mut workbook = fill(columns, added, rows.iter().map(Ok))?;
    let sheet = workbook.worksheet_from_index(0).map_err(failed)?;
    review::mark_answers(sheet, added, first_added, &rows).map_err(failed)?;
    review::add_controls(&mut workbook, added, first_added, rows.len() as u32).map_err(failed)?;
    save(out, workbook)
}

fn fill(
    columns: &Columns,
    added: &AnswerColumns,
    rows: impl Iterator<Item = Result<impl Borrow<AnsweredRow>>>,
) -> Result<Workbook> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    let header = columns.names().iter().chain(&added.names);
    sheet
        .write_row_with_format(0, 0, header, &Format::new().set_bold())
        .map_err(failed)?;
    let mut writer = Writer {
        sheet,
        columns,
        added,
        formats: HashMap::new(),
    };
    for (line, row) in (1..).zip(rows) {
        writer.row(line, row?.borrow()).map_err(failed)?;
    }
    writer.sheet.set_freeze_panes(1, 0).map_err(failed)?;
    Ok(workbook)
}

/// The columns get their widths last, so that a filter's buttons have room.
fn save(out: &mut File, mut workbook: Workbook) -> Result<()> {
    let sheet = workbook.worksheet_from_index(0).map_err(failed)?;
    sheet.set_autofit_max_width(WIDEST_PIXELS).autofit();
    out.write_all(&workbook.save_to_buffer().map_err(failed)?)
        .map_err(io_error)
}

fn failed(cause: XlsxError) -> Error {
    Error::input(cause.to_string()).with_source(cause)
}

struct Writer<'a> {
    sheet: &'a mut Worksheet,
    columns: &'a Columns,
    added: &'a AnswerColumns,
    formats: HashMap<Arc<str>, Format>,
}

impl Writer<'_> {
    fn row(
        &mut self,
        line: u32,
        AnsweredRow { row, answers }: &AnsweredRow,
    ) -> Result<(), XlsxError> {
        for (index, (name, cell)) in row.cells.iter().enumerate() {
            self.cell(
                line,
                self.columns.position(index, name),
                cell,
                row.formatted.get(&index),
            )?;
        }
        let first_added = self.columns.names().len();
        for ((cell, &kind), column) in answers.iter().zip(&self.added.kinds).zip(first_added..) {
            let date = cell.as_str().ok().filter(|_| kind == Kind::Date);
            let day = date.and_then(|text| serial_day(text.parse().ok()?));
            let formatted = day.map(|number| Formatted {
                number,
                code: DATE_CODE.into(),
            });
            self.cell(line, column, &AnswerColumns::flat(cell), formatted.as_ref())?;
        }
        for (cell, column) in row.stray.iter().zip(first_added + answers.len()..) {
            self.cell(line, column, cell, None)?;
        }
        Ok(())
    }

    /// Text is always written as a string, which no spreadsheet runs.
    fn cell(
        &mut self,
        row: u32,
        column: usize,
        cell: &Json,
        formatted: Option<&Formatted>,
    ) -> Result<(), XlsxError> {
        let column = u16::try_from(column).map_err(|_| XlsxError::RowColumnLimitError)?;
        let written = match (cell, formatted) {
            (_, Some(Formatted { number, code })) => {
                let new_format = |code: &Arc<str>| Format::new().set_num_format(&**code);
                let format = self
                    .formats
                    .entry(code.clone())
                    .or_insert_with_key(new_format);
                self.sheet
                    .write_number_with_format(row, column, *number, format)
            }
            (Json::Bool(value), _) => self.sheet.write_boolean(row, column, *value),
            (Json::Number(digits), _) => match digits.parse::<f64>() {
                Ok(value) if value.is_finite() && keeps_digits(digits, value) => {
                    self.sheet.write_number(row, column, value)
                }
                _ => self.sheet.write_string(row, column, digits),
            },
            (other, _) => self.sheet.write_string(row, column, cell_text(other)),
        };
        written?;
        Ok(())
    }
}

/// Whether a sheet's number can stand for `digits`. A long fraction can if it came from a float.
fn keeps_digits(digits: &str, value: f64) -> bool {
    let written = significant_digits(digits);
    let is_fraction = digits.contains(['.', 'e', 'E']);
    written.len() <= MAX_DIGITS
        || (is_fraction && written == significant_digits(&value.to_string()))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .replace(['-', '.'], "")
        .trim_matches('0')
        .to_owned()
}

#[test]
fn digits_that_a_sheet_would_round_are_not_a_number() {
    let keeps = |digits: &str| keeps_digits(digits, digits.parse().unwrap());
    for number in [
        "1.5",
        "0.30000000000000004",
        "1.2345678901234567e-30",
        "-100000000000000000",
    ] {
        assert!(keeps(number), "{number}");
    }
    for number in [
        "12345678901234567.89",
        "1234567890123456",
        "0.12345678901234567890123",
    ] {
        assert!(!keeps(number), "{number}");
    }
}
