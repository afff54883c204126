//! A table's rows, with the columns that were added.

use furcate_core::Result;
use furcate_core::json::Json;

use crate::answer_columns::{AnswerColumns, Kind, TAG_SEPARATOR};
use crate::error::io_error;
use crate::header::unique_names;
use crate::table::{Form, Row, Table};

/// Writes rows as text.
pub struct TableWriter {
    /// That of the input, or JSON. A workbook and Parquet are written as CSV.
    form: Form,
    /// Whether added numbers are written as 0,9.
    decimal_comma: bool,
    header: Vec<String>,
    /// The header's names as keys, which must differ. Rows of JSON have their own.
    keys: Option<Vec<String>>,
    /// The columns that it adds.
    pub added: AnswerColumns,
}

impl TableWriter {
    /// For the rows of `table`.
    pub fn new(table: &Table, added: AnswerColumns, as_json: bool, decimal_comma: bool) -> Self {
        Self {
            form: if as_json { Form::Json } else { table.form },
            decimal_comma,
            header: table.header.clone(),
            keys: (table.form != Form::Json).then(|| unique_names(&table.header, &added.names)),
            added,
        }
    }

    /// Whether its rows follow a header.
    pub fn has_header(&self) -> bool {
        self.form != Form::Json
    }

    fn separator(&self) -> u8 {
        if let Form::Delimited(separator) = self.form { separator } else { b',' }
    }

    /// The header's line. With the mark, Excel reads the file as UTF-8.
    pub fn header(&self, byte_order_mark: bool) -> Result<String> {
        if self.form == Form::Json {
            return Ok(String::new());
        }
        let own = self.header.iter().map(|name| self.own(&Json::String(name.clone())));
        let line = self.line(own.chain(self.added.names.iter().map(|name| as_text(name))))?;
        Ok(if byte_order_mark { format!("\u{feff}{line}") } else { line })
    }

    /// A row's line.
    pub fn row(&self, row: &Row, added: &[Json]) -> Result<String> {
        if self.form == Form::Json {
            let mut cells = row.cells.clone();
            cells
                .iter_mut()
                .zip(self.keys.iter().flatten())
                .for_each(|(own, key)| own.0.clone_from(key));
            cells.extend(self.added.names.iter().cloned().zip(added.iter().cloned()));
            return Ok(format!("{}\n", Json::Object(cells)));
        }
        let own = row.cells.iter().map(|(_, cell)| self.own(cell));
        self.line(
            own.chain(added.iter().map(|cell| self.new_cell(&AnswerColumns::flat(cell))))
                .chain(row.stray.iter().map(|cell| self.own(cell))),
        )
    }

    /// The added cells of a row that was written, or `None` while `lines` end inside a cell.
    pub fn read_back(&self, lines: &[u8]) -> Result<Option<Vec<Json>>> {
        if self.form == Form::Json {
            let row = Json::parse(&String::from_utf8_lossy(lines))?;
            let cell = |name: &String| row.get(name).cloned().unwrap_or(Json::Null);
            return Ok(Some(self.added.names.iter().map(cell).collect()));
        } else if lines.iter().filter(|&&byte| byte == b'"').count() % 2 == 1 {
            return Ok(None);
        }
        let mut reader = csv::ReaderBuilder::new();
        let mut reader = reader.delimiter(self.separator()).has_headers(false).from_reader(lines);
        let record = reader.records().next().transpose().map_err(io_error)?.unwrap_or_default();
        let text = |index| record.get(self.header.len() + index).unwrap_or_default();
        let cells = self.added.kinds.iter().enumerate().map(|(index, kind)| {
            let bare = text(index).strip_prefix('\'').filter(|own| as_text(own) == text(index));
            match (kind, bare.unwrap_or(text(index))) {
                // A row that was answered has a probability beside its tags.
                (Kind::List, tags) if !text(index + 1).is_empty() => {
                    let tags = tags.split(TAG_SEPARATOR).filter(|own| !own.is_empty());
                    Json::Array(tags.map(|own| Json::String(own.to_owned())).collect())
                }
                (_, "") => Json::Null,
                (Kind::Number, digits) => Json::Number(digits.replace(',', ".")),
                (Kind::Flag, truth) => Json::Bool(truth == "true"),
                (_, text) => Json::String(text.to_owned()),
            }
        });
        Ok(Some(cells.collect()))
    }

    /// A workbook knows text from formulas, and CSV only by its look.
    fn own(&self, cell: &Json) -> String {
        match cell {
            Json::String(text) if matches!(self.form, Form::Delimited(_)) => text.clone(),
            _ => self.new_cell(cell),
        }
    }

    fn new_cell(&self, cell: &Json) -> String {
        match cell {
            Json::Null => String::new(),
            Json::String(text) => as_text(text),
            Json::Number(digits) if self.decimal_comma => digits.replace('.', ","),
            other => other.to_string(),
        }
    }

    fn line(&self, cells: impl Iterator<Item = String>) -> Result<String> {
        let mut writer =
            csv::WriterBuilder::new().delimiter(self.separator()).from_writer(Vec::new());
        writer.write_record(cells).map_err(io_error)?;
        writer.flush().map_err(io_error)?;
        Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
    }
}

/// Marks what a spreadsheet would take for a formula as text.
fn as_text(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let acts = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    format!("{}{text}", if acts { "'" } else { "" })
}
