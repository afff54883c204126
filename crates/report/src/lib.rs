#![doc = include_str!("../README.md")]

pub mod batching;
mod chart;
mod compare;
mod content;
mod csv;
pub mod decode;
pub mod device;
mod document;
mod escape;
mod glossary;
mod html;
pub mod latency;
pub mod mtp;
pub mod native;
pub mod peers;
mod plot;
#[doc(hidden)]
pub mod quality;
mod report;
mod run;
mod series;
mod sheet;
mod snapshot;
mod spread;
mod statistics;
mod svg;
mod table;
mod term;
mod view;

pub use self::csv::to_csv;
pub use compare::{Change, Comparison, Verdict, compare};
pub use document::{Body, Document, ReadError};
pub use escape::printable;
pub use html::to_html;
pub use report::Report;
pub use run::{Machine, Run, SCHEMA_VERSION};
pub use statistics::{median, standard_error};
pub use svg::to_svg;
pub use table::Table;
