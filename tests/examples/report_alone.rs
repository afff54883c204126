//! Uses: furcate-report
//!
//! The argument is a report's file.

use furcate_report::{Document, Report};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let report = Document::parse(&std::fs::read_to_string(
        std::env::args().nth(1).unwrap_or_default(),
    )?)?;
    assert!(report.is_exact() && report.to_snapshot().contains("[varies]"));
    println!("{}", report.to_markdown());
    Ok(())
}
