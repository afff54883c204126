//! Finds the line that names a table's columns.

use furcate_core::Error;
use furcate_core::json::Json;

/// How many rows may stand above the header.
pub(crate) const TITLE_ROWS: usize = 30;

/// A line's number and its cells.
pub(crate) type Line = (usize, Vec<Json>);

pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

pub(crate) fn is_blank(cell: &Json) -> bool {
    *cell == Json::Null || cell.as_str().is_ok_and(|text| text.trim().is_empty())
}

/// Which of the first lines is the header, and how many names it has: the widest with `column`.
pub(crate) fn find_header(lines: &[Line], column: &str) -> Option<(usize, usize)> {
    let named = lines.iter().take(TITLE_ROWS).enumerate();
    let named = named
        .filter(|(_, (_, cells))| cells.iter().any(|cell| same_name(&cell_text(cell), column)));
    named
        .map(|(index, (_, cells))| (index, cells.iter().filter(|cell| !is_blank(cell)).count()))
        .rev()
        .max_by_key(|&(_, width)| width)
}

pub(crate) fn cell_text(cell: &Json) -> String {
    match cell {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(crate) fn missing_column(column: &str, names: &[String]) -> Error {
    let names: Vec<_> =
        names.iter().take(20).map(|name| format!("{:?}", format!("{name:.40}"))).collect();
    match names.is_empty() {
        true => Error::input("the table is empty"),
        false => Error::input(format!(
            "there is no column {column:?}; the table has {}",
            names.join(", ")
        )),
    }
}

/// The names in the line that is likeliest to be the header.
pub(crate) fn likely_names(lines: &[Line]) -> Vec<String> {
    let lines = lines.iter().take(TITLE_ROWS).map(|(_, cells)| {
        Vec::from_iter(cells.iter().filter(|cell| !is_blank(cell)).map(cell_text))
    });
    lines.rev().max_by_key(Vec::len).unwrap_or_default()
}
