//! What `decide`, `eval` and `fit answers` share: the flags of prompts and tables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use furcate_core::json::Json;
use furcate_engine::{
    DecideOptions, Decider, Engine, Example, Heads, Layout, PromptTemplate, Question, QuestionKind,
    Readout,
};
use furcate_records::{LabelledRow, Source, Table, read_text};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::input::InputArgs;
use crate::model::{count_up_to, one_of};
use crate::terminal::note;

#[derive(clap::Args)]
#[command(next_help_heading = "Prompts")]
pub struct PromptArgs {
    /// options-first computes a list of options once for all questions, and text-last a question
    /// once for all rows. Each is another prompt.
    #[arg(long, default_value_t, value_parser = one_of::<Layout>(Layout::NAMES))]
    layout: Layout,
    /// Average over N rotations of the options, to cancel the bias of position.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count_up_to(1024))]
    rotations: usize,
    /// Replace the prompts' wording.
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// Answer with these fitted heads the questions that they were fitted on.
    #[arg(long, value_name = "FILE")]
    heads: Option<PathBuf>,
    /// Mark the answers whose probability is below P as unsure.
    #[arg(long, value_name = "P", value_parser = share)]
    pub min_probability: Option<f64>,
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    let share = text
        .parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("it must be a number from 0 to 1")
}

/// The questions that have options, of which a table can hold the right ones, and a remark for
/// each of the others.
pub fn leave_out_extractions(questions: Vec<Question>) -> Result<(Vec<Question>, Vec<String>)> {
    let (extracted, others): (Vec<_>, Vec<_>) = questions
        .into_iter()
        .partition(|own| own.kind == QuestionKind::Extract);
    if others.is_empty() {
        bail!("extractions cannot be measured or fitted; ask a question with options");
    }
    let remarks = extracted
        .iter()
        .map(|own| format!("{} extracts, and is left out.", own.id));
    Ok((others, remarks.collect()))
}

/// The rows that have a text and a right answer, and their lines.
pub fn examples(rows: Vec<LabelledRow>) -> (Vec<Example>, Vec<usize>) {
    rows.into_iter()
        .map(|row| (Example::new(row.text, row.labels), row.line))
        .unzip()
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tables")]
pub struct TableArgs {
    /// The questions for each row: a `questions` object, bare or inside a request.
    #[arg(long, value_name = "FILE")]
    pub questions: Option<PathBuf>,
    /// The column that holds the texts, or several [default: text].
    #[arg(long, value_name = "NAME,…")]
    pub column: Option<String>,
    /// The sheet of a workbook, if several have that column.
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    #[command(flatten)]
    pub input: InputArgs,
}

/// The prompts' flags, with their files read.
pub struct Prompts {
    pub options: DecideOptions,
    pub template_name: String,
    pub has_template: bool,
    heads: Option<(PathBuf, Heads)>,
    /// Changes whenever the answers could.
    pub identity: Value,
}

impl PromptArgs {
    pub fn read(&self, readout: Readout) -> Result<Prompts> {
        let has_template = self.template.is_some();
        let is_label = readout == Readout::Auto && has_template;
        let readout = if is_label { Readout::Label } else { readout };
        let template_name = self
            .template
            .as_ref()
            .map_or("the prompts".into(), |path| path.display().to_string());
        let (wording, mut options) = (
            self.template.as_deref().map(read_text).transpose()?,
            DecideOptions::default(),
        );
        (
            options.readout,
            options.layout,
            options.rotations,
            options.max_request_tokens,
        ) = (readout, self.layout, self.rotations, usize::MAX);
        if let Some(wording) = &wording {
            options.template =
                PromptTemplate::parse(wording).with_context(|| template_name.clone())?;
        }
        let read = |path: &PathBuf| -> Result<_> {
            let bytes =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok((
                path.clone(),
                Heads::from_bytes(&bytes).with_context(|| path.display().to_string())?,
            ))
        };
        let heads = self.heads.as_ref().map(read).transpose()?;
        let digest = heads
            .as_ref()
            .map(|(_, heads)| format!("{:x}", Sha256::digest(heads.to_bytes())));
        let (readout, layout) = (readout.to_string(), self.layout.to_string());
        let always = [
            json!(readout),
            json!(layout),
            json!(self.rotations),
            json!(wording),
            json!(digest),
        ];
        let identity = always
            .into_iter()
            .chain(self.min_probability.map(Value::from))
            .collect();
        let options = options.with_min_probability(self.min_probability.unwrap_or(0.0));
        Ok(Prompts {
            options,
            template_name,
            has_template,
            heads,
            identity,
        })
    }

    /// The files that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        self.template.clone().into_iter().chain(self.heads.clone())
    }
}

impl Prompts {
    pub fn decider(&self, engine: &Engine) -> Result<Decider> {
        engine
            .decider(&self.options)
            .with_context(|| self.template_name.clone())
    }

    /// The engine, with the heads if there are any.
    pub fn equip(&self, engine: &Engine) -> Result<Engine> {
        self.heads
            .iter()
            .try_fold(engine.clone(), |engine, (path, heads)| {
                engine
                    .with_heads(heads.clone())
                    .with_context(|| path.display().to_string())
            })
    }

    /// Which parts of the questions have heads. Heads that serve none of them are refused.
    pub fn fitted(&self, questions: &[Question]) -> Result<Vec<bool>> {
        let questions = Vec::from_iter(questions.iter().flat_map(Question::parts));
        let Some((path, heads)) = &self.heads else {
            return Ok(vec![false; questions.len()]);
        };
        let fitted = questions
            .iter()
            .map(|question| heads.covers(question))
            .collect::<Result<Vec<_>, _>>();
        let fitted = fitted.with_context(|| path.display().to_string())?;
        if !fitted.contains(&true) {
            bail!(
                "{} was fitted on none of these questions; fit heads for them, or leave --heads out",
                path.display()
            );
        }
        Ok(fitted)
    }
}

impl TableArgs {
    pub fn column(&self) -> &str {
        self.column.as_deref().unwrap_or("text")
    }

    pub fn selection(&self) -> (&str, Option<&str>) {
        (self.column(), self.sheet.as_deref())
    }

    pub fn open(&self, source: &Source) -> furcate_core::Result<Table> {
        source.table(self.column(), self.sheet.as_deref())
    }

    pub fn read_questions(&self) -> Result<Vec<Question>> {
        let path = self.questions.as_deref().ok_or_else(|| {
            crate::failure::BadUsage("name a file of questions with --questions".into())
        })?;
        Json::parse(&read_text(path)?)
            .and_then(|json| Question::all_from_json(&json))
            .with_context(|| path.display().to_string())
    }

    pub fn read_questions_with_options(&self) -> Result<Vec<Question>> {
        let (with_options, remarks) = leave_out_extractions(self.read_questions()?)?;
        remarks.iter().for_each(note);
        Ok(with_options)
    }

    pub fn identity(&self, questions: &[Question]) -> Value {
        json!([
            self.column(),
            self.sheet,
            format!("{:x}", Sha256::digest(format!("{questions:?}")))
        ])
    }

    pub fn labelled_rows(
        &self,
        path: &Path,
        questions: &[Question],
        limit: Option<usize>,
    ) -> Result<Vec<LabelledRow>> {
        let source = self.input.open(path)?;
        let (table, name) = (self.open(&source)?, source.name());
        for question in questions {
            let needs = format!("{name} needs the right answers to each question");
            table
                .require(&question.id)
                .map_err(|error| error.at(needs))?;
        }
        let place = |line| format!("{name}, line {line}");
        Ok(table.labelled_rows(questions, limit.unwrap_or(usize::MAX), place)?)
    }
}
