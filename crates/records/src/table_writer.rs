//! Writes a table's rows as lines of text, with the columns that were added, and reads them back.

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::answer_columns::{AnswerColumns, Kind, TAG_SEPARATOR};
use crate::delimited::count_byte;
use crate::error::io_error;
use crate::form::Form;
use crate::formula;
use crate::header::{cell_text, unique_names};
use crate::table::{Row, Table};

/// With it, Excel reads a file as UTF-8.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Writes rows as JSON lines, or as delimited text.
pub struct TableWriter {
    /// `None` writes JSON.
    separator: Option<u8>,
    /// Whether numbers are written as 0,9.
    decimal_comma: bool,
    header: Vec<String>,
    text_columns: Vec<String>,
    /// The header's names as keys, which must differ. Rows of JSON have their own.
    keys: Option<Vec<String>>,
    added: AnswerColumns,
}

impl TableWriter {
    /// Writes the rows of `table` in `form`, which is JSON unless it is delimited.
    pub fn new(table: &Table, added: AnswerColumns, form: Form, decimal_comma: bool) -> Self {
        Self {
            separator: if let Form::Delimited(separator) = form {
                Some(separator)
            } else {
                None
            },
            decimal_comma,
            header: table.header.clone(),
            text_columns: table.text_columns.clone(),
            keys: (table.form != Form::Json).then(|| unique_names(&table.header, &added.names)),
            added,
        }
    }

    /// The header's line, unless rows have their own keys.
    pub fn header(&self, with_byte_order_mark: bool) -> Result<Option<String>> {
        let Some(separator) = self.separator else {
            return Ok(None);
        };
        let names = self.header.iter().chain(&self.added.names);
        let mut line = delimited_line(separator, names.map(|name| formula::escape(name)))?;
        if with_byte_order_mark {
            line.insert(0, BYTE_ORDER_MARK);
        }
        Ok(Some(line))
    }

    /// A row's line.
    pub fn row(&self, row: &Row, added: &[Json]) -> Result<String> {
        let Some(separator) = self.separator else {
            let mut cells = self.keyed_cells(row);
            cells.extend(self.added.names.iter().cloned().zip(added.iter().cloned()));
            return Ok(format!("{}\n", Json::Object(cells)));
        };
        let input = row.cells.iter().map(|(_, cell)| self.delimited_cell(cell));
        let added = added
            .iter()
            .map(|cell| self.delimited_cell(&AnswerColumns::flat(cell)));
        let stray = row.stray.iter().map(|cell| self.delimited_cell(cell));
        delimited_line(separator, input.chain(added).chain(stray))
    }

    /// Whether `lines` are the whole header. They are not while they end inside a cell.
    pub fn read_header_back(&self, lines: &[u8]) -> Result<bool> {
        let Some(separator) = self.separator else {
            return Ok(true);
        };
        let Some(names) = delimited_record(separator, lines)? else {
            return Ok(false);
        };
        let added = names
            .iter()
            .skip(self.header.len())
            .map(|name| formula::unescape(name));
        if added.take(self.added.names.len()).eq(&self.added.names) {
            return Ok(true);
        }
        Err(Error::input("this is not the header that the run wrote"))
    }

    /// The added cells that `row` was written with, or `None` while `lines` end inside it.
    /// Lines that hold another row's text are refused.
    pub fn read_back(&self, row: &Row, lines: &[u8]) -> Result<Option<Vec<Json>>> {
        let other_row = || {
            Error::input(format!(
                "this is not the row from line {} of the input",
                row.line
            ))
        };
        let mut text_cells = self
            .text_columns
            .iter()
            .filter_map(|name| row.position(name));
        let Some(separator) = self.separator else {
            let written = Json::parse(&String::from_utf8_lossy(lines))?;
            let cell = |name: &String| written.get(name).cloned().unwrap_or(Json::Null);
            let expected = self.keyed_cells(row);
            if text_cells.any(|index| cell(&expected[index].0) != expected[index].1) {
                return Err(other_row());
            }
            return Ok(Some(self.added.names.iter().map(cell).collect()));
        };

        let Some(written) = delimited_record(separator, lines)? else {
            if self.has_stray_quote(separator, row, lines)? {
                return Err(Error::input("a quote is left open here"));
            }
            return Ok(None);
        };
        let lacks_cells = written.len() < self.header.len() + self.added.names.len();
        if lacks_cells && !lines.ends_with(b"\n") {
            return Ok(None);
        }
        let cell = |index: usize| written.get(index).map_or("", String::as_str);
        if text_cells
            .any(|index| !same_text(cell(index), &self.delimited_cell(&row.cells[index].1)))
        {
            return Err(other_row());
        }
        let first_added = self.header.len();
        let added = self
            .added
            .kinds
            .iter()
            .zip(first_added..)
            .map(|(&kind, index)| {
                // A row that was answered has a probability beside each answer.
                added_cell(
                    kind,
                    formula::unescape(cell(index)),
                    !cell(index + 1).is_empty(),
                )
            });
        Ok(Some(added.collect()))
    }

    /// Whether the open quote in `lines` is one that a person left, which would swallow every later
    /// row. Otherwise the cell goes on in the next line, or an interruption tore it.
    fn has_stray_quote(&self, separator: u8, row: &Row, lines: &[u8]) -> Result<bool> {
        if count_byte(lines, b'\n') > self.max_line_breaks(row) {
            return Ok(true);
        }
        let cells = first_record(separator, lines)?;
        let open_cell = cells.last().map_or("", String::as_str);
        let Some((first_line, _)) = open_cell.split_once('\n') else {
            return Ok(false);
        };
        let is_in_input = |(_, cell): &(String, Json)| {
            cell_text(cell).contains(formula::unescape(first_line.trim_end()))
        };
        // Without the quote, the line would be a whole row.
        let swallowed_cells = count_byte(first_line.as_bytes(), separator);
        let column_count = self.header.len() + self.added.names.len();
        let is_whole_row = swallowed_cells > 0 && cells.len() + swallowed_cells >= column_count;
        Ok(is_whole_row && !row.cells.iter().any(is_in_input))
    }

    /// Each added cell can repeat the row's text, and an option's name can have a line break too.
    fn max_line_breaks(&self, row: &Row) -> usize {
        let cells = row.cells.iter().map(|(_, cell)| cell).chain(&row.stray);
        let breaks: usize = cells
            .map(|cell| cell_text(cell).matches('\n').count())
            .sum();
        (breaks + 1) * (self.added.names.len() + 1)
    }

    fn keyed_cells(&self, row: &Row) -> Vec<(String, Json)> {
        let Some(keys) = &self.keys else {
            return row.cells.clone();
        };
        let values = row.cells.iter().map(|(_, cell)| cell.clone());
        keys.iter().cloned().zip(values).collect()
    }

    fn delimited_cell(&self, cell: &Json) -> String {
        match cell {
            Json::String(text) => formula::escape(text),
            Json::Number(digits) if self.decimal_comma => digits.replace('.', ","),
            other => cell_text(other),
        }
    }
}

/// Editors change line ends, and not every version escaped the input's formulas.
pub(crate) fn same_text(a: &str, b: &str) -> bool {
    let words = |text| str::trim_start_matches(text, '\'').split_whitespace();
    words(a).eq(words(b))
}

pub(crate) fn added_cell(kind: Kind, text: &str, was_answered: bool) -> Json {
    match kind {
        Kind::List if was_answered => {
            let tags = text.split(TAG_SEPARATOR).filter(|tag| !tag.is_empty());
            Json::Array(tags.map(|tag| Json::String(tag.to_owned())).collect())
        }
        _ if text.is_empty() => Json::Null,
        // Someone may have typed words over a number.
        Kind::Number => Json::parse(&text.replace(',', ".")).unwrap_or(Json::Null),
        Kind::Vector(_) => Json::parse(text).unwrap_or(Json::Null),
        Kind::Flag => Json::Bool(text.eq_ignore_ascii_case("true")),
        _ => Json::String(text.to_owned()),
    }
}

fn delimited_line(separator: u8, cells: impl Iterator<Item = String>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(separator)
        .from_writer(Vec::new());
    writer.write_record(cells).map_err(io_error)?;
    writer.flush().map_err(io_error)?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

/// The cells of one record, or `None` if its last quote is still open.
fn delimited_record(separator: u8, lines: &[u8]) -> Result<Option<Vec<String>>> {
    if count_byte(lines, b'"') % 2 == 1 {
        return Ok(None);
    }
    first_record(separator, lines).map(Some)
}

fn first_record(separator: u8, lines: &[u8]) -> Result<Vec<String>> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder
        .delimiter(separator)
        .has_headers(false)
        .from_reader(lines);
    // A tear can fall inside a character.
    let record = reader.byte_records().next().transpose().map_err(io_error)?;
    let record = csv::StringRecord::from_byte_record_lossy(record.unwrap_or_default());
    Ok(record.iter().map(str::to_owned).collect())
}
