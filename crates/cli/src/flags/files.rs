//! The flags that say where texts come from, and where results go.

use std::path::{Path, PathBuf};

use furcate_core::Image;
use furcate_records::{Encoding, Source};
use furcate_tables::internal::open_source;
use furcate_tables::{OutputOptions, TableOptions};

use super::parsers::count;
use crate::next_command::NextCommand;

const TABLE_ENDINGS: [&str; 6] = [".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet"];

#[derive(clap::Args)]
pub struct InputArgs {
    /// The input's encoding, such as gbk, shift_jis, or windows-1252 for Excel's Western files. A
    /// byte-order mark overrides it [default: utf-8].
    #[arg(long, value_name = "NAME", env = "FURCATE_ENCODING", value_parser = encoding_label)]
    pub encoding: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct TableArgs {
    /// The questions for each row: a `questions` object, bare or inside a request.
    #[arg(long, value_name = "FILE")]
    pub questions: Option<PathBuf>,
    #[command(flatten)]
    pub columns: ColumnArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct ColumnArgs {
    /// The column that holds the texts, or several [default: text].
    #[arg(long, value_name = "NAME,…")]
    pub column: Option<String>,
    /// A column of images: paths from the table's folder, data URLs, or Parquet's bytes.
    #[arg(long, value_name = "NAME")]
    pub image_column: Option<String>,
    /// The sheet of a workbook, if several have that column.
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    #[command(flatten)]
    pub input: InputArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write one JSON object a line, even to a terminal.
    #[arg(long)]
    json: bool,
    /// Write the results to this file, in the format that its extension names.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Continue an interrupted run into the --out file.
    #[arg(long, requires = "out", conflicts_with = "force")]
    resume: bool,
    /// Overwrite the --out file, as soon as a record has succeeded.
    #[arg(long, requires = "out")]
    force: bool,
    /// Stop after this many records.
    #[arg(long, value_name = "N", value_parser = count())]
    limit: Option<usize>,
}

/// An empty label, as an unset variable often is, means the default.
fn encoding_label(label: &str) -> Result<String, &'static str> {
    let label = if label.is_empty() { "utf-8" } else { label };
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(_) => Ok(label.to_owned()),
        None => Err("use a WHATWG label, such as utf-8, windows-1252, gbk or shift_jis"),
    }
}

/// Reads the files of --image.
pub fn open_images(paths: &[PathBuf]) -> furcate_core::Result<Vec<Image>> {
    paths.iter().map(Image::open).collect()
}

impl InputArgs {
    pub fn open(&self, path: &Path) -> furcate_core::Result<Source> {
        open_source(path, self.encoding.as_deref())
    }
}

impl ColumnArgs {
    pub fn options(&self) -> TableOptions {
        let mut options = TableOptions::default();
        if let Some(column) = &self.column {
            options.column = column.clone();
        }
        options.image_column = self.image_column.clone();
        options.sheet = self.sheet.clone();
        options.encoding = self.input.encoding.clone();
        options
    }

    /// Whether a flag says where in a table the texts are.
    pub fn locates_texts(&self) -> bool {
        self.column.is_some() || self.image_column.is_some() || self.sheet.is_some()
    }

    /// Whether the flags or the file's name say that it is a table, and not records.
    pub fn is_table(&self, file: &Path) -> bool {
        let name = file.to_string_lossy().to_lowercase();
        self.locates_texts()
            || file.is_dir()
            || TABLE_ENDINGS.iter().any(|ending| name.ends_with(ending))
    }

    /// Repeats what another table of the same kind needs.
    pub fn repeat_layout(&self, command: &mut NextCommand) {
        command.optional("column", self.column.as_ref());
        command.optional("image-column", self.image_column.as_ref());
        command.optional("sheet", self.sheet.as_ref());
        command.optional("encoding", self.input.encoding.as_ref());
    }
}

impl OutputArgs {
    pub fn options(&self) -> OutputOptions {
        let mut options = OutputOptions::default();
        options.out = self.out.clone();
        options.json = self.json;
        options.resume = self.resume;
        options.force = self.force;
        options.limit = self.limit;
        options
    }
}
