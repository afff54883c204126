//! Parquet files, a bounded number of rows at a time.

mod arrow_schema;
mod copy;
mod meaning;
mod read;
mod value;
mod write;

use furcate_core::Error;
use parquet::errors::ParquetError;

pub(crate) use self::read::table;
pub(crate) use self::write::{write_copy, write_new};

fn failed(cause: ParquetError) -> Error {
    crate::error::io_error(cause)
}
