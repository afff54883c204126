//! A table of texts: CSV, TSV, a workbook, or JSON objects.

use std::io::{Cursor, Read};

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::error::{At, bail, io_error};
use crate::header::{Line, TITLE_ROWS, cell_text, is_blank, missing_column, same_name};
use crate::source::Source;
use crate::split::Splitter;
use crate::{delimited, workbook};

/// How much of a table says what form it has.
const HEAD_BYTES: u64 = 256 << 10;

/// How a table is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As JSON objects.
    Json,
    /// As text, with this separator.
    Delimited(u8),
    /// As a sheet.
    Workbook,
}

/// A table whose header is read.
pub struct Table {
    /// How it is stored.
    pub form: Form,
    /// The names of the columns. For JSON, those of the first rows.
    pub header: Vec<String>,
    /// The rows below the header.
    pub rows: Box<dyn Iterator<Item = Result<Row>> + Send>,
}

/// One row.
pub struct Row {
    /// The line that it starts on.
    pub line: usize,
    /// Its cells, under their names.
    pub cells: Vec<(String, Json)>,
    /// The cells that lie past the last column.
    pub stray: Vec<Json>,
    /// Why it cannot be read.
    pub problem: Option<Error>,
}

impl Source {
    /// Opens a table, which must have `column`.
    pub fn table(&self, column: &str, sheet: Option<&str>) -> Result<Table> {
        let (mut bytes, mut head, name) = (self.bytes()?, Vec::new(), self.name());
        bytes.by_ref().take(HEAD_BYTES).read_to_end(&mut head).at(|| self.unreadable())?;
        let start: Vec<u8> =
            head.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
        let whole = Cursor::new(head.clone()).chain(bytes);
        let table = if head.starts_with(b"PK\x03\x04") || head.starts_with(b"\xd0\xcf\x11\xe0") {
            workbook::lines(whole, column, sheet)
                .map(|lines| Table::of_lines(Form::Workbook, lines.into_iter().map(Ok)))
        } else if matches!(start[..], [b'{', b'"' | b'}'] | [b'[', b'{' | b']']) {
            Table::of_json(&head, whole, column)
        } else {
            let prefers_tabs =
                [".tsv", ".tab"].iter().any(|ending| name.to_lowercase().ends_with(ending));
            delimited::lines(&head, whole, column, prefers_tabs)
                .map(|(separator, lines)| Table::of_lines(Form::Delimited(separator), lines))
        };
        let mut table =
            table.and_then(|table| table.require(column).map(|()| table)).at(|| name.clone())?;
        table.rows = Box::new(table.rows.map(move |row| row.at(|| name.clone())));
        Ok(table)
    }
}

impl Table {
    /// Refuses a table that has no such column, or two.
    pub fn require(&self, column: &str) -> Result<()> {
        let count = |test: fn(&str, &str) -> bool| {
            self.header.iter().filter(|name| test(name, column)).count()
        };
        match (count(|a, b| a == b), count(same_name)) {
            (_, 0) => Err(missing_column(column, &self.header)),
            (1, _) | (0, 1) => Ok(()),
            _ if self.form == Form::Json => Ok(()),
            _ => bail!("several columns are named {column:?}; rename all but one"),
        }
    }

    fn of_json(
        head: &[u8],
        whole: impl std::io::BufRead + Send + 'static,
        column: &str,
    ) -> Result<Self> {
        let (mut header, first) =
            (Vec::new(), Vec::from_iter(Splitter::new(head).take(TITLE_ROWS).flatten()));
        for (name, _) in
            first.iter().flat_map(|record| record.json.iter().flat_map(Json::as_object).flatten())
        {
            header.extend((!header.contains(name)).then(|| name.clone()));
        }
        // A first row that is too long or malformed says nothing, and gets its own error.
        header.extend((header.is_empty() && !first.is_empty()).then(|| column.to_owned()));
        let rows = Splitter::new(whole).map(|record| {
            let record = record.map_err(io_error)?;
            let cells = record.json.and_then(|json| json.as_object().map(<[_]>::to_vec));
            Ok(Row {
                line: record.line,
                problem: cells.clone().err(),
                cells: cells.unwrap_or_default(),
                stray: Vec::new(),
            })
        });
        Ok(Self { form: Form::Json, header, rows: Box::new(rows) })
    }

    /// The first of `lines` is the header.
    fn of_lines(
        form: Form,
        mut lines: impl Iterator<Item = Result<Line>> + Send + 'static,
    ) -> Self {
        let header: Vec<String> = lines
            .next()
            .into_iter()
            .flatten()
            .flat_map(|(_, cells)| cells)
            .map(|cell| cell_text(&cell))
            .collect();
        let names = header.clone();
        let lines =
            lines.filter(|line| !matches!(line, Ok((_, cells)) if cells.iter().all(is_blank)));
        let rows = lines.map(move |line| Ok(Row::under(&names, line?)));
        Self { form, header, rows: Box::new(rows) }
    }
}

impl Row {
    fn under(names: &[String], (line, mut cells): Line) -> Self {
        let mut stray = cells.split_off(cells.len().min(names.len()));
        while stray.pop_if(|cell| is_blank(cell)).is_some() {}
        cells.resize(names.len(), Json::String(String::new()));
        let problem = (!stray.is_empty()).then(|| {
            let (count, width) = (names.len() + stray.len(), names.len());
            Error::input(format!(
                "the row has {count} cells and the header {width}; \
                 put quotes around a cell that holds the separator"
            ))
        });
        Self { line, cells: names.iter().cloned().zip(cells).collect(), stray, problem }
    }

    /// A cell's text, the same whatever line ends it was saved with.
    pub fn text(&self, column: &str) -> Result<String> {
        self.problem.clone().map_or(Ok(()), Err)?;
        let exact = self.cells.iter().find(|(name, _)| name == column);
        let cell = exact.or_else(|| self.cells.iter().find(|(name, _)| same_name(name, column)));
        let (_, cell) =
            cell.ok_or_else(|| Error::input("this field is required").within(column))?;
        Ok(cell_text(cell).trim().replace("\r\n", "\n").replace('\r', "\n"))
    }
}
