#![doc = include_str!("../README.md")]

pub mod batching;
mod chart;
mod compare;
mod content;
pub mod decode;
pub mod device;
mod document;
mod escape;
mod html;
pub mod latency;
pub mod mtp;
pub mod native;
pub mod peers;
#[doc(hidden)]
pub mod quality;
mod run;
mod snapshot;
mod statistics;
mod table;

pub use compare::{Change, Comparison, Verdict, compare};
pub use content::Report;
pub use document::{Body, Document, ReadError};
pub use escape::printable;
pub use html::to_html;
pub use run::{Machine, Run, SCHEMA_VERSION};
pub use statistics::{median, standard_error};
pub use table::Table;
