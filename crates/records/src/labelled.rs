//! Reads the right answers that people put in a table.

use furcate_core::json::Json;
use furcate_core::{Error, Image, Result};
use furcate_decide::{Question, QuestionKind};

use crate::error::At;
use crate::header::{cell_text, is_blank};
use crate::scale::LevelNumbers;
use crate::table::{Row, Table};
use crate::value_label::read_value;

/// The options that an error lists.
const OPTIONS_SHOWN: usize = 12;
/// The indices of the two answers about a tag, or about whether a value is present.
const YES: usize = 0;
const NO: usize = 1;
/// Says that no tag applies, unless a tag has this name.
const NO_TAG: &str = "none";

/// A row with a text and at least one right answer.
#[derive(Clone, Debug)]
pub struct LabelledRow {
    /// The line that it starts on.
    pub line: usize,
    /// Its text.
    pub text: String,
    /// The images whose marks are in that.
    pub images: Vec<Image>,
    /// For each [part](Question::parts) of each question, the index of the right option. For an
    /// extraction, that is yes if the text has a value, and otherwise no.
    pub labels: Vec<Option<usize>>,
    /// For each part, the right value, if it is an extraction that has one.
    pub values: Vec<Option<String>>,
}

/// A row's cells, before it is known how their numbers count.
struct WrittenLabels {
    line: usize,
    text: String,
    images: Vec<Image>,
    /// One for each question, unless it is an extraction that has no column.
    cells: Vec<Option<Json>>,
}

impl Table {
    /// Those of its first `limit` rows that are labelled. A question's right answers are in the
    /// column of its id. `place` says where a line is.
    pub fn labelled_rows(
        mut self,
        questions: &[Question],
        limit: usize,
        place: impl Fn(usize) -> String,
    ) -> Result<Vec<LabelledRow>> {
        let mut scales: Vec<LevelNumbers> = questions.iter().map(LevelNumbers::new).collect();
        let mut observe = |row: &Row| {
            for (question, scale) in questions.iter().zip(&mut scales) {
                scale.observe(&cell_text(label_cell(row, question)));
            }
        };
        let has_column = |question: &Question| self.has(&question.id);
        let columns_exist = Vec::from_iter(questions.iter().map(has_column));
        // No other label can then tell a row whose values are absent from one that was skipped.
        let only_extracts = questions.iter().all(is_extraction);
        let mut written = Vec::new();
        for row in self.rows.by_ref().take(limit) {
            let row = row?;
            observe(&row);
            let text = row.text(&self.text_columns).at(|| place(row.line))?;
            let has_label = questions.iter().any(|question| is_labelled(&row, question));
            if !text.is_empty() && (has_label || only_extracts) {
                let cells = questions
                    .iter()
                    .zip(&columns_exist)
                    .map(|(question, &exists)| {
                        let is_known = exists || !is_extraction(question);
                        is_known.then(|| label_cell(&row, question).clone())
                    });
                written.push(WrittenLabels {
                    line: row.line,
                    images: Image::all_in(&text),
                    text,
                    cells: cells.collect(),
                });
            }
        }
        // A limit must not change what a number means.
        if questions
            .iter()
            .any(|question| question.kind == QuestionKind::Score)
        {
            self.rows
                .map_while(Result::ok)
                .for_each(|row| observe(&row));
        }

        let read = |row: WrittenLabels| {
            let line = row.line;
            read_labels(questions, &scales, row).at(|| place(line))
        };
        written.into_iter().map(read).collect()
    }
}

fn is_extraction(question: &Question) -> bool {
    question.kind == QuestionKind::Extract
}

fn label_cell<'a>(row: &'a Row, question: &Question) -> &'a Json {
    row.cell(&question.id).unwrap_or(&Json::Null)
}

/// In a table that furcate has answered, an empty cell of tags beside probabilities means none.
fn is_labelled(row: &Row, question: &Question) -> bool {
    let was_answered = question.kind == QuestionKind::Tags
        && question.options.iter().any(|tag| {
            let probability = row.cell(&format!("{}_{}_probability", question.id, tag.name));
            probability.is_some_and(|cell| !is_blank(cell))
        });
    was_answered || !is_blank(label_cell(row, question))
}

fn read_labels(
    questions: &[Question],
    scales: &[LevelNumbers],
    row: WrittenLabels,
) -> Result<LabelledRow> {
    let mut labels = Vec::new();
    let mut values = Vec::new();
    for ((question, scale), cell) in questions.iter().zip(scales).zip(&row.cells) {
        let mut value = None;
        match (question.kind, cell) {
            (_, None) => labels.push(None),
            (QuestionKind::Tags, Some(cell)) => {
                labels.extend(right_tags(question, cell)?.into_iter().map(Some));
            }
            (QuestionKind::Extract, Some(cell)) if is_blank(cell) => labels.push(Some(NO)),
            (QuestionKind::Extract, Some(cell)) => {
                labels.push(Some(YES));
                value = Some(read_value(question, cell)?);
            }
            (_, Some(cell)) => labels.push(right_option(question, scale, cell)?),
        }
        values.resize(labels.len(), value);
    }
    Ok(LabelledRow {
        line: row.line,
        text: row.text,
        images: row.images,
        labels,
        values,
    })
}

fn right_option(question: &Question, scale: &LevelNumbers, cell: &Json) -> Result<Option<usize>> {
    let text = cell_text(cell);
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    if let Some(index) = question.option_index(text) {
        return Ok(Some(index));
    }
    let level = scale.level(text)?;
    Ok(Some(level.ok_or_else(|| no_option(question, text))?))
}

/// Yes or no for each tag.
fn right_tags(question: &Question, cell: &Json) -> Result<Vec<usize>> {
    let mut labels = vec![NO; question.options.len()];
    for name in tag_names(question, cell) {
        match question.option_index(&name) {
            Some(index) => labels[index] = YES,
            None if name.is_empty() || name.eq_ignore_ascii_case(NO_TAG) => {}
            None => return Err(no_option(question, &name)),
        }
    }
    Ok(labels)
}

/// Tags are a list, or stand between semicolons or commas. pandas writes a list as `['a', 'b']`.
fn tag_names(question: &Question, cell: &Json) -> Vec<String> {
    if let Json::Array(names) = cell {
        return names.iter().map(cell_text).collect();
    }
    let text = cell_text(cell);
    let text = text.trim();
    if question.option_index(text).is_none()
        && let Some(list) = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
    {
        let unquoted = list
            .split(',')
            .map(|name| name.trim().trim_matches(['\'', '"']));
        return unquoted.map(str::to_owned).collect();
    }
    let mut names = vec![text];
    for separator in [';', ','] {
        // A tag's own name may hold a separator.
        let parts = names
            .into_iter()
            .flat_map(|name| match question.option_index(name) {
                Some(_) => vec![name],
                None => name.split(separator).map(str::trim).collect(),
            });
        names = parts.collect();
    }
    names.into_iter().map(str::to_owned).collect()
}

fn no_option(question: &Question, label: &str) -> Error {
    let shown = question
        .options
        .iter()
        .take(OPTIONS_SHOWN)
        .map(|option| option.name.as_str());
    let shown = shown.collect::<Vec<_>>().join(", ");
    let more = if question.options.len() > OPTIONS_SHOWN {
        ", …"
    } else {
        ""
    };
    Error::input(format!(
        "{label:?} is no option of {}; use one of {shown}{more}",
        question.id
    ))
}
