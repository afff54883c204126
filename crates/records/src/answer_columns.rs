use furcate_core::Result;
use furcate_core::json::Json;
use furcate_decide::{Answer, Question};

use crate::error::bail;
use crate::header::same_name;
use crate::table::{Row, Table};

/// The columns that answers add to a table: two for each question, and `error`.
#[derive(Clone, Debug)]
pub struct AnswerColumns {
    /// Their names.
    pub names: Vec<String>,
    table_name: String,
}

impl AnswerColumns {
    /// Refuses names that the table has, or that would appear twice.
    pub fn new(questions: &[Question], table: &Table, table_name: String) -> Result<Self> {
        let mut names = Vec::new();
        for Question { id, .. } in questions {
            names.extend([id.clone(), format!("{id}_probability")]);
        }
        names.push("error".to_owned());
        let columns = Self { names, table_name };
        columns.refuse_taken(table.header.iter())?;
        for (at, name) in columns.names.iter().enumerate() {
            if columns.names[..at].iter().any(|earlier| same_name(earlier, name)) {
                let remedy = "give the question another id";
                bail!("two of the added columns would be named {name:?}; {remedy}");
            }
        }
        Ok(columns)
    }

    /// Refuses a row that has one of the names. In JSON, each row has its own.
    pub fn check(&self, row: &Row) -> Result<()> {
        self.refuse_taken(row.cells.iter().map(|(name, _)| name))
    }

    /// The cells of a row. Without answers, they are empty.
    pub fn cells(&self, answers: &[Answer], error: Option<String>) -> Vec<(String, Json)> {
        let mut cells = Vec::new();
        for answer in answers {
            cells.push(Json::String(answer.best().to_owned()));
            cells.push(Json::Number(format!("{:.6}", answer.probability())));
        }
        cells.resize(self.names.len() - 1, Json::Null);
        cells.push(error.map_or(Json::Null, Json::String));
        self.names.iter().cloned().zip(cells).collect()
    }

    fn refuse_taken<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
        if let Some(name) = names.find(|name| self.names.iter().any(|new| same_name(new, name))) {
            let remedy = "rename it, or give the question another id";
            bail!("{} already has a column {name:?}; {remedy}", self.table_name);
        }
        Ok(())
    }
}
