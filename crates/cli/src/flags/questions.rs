//! The flags that give one question without any JSON.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use furcate_engine::{Question, QuestionKind, Request};
use furcate_tables::internal::plural;
use furcate_tables::{LabelledTable, read_heads_questions, read_questions};

use super::files::TableArgs;
use crate::failure::BadUsage;
use crate::next_command::NextCommand;
use crate::terminal::note;

/// The id of the question of `decide --ask`, and so the column of its answers.
pub const ASKED_ID: &str = "answer";

#[derive(clap::Args)]
pub struct LabelArgs {
    /// One question, instead of --questions.
    #[arg(long, value_name = "QUESTION", conflicts_with = "questions")]
    ask: Option<String>,
    /// The column with its right answers, whose values are the options [default: answer].
    #[arg(
        long,
        value_name = "COLUMN",
        requires = "ask",
        conflicts_with = "questions"
    )]
    labels: Option<String>,
    /// Its options, if the labels do not have them all.
    #[arg(
        long,
        value_name = "A,B,…",
        value_delimiter = ',',
        requires = "ask",
        conflicts_with = "questions",
        allow_hyphen_values = true
    )]
    options: Vec<String>,
}

/// A choice among `options` or, without any, a question of yes or no.
pub fn asked_question(
    id: &str,
    instructions: &str,
    options: &[String],
) -> Result<Vec<Question>, BadUsage> {
    let names = options.iter().map(|name| name.trim());
    let question = if options.is_empty() {
        Question::noul(id, instructions)
    } else {
        Question::choice(id, instructions, names.filter(|name| !name.is_empty()))
    };
    let request = Request::new("", [question]);
    match request.check() {
        Ok(()) => Ok(request.questions),
        Err(error) => Err(BadUsage(format!("--options: {}", error.message()))),
    }
}

impl LabelArgs {
    /// Reads `files` for the question of these flags, or else those of --questions or of `heads`.
    pub fn read(
        &self,
        files: &[PathBuf],
        table: &TableArgs,
        heads: Option<&Path>,
        limit: Option<usize>,
    ) -> Result<LabelledTable> {
        let column = self.labels.as_deref().unwrap_or(ASKED_ID);
        let options = table.columns.options();
        let questions = match (&self.ask, &table.questions, heads) {
            (Some(ask), ..) if self.options.is_empty() => {
                let labelled = LabelledTable::read_asking(files, ask, column, &options, limit)?;
                note(list_options(&labelled));
                return Ok(labelled);
            }
            (Some(ask), ..) => asked_question(column, ask, &self.options)?,
            (None, Some(path), _) => read_questions(path)?,
            (None, None, Some(heads)) => read_heads_questions(heads)?,
            (None, None, None) => bail!(BadUsage(
                "say what to ask with --ask QUESTION --labels COLUMN, or with --questions FILE"
                    .into()
            )),
        };
        let read = |file| LabelledTable::read(file, &questions, &options, limit);
        let mut labelled = read(&files[0])?;
        for file in &files[1..] {
            labelled.append(read(file)?);
        }
        labelled.leave_out_unlabelled_extractions(note);
        Ok(labelled)
    }

    pub fn asks(&self) -> bool {
        self.ask.is_some()
    }

    pub fn repeat(&self, command: &mut NextCommand) {
        command.optional("ask", self.ask.as_ref());
        command.optional("labels", self.labels.as_ref());
        if !self.options.is_empty() {
            command.flag("options", self.options.join(","));
        }
    }
}

/// Gives `question` to a `decide`. It fails if an option has a comma, which --options cannot say.
pub fn ask_in_decide(question: &Question, command: &mut NextCommand) -> Option<()> {
    let names = Vec::from_iter(question.options.iter().map(|option| option.name.as_str()));
    if names.iter().any(|name| name.contains(',')) {
        return None;
    }
    command.flag("ask", &question.instructions);
    if question.kind == QuestionKind::Choice {
        command.flag("options", names.join(","));
    }
    Some(())
}

/// A mistyped label becomes an option, which its few rows give away.
fn list_options(table: &LabelledTable) -> String {
    let question = &table.asked()[0];
    let mut options = Vec::new();
    for (index, option) in question.options.iter().enumerate() {
        let labels = table.examples().iter().map(|example| example.labels[0]);
        let rows = labels.filter(|&label| label == Some(index)).count();
        options.push(format!("{} ({})", option.name, plural(rows, "row")));
    }
    format!("The options of {} are: {}", question.id, options.join(", "))
}
