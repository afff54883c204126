//! The same questions about each row of a table.

use anyhow::Result;
use furcate_core::json::Json;
use furcate_engine::Question;
use furcate_records::{AnswerColumns, Assembly, Row, Source, TableWriter, resume};
use furcate_report::printable;
use futures_lite::future::block_on;
use serde_json::json;

use super::Args;
use super::journal::Journal;
use crate::answerer::{Answerer, Text, is_full_batch};
use crate::questions::Prompts;
use crate::run::{Run, Tally};
use crate::terminal::{note, plural};

pub fn run(
    args: &Args,
    source: &mut Source,
    prompts: &Prompts,
    questions: &[Question],
) -> Result<()> {
    if args.whole_out().is_some() || args.unsure.is_some() {
        source.keep()?;
    }
    let (source, marks_unsure) = (&*source, args.prompts.min_probability.is_some());
    let table = args.table.open(source)?;
    let added = AnswerColumns::new(questions, marks_unsure, &table, source.name())?;
    let writer = TableWriter::new(&table, added, args.output.json, args.decimal_comma);
    let assembly = Assembly { source, selection: args.table.selection(), writer: &writer };
    let total = source.file().map(|_| count(args, &assembly)).transpose()?;

    let engine = prompts.equip(&args.model.open_with(|load| args.output.keep_settings(load))?)?;
    let (decider, added) = (prompts.decider(&engine)?, writer.added.clone());
    let answerer =
        Answerer::new(engine.clone(), decider, questions.to_vec(), args.strategy(), added);
    let identity = args.table.identity(questions);
    let settings =
        json!(["table", prompts.identity, identity, args.output.json, args.decimal_comma]);
    let job = json!({"model": args.model.identity(&engine), "settings": settings});
    if let Some(out) = args.whole_out().filter(|_| args.output.resume)
        && resume::is_complete(out, source, job.clone())?
    {
        note(format_args!("{} is complete.", out.display()));
        return Ok(());
    }

    let (mut journal, mut earlier) = (Journal::new(args, &assembly, questions)?, Tally::default());
    let mut lacks_header = writer.has_header() && args.whole_out().is_none();
    let read_back = &mut |lines: &[u8]| {
        let cells = match args.whole_out() {
            Some(_) => Some(writer.added.from_line(lines)?),
            None => writer.read_back(lines)?,
        };
        let Some(cells) = cells else { return Ok(false) };
        if !std::mem::take(&mut lacks_header) {
            earlier.add(cells.last() != Some(&Json::Null));
            let added = journal.add(&cells);
            added.map_err(|error| furcate_core::Error::input(format!("{error:#}")))?;
        }
        Ok(true)
    };
    let output = match args.whole_out() {
        Some(out) => {
            args.output.open_file(&resume::journal_path(out), Some(source), job, read_back)
        }
        None => args.output.open_with(Some(source), job, read_back),
    };
    let (limit, mut has_new_rows) = (args.output.limit, false);
    let mut run = Run::counted(table.rows, total, source.name(), output?, earlier, limit)?;
    if run.is_readable() {
        run.write(&readable(args.table.column(), questions.iter().map(|own| own.id.clone())))?;
    } else if lacks_header {
        run.write(&writer.header(args.output.goes_to_file())?)?;
    }

    while let Some((rows, texts)) = next_batch(&mut run, &table.text_columns, &writer.added)? {
        let (results, warning) = block_on(answerer.answer(&texts));
        for ((row, text), result) in rows.iter().zip(&texts).zip(results) {
            let answered = result
                .unwrap_or_else(|error| answerer.shown(&[], Some(run.fail(row.line, &error))));
            run.done(&match args.whole_out() {
                Some(_) => AnswerColumns::to_line(&answered.cells),
                None if run.is_readable() => {
                    readable(text.as_deref().unwrap_or_default(), answered.readable.iter().cloned())
                }
                None => writer.row(row, &answered.cells)?,
            })?;
            journal.add(&answered.cells)?;
        }
        warning.into_iter().for_each(|warning| run.note(warning));
        has_new_rows = true;
    }
    run.clear_bar();
    journal.finish(limit.is_none_or(|limit| Some(limit) >= total), has_new_rows)?;
    run.finish(&engine, &format!("{} computed", plural(answerer.computed_tokens(), "token")))
}

/// Counting a file's rows also finds what would stop the run, before any work.
fn count(args: &Args, assembly: &Assembly) -> furcate_core::Result<usize> {
    args.table.open(assembly.source)?.rows.try_fold(0, |index, row| {
        let (row, is_read) = (row?, args.output.limit.is_none_or(|limit| index < limit));
        let files = args.whole_out().into_iter().chain(args.unsure.as_deref());
        files.filter(|_| is_read).try_for_each(|path| assembly.check_fits(path, index, &row))?;
        assembly.writer.added.check(&row).map(|()| index + 1)
    })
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
    let start = if text.chars().count() > 44 { format!("{text:.43}…") } else { text };
    let line = cells.fold(format!("{start:<44}"), |line, cell| format!("{line}  {cell:<16}"));
    printable(line.trim_end()) + "\n"
}
