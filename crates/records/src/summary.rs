//! How often each answer was given.

use std::cmp::Reverse;
use std::collections::HashMap;

use furcate_core::json::Json;
use furcate_decide::{Question, QuestionKind};

use crate::answer_columns::{AnswerColumns, QuestionColumns};
use crate::header::cell_text;

/// The commonest answers that a line lists.
const ANSWERS_SHOWN: usize = 8;

/// The answers in a table's rows, counted by question.
pub struct Summary {
    questions: Vec<AnswerCounts>,
}

struct AnswerCounts {
    id: String,
    is_extracted: bool,
    columns: QuestionColumns,
    rows: usize,
    unsure: usize,
    by_answer: HashMap<String, usize>,
}

impl Summary {
    /// A summary of no rows yet.
    pub fn new(questions: &[Question], added: &AnswerColumns) -> Self {
        let counts = |(question, &columns): (&Question, _)| AnswerCounts {
            id: question.id.clone(),
            is_extracted: question.kind == QuestionKind::Extract,
            columns,
            rows: 0,
            unsure: 0,
            by_answer: HashMap::new(),
        };
        Self {
            questions: questions.iter().zip(&added.questions).map(counts).collect(),
        }
    }

    /// Counts a row's added cells.
    pub fn add(&mut self, cells: &[Json]) {
        for counts in &mut self.questions {
            if counts.columns.is_answered(cells) {
                counts.add(cells);
            }
        }
    }

    /// A line for each question that has answers.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let answered = self.questions.iter().filter(|counts| counts.rows > 0);
        answered.map(AnswerCounts::line)
    }
}

impl AnswerCounts {
    fn add(&mut self, cells: &[Json]) {
        let answers = match &cells[self.columns.answer] {
            Json::Array(tags) if !tags.is_empty() => tags.iter().map(cell_text).collect(),
            Json::Null | Json::Array(_) => vec!["nothing".to_owned()],
            _ if self.is_extracted => vec!["found".to_owned()],
            answer => vec![cell_text(answer)],
        };
        for answer in answers {
            *self.by_answer.entry(answer).or_default() += 1;
        }
        self.rows += 1;
        if self.columns.is_unsure(cells) {
            self.unsure += 1;
        }
    }

    fn line(&self) -> String {
        let mut answers = Vec::from_iter(&self.by_answer);
        answers.sort_by_key(|&(name, &count)| (Reverse(count), name));
        let mut parts = Vec::new();
        for &(name, &count) in answers.iter().take(ANSWERS_SHOWN) {
            parts.push(self.share(name, count));
        }
        if answers.len() > ANSWERS_SHOWN {
            parts.push(format!("and {} more", answers.len() - ANSWERS_SHOWN));
        }
        let mut line = format!("{}: {}", self.id, parts.join(", "));
        if self.columns.unsure.is_some() {
            line += &format!("; {}", self.share("unsure", self.unsure));
        }
        line
    }

    fn share(&self, name: &str, count: usize) -> String {
        let percent = 100.0 * count as f64 / self.rows as f64;
        format!("{name} {count} ({percent:.0}%)")
    }
}
