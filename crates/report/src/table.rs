use std::fmt;

use unicode_width::UnicodeWidthStr;

/// Columns for a terminal. Those that hold only numbers are aligned to the right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with only its header.
    pub fn new<'a>(header: impl IntoIterator<Item = &'a str>) -> Self {
        Self { rows: vec![header.into_iter().map(str::to_owned).collect()] }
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
}

/// `text` with its control characters spelled out, so that it cannot drive a terminal. Line feeds
/// and tabs stay.
pub fn printable(text: &str) -> String {
    let spelled = text.chars().map(|character| match character {
        '\n' | '\t' => character.to_string(),
        control if control.is_control() => control.escape_default().to_string(),
        other => other.to_string(),
    });
    spelled.collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_number = |cell: &str| {
            matches!(cell, "" | "-") || cell.trim_end_matches(['x', '%']).parse::<f64>().is_ok()
        };
        let columns = (0..self.rows[0].len()).map(|column| {
            let width = self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
            (width, self.rows[1..].iter().all(|row| is_number(&row[column])))
        });
        let columns: Vec<_> = columns.collect();
        for row in &self.rows {
            let cells = row.iter().zip(&columns).map(|(cell, &(width, numeric))| {
                let padding = " ".repeat(width - cell.width());
                if numeric { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// A cell for a value that may not have been measured.
pub(crate) fn optional(value: Option<f64>, format: impl FnOnce(f64) -> String) -> String {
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
        assert_eq!(table.to_string(), "name      share\n你好吗       5%\n\\u{1b}\\n      -\n");
    }
}
