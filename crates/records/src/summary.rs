//! How often each answer was given.

use std::collections::HashMap;

use furcate_core::json::Json;
use furcate_decide::{Question, QuestionKind};

use crate::answer_columns::AnswerColumns;
use crate::header::cell_text;

/// The commonest answers that a line lists.
const ANSWERS_SHOWN: usize = 8;

/// The answers in a table's rows, counted by question.
pub struct Summary(Vec<Counts>);

struct Counts {
    id: String,
    is_extracted: bool,
    places: (usize, Option<usize>),
    rows: usize,
    unsure: usize,
    by_answer: HashMap<String, usize>,
}

impl Summary {
    /// Without rows.
    pub fn new(questions: &[Question], added: &AnswerColumns) -> Self {
        let counts = questions
            .iter()
            .zip(&added.places)
            .map(|(question, &places)| Counts {
                id: question.id.clone(),
                is_extracted: question.kind == QuestionKind::Extract,
                places,
                rows: 0,
                unsure: 0,
                by_answer: HashMap::new(),
            });
        Self(counts.collect())
    }

    /// Counts a row's added cells.
    pub fn add(&mut self, cells: &[Json]) {
        // An answer has a probability beside it.
        for counts in self
            .0
            .iter_mut()
            .filter(|own| cells[own.places.0 + 1] != Json::Null)
        {
            let answers = match &cells[counts.places.0] {
                Json::Array(tags) if !tags.is_empty() => tags.iter().map(cell_text).collect(),
                Json::Null | Json::Array(_) => vec!["nothing".to_owned()],
                _ if counts.is_extracted => vec!["found".to_owned()],
                answer => vec![cell_text(answer)],
            };
            answers
                .into_iter()
                .for_each(|answer| *counts.by_answer.entry(answer).or_default() += 1);
            counts.rows += 1;
            counts.unsure += usize::from(
                counts
                    .places
                    .1
                    .is_some_and(|at| cells[at] == Json::Bool(true)),
            );
        }
    }

    /// A line for each question that has answers.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .filter(|counts| counts.rows > 0)
            .map(|counts| {
                let share = |name: &str, count: usize| {
                    format!(
                        "{name} {count} ({:.0}%)",
                        100.0 * count as f64 / counts.rows as f64
                    )
                };
                let mut all = Vec::from_iter(&counts.by_answer);
                all.sort_by_key(|&(name, &count)| (std::cmp::Reverse(count), name));
                let shown = all
                    .iter()
                    .take(ANSWERS_SHOWN)
                    .map(|&(name, &count)| share(name, count));
                let more = all
                    .len()
                    .checked_sub(ANSWERS_SHOWN + 1)
                    .map(|own| format!("and {} more", own + 1));
                let unsure = counts
                    .places
                    .1
                    .map(|_| format!("; {}", share("unsure", counts.unsure)));
                let shown = Vec::from_iter(shown.chain(more)).join(", ");
                format!("{}: {shown}{}", counts.id, unsure.unwrap_or_default())
            })
    }
}
