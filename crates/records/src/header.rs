//! Finds the line that names a table's columns.
//!
//! The header is the first line that has the wanted column, as long as everything above it is
//! plainly a title. Otherwise that line is probably a row, in which a cell happens to hold the name.

use std::collections::{HashMap, HashSet};

use furcate_core::Error;
use furcate_core::json::Json;

use crate::error::refusal;

/// How many rows may stand above the header.
pub(crate) const TITLE_ROWS: usize = 30;
/// How many of a table's columns an error lists.
const NAMES_SHOWN: usize = 20;

/// One line of a sheet or of delimited text.
pub(crate) struct Line {
    /// Counted from 1.
    pub number: usize,
    pub cells: Vec<Json>,
}

impl Line {
    pub fn texts(&self) -> Vec<String> {
        self.cells.iter().map(cell_text).collect()
    }

    /// How many cells are not blank.
    pub fn width(&self) -> usize {
        self.filled_cells().count()
    }

    fn filled_cells(&self) -> impl Iterator<Item = &Json> {
        self.cells.iter().filter(|cell| !is_blank(cell))
    }

    /// How many cells there are up to the last one that is not blank.
    fn extent(&self) -> usize {
        let last = self.cells.iter().rposition(|cell| !is_blank(cell));
        last.map_or(0, |last| last + 1)
    }

    fn has_column(&self, column: &str) -> bool {
        let names = self.texts();
        text_columns(column, &names)
            .iter()
            .all(|wanted| has_name(&names, wanted))
    }

    /// Whether it is one sentence that was split at its commas, as "Tickets, March" is.
    fn is_sentence(&self) -> bool {
        let mut later_cells = self.filled_cells().skip(1);
        self.width() > 1 && later_cells.all(|cell| cell_text(cell).starts_with(' '))
    }

    /// Excel's `sep=;`, which names the separator.
    fn is_separator_hint(&self) -> bool {
        self.cells
            .first()
            .is_some_and(|cell| cell_text(cell).starts_with("sep="))
    }

    fn starts_with_number(&self) -> bool {
        let first = self
            .filled_cells()
            .next()
            .map(cell_text)
            .unwrap_or_default();
        first.trim().parse::<f64>().is_ok()
    }
}

pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

pub(crate) fn is_blank(cell: &Json) -> bool {
    *cell == Json::Null || cell.as_str().is_ok_and(|text| text.trim().is_empty())
}

pub(crate) fn cell_text(cell: &Json) -> String {
    match cell {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn has_name(names: &[String], wanted: &str) -> bool {
    names.iter().any(|name| same_name(name, wanted))
}

/// The columns that `column` lists between commas, unless it is itself one of `names`.
pub(crate) fn text_columns(column: &str, names: &[String]) -> Vec<String> {
    if has_name(names, column) || !column.contains(',') {
        return vec![column.to_owned()];
    }
    column
        .split(',')
        .map(|name| name.trim().to_owned())
        .collect()
}

/// The names, with `_2` and so on after one that came before.
pub(crate) fn unique_names(names: &[String], reserved: &[String]) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().chain(reserved).cloned().collect();
    let mut last_suffix: HashMap<&String, usize> = HashMap::new();
    let mut unique = Vec::new();
    for name in names {
        let Some(suffix) = last_suffix.get_mut(name) else {
            last_suffix.insert(name, 1);
            unique.push(name.clone());
            continue;
        };
        let mut numbered = name.clone();
        while !taken.insert(numbered.clone()) {
            *suffix += 1;
            numbered = format!("{name}_{suffix}");
        }
        unique.push(numbered);
    }
    unique
}

/// The index of the header among a table's first `lines`.
pub(crate) fn find_header(lines: &[Line], column: &str) -> Option<usize> {
    let mut header: Option<usize> = None;
    for (index, line) in lines.iter().enumerate() {
        if !line.has_column(column) || !has_only_titles_above(lines, index) {
            continue;
        }
        // A title may itself be the column's name. If rows follow that line, it is a header.
        let is_better = header.is_none_or(|earlier| {
            let has_rows = lines[earlier + 1..index].iter().any(|row| row.width() > 0);
            !has_rows && follows_blank_line(lines, index) && line.width() > lines[earlier].width()
        });
        if is_better {
            header = Some(index);
        }
    }
    header
}

fn has_only_titles_above(lines: &[Line], index: usize) -> bool {
    let header = &lines[index];
    let is_written = |line: &&Line| line.width() > 0 && !line.is_separator_hint();
    let above: Vec<&Line> = lines[..index].iter().filter(is_written).collect();
    let Some(first) = above.first() else {
        return true;
    };
    let is_set_apart = follows_blank_line(lines, index);
    if header.starts_with_number() || (header.is_sentence() && !is_set_apart) {
        return false;
    }
    if header.width() == 1 {
        // A title has the same shape as a row here. Several lines above could be a table.
        let is_one_cell = first.width() == 1 || first.is_sentence();
        return is_set_apart && is_one_cell && above.len() == 1;
    }
    above
        .iter()
        .all(|line| is_title(line, header, is_set_apart))
}

/// A true header is about as wide as its rows, even where it leaves a column unnamed.
fn is_title(line: &Line, header: &Line, is_set_apart: bool) -> bool {
    if line.is_sentence() && !header.is_sentence() {
        return true;
    }
    let is_narrow = 2 * line.width() <= header.width();
    let ends_early = line.extent() < header.extent();
    let starts_at_margin = !is_blank(&line.cells[0]);
    if is_set_apart {
        ends_early || (is_narrow && starts_at_margin)
    } else {
        ends_early && is_narrow
    }
}

fn follows_blank_line(lines: &[Line], index: usize) -> bool {
    let Some(previous) = lines[..index].last() else {
        return false;
    };
    // Readers skip empty lines, and a quoted cell may span several.
    let breaks_inside = previous.texts().concat().matches('\n').count();
    previous.width() == 0 || lines[index].number > previous.number + breaks_inside + 1
}

/// The names in the line that is likeliest to be the header, whatever column is wanted.
pub(crate) fn likely_names(lines: &[Line]) -> Vec<String> {
    let candidates = (0..lines.len()).filter(|&index| has_only_titles_above(lines, index));
    let first_widest = candidates.rev().max_by_key(|&index| lines[index].width());
    let cells = first_widest
        .into_iter()
        .flat_map(|index| lines[index].filled_cells());
    cells.map(cell_text).collect()
}

/// The error for first `lines` in which [`find_header`] finds none.
pub(crate) fn missing_header(lines: &[Line], column: &str) -> Error {
    let names = likely_names(lines);
    let error = missing_column(column, &names);
    let Some(line) = lines.iter().find(|line| line.has_column(column)) else {
        return error;
    };
    Error::input(format!(
        "{error}. Line {} has that name, but looks like a row; \
         if it is the header, delete the lines above it",
        line.number
    ))
}

pub(crate) fn missing_column(column: &str, names: &[String]) -> Error {
    if names.is_empty() {
        return Error::input("the table is empty");
    }
    let wanted = text_columns(column, names);
    let missing = wanted.iter().find(|name| !has_name(names, name));
    let missing = missing.map_or(column, String::as_str);
    let shown = names
        .iter()
        .take(NAMES_SHOWN)
        .map(|name| format!("{:?}", format!("{name:.40}")));
    let shown = shown.collect::<Vec<_>>().join(", ");
    let message = format!("there is no column {missing:?}; the table has {shown}");
    if names.iter().any(|name| name.contains('\0')) {
        let remedy = "with NUL bytes; remove them or, if it is UTF-16, say so";
        return refusal(format!("{message}, {remedy}"), &["encoding"]);
    }
    Error::input(message)
}
