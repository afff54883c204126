#![doc = include_str!("../README.md")]

mod answer_columns;
mod assembly;
mod cell;
mod columns;
mod delimited;
mod error;
mod form;
mod formula;
mod header;
mod labelled;
mod open;
mod parquet;
mod read_ahead;
pub mod resume;
mod scale;
mod source;
mod split;
mod summary;
mod table;
mod table_writer;
mod whole_file;
mod workbook;

pub use answer_columns::{AnswerColumns, Kind};
pub use assembly::Assembly;
pub use encoding_rs::Encoding;
pub use form::Form;
pub use labelled::LabelledRow;
pub use read_ahead::ReadAhead;
pub use source::{Source, read_text};
pub use split::Record;
pub use summary::Summary;
pub use table::{Row, Table};
pub use table_writer::TableWriter;
pub use whole_file::{check_new_file, write_whole};
