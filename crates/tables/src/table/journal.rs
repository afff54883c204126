//! Follows the cells that rows gain, for the summary and for the files that are written whole.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Error, Result};
use furcate_engine::Question;
use furcate_records::resume::{self, WholeOutputs};
use furcate_records::{AnswerColumns, Assembly, Purpose, Summary};
use tempfile::NamedTempFile;

use super::files::{Files, WholeFile};
use crate::errors::io_error;
use crate::internal::plural;
use crate::observer::Observer;
use crate::run::Tally;

pub(super) struct Journal<'a> {
    files: &'a Files,
    assembly: &'a Assembly<'a>,
    /// What earlier stretches of the run have written whole.
    written: WholeOutputs,
    summary: Summary,
    /// The input is read again at the end, and must then still have this digest.
    input_digest: Option<String>,
    /// The added cells of all rows, from which the unsure ones are picked at the end.
    cells_for_unsure: Option<BufWriter<NamedTempFile>>,
    row_count: usize,
    last_unsure_row: Option<usize>,
    has_answers: bool,
}

impl<'a> Journal<'a> {
    pub fn new(files: &'a Files, assembly: &'a Assembly, questions: &[Question]) -> Result<Self> {
        let written = match &files.results {
            Some(results) if files.is_resumed => WholeOutputs::resumed(results),
            results => WholeOutputs::new(results.as_deref()),
        };
        if let Some(output) = &files.whole_output {
            written.check_unchanged(&output.path)?;
        }
        Ok(Self {
            written,
            ..Self::for_finished(files, assembly, questions)?
        })
    }

    /// As [`new`](Self::new), where the run has no note to read or to write.
    pub fn for_finished(
        files: &'a Files,
        assembly: &'a Assembly,
        questions: &[Question],
    ) -> Result<Self> {
        let mut input_digest = None;
        if !files.whole_forms().is_empty() {
            input_digest = assembly.source.digest()?;
        }
        let mut cells_for_unsure = None;
        if files.unsure.is_some() {
            let file = NamedTempFile::new().map_err(temporary_file_error)?;
            cells_for_unsure = Some(BufWriter::new(file));
        }
        Ok(Self {
            files,
            assembly,
            written: WholeOutputs::new(None),
            summary: Summary::new(questions, assembly.added),
            input_digest,
            cells_for_unsure,
            row_count: 0,
            last_unsure_row: None,
            has_answers: false,
        })
    }

    /// Takes the cells that the next row gains.
    pub fn add(&mut self, cells: &[Json]) -> Result<()> {
        self.summary.add(cells);
        self.has_answers |= self.assembly.added.is_answered(cells);
        if self.assembly.added.is_unsure(cells) {
            self.last_unsure_row = Some(self.row_count);
        }
        self.row_count += 1;
        if let Some(file) = &mut self.cells_for_unsure {
            let line = AnswerColumns::to_line(cells);
            file.write_all(line.as_bytes())
                .map_err(temporary_file_error)?;
        }
        Ok(())
    }

    /// Writes the files that are written whole. If the run `is_complete`, its journal and its note
    /// then go.
    pub fn write_whole_files(
        &mut self,
        is_complete: bool,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let source = self.assembly.source;
        if self.input_digest.is_some() && source.digest()? != self.input_digest {
            return Err(Error::input(format!(
                "{} changed during the run; restore it, and add {}",
                source.name(),
                observer.spell("resume")
            )));
        }
        if let Some(unsure) = &self.files.unsure {
            self.write_unsure(unsure, observer)?;
        }
        if let Some(output) = &self.files.whole_output {
            self.write_output(output, observer)?;
        }
        if is_complete && let Some(results) = &self.files.results {
            // A journal without its note could not be resumed, so it goes first.
            if self.files.whole_output.is_some() {
                let action = format!("cannot remove {}", results.display());
                std::fs::remove_file(results).map_err(|cause| io_error(action, cause))?;
            }
            resume::remove_note(results)?;
        }
        Ok(())
    }

    /// Takes the cells of a finished `output`, and writes its unsure rows if they were forgotten.
    /// `min_probabilities` has one for each question.
    pub fn read_finished(
        &mut self,
        output: &Path,
        min_probabilities: &[f64],
        observer: &mut dyn Observer,
    ) -> Result<Tally> {
        let assembly = self.assembly;
        let mut tally = Tally::default();
        let changed_marks = assembly.read_finished(output, min_probabilities, &mut |cells| {
            let error_cell = cells.last();
            tally.add(error_cell != Some(&Json::Null));
            self.add(cells)
        })?;
        if changed_marks > 0 {
            observer.remark(&format!(
                "{} keeps its own marks of what is unsure. This threshold differs from them on {}.",
                output.display(),
                plural(changed_marks, "answer")
            ));
        }
        match &self.files.unsure {
            Some(unsure) if unsure.path.exists() => observer.remark(&format!(
                "{} may hold corrections, and stays as it is. \
                 To get the unsure rows again, name another file.",
                unsure.path.display()
            )),
            Some(unsure) => self.write_unsure(unsure, observer)?,
            None => {}
        }
        Ok(tally)
    }

    /// A line for each question, which counts its answers.
    pub fn answer_counts(&self) -> Vec<String> {
        self.summary.lines().collect()
    }

    fn write_unsure(&mut self, asked: &WholeFile, observer: &mut dyn Observer) -> Result<()> {
        let Some(cells_file) = &mut self.cells_for_unsure else {
            return Ok(());
        };
        cells_file.flush().map_err(temporary_file_error)?;
        let file = self.written.unsure_file(&asked.path, self.row_count)?;
        let has_rows = self
            .last_unsure_row
            .is_some_and(|row| file.rows.contains(&row));
        // The file that was asked for may hold a person's corrections, and then another is taken.
        let is_another_file = file.path != asked.path;
        if is_another_file && !has_rows {
            return Ok(());
        }
        if !self.has_answers && asked.path.exists() {
            return Ok(());
        }

        let is_wanted = |row: usize, cells: &[Json]| {
            file.rows.contains(&row) && self.assembly.added.is_unsure(cells)
        };
        let cells_path = cells_file.get_ref().path();
        self.assembly.write(
            &file.path,
            asked.form,
            Purpose::Review,
            cells_path,
            is_wanted,
        )?;
        self.written.record_unsure_file(&file)?;
        if is_another_file {
            observer.remark(&format!(
                "{} may hold corrections, and stays as it is. The new unsure rows are in {}.",
                asked.path.display(),
                file.path.display()
            ));
        }
        Ok(())
    }

    fn write_output(&self, output: &WholeFile, observer: &mut dyn Observer) -> Result<()> {
        if let Some(moved_to) = self.written.make_room(&output.path)? {
            observer.remark(&format!(
                "The {} that was there is now {}.",
                output.path.display(),
                moved_to.display()
            ));
        }
        let journal = resume::journal_path(&output.path);
        let every_row = |_: usize, _: &[Json]| true;
        self.assembly.write(
            &output.path,
            output.form,
            Purpose::Output,
            &journal,
            every_row,
        )?;
        self.written.record_whole_file(&output.path)
    }
}

fn temporary_file_error(cause: io::Error) -> Error {
    io_error("cannot write to a temporary file", cause)
}
