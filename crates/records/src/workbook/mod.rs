//! Excel's and OpenDocument's workbooks. A sheet's cells are held in memory.

mod excel;
mod long_numbers;
mod open_document;
mod read;
mod review;
mod sheet;
mod value;
mod write;

pub(crate) use self::read::table;
pub(crate) use self::write::{check_fits, write, write_for_review};
