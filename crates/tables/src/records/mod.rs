//! Runs on files of JSON records, which give one JSON result for each.

mod decide;
mod generate;
mod retrieve;
mod score;
mod stream;

pub use self::stream::RecordRun;
