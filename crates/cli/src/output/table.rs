//! A table's rows, with the columns that were added.

use anyhow::Result;
use furcate_core::json::Json;

use crate::input::{Form, Row};

pub struct TableWriter {
    pub form: Form,
    pub decimal_comma: bool,
}

impl TableWriter {
    pub fn separator(&self) -> u8 {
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
        writer.write_record(cells)?;
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// Marks what a spreadsheet would take for a formula as text.
fn as_text(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let acts = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    format!("{}{text}", if acts { "'" } else { "" })
}
