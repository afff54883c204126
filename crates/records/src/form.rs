//! The forms that a table is stored in, and which of them a file's name asks for.

use std::path::Path;

use furcate_core::Result;

use crate::error::refusal;

/// Extensions of formats that are not written. Any other unknown one names no format.
const NOT_WRITTEN: [&str; 28] = [
    "7z", "arrow", "avro", "bz2", "db", "docx", "duckdb", "feather", "gz", "htm", "html", "ipc",
    "numbers", "ods", "orc", "pdf", "pickle", "pkl", "sqlite", "toml", "xls", "xlsb", "xlsm",
    "xml", "xz", "yaml", "zip", "zst",
];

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
    /// With commas.
    pub const CSV: Self = Self::Delimited(b',');

    /// The form that the extension of `path` names, if any. One that cannot be written is refused.
    pub fn named_by(path: &Path) -> Result<Option<Self>> {
        let extension = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        match extension.as_str() {
            "csv" => Ok(Some(Self::CSV)),
            "tsv" | "tab" => Ok(Some(Self::Delimited(b'\t'))),
            "json" | "jsonl" | "ndjson" => Ok(Some(Self::Json)),
            "xlsx" => Ok(Some(Self::Workbook)),
            "parquet" | "pq" => Ok(Some(Self::Parquet)),
            known if NOT_WRITTEN.contains(&known) => {
                let message = format!(
                    "cannot write {} as .{known}; use .jsonl or, for a table, .csv, .tsv, .xlsx or .parquet",
                    path.display()
                );
                Err(refusal(message, &["output"]))
            }
            _ => Ok(None),
        }
    }

    /// The form in which a table of this form is written, given the one that was `asked` for.
    pub fn written_as(self, asked: Option<Self>) -> Self {
        match (self, asked) {
            // Where Excel writes CSV with semicolons, it also expects them.
            (Self::Delimited(b';'), Some(Self::CSV)) => self,
            (_, Some(asked)) => asked,
            (Self::Workbook | Self::Parquet, None) => Self::CSV,
            (_, None) => self,
        }
    }

    /// Whether a file of this form can only be written once all rows of the `input` are done.
    pub fn is_written_whole(self, input: Self) -> bool {
        match self {
            Self::Workbook | Self::Parquet => true,
            // The header comes first, and any row of JSON may bring a new column.
            Self::Delimited(_) => input == Self::Json,
            Self::Json => false,
        }
    }
}
