//! Finds the line that names a table's columns.

use std::collections::HashSet;

use furcate_core::Error;
use furcate_core::json::Json;

use crate::error::refusal;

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

fn has_name(names: &[String], wanted: &str) -> bool {
    names.iter().any(|name| same_name(name, wanted))
}

/// The columns that `column` lists between commas, unless it is itself one of `names`.
pub(crate) fn text_columns(column: &str, names: &[String]) -> Vec<String> {
    match has_name(names, column) || !column.contains(',') {
        true => vec![column.to_owned()],
        false => column.split(',').map(|name| name.trim().to_owned()).collect(),
    }
}

/// The names, with `_2` and so on after one that came before.
pub(crate) fn unique_names(names: &[String], reserved: &[String]) -> Vec<String> {
    let mut taken: HashSet<_> = names.iter().chain(reserved).cloned().collect();
    let (mut seen, mut count) = (HashSet::new(), std::collections::HashMap::new());
    let unique = names.iter().map(|name| {
        let (mut own, count) = (name.clone(), count.entry(name).or_insert(1));
        while !seen.insert(name) && !taken.insert(own.clone()) {
            *count += 1;
            own = format!("{name}_{count}");
        }
        own
    });
    unique.collect()
}

/// Which of the first lines is the header, and how many names it has: the widest with `column`.
pub(crate) fn find_header(lines: &[Line], column: &str) -> Option<(usize, usize)> {
    let named = lines.iter().take(TITLE_ROWS).enumerate();
    let named = named.filter(|(_, (_, cells))| {
        let names = Vec::from_iter(cells.iter().map(cell_text));
        text_columns(column, &names).iter().all(|wanted| has_name(&names, wanted))
    });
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
    let wanted = text_columns(column, names);
    let column = wanted.iter().find(|own| !has_name(names, own)).map_or(column, String::as_str);
    let shown = names.iter().take(20).map(|name| format!("{:?}", format!("{name:.40}")));
    let message = match Vec::from_iter(shown).join(", ") {
        shown if shown.is_empty() => return Error::input("the table is empty"),
        shown => format!("there is no column {column:?}; the table has {shown}"),
    };
    match names.iter().any(|name| name.contains('\0')) {
        true => refusal(
            format!("{message}, with NUL bytes; remove them or, if it is UTF-16, say so"),
            &["encoding"],
        ),
        false => Error::input(message),
    }
}

/// The names in the line that is likeliest to be the header.
pub(crate) fn likely_names(lines: &[Line]) -> Vec<String> {
    let lines = lines.iter().take(TITLE_ROWS).map(|(_, cells)| {
        Vec::from_iter(cells.iter().filter(|cell| !is_blank(cell)).map(cell_text))
    });
    lines.rev().max_by_key(Vec::len).unwrap_or_default()
}
