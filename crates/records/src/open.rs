//! Tells a table's form by its first bytes, and opens it.

use std::io::{Cursor, Read};

use furcate_core::Result;

use crate::error::{At, read_error};
use crate::form::Form;
use crate::source::Source;
use crate::table::Table;
use crate::{delimited, parquet, workbook};

/// The column that holds the texts, unless the user names another.
pub const DEFAULT_COLUMN: &str = "text";
/// How much of a table says what form it has.
const HEAD_BYTES: u64 = 256 << 10;

impl Source {
    /// Opens a table, which must have `column`, or else each that it lists between commas. With a
    /// column of images, it may lack the default one.
    pub fn table(&self, text_column: &str, sheet: Option<&str>) -> Result<Table> {
        // This one tells which row is the header.
        let column = self.image_column().unwrap_or(text_column);
        let name = self.name();
        let mut bytes = self.bytes()?;
        let mut magic = Vec::new();
        bytes
            .by_ref()
            .take(4)
            .read_to_end(&mut magic)
            .at(|| self.unreadable())?;
        let whole = Cursor::new(magic.clone()).chain(bytes);
        let table = match &magic[..] {
            b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => workbook::table(whole, column, sheet),
            b"PAR1" => parquet::table(self.file(), whole),
            _ => self.text_table(whole, column),
        };
        let mut table = table.at(|| name.clone())?;
        table.text_columns = table.listed(text_column);
        if let Some(images) = &self.image_column {
            if text_column == DEFAULT_COLUMN && !table.has(DEFAULT_COLUMN) {
                table.text_columns.clear();
            }
            table.put_images_first(images.clone());
        }
        table
            .text_columns
            .iter()
            .try_for_each(|column| table.require(column))
            .at(|| name.clone())?;
        table.rows = Box::new(table.rows.map(move |row| row.at(|| name.clone())));
        Ok(table)
    }

    fn text_table(&self, bytes: impl Read + Send + 'static, column: &str) -> Result<Table> {
        let mut text = self.decoded(bytes);
        let mut head = Vec::new();
        text.by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .map_err(read_error)?;
        let start: Vec<u8> = head
            .iter()
            .copied()
            .filter(|byte| !byte.is_ascii_whitespace())
            .take(2)
            .collect();
        let whole = Cursor::new(head.clone()).chain(text);
        if matches!(start[..], [b'{', b'"' | b'}'] | [b'[', b'{' | b']']) {
            return Table::of_json(&head, whole, column);
        }
        let name = self.name().to_lowercase();
        let prefers_tabs = [".tsv", ".tab"].iter().any(|ending| name.ends_with(ending));
        let (separator, lines) = delimited::lines(&head, whole, column, prefers_tabs)?;
        Ok(Table::of_lines(Form::Delimited(separator), lines))
    }
}
