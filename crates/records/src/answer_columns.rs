use std::collections::HashSet;

use furcate_core::Result;
use furcate_core::json::Json;
use furcate_decide::{Answer, Question, QuestionKind, ValueFormat};

use crate::error::bail;
use crate::header::cell_text;
use crate::table::{Row, Table};

/// What stands between tags, where a cell holds no list.
pub(crate) const TAG_SEPARATOR: &str = "; ";

/// The columns that answers add to a table: some for each question, and `error`.
#[derive(Clone, Debug)]
pub struct AnswerColumns {
    /// Their names.
    pub names: Vec<String>,
    /// The types of their cells.
    pub kinds: Vec<Kind>,
    /// For each question, the index of its answer, and that of its mark for being unsure.
    pub(crate) places: Vec<(usize, Option<usize>)>,
    folded_names: HashSet<String>,
    table_name: String,
}

/// The type of a column's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A string.
    Text,
    /// Strings.
    List,
    /// A float.
    Number,
    /// A whole number.
    Integer,
    /// One that a float may not hold.
    LongInteger,
    /// A day, as `2024-03-05`.
    Date,
    /// True or false.
    Flag,
}

fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

impl AnswerColumns {
    /// Refuses names that the table has, or that would appear twice.
    pub fn new(
        questions: &[Question],
        marks_unsure: bool,
        table: &Table,
        table_name: String,
    ) -> Result<Self> {
        let (mut all, mut places) = (Vec::new(), Vec::new());
        for question @ Question { id, options, .. } in questions {
            let first = all.len();
            all.push((id.clone(), kind(question)));
            let weighed = match question.kind {
                QuestionKind::Tags => options
                    .iter()
                    .map(|own| format!("{id}_{}", own.name))
                    .collect(),
                _ => vec![id.clone()],
            };
            all.extend(
                weighed
                    .iter()
                    .map(|name| (format!("{name}_probability"), Kind::Number)),
            );
            places.push((first, marks_unsure.then_some(all.len())));
            all.extend(marks_unsure.then(|| (format!("{id}_unsure"), Kind::Flag)));
        }
        all.push(("error".to_owned(), Kind::Text));
        let (names, kinds): (Vec<String>, _) = all.into_iter().unzip();
        let mut folded_names = HashSet::new();
        if let Some(name) = names.iter().find(|name| !folded_names.insert(folded(name))) {
            bail!("two of the added columns would be named {name:?}; give the question another id");
        }
        let columns = Self {
            names,
            kinds,
            places,
            folded_names,
            table_name,
        };
        columns.refuse_taken(table.header.iter()).map(|()| columns)
    }

    /// Refuses a row that has one of the names. In JSON, each row has its own.
    pub fn check(&self, row: &Row) -> Result<()> {
        self.refuse_taken(row.cells.iter().map(|(name, _)| name))
    }

    /// The cells of a row. Without answers, they are empty.
    pub fn cells(&self, answers: &[Answer], error: Option<String>) -> Vec<Json> {
        let (mut cells, number) = (Vec::new(), |share: &f64| {
            Json::Number(format!("{share:.6}"))
        });
        for (answer, &(first, unsure)) in answers.iter().zip(&self.places) {
            cells.push(
                match (
                    self.kinds[first],
                    answer.question.kind,
                    answer.value.clone(),
                ) {
                    (Kind::List, ..) => Json::Array(
                        answer
                            .tags()
                            .into_iter()
                            .map(|own| Json::String(own.into()))
                            .collect(),
                    ),
                    (Kind::Number, _, Some(digits)) => Json::Number(digits),
                    (_, QuestionKind::Extract, None) => Json::Null,
                    _ => Json::String(answer.best().to_owned()),
                },
            );
            match self.kinds[first] {
                Kind::List => cells.extend(answer.probabilities.iter().map(number)),
                _ => cells.push(number(&answer.probability())),
            }
            cells.extend(unsure.map(|_| Json::Bool(answer.unsure)));
        }
        cells.resize(self.names.len() - 1, Json::Null);
        cells.push(error.map_or(Json::Null, Json::String));
        cells
    }

    /// Whether a row's `cells` hold answers. One with an empty text or an error has none.
    pub fn is_answered(&self, cells: &[Json]) -> bool {
        // An answer has a probability beside it.
        self.places
            .iter()
            .any(|&(answer, _)| cells[answer + 1] != Json::Null)
    }

    /// Whether any answer among a row's `cells` is marked as unsure.
    pub fn is_unsure(&self, cells: &[Json]) -> bool {
        self.places
            .iter()
            .flat_map(|(_, unsure)| unsure)
            .any(|&at| cells[at] == Json::Bool(true))
    }

    /// A row's cells as a line of a journal.
    pub fn to_line(cells: &[Json]) -> String {
        format!("{}\n", Json::Array(cells.to_vec()))
    }

    /// The cells of such a line.
    pub fn from_line(&self, line: &[u8]) -> Result<Vec<Json>> {
        match Json::parse(&String::from_utf8_lossy(line))? {
            Json::Array(cells) if cells.len() == self.names.len() => Ok(cells),
            other => Err(other.expected("a cell for each added column")),
        }
    }

    /// A cell for a table without lists.
    pub(crate) fn flat(cell: &Json) -> Json {
        let Json::Array(tags) = cell else {
            return cell.clone();
        };
        Json::String(Vec::from_iter(tags.iter().map(cell_text)).join(TAG_SEPARATOR))
    }

    fn refuse_taken<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
        if let Some(name) = names.find(|name| self.folded_names.contains(&folded(name))) {
            let remedy = "rename it, or give the question another id";
            bail!(
                "{} already has a column {name:?}; {remedy}",
                self.table_name
            );
        }
        Ok(())
    }
}

fn kind(question: &Question) -> Kind {
    match (question.kind, question.format) {
        (QuestionKind::Tags, _) => Kind::List,
        (QuestionKind::Extract, ValueFormat::Number) => Kind::Number,
        (QuestionKind::Extract, ValueFormat::Date) => Kind::Date,
        _ => Kind::Text,
    }
}
