use std::collections::HashMap;
use std::sync::Arc;

use chrono::NaiveDate;
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use crate::answer_columns::{AnswerColumns, Kind};
use crate::error::bail;
use crate::header::cell_text;
use crate::table::{Formatted, Row};

const MOST_ROWS: usize = 1 << 20;
const MOST_COLUMNS: usize = 1 << 14;
const MOST_CHARACTERS: usize = 32_767;
/// The digits that Excel keeps of a number.
const MOST_DIGITS: usize = 15;
const WIDEST_PIXELS: u32 = 400;

/// Refuses the row with this index if a sheet cannot hold it.
pub(crate) fn check_fits(index: usize, row: &Row, added: usize) -> Result<()> {
    let remedy = "write CSV or Parquet";
    let is_long = |cell: &Json| cell_text(cell).encode_utf16().count() > MOST_CHARACTERS;
    if index + 1 >= MOST_ROWS || row.cells.len() + row.stray.len() + added > MOST_COLUMNS {
        bail!("a sheet holds {MOST_ROWS} rows and {MOST_COLUMNS} columns; {remedy}");
    } else if row.cells.iter().map(|(_, cell)| cell).chain(&row.stray).any(is_long) {
        bail!("line {}: a sheet's cell holds {MOST_CHARACTERS} characters; {remedy}", row.line);
    }
    Ok(())
}

/// A day as workbooks count it. They are wrong before March 1900.
pub(crate) fn serial_day(date: NaiveDate) -> Option<f64> {
    let days = date.signed_duration_since(NaiveDate::from_ymd_opt(1899, 12, 30)?).num_days();
    (days > 60).then_some(days as f64)
}

/// The bytes of a workbook with one sheet. Each row has a cell for each of `names`.
pub(crate) fn write(
    names: &[String],
    added: &AnswerColumns,
    rows: impl Iterator<Item = Result<(Row, Vec<Json>)>>,
) -> Result<Vec<u8>> {
    let failed = |cause: XlsxError| Error::input(cause.to_string()).with_source(cause);
    let (mut workbook, bold) = (Workbook::new(), Format::new().set_bold());
    let mut writer = Writer { sheet: workbook.add_worksheet(), formats: HashMap::new() };
    let header = names.iter().chain(&added.names);
    writer.sheet.write_row_with_format(0, 0, header, &bold).map_err(failed)?;
    for (line, row) in (1..).zip(rows) {
        let (row, answers) = row?;
        let own = row.cells.iter().enumerate().map(|(index, (_, cell))| {
            let at = row.formatted.binary_search_by_key(&index, |(at, _)| *at).ok();
            (cell.clone(), at.map(|at| row.formatted[at].1.clone()))
        });
        let answers = answers.iter().zip(&added.kinds).map(|(cell, kind)| {
            let day = cell.as_str().ok().filter(|_| *kind == Kind::Date);
            let day = day.and_then(|text| serial_day(text.parse().ok()?));
            (AnswerColumns::flat(cell), day.map(|day| (day, "yyyy-mm-dd".into())))
        });
        let stray = row.stray.iter().map(|cell| (cell.clone(), None));
        for (column, cell) in (0..).zip(own.chain(answers).chain(stray)) {
            writer.cell((line, column), cell).map_err(failed)?;
        }
    }
    writer.sheet.set_freeze_panes(1, 0).map_err(failed)?;
    writer.sheet.set_autofit_max_width(WIDEST_PIXELS).autofit();
    workbook.save_to_buffer().map_err(failed)
}

struct Writer<'a> {
    sheet: &'a mut Worksheet,
    formats: HashMap<Arc<str>, Format>,
}

impl Writer<'_> {
    /// Text is always written as a string, which no spreadsheet runs.
    fn cell(
        &mut self,
        (row, column): (u32, u16),
        cell: (Json, Option<Formatted>),
    ) -> Result<(), XlsxError> {
        let written = match cell {
            (_, Some((value, code))) => {
                let new = |code: &Arc<str>| Format::new().set_num_format(&**code);
                let format = self.formats.entry(code).or_insert_with_key(new);
                self.sheet.write_number_with_format(row, column, value, format)
            }
            (Json::Bool(value), _) => self.sheet.write_boolean(row, column, value),
            (Json::Number(digits), _) => match digits.parse::<f64>() {
                Ok(value) if value.is_finite() && !is_long_integer(&digits) => {
                    self.sheet.write_number(row, column, value)
                }
                _ => self.sheet.write_string(row, column, digits),
            },
            (other, _) => self.sheet.write_string(row, column, cell_text(&other)),
        };
        written.map(drop)
    }
}

fn is_long_integer(digits: &str) -> bool {
    !digits.contains(['.', 'e', 'E']) && digits.trim_matches(['-', '0']).len() > MOST_DIGITS
}
