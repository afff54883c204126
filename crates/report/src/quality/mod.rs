//! The page of `furcate eval`. It promises no stability.

mod figures;
mod matrix;

pub use self::figures::{Accuracy, Curve};
pub use self::matrix::Matrix;
use crate::escape::escape_html;
use crate::html::page;
use crate::table::Table;

/// All that the page shows.
pub struct Evaluation {
    /// What was measured, such as the model, each with its name.
    pub facts: Vec<(&'static str, String)>,
    /// A row for each question and readout.
    pub overview: Table,
    /// A section for each.
    pub questions: Vec<QuestionSection>,
}

/// How one question was answered.
pub struct QuestionSection {
    /// Its id.
    pub id: String,
    /// Its wording.
    pub instructions: String,
    /// What follows from the figures, in sentences.
    pub verdicts: Vec<String>,
    /// That of each readout, and of guessing.
    pub accuracies: Vec<Accuracy>,
    /// For each readout, the accuracy of its surest answers by their share.
    pub coverage: Vec<Curve>,
    /// For each readout, the accuracy by the answers' probability.
    pub calibration: Vec<Curve>,
    /// The confusions of one readout.
    pub matrix: Matrix,
    /// More about that readout, each under its title.
    pub tables: Vec<(String, Table)>,
}

impl Evaluation {
    /// One page. It has no scripts, and loads nothing.
    pub fn to_html(&self) -> String {
        let mut html = format!("<style>{}</style>\n", include_str!("page.css"));
        for (name, fact) in &self.facts {
            html += &format!("<p><b>{name}:</b> {}</p>\n", escape_html(fact));
        }
        html += &self.overview.to_html();
        html.extend(self.questions.iter().map(QuestionSection::to_html));
        page("Quality of the answers", &html)
    }
}

impl QuestionSection {
    fn to_html(&self) -> String {
        let mut html = format!("<section><h2>{}</h2>", escape_html(&self.id));
        html += &format!("<p><q>{}</q></p>\n", escape_html(&self.instructions));
        for verdict in &self.verdicts {
            html += &format!("<p class=\"verdict\">{}</p>\n", escape_html(verdict));
        }
        html += "<div class=\"charts\">";
        html += &figures::accuracy_bars(&self.accuracies);
        html += &figures::coverage(&self.coverage);
        html += &figures::calibration(&self.calibration);
        html += "</div>\n";
        html += &self.matrix.to_html();
        for (title, table) in &self.tables {
            let title = escape_html(title);
            html += &format!(
                "<h3>{title}</h3><div class=\"rows\">{}</div>\n",
                table.to_html()
            );
        }
        html + "</section>\n"
    }
}
