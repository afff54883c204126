//! A table's rows, with the columns that were added.

use furcate_core::Result;
use furcate_core::json::Json;

use crate::error::io_error;
use crate::table::{Form, Row};

/// Writes rows as text.
pub struct TableWriter {
    /// The form of the input. A workbook is written as CSV.
    pub form: Form,
    /// Whether added numbers are written as 0,9.
    pub decimal_comma: bool,
}

impl TableWriter {
    fn separator(&self) -> u8 {
        if let Form::Delimited(separator) = self.form { separator } else { b',' }
    }

    /// The header's line. With the mark, Excel reads the file as UTF-8.
    pub fn header(
        &self,
        names: &[String],
        added: &[String],
        byte_order_mark: bool,
    ) -> Result<String> {
        if self.form == Form::Json {
            return Ok(String::new());
        }
        let own = names.iter().map(|name| self.own(&Json::String(name.clone())));
        let line = self.line(own.chain(added.iter().map(|name| as_text(name))))?;
        Ok(if byte_order_mark { format!("\u{feff}{line}") } else { line })
    }

    /// A row's line.
    pub fn row(&self, row: &Row, added: Vec<(String, Json)>) -> Result<String> {
        if self.form == Form::Json {
            return Ok(format!("{}\n", Json::Object([&row.cells[..], &added].concat())));
        }
        let own = row.cells.iter().map(|(_, cell)| self.own(cell));
        self.line(
            own.chain(added.iter().map(|(_, cell)| self.new_cell(cell)))
                .chain(row.stray.iter().map(|cell| self.own(cell))),
        )
    }

    /// Whether a row that was written has an error, or `None` while `lines` end inside a cell.
    pub fn has_error(&self, lines: &[u8]) -> Result<Option<bool>> {
        if self.form == Form::Json {
            return Ok(Some(Json::parse(&String::from_utf8_lossy(lines))?.get("error").is_some()));
        }
        let is_whole = lines.iter().filter(|&&byte| byte == b'"').count() % 2 == 0;
        // A row without an error ends in that empty cell.
        Ok(is_whole.then(|| !lines.ends_with(&[self.separator(), b'\n'])))
    }

    /// A workbook knows text from formulas, and CSV only by its look.
    fn own(&self, cell: &Json) -> String {
        match cell {
            Json::String(text) if self.form != Form::Workbook => text.clone(),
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
