//! The same questions about each row of a table.

use anyhow::{Result, bail};
use furcate_core::json::Json;
use furcate_engine::{Answer, Question};
use furcate_report::printable;
use serde_json::json;

use super::{Args, label_warning};
use crate::input::{Form, Row, Source, same_name};
use crate::output::TableWriter;
use crate::questions::{BATCH_ROWS, Prompts};
use crate::run::{Run, Tally};
use crate::terminal::plural;

/// A batch ends once its texts are this long, which keeps memory bounded and progress steady.
const BATCH_BYTES: usize = 16 << 10;

pub fn run(args: &Args, source: &Source, prompts: &Prompts, questions: &[Question]) -> Result<()> {
    let added = questions
        .iter()
        .flat_map(|question| [question.id.clone(), format!("{}_probability", question.id)]);
    let (added, column) = (Vec::from_iter(added.chain(["error".to_owned()])), args.table.column());
    let table = args.table.open(source)?;
    refuse_taken(source, table.header.iter(), &added)?;
    if let Some(twice) =
        (1..added.len()).find(|&at| added[..at].iter().any(|name| same_name(name, &added[at])))
    {
        bail!(
            "two of the added columns would be named {:?}; give the question another id",
            added[twice]
        );
    }
    if let Some(out) = args
        .output
        .out
        .as_ref()
        .filter(|out| out.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("xlsx")))
    {
        bail!(
            "{} would hold CSV, which Excel refuses under that name; end it in .csv",
            out.display()
        );
    }
    // Counting a file's rows also finds what would stop the run, before any work.
    let count = |_| {
        args.table.open(source)?.rows.try_fold(0, |count, row| {
            refuse_taken(source, row?.cells.iter().map(|(name, _)| name), &added)
                .map(|()| count + 1)
        })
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
    let output = args.output.open_with(
        Some(source),
        json!({"model": args.model.identity(&engine), "settings": settings}),
        &mut |lines| {
            if writer.form == Form::Json {
                earlier.count(&Json::parse(&String::from_utf8_lossy(lines))?);
            } else if lines.iter().filter(|&&byte| byte == b'"').count() % 2 == 1 {
                return Ok(false);
            } else if std::mem::replace(&mut has_header, true) {
                // A row without an error ends in that empty cell.
                earlier.add(!lines.ends_with(&[writer.separator(), b'\n']));
            }
            Ok(true)
        },
    )?;
    let mut run =
        Run::counted(table.rows, total, source.name(), output, earlier, args.output.limit)?;
    if run.is_readable() {
        run.write(&readable(column, questions.iter().map(|question| question.id.clone())))?;
    } else if !has_header {
        run.write(&writer.header(&table.header, &added, args.output.goes_to_file())?)?;
    }

    let (mut computed, mut warned) = (0, false);
    loop {
        let (mut rows, mut bytes): (Vec<(Row, _)>, _) = (Vec::new(), 0);
        while rows.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(row) = run.next(rows.is_empty())?
        {
            refuse_taken(source, row.cells.iter().map(|(name, _)| name), &added)?;
            let text = row.text(column);
            bytes += text.as_ref().map_or(0, String::len);
            rows.push((row, text));
        }
        if rows.is_empty() {
            return run.finish(&engine, &format!("{} computed", plural(computed, "token")));
        }
        let texts: Vec<&str> = rows
            .iter()
            .flat_map(|(_, text)| text.as_deref())
            .filter(|text| !text.is_empty())
            .collect();
        let (answers, tokens) =
            prompts.answer((&engine, &decider), &texts, questions, args.strategy());
        let mut answers = answers.into_iter();
        computed += tokens;
        for (row, text) in &rows {
            let own = text.clone().and_then(|text| {
                if text.is_empty() {
                    Ok(Vec::new())
                } else {
                    answers.next().expect("each text has a result")
                }
            });
            let error = own.as_ref().err().map(|error| run.fail(row.line, error));
            let own = own.unwrap_or_default();
            run.done(&match run.is_readable() {
                true => readable(
                    text.as_deref().unwrap_or_default(),
                    own.iter().map(|answer| {
                        format!("{} {:.0}%", answer.best(), 100.0 * probability(answer))
                    }),
                ),
                false => writer.row(row, cells(&added, &own, error))?,
            })?;
            warned |= own
                .iter()
                .find_map(label_warning)
                .filter(|_| !warned)
                .inspect(|warning| run.note(warning))
                .is_some();
        }
    }
}

fn refuse_taken<'a>(
    source: &Source,
    mut names: impl Iterator<Item = &'a String>,
    added: &[String],
) -> Result<()> {
    match names.find(|name| added.iter().any(|new| same_name(new, name))) {
        Some(name) => bail!(
            "{} already has a column {name:?}; rename it, or give the question another id",
            source.name()
        ),
        None => Ok(()),
    }
}

fn probability(answer: &Answer) -> f64 {
    answer.probabilities[answer.best_index()]
}

fn cells(names: &[String], answers: &[Answer], error: Option<String>) -> Vec<(String, Json)> {
    let cells = answers.iter().flat_map(|answer| {
        [
            Json::String(answer.best().to_owned()),
            Json::Number(format!("{:.6}", probability(answer))),
        ]
    });
    let cells = cells
        .chain(std::iter::repeat(Json::Null))
        .take(names.len() - 1)
        .chain([error.map_or(Json::Null, Json::String)]);
    names.iter().cloned().zip(cells).collect()
}

/// Rows are printed as they come, so the columns have fixed widths.
fn readable(text: &str, cells: impl Iterator<Item = String>) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let start = if text.chars().count() > 44 { format!("{text:.43}…") } else { text };
    let line = cells.fold(format!("{start:<44}"), |line, cell| format!("{line}  {cell:<16}"));
    printable(line.trim_end()) + "\n"
}
