//! A table of texts: CSV, TSV, a workbook, Parquet, or JSON objects.

use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::error::{At, bail, read_error};
use crate::header::{
    Line, TITLE_ROWS, cell_text, is_blank, missing_column, same_name, text_columns,
};
use crate::source::Source;
use crate::split::Splitter;
use crate::{delimited, parquet, workbook};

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
    /// As Parquet.
    Parquet,
}

impl Form {
    /// The form that a file's name asks for, if that is written whole and not row by row.
    pub fn whole(path: &Path) -> Option<Self> {
        match &path.extension()?.to_str()?.to_ascii_lowercase()[..] {
            "xlsx" => Some(Self::Workbook),
            "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }
}

/// A cell as a workbook holds it: a number, and the code of the format that shows it.
pub(crate) type Formatted = (f64, Arc<str>);

/// A table whose header is read.
pub struct Table {
    /// How it is stored.
    pub form: Form,
    /// The names of the columns. For JSON, those of the first rows.
    pub header: Vec<String>,
    /// The columns that hold the text.
    pub text_columns: Vec<String>,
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
    /// Its dates and other numbers with a format, by the index of their cell.
    pub(crate) formatted: Vec<(usize, Formatted)>,
}

impl Source {
    /// Opens a table, which must have `column`, or else each that it lists between commas.
    pub fn table(&self, column: &str, sheet: Option<&str>) -> Result<Table> {
        let (mut bytes, mut magic, name) = (self.bytes()?, Vec::new(), self.name());
        bytes.by_ref().take(4).read_to_end(&mut magic).at(|| self.unreadable())?;
        let whole = Cursor::new(magic.clone()).chain(bytes);
        let table = match &magic[..] {
            b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => workbook::table(whole, column, sheet),
            b"PAR1" => parquet::table(self.file(), whole),
            _ => self.text_table(whole, column),
        };
        let mut table = table.at(|| name.clone())?;
        table.text_columns = table.listed(column);
        table.text_columns.iter().try_for_each(|own| table.require(own)).at(|| name.clone())?;
        table.rows = Box::new(table.rows.map(move |row| row.at(|| name.clone())));
        Ok(table)
    }

    fn text_table(&self, bytes: impl Read + Send + 'static, column: &str) -> Result<Table> {
        let (mut text, mut head) = (self.decoded(bytes), Vec::new());
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(read_error)?;
        let start: Vec<u8> =
            head.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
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

impl Table {
    pub(crate) fn new(
        form: Form,
        header: Vec<String>,
        rows: impl Iterator<Item = Result<Row>> + Send + 'static,
    ) -> Self {
        Self { form, header, text_columns: Vec::new(), rows: Box::new(rows) }
    }

    /// A table in memory, whose first `text_count` columns hold the text. Its lines count from 0.
    pub fn of_rows(header: Vec<String>, text_count: usize, rows: Vec<Result<Vec<Json>>>) -> Self {
        let (names, text_columns) = (header.clone(), header[..text_count].to_vec());
        let rows = rows.into_iter().enumerate().map(move |(line, cells)| {
            let problem = cells.as_ref().err().cloned();
            Ok(Row { problem, ..Row::under(&names, (line, cells.unwrap_or_default())) })
        });
        Self { text_columns, ..Self::new(Form::Json, header, rows) }
    }

    /// The columns that `column` stands for: itself, or else each that it lists between commas.
    pub fn listed(&self, column: &str) -> Vec<String> {
        text_columns(column, &self.header)
    }

    /// Where a column is in the header. Letter case counts only if it tells two apart.
    pub fn position(&self, column: &str) -> Result<usize> {
        self.require(column)?;
        let exact = self.header.iter().position(|name| name == column);
        let found = exact.or_else(|| self.header.iter().position(|name| same_name(name, column)));
        found.ok_or_else(|| missing_column(column, &self.header))
    }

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
            let record = record.map_err(read_error)?;
            let cells = record.json.and_then(|json| json.as_object().map(<[_]>::to_vec));
            Ok(Row {
                line: record.line,
                problem: cells.clone().err(),
                cells: cells.unwrap_or_default(),
                stray: Vec::new(),
                formatted: Vec::new(),
            })
        });
        Ok(Self::new(Form::Json, header, rows))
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
        Self::new(form, header, rows)
    }
}

impl Row {
    pub(crate) fn under(names: &[String], (line, mut cells): Line) -> Self {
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
        Self {
            line,
            cells: names.iter().cloned().zip(cells).collect(),
            stray,
            problem,
            formatted: Vec::new(),
        }
    }

    /// The text in `columns`. Of several, each that is not empty comes under its name.
    pub fn text(&self, columns: &[String]) -> Result<String> {
        self.problem.clone().map_or(Ok(()), Err)?;
        let text = |column: &String| {
            let text = cell_text(self.cell(column)?);
            Some(text.trim().replace("\r\n", "\n").replace('\r', "\n"))
        };
        let texts = Vec::from_iter(columns.iter().filter_map(|name| Some((name, text(name)?))));
        match (columns, &texts[..]) {
            (_, []) => Err(Error::input("this field is required").within(&columns[0])),
            ([_], [(_, text)]) => Ok(text.clone()),
            _ => {
                let named = texts.iter().filter(|(_, text)| !text.is_empty());
                Ok(Vec::from_iter(named.map(|(name, text)| format!("{name}: {text}"))).join("\n"))
            }
        }
    }

    pub(crate) fn cell(&self, column: &str) -> Option<&Json> {
        let exact = self.cells.iter().find(|(name, _)| name == column);
        let cell = exact.or_else(|| self.cells.iter().find(|(name, _)| same_name(name, column)));
        cell.map(|(_, cell)| cell)
    }
}
