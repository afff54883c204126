//! Any run that adds columns to a table, from checking its files to writing the last row.

use std::path::Path;
use std::sync::Arc;

use furcate_core::image::without_marks;
use furcate_core::{Image, Result};
use furcate_engine::{Engine, Question};
use furcate_records::resume::{self, RunIdentity};
use furcate_records::{AnswerColumns, Assembly, Form, ReadAhead, Row, Source, Table, TableWriter};
use futures_lite::future::block_on;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::earlier_rows::EarlierRows;
use super::files::Files;
use super::journal::Journal;
use super::options::AnswerOptions;
use crate::answerer::{RowWork, TextAnswers, TextBatch, low_label_mass_warning};
use crate::conflict::Conflict;
use crate::identity::run_identity;
use crate::observer::{Observer, Outcome};
use crate::run::{ResultWriter, Tally};
use crate::summary::RunSummary;

/// All that is settled before the first row is answered.
pub(super) struct TablePlan {
    source: Source,
    text_columns: Vec<String>,
    /// Those that the added columns answer, if any do.
    pub questions: Vec<Question>,
    /// One for each question.
    pub min_probabilities: Vec<f64>,
    pub options: AnswerOptions,
    pub added_columns: AnswerColumns,
    row_writer: TableWriter,
    files: Files,
    /// A pipe has no count.
    row_count: Option<usize>,
}

impl TablePlan {
    /// Also gives the input, at its first row. `columns_of` makes the columns that it gains.
    pub fn new(
        input: &Path,
        options: &AnswerOptions,
        columns_of: impl FnOnce(&Table, &Source) -> Result<AnswerColumns>,
    ) -> Result<(Table, Self)> {
        let mut source = options.table.source(input)?;
        options.output.check(Some(&source))?;
        Files::check_places(input, options)?;

        let asked_form = options.output.form()?;
        if matches!(asked_form, Some(Form::Workbook | Form::Parquet)) || options.unsure.is_some() {
            // These files are put together at the end, from a second reading of the input.
            source.keep()?;
        }
        let table = options.table.table(&source)?;
        let added_columns = columns_of(&table, &source)?;
        let form = table.form.written_as(asked_form);
        let mut plan = Self {
            source,
            text_columns: table.text_columns.clone(),
            questions: Vec::new(),
            min_probabilities: Vec::new(),
            options: options.clone(),
            row_writer: TableWriter::new(
                &table,
                added_columns.clone(),
                form,
                options.decimal_comma,
            ),
            added_columns,
            files: Files::new(options, table.form, form)?,
            row_count: None,
        };
        plan.row_count = plan.count_rows()?;
        Ok((table, plan))
    }

    pub fn writes_parquet(&self) -> bool {
        self.files.whole_forms().contains(&Form::Parquet)
    }

    /// The settings that all runs but those of questions have.
    pub fn table_identity(&self) -> Value {
        let AnswerOptions { table, output, .. } = &self.options;
        json!([table.column, table.sheet, output.json])
    }

    /// A table only names its image files, so its own digest would not notice another picture in one.
    fn images_digest(&self) -> Result<Option<String>> {
        let (Some(column), Some(_)) = (self.source.image_column(), self.source.file()) else {
            return Ok(None);
        };
        let column = [column.to_owned()];
        let mut digest = Sha256::new();
        for row in self.options.table.table(&self.source)?.rows {
            // An image that cannot be read is its own row's error.
            let mark = row?.text(&column).unwrap_or_default();
            digest.update(format!("{}\n", without_marks(&mark)));
        }
        Ok(Some(format!("{:x}", digest.finalize())))
    }

    /// Does `work` on the rows. `settings` are those that can change a result.
    pub fn run(
        &self,
        table: Table,
        engine: &Engine,
        settings: Value,
        work: &impl RowWork,
        observer: &mut dyn Observer,
    ) -> Result<RunSummary> {
        // Only a run that writes a file needs one.
        let identity = self.files.results.as_ref().map(|_| {
            let settings = match self.images_digest()? {
                Some(digest) => json!([settings, digest]),
                None => settings,
            };
            run_identity(engine, Some(&self.source), settings)
        });
        let identity = identity.transpose()?;
        let assembly = self.assembly();
        if let Some(output) = self.completed_output(identity.as_ref())? {
            let mut journal = Journal::for_finished(&self.files, &assembly, &self.questions)?;
            let tally = journal.read_finished(output, &self.min_probabilities, observer)?;
            observer.remark(&format!(
                "{} is complete, and stays as it is.",
                output.display()
            ));
            return Ok(RunSummary {
                records: tally.records,
                failed: tally.failed,
                was_complete: true,
                ..RunSummary::default()
            });
        }

        let mut journal = Journal::new(&self.files, &assembly, &self.questions)?;
        let mut writer = self.open_results(identity.as_ref(), &mut journal, observer)?;
        let limit = self.options.output.max_records();
        let mut rows = ReadAhead::new(table.rows.take(limit).skip(writer.written_count()));
        while let Some(batch) = self.next_batch(&mut rows)? {
            self.answer_batch(&batch, work, &mut writer, &mut journal)?;
        }

        let mut answer_counts = Vec::new();
        if !writer.keeps_old_output() {
            let is_complete = self.row_count.is_none_or(|count| count <= limit);
            journal.write_whole_files(is_complete, writer.observer)?;
            answer_counts = journal.answer_counts();
        }
        Ok(RunSummary {
            answer_counts,
            ..writer.finish(work.computed_tokens())
        })
    }
}

/// Rows that are answered together, and their texts.
#[derive(Default)]
struct RowBatch {
    rows: Vec<Row>,
    texts: TextBatch,
}

impl TablePlan {
    pub fn assembly(&self) -> Assembly<'_> {
        Assembly {
            source: &self.source,
            column: &self.options.table.column,
            sheet: self.options.table.sheet.as_deref(),
            added: &self.added_columns,
            decimal_comma: self.options.decimal_comma,
        }
    }

    /// Counting also finds the rows that the output could not hold.
    fn count_rows(&self) -> Result<Option<usize>> {
        if self.source.file().is_some() {
            let forms = self.files.whole_forms();
            let limit = self.options.output.max_records();
            return Ok(Some(self.assembly().count_rows(&forms, limit)?));
        }
        if self.files.whole_output.is_some() {
            return Err(Conflict::DelimitedFromJsonPipe.into());
        }
        Ok(None)
    }

    /// The output, if the run that this one resumes seems to have completed it.
    fn completed_output(&self, identity: Option<&RunIdentity>) -> Result<Option<&Path>> {
        if let Some(output) = self.files.output_without_note() {
            return Ok(Some(output));
        }
        // The note of a journal outlives it in 0.2.0, and if a run is killed at its very end.
        if self.files.is_resumed
            && let Some(output) = &self.files.whole_output
            && let Some(identity) = identity
            && resume::is_complete(&output.path, identity)?
        {
            return Ok(Some(&output.path));
        }
        Ok(None)
    }

    /// Opens the file of results after the rows that it holds already, which `journal` gets.
    fn open_results<'a>(
        &self,
        identity: Option<&RunIdentity>,
        journal: &mut Journal,
        observer: &'a mut dyn Observer,
    ) -> Result<ResultWriter<'a>> {
        let is_journal = self.files.whole_output.is_some();
        let row_writer = (!is_journal).then_some(&self.row_writer);
        // Excel needs a byte-order mark to take a file for UTF-8.
        let with_byte_order_mark = self.files.results.is_some();
        let mut header = match row_writer {
            Some(writer) => writer.header(with_byte_order_mark)?,
            None => None,
        };

        let mut file = None;
        let mut tally = Tally::default();
        if let (Some(path), Some(identity)) = (&self.files.results, identity) {
            let input_rows = if self.files.is_resumed {
                self.assembly().table()?.rows
            } else {
                Box::new(std::iter::empty())
            };
            let mut earlier = EarlierRows::new(
                row_writer,
                header.is_some(),
                &self.added_columns,
                input_rows,
            );
            let mut read_earlier = |lines: &[u8]| earlier.read(lines, journal);
            file = Some(
                self.options
                    .output
                    .open(path, identity, &mut read_earlier, observer)?,
            );
            tally = earlier.tally;
            if !earlier.lacks_header {
                header = None;
            }
        }

        let mut writer = ResultWriter::new(file, tally, self.source.name(), observer);
        let limit = self.options.output.max_records();
        writer.start(self.row_count.map(|count| count.min(limit)))?;
        if let Some(header) = header {
            writer.write_header(&header)?;
        }
        Ok(writer)
    }

    /// Waits for one row, and then takes those that are ready.
    fn next_batch(&self, rows: &mut ReadAhead<Row>) -> Result<Option<RowBatch>> {
        let mut batch = RowBatch::default();
        while !batch.texts.is_full() {
            let may_wait = batch.rows.is_empty();
            let Some(row) = rows.take(may_wait)? else {
                break;
            };
            self.added_columns.check(&row)?;
            batch.texts.push(row.text(&self.text_columns));
            batch.rows.push(row);
        }
        Ok((!batch.rows.is_empty()).then_some(batch))
    }

    fn answer_batch(
        &self,
        batch: &RowBatch,
        work: &impl RowWork,
        writer: &mut ResultWriter,
        journal: &mut Journal,
    ) -> Result<()> {
        let answered = block_on(work.answer_rows(&batch.rows, &batch.texts));
        let rows = batch.rows.iter().zip(batch.texts.texts());
        for ((row, text), result) in rows.zip(answered.results) {
            let answers = match result {
                Ok(answers) => answers,
                Err(error) => Arc::new(TextAnswers::failed(
                    &self.added_columns,
                    writer.report_failure(row.line, &error)?,
                )),
            };
            if self.added_columns.is_answered(&answers.cells) {
                writer.commit()?;
            }
            let line = if self.files.whole_output.is_some() {
                AnswerColumns::to_line(&answers.cells)
            } else {
                self.row_writer.row(row, &answers.cells)?
            };
            let outcome = Outcome::Row {
                text: &Image::named_in(text.as_deref().unwrap_or_default()),
                answers: &answers.brief,
            };
            writer.write_result(&line, outcome)?;
            journal.add(&answers.cells)?;
        }
        let readout_option = writer.observer.spell("readout");
        if let Some(warning) = low_label_mass_warning(answered.doubtful.as_slice(), &readout_option)
        {
            writer.observer.warning(&warning);
        }
        Ok(())
    }
}
