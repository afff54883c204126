//! A table of texts: CSV, TSV, a workbook, or JSON objects.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail};
use furcate_core::Error;
use furcate_core::json::Json;

use super::split::Splitter;
use super::{Source, delimited, workbook};

/// How much of a table says what form it has, and how many rows may stand above its header.
const HEAD_BYTES: u64 = 256 << 10;
pub(super) const TITLE_ROWS: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Json,
    Delimited(u8),
    Workbook,
}

pub struct Table {
    pub form: Form,
    /// The names of the columns. For JSON, those of the first rows.
    pub header: Vec<String>,
    pub rows: Box<dyn Iterator<Item = Result<Row>> + Send>,
}

pub struct Row {
    pub line: usize,
    pub cells: Vec<(String, Json)>,
    /// The cells that lie past the last column.
    pub stray: Vec<Json>,
    /// Why it cannot be read.
    pub problem: Option<Error>,
}

/// A line's number and its cells.
pub(super) type Line = (usize, Vec<Json>);

pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

pub(super) fn is_blank(cell: &Json) -> bool {
    *cell == Json::Null || cell.as_str().is_ok_and(|text| text.trim().is_empty())
}

/// Which of the first lines is the header, and how many names it has: the widest with `column`.
pub(super) fn find_header(lines: &[Line], column: &str) -> Option<(usize, usize)> {
    let named = lines.iter().take(TITLE_ROWS).enumerate();
    let named = named
        .filter(|(_, (_, cells))| cells.iter().any(|cell| same_name(&cell_text(cell), column)));
    named
        .map(|(index, (_, cells))| (index, cells.iter().filter(|cell| !is_blank(cell)).count()))
        .rev()
        .max_by_key(|&(_, width)| width)
}

pub(super) fn cell_text(cell: &Json) -> String {
    match cell {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(super) fn missing_column(column: &str, names: &[String]) -> anyhow::Error {
    let names: Vec<_> =
        names.iter().take(20).map(|name| format!("{:?}", format!("{name:.40}"))).collect();
    match names.is_empty() {
        true => anyhow::anyhow!("the table is empty"),
        false => {
            anyhow::anyhow!("there is no column {column:?}; the table has {}", names.join(", "))
        }
    }
}

/// The names in the line that is likeliest to be the header.
pub(super) fn likely_names(lines: &[Line]) -> Vec<String> {
    let lines = lines.iter().take(TITLE_ROWS).map(|(_, cells)| {
        Vec::from_iter(cells.iter().filter(|cell| !is_blank(cell)).map(cell_text))
    });
    lines.rev().max_by_key(Vec::len).unwrap_or_default()
}

impl Source {
    /// Opens a table, which must have `column`.
    pub fn table(&self, column: &str, sheet: Option<&str>) -> Result<Table> {
        let (mut bytes, mut head, name) = (self.bytes()?, Vec::new(), self.name());
        bytes
            .by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .with_context(|| self.unreadable())?;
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
        let mut table = table
            .and_then(|table| table.require(column).map(|()| table))
            .with_context(|| name.clone())?;
        table.rows = Box::new(table.rows.map(move |row| row.with_context(|| name.clone())));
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
            let record = record?;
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
        let rows = lines.filter(|line| !line.as_ref().is_ok_and(|(_, cells)| cells.iter().all(is_blank))).map(move |line| {
            let (line, mut cells) = line?;
            let mut stray = cells.split_off(cells.len().min(names.len()));
            stray.truncate(stray.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1));
            cells.resize(names.len(), Json::String(String::new()));
            let problem = (!stray.is_empty()).then(|| {
                Error::input(format!("the row has {} cells and the header {}; put quotes around a cell that holds the separator", names.len() + stray.len(), names.len()))
            });
            Ok(Row { line, cells: names.iter().cloned().zip(cells).collect(), stray, problem })
        });
        Self { form, header, rows: Box::new(rows) }
    }
}

impl Row {
    /// A cell's text, the same whatever line ends it was saved with.
    pub fn text(&self, column: &str) -> furcate_core::Result<String> {
        self.problem.clone().map_or(Ok(()), Err)?;
        let exact = self.cells.iter().find(|(name, _)| name == column);
        let cell = exact.or_else(|| self.cells.iter().find(|(name, _)| same_name(name, column)));
        let (_, cell) =
            cell.ok_or_else(|| Error::input("this field is required").within(column))?;
        Ok(cell_text(cell).trim().replace("\r\n", "\n").replace('\r', "\n"))
    }
}
