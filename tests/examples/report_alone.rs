//! Uses: furcate-report
//!
//! Reads a benchmark's report without an engine, and prints it as Markdown. The argument is its file.

use furcate_report::{Document, Report};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a report's file")?;
    let report = Document::parse(&std::fs::read_to_string(path)?)?;
    assert!(report.is_exact());
    assert!(report.to_snapshot().contains("[varies]"));
    println!("{}", report.to_markdown());
    Ok(())
}
