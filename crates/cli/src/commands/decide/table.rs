//! The same questions about each row of a table.

use anyhow::{Result, bail};
use furcate_engine::{Answer, Question};
use furcate_records::{AnswerColumns, Form, Source, TableWriter};
use furcate_report::printable;
use serde_json::json;

use super::{Args, label_warning};
use crate::questions::Prompts;
use crate::run::{Run, Tally};
use crate::terminal::plural;

/// A batch ends at so many rows or bytes, which keeps memory bounded and progress steady.
const BATCH_ROWS: usize = 32;
const BATCH_BYTES: usize = 16 << 10;

pub fn run(args: &Args, source: &Source, prompts: &Prompts, questions: &[Question]) -> Result<()> {
    let (table, column) = (args.table.open(source)?, args.table.column());
    let added = AnswerColumns::new(questions, &table, source.name())?;
    if let Some(out) = &args.output.out
        && out.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("xlsx"))
    {
        let name = out.display();
        bail!("{name} would hold CSV, which Excel refuses under that name; end it in .csv");
    }
    // Counting a file's rows also finds what would stop the run, before any work.
    let count = |_| {
        let mut rows = args.table.open(source)?.rows;
        rows.try_fold(0, |count, row| added.check(&row?).map(|()| count + 1))
    };
    let total = source.file().map(count).transpose()?;

    let engine = prompts.equip(&args.model.open()?)?;
    let decider = prompts.decider(&engine)?;
    let writer = TableWriter {
        form: if args.output.json { Form::Json } else { table.form },
        decimal_comma: args.decimal_comma,
    };
    let settings = json!([
        "table",
        prompts.identity,
        args.table.identity(questions),
        args.output.json,
        args.decimal_comma
    ]);
    let (mut earlier, mut has_header) = (Tally::default(), writer.form == Form::Json);
    let job = json!({"model": args.model.identity(&engine), "settings": settings});
    let output = args.output.open_with(Some(source), job, &mut |lines| {
        let Some(has_error) = writer.has_error(lines)? else { return Ok(false) };
        if std::mem::replace(&mut has_header, true) {
            earlier.add(has_error);
        }
        Ok(true)
    })?;
    let mut run =
        Run::counted(table.rows, total, source.name(), output, earlier, args.output.limit)?;
    if run.is_readable() {
        run.write(&readable(column, questions.iter().map(|question| question.id.clone())))?;
    } else if !has_header {
        run.write(&writer.header(&table.header, &added.names, args.output.goes_to_file())?)?;
    }

    let (mut computed, mut warned) = (0, false);
    loop {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(row) = run.records.take(rows.is_empty())?
        {
            added.check(&row)?;
            let text = row.text(column);
            bytes += text.as_ref().map_or(0, String::len);
            rows.push((row, text));
        }
        if rows.is_empty() {
            return run.finish(&engine, &format!("{} computed", plural(computed, "token")));
        }
        let texts = rows.iter().flat_map(|(_, text)| text.as_deref());
        let texts = Vec::from_iter(texts.filter(|text| !text.is_empty()));
        let replies = engine.decide_texts(&decider, &texts, questions, args.strategy());
        computed += replies.iter().flatten().map(|reply| reply.computed_tokens).sum::<usize>();
        let mut replies = replies.into_iter();
        for (row, text) in &rows {
            let answers = match text.as_deref() {
                Ok("") => Ok(Vec::new()),
                Ok(_) => replies.next().expect("each text has a result").map(|own| own.answers),
                Err(error) => Err(error.clone()),
            };
            let error = answers.as_ref().err().map(|error| run.fail(row.line, error));
            let answers = answers.unwrap_or_default();
            run.done(&match run.is_readable() {
                true => readable(text.as_deref().unwrap_or_default(), answers.iter().map(cell)),
                false => writer.row(row, added.cells(&answers, error))?,
            })?;
            if let Some(warning) = label_warning(&answers).filter(|_| !warned) {
                run.note(warning);
                warned = true;
            }
        }
    }
}

fn cell(answer: &Answer) -> String {
    format!("{} {:.0}%", answer.best(), 100.0 * answer.probability())
}

/// Rows are printed as they come, so the columns have fixed widths.
fn readable(text: &str, cells: impl Iterator<Item = String>) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let start = if text.chars().count() > 44 { format!("{text:.43}…") } else { text };
    let line = cells.fold(format!("{start:<44}"), |line, cell| format!("{line}  {cell:<16}"));
    printable(line.trim_end()) + "\n"
}
