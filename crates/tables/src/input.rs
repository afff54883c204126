//! Opens an input, and finds the texts in it.

use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::{GenerateRequest, Question, Request};
use furcate_records::{DEFAULT_COLUMN, Encoding, Source, Table};
use serde::Deserialize;

/// Where the texts of a table are.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TableOptions {
    /// The column that holds the texts, or several between commas. By default, `text`.
    pub column: String,
    /// A column of images: paths from the table's folder, data URLs, or Parquet's bytes. A folder of
    /// images is a table too, with the columns `file` and `folder`.
    pub image_column: Option<String>,
    /// The sheet of a workbook, if several have that column.
    pub sheet: Option<String>,
    /// The WHATWG label of the file's encoding, such as `windows-1252`. By default, UTF-8.
    pub encoding: Option<String>,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            column: DEFAULT_COLUMN.to_owned(),
            image_column: None,
            sheet: None,
            encoding: None,
        }
    }
}

impl TableOptions {
    /// Checks that the table at `path` can be read.
    #[doc(hidden)]
    pub fn source(&self, path: &Path) -> Result<Source> {
        if path.is_dir() {
            return Source::of_images(path, false);
        }
        let mut source = open_source(path, self.encoding.as_deref())?;
        if let Some(column) = &self.image_column {
            source.set_image_column(column);
        }
        Ok(source)
    }

    /// The same for labelled rows. Of a folder of images, the subfolders are the labels.
    pub(crate) fn labelled_source(&self, path: &Path) -> Result<Source> {
        match path.is_dir() {
            true => Source::of_images(path, true),
            false => self.source(path),
        }
    }

    pub(crate) fn table(&self, source: &Source) -> Result<Table> {
        source.table(&self.column, self.sheet.as_deref())
    }
}

/// Checks that `path` can be read. `-` is standard input, and `encoding` is a WHATWG label.
pub fn open_source(path: &Path, encoding: Option<&str>) -> Result<Source> {
    let label = encoding.unwrap_or("utf-8");
    let Some(encoding) = Encoding::for_label_no_replacement(label.as_bytes()) else {
        let message = format!("{label:?} is no WHATWG label, such as utf-8 or windows-1252");
        return Err(Error::input(message).within("encoding"));
    };
    Source::new(path, Some(encoding))
}

/// Reads a record to generate for, which gets no defaults from any settings.
pub fn bare_request(record: &Json) -> Result<GenerateRequest> {
    GenerateRequest::from_json(record, &GenerateRequest::prompt(""))
}

/// A request, or why a record is none.
pub struct NumberedRequest {
    /// The line that the record starts on.
    pub line: usize,
    /// What it asks.
    pub request: Result<Request>,
}

/// The requests of a file of records or, if there are `questions`, of a table's rows.
pub fn read_requests(
    source: &Source,
    options: &TableOptions,
    questions: Option<Vec<Question>>,
) -> Result<Box<dyn Iterator<Item = Result<NumberedRequest>>>> {
    let Some(questions) = questions else {
        return Ok(Box::new(source.records()?.map(|record| {
            let record = record?;
            Ok(NumberedRequest {
                line: record.line,
                request: record.json.and_then(|json| Request::from_json(&json)),
            })
        })));
    };
    let table = options.table(source)?;
    Ok(Box::new(table.rows.map(move |row| {
        let row = row?;
        let text = row.text(&table.text_columns);
        Ok(NumberedRequest {
            line: row.line,
            request: text.map(|text| Request::new(text, questions.clone())),
        })
    })))
}
