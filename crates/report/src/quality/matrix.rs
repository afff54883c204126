//! A confusion matrix, as a table whose cells are shaded.

use crate::escape::escape_html;

const RIGHT_COLOUR: &str = "0,114,178";
const WRONG_COLOUR: &str = "213,94,0";
/// The shade of a cell that holds its whole row. Black text stays legible on it.
const MAX_OPACITY: f64 = 0.6;

/// How often each right answer got each given one.
pub struct Matrix {
    /// What it is of.
    pub title: String,
    /// The right answers.
    pub rows: Vec<String>,
    /// The given answers. The first ones are those of the rows, in their order.
    pub columns: Vec<String>,
    /// For each row, a count for each column.
    pub counts: Vec<Vec<usize>>,
}

impl Matrix {
    pub(super) fn to_html(&self) -> String {
        let mut html = format!("<h3>{}</h3>", escape_html(&self.title));
        html += r#"<div class="table"><table class="matrix">"#;
        html += "<thead><tr><th>right ↓ given →</th>";
        for name in &self.columns {
            html += &format!("<th>{}</th>", escape_html(name));
        }
        html += "</tr></thead>\n";
        for (row, (name, counts)) in self.rows.iter().zip(&self.counts).enumerate() {
            html += &format!("<tr><th>{}</th>", escape_html(name));
            let total = counts.iter().sum();
            for (column, &count) in counts.iter().enumerate() {
                html += &cell(count, total, row == column);
            }
            html += "</tr>\n";
        }
        html + "</table></div>\n"
    }
}

fn cell(count: usize, row_total: usize, is_right: bool) -> String {
    if count == 0 {
        return r#"<td class="zero">0</td>"#.to_owned();
    }
    let colour = if is_right { RIGHT_COLOUR } else { WRONG_COLOUR };
    let opacity = MAX_OPACITY * count as f64 / row_total as f64;
    format!(r#"<td style="background:rgba({colour},{opacity:.2})">{count}</td>"#)
}
