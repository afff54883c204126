//! Excel's and OpenDocument's workbooks. A sheet's cells are held in memory.

mod cell;
mod long_numbers;
mod read;
mod write;

pub(crate) use self::read::table;
pub(crate) use self::write::{check_fits, serial_day, write};
