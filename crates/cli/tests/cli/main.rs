//! The command, as its users run it.

mod decide;
mod devices;
mod encodings;
mod files;
mod harness;
mod hub;
mod labels;
mod mock_hub;
mod models;
#[cfg(unix)]
mod peers;
mod records;
mod released;
mod reports;
mod resuming;
mod speculation;
mod tables;
mod whole_tables;
