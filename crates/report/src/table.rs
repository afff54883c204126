//! A table of text, for a terminal, Markdown or HTML.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::escape::{escape_html, escape_markdown, printable};

/// The cell of something that was not measured.
const MISSING: &str = "-";

/// Columns for a terminal. Those that hold only numbers are aligned to the right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    header: Vec<String>,
    /// Each has as many cells as the header.
    body: Vec<Vec<String>>,
}

impl Table {
    /// A table with only its header.
    pub fn new<'a>(header: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            header: header.into_iter().map(str::to_owned).collect(),
            body: Vec::new(),
        }
    }

    /// Adds a row. Control characters in it are spelled out.
    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.push_row(cells.into_iter().collect());
    }

    fn push_row(&mut self, mut row: Vec<String>) {
        row.resize(self.header.len(), String::new());
        for cell in &mut row {
            *cell = printable(cell).replace('\n', "\\n").replace('\t', " ");
        }
        self.body.push(row);
    }

    fn rows(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.header].into_iter().chain(&self.body)
    }

    /// For each column, whether it holds only numbers.
    fn numeric_columns(&self) -> Vec<bool> {
        let is_number = |cell: &str| {
            is_blank(cell)
                || cell
                    .trim_start_matches('±')
                    .trim_end_matches(['x', '%'])
                    .parse::<f64>()
                    .is_ok()
        };
        let is_numeric = |column: usize| self.body.iter().all(|row| is_number(&row[column]));
        (0..self.header.len()).map(is_numeric).collect()
    }

    pub(crate) fn to_markdown(&self) -> String {
        let line = |row: &[String]| {
            let cells: Vec<_> = row.iter().map(|cell| escape_markdown(cell)).collect();
            format!("| {} |\n", cells.join(" | "))
        };
        let alignment = |is_numeric| if is_numeric { "--:" } else { "---" };
        let alignments: Vec<_> = self.numeric_columns().into_iter().map(alignment).collect();
        let mut markdown = line(&self.header);
        markdown += &format!("| {} |\n", alignments.join(" | "));
        for row in &self.body {
            markdown += &line(row);
        }
        markdown
    }

    pub(crate) fn to_html(&self) -> String {
        let numeric_columns = self.numeric_columns();
        let mut rows = String::new();
        for (index, row) in self.rows().enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            rows += "<tr>";
            for (cell, &is_numeric) in row.iter().zip(&numeric_columns) {
                let class = if is_numeric { r#" class="number""# } else { "" };
                rows += &format!("<{tag}{class}>{}</{tag}>", escape_html(cell));
            }
            rows += "</tr>\n";
        }
        format!(r#"<div class="table"><table>{rows}</table></div>"#)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numeric_columns = self.numeric_columns();
        let mut widths = vec![0; self.header.len()];
        for row in self.rows() {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for row in self.rows() {
            let mut cells = Vec::new();
            for (column, cell) in row.iter().enumerate() {
                // `format!` pads by characters, and a terminal gives some of them two columns.
                let padding = " ".repeat(widths[column] - cell.width());
                if numeric_columns[column] {
                    cells.push(format!("{padding}{cell}"));
                } else {
                    cells.push(format!("{cell}{padding}"));
                }
            }
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

fn is_blank(cell: &str) -> bool {
    cell.is_empty() || cell == MISSING
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_text_aligns_and_control_characters_do_nothing() {
        let mut table = Table::new(["name", "share"]);
        table.push(["你好吗".to_owned(), "5%".to_owned()]);
        table.push(["\u{1b}\n".to_owned(), "-".to_owned()]);
        assert_eq!(
            table.to_string(),
            "name      share\n你好吗       5%\n\\u{1b}\\n      -\n"
        );
    }
}
