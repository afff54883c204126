//! Parquet files, a bounded number of rows at a time.

mod copy;
mod read;
mod write;

use furcate_core::Error;
use parquet::errors::ParquetError;

pub(crate) use self::read::table;
pub(crate) use self::write::{Inferred, write_copy, write_new};

fn failed(cause: ParquetError) -> Error {
    crate::error::io_error(cause)
}
