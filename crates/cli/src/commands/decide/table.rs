//! The same questions about each row of a table.

use anyhow::{Result, bail};
use furcate_core::Error;
use furcate_core::json::Json;
use furcate_engine::Question;
use furcate_records::resume::{self, Found};
use furcate_records::{AnswerColumns, Assembly, Form, Row, Source, TableWriter};
use furcate_report::printable;
use futures_lite::future::block_on;
use serde_json::json;

use super::Args;
use super::journal::{Files, Journal, WholeFile};
use crate::answerer::{Answerer, Text, is_full_batch};
use crate::failure::BadUsage;
use crate::questions::Prompts;
use crate::run::{Run, Tally};
use crate::terminal::{note, plural};

pub fn run(
    args: &Args,
    source: &mut Source,
    prompts: &Prompts,
    questions: &[Question],
) -> Result<()> {
    let asked_form = args.output.form()?;
    if matches!(asked_form, Some(Form::Workbook | Form::Parquet)) || args.unsure.is_some() {
        source.keep()?;
    }
    let source = &*source;
    let table = args.table.open(source)?;
    let marks_unsure = args.prompts.min_probability.is_some();
    let added = AnswerColumns::new(questions, marks_unsure, &table, source.name())?;
    let form = table.form.written_as(asked_form);
    let writer = TableWriter::new(&table, added.clone(), form, args.decimal_comma);
    let (column, sheet) = args.table.selection();
    let assembly = Assembly {
        source,
        column,
        sheet,
        added: &added,
        decimal_comma: args.decimal_comma,
    };
    let files = files(args, table.form, form)?;
    let total = count(args, &files, &assembly)?;

    let engine = prompts.equip(
        &args
            .model
            .open_with(|load| args.output.keep_settings(load))?,
    )?;
    let decider = prompts.decider(&engine)?;
    let answerer = Answerer::new(
        engine.clone(),
        decider,
        questions.to_vec(),
        args.strategy(),
        added.clone(),
    );
    let mut journal;
    let mut earlier = EarlierRows {
        writer: files.out.is_none().then_some(&writer),
        added: &added,
        input: None,
        lacks_header: files.out.is_none() && writer.header(false)?.is_some(),
        tally: Tally::default(),
    };
    let output = match &files.results {
        None => {
            journal = Journal::new(&files, &assembly, questions)?;
            args.output.standard_output()
        }
        Some(results) => {
            let table = args.table.identity(questions);
            let settings = json!([
                "table",
                prompts.identity,
                table,
                args.output.json,
                args.decimal_comma
            ]);
            let identity = args.model.run_identity(&engine, Some(source), settings)?;
            if let Some(out) = files.out.filter(|_| files.is_resumed)
                && resume::is_complete(out.path, &identity)?
            {
                note(format_args!("{} is complete.", out.path.display()));
                return Ok(());
            }
            journal = Journal::new(&files, &assembly, questions)?;
            earlier.input = files
                .is_resumed
                .then(|| assembly.table())
                .transpose()?
                .map(|table| table.rows.peekable());
            args.output.open_file(results, &identity, &mut |lines| {
                earlier.read(lines, &mut journal)
            })?
        }
    };
    let limit = args.output.limit;
    let mut run = Run::counted(
        table.rows,
        total,
        source.name(),
        output,
        earlier.tally,
        limit,
    )?;
    if run.is_readable() {
        run.write(&readable(
            column,
            questions.iter().map(|question| question.id.clone()),
        ))?;
    } else if earlier.lacks_header {
        run.write(
            &writer
                .header(args.output.goes_to_file())?
                .unwrap_or_default(),
        )?;
    }

    while let Some((rows, texts)) = next_batch(&mut run, &table.text_columns, &added)? {
        let (results, warning) = block_on(answerer.answer(&texts));
        for ((row, text), result) in rows.iter().zip(&texts).zip(results) {
            let answered = match result {
                Ok(answered) => answered,
                Err(error) => answerer.shown(&[], Some(run.fail(row.line, &error)?)),
            };
            if added.is_answered(&answered.cells) {
                run.commit()?;
            }
            let line = if files.out.is_some() {
                AnswerColumns::to_line(&answered.cells)
            } else if run.is_readable() {
                readable(
                    text.as_deref().unwrap_or_default(),
                    answered.readable.iter().cloned(),
                )
            } else {
                writer.row(row, &answered.cells)?
            };
            run.done(&line)?;
            journal.add(&answered.cells)?;
        }
        warning.into_iter().for_each(|warning| run.note(warning));
    }
    run.clear_bar();
    if !run.keeps_old_output() {
        journal.finish(limit.is_none_or(|limit| Some(limit) >= total))?;
    }
    run.finish(
        &engine,
        &format!("{} computed", plural(answerer.computed_tokens(), "token")),
    )
}

fn files<'a>(args: &'a Args, input: Form, output: Form) -> Result<Files<'a>> {
    let out = args.output.out.as_deref();
    let whole_out = out.filter(|_| output.is_written_whole(input));
    let unsure = args.unsure.as_deref().map(|path| {
        let asked = Form::named_by(path)?.or(args.output.json.then_some(Form::Json));
        Ok::<_, Error>(WholeFile {
            path,
            form: input.written_as(asked),
        })
    });
    Ok(Files {
        results: whole_out.map(resume::journal_path).or(out.map(Into::into)),
        out: whole_out.map(|path| WholeFile { path, form: output }),
        unsure: unsure.transpose()?,
        is_resumed: args.output.resume,
    })
}

/// Counting a file's rows also finds what would stop the run, before any work. A pipe has no count.
fn count(args: &Args, files: &Files, assembly: &Assembly) -> Result<Option<usize>> {
    if assembly.source.file().is_none() {
        if files.out.is_some() {
            let cause = "a later row of JSON may add a column, so CSV needs the input as a file";
            bail!(BadUsage(cause.into()));
        }
        return Ok(None);
    }
    let forms: Vec<Form> = files
        .out
        .iter()
        .chain(&files.unsure)
        .map(|file| file.form)
        .collect();
    Ok(Some(assembly.count_rows(
        &forms,
        args.output.limit.unwrap_or(usize::MAX),
    )?))
}

type Rows = Box<dyn Iterator<Item = furcate_core::Result<Row>> + Send>;

/// Reads the rows that a resumed file holds already, beside those of the input.
struct EarlierRows<'a> {
    /// What wrote them, unless the file is a journal.
    writer: Option<&'a TableWriter>,
    added: &'a AnswerColumns,
    input: Option<std::iter::Peekable<Rows>>,
    lacks_header: bool,
    tally: Tally,
}

impl EarlierRows<'_> {
    fn read(&mut self, lines: &[u8], journal: &mut Journal) -> furcate_core::Result<Found> {
        if let Some(writer) = self.writer.filter(|_| self.lacks_header) {
            self.lacks_header = !writer.read_header_back(lines)?;
            return Ok(if self.lacks_header {
                Found::Part
            } else {
                Found::Identified
            });
        }
        let no_row = || Error::input("the input has no row for this");
        let input = self.input.as_mut().ok_or_else(no_row)?;
        let row = input
            .peek()
            .ok_or_else(no_row)?
            .as_ref()
            .map_err(Error::clone)?;
        let (cells, found) = match self.writer {
            Some(writer) => (writer.read_back(row, lines)?, Found::Identified),
            None => (Some(self.added.from_line(lines)?), Found::Anonymous),
        };
        let Some(cells) = cells else {
            return Ok(Found::Part);
        };
        input.next();
        self.tally.add(cells.last() != Some(&Json::Null));
        journal
            .add(&cells)
            .map_err(|error| Error::input(format!("{error:#}")))?;
        Ok(found)
    }
}

fn next_batch(
    run: &mut Run<Row>,
    columns: &[String],
    added: &AnswerColumns,
) -> Result<Option<(Vec<Row>, Vec<Text>)>> {
    let (mut rows, mut texts, mut bytes) = (Vec::new(), Vec::new(), 0);
    while !is_full_batch(rows.len(), bytes)
        && let Some(row) = run.records.take(rows.is_empty())?
    {
        added.check(&row)?;
        let text = row.text(columns);
        bytes += text.as_ref().map_or(0, String::len);
        rows.push(row);
        texts.push(text);
    }
    Ok((!rows.is_empty()).then_some((rows, texts)))
}

/// Rows are printed as they come, so the columns have fixed widths.
fn readable(text: &str, cells: impl Iterator<Item = String>) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let start = if text.chars().count() > 44 {
        format!("{text:.43}…")
    } else {
        text
    };
    let line = cells.fold(format!("{start:<44}"), |line, cell| {
        format!("{line}  {cell:<16}")
    });
    printable(line.trim_end()) + "\n"
}
