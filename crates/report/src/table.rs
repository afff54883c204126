use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::escape::{escaped, markdown_text, printable};

/// Columns for a terminal. Those that hold only numbers are aligned to the right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with only its header.
    pub fn new<'a>(header: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            rows: vec![header.into_iter().map(str::to_owned).collect()],
        }
    }

    /// Adds a row. Control characters in it are spelled out.
    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut row: Vec<String> = cells
            .into_iter()
            .map(|cell| printable(&cell).replace('\n', "\\n").replace('\t', " "))
            .collect();
        row.resize(self.rows[0].len(), String::new());
        self.rows.push(row);
    }

    fn is_numeric(&self, column: usize) -> bool {
        let is_number = |cell: &str| {
            matches!(cell, "" | "-") || cell.trim_end_matches(['x', '%']).parse::<f64>().is_ok()
        };
        self.rows[1..].iter().all(|row| is_number(&row[column]))
    }

    /// Without the columns in which nothing was measured. `None` without rows.
    pub(crate) fn measured(mut self) -> Option<Self> {
        for column in (0..self.rows[0].len()).rev() {
            if self.rows[1..]
                .iter()
                .all(|row| matches!(&row[column][..], "" | "-"))
            {
                self.rows
                    .iter_mut()
                    .for_each(|row| drop(row.remove(column)));
            }
        }
        (self.rows.len() > 1).then_some(self)
    }

    pub(crate) fn to_markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let mut lines: Vec<_> = self
            .rows
            .iter()
            .map(|row| line(row.iter().map(|cell| markdown_text(cell)).collect()))
            .collect();
        let rule = (0..self.rows[0].len()).map(|column| {
            if self.is_numeric(column) {
                "--:"
            } else {
                "---"
            }
            .to_owned()
        });
        lines.insert(1, line(rule.collect()));
        lines.concat()
    }

    pub(crate) fn to_html(&self) -> String {
        let classes: Vec<_> = (0..self.rows[0].len())
            .map(|column| {
                if self.is_numeric(column) {
                    r#" class="number""#
                } else {
                    ""
                }
            })
            .collect();
        let rows = self.rows.iter().enumerate().map(|(index, row)| {
            let tag = if index == 0 { "th" } else { "td" };
            let cells = row
                .iter()
                .zip(&classes)
                .map(|(cell, class)| format!("<{tag}{class}>{}</{tag}>", escaped(cell)));
            format!("<tr>{}</tr>\n", cells.collect::<String>())
        });
        format!(
            r#"<div class="table"><table>{}</table></div>"#,
            rows.collect::<String>()
        )
    }
}

pub(crate) fn yes_or_no(value: Option<bool>) -> String {
    value
        .map_or("-", |value| if value { "yes" } else { "NO" })
        .to_owned()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = (0..self.rows[0].len()).map(|column| {
            let width = self
                .rows
                .iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or(0);
            (width, self.is_numeric(column))
        });
        let columns: Vec<_> = columns.collect();
        for row in &self.rows {
            let cells = row.iter().zip(&columns).map(|(cell, &(width, numeric))| {
                let padding = " ".repeat(width - cell.width());
                if numeric {
                    padding + cell
                } else {
                    format!("{cell}{padding}")
                }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// A cell for a value that may not have been measured.
pub(crate) fn optional<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".to_owned(), format)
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
