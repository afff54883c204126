//! The added cells of the rows so far, for the summary and for the files that are written whole.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use furcate_core::json::Json;
use furcate_engine::Question;
use furcate_records::resume::{self, WholeOutputs};
use furcate_records::{AnswerColumns, Assembly, Form, Summary};
use tempfile::NamedTempFile;

use crate::terminal::note;

const UNWRITABLE: &str = "cannot write to a temporary file";

/// A file that is written in one step, when the run ends.
#[derive(Clone, Copy)]
pub struct WholeFile<'a> {
    pub path: &'a Path,
    pub form: Form,
}

/// The files that a run on a table writes.
pub struct Files<'a> {
    /// The file that gets a line for each row: --out itself, or its journal.
    pub results: Option<PathBuf>,
    /// --out, if it is written whole.
    pub out: Option<WholeFile<'a>>,
    pub unsure: Option<WholeFile<'a>>,
    pub is_resumed: bool,
}

pub struct Journal<'a> {
    files: &'a Files<'a>,
    assembly: &'a Assembly<'a>,
    written: WholeOutputs,
    summary: Summary,
    /// The input is read again at the end, and must still be this.
    input_digest: Option<String>,
    /// For the unsure rows.
    copy: Option<BufWriter<NamedTempFile>>,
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
        if let Some(out) = files.out {
            written.check_unchanged(out.path)?;
        }
        let reads_input_again = files.out.is_some() || files.unsure.is_some();
        let copy = files
            .unsure
            .map(|_| NamedTempFile::new().map(BufWriter::new));
        Ok(Self {
            files,
            assembly,
            written,
            summary: Summary::new(questions, assembly.added),
            input_digest: if reads_input_again {
                assembly.source.digest()?
            } else {
                None
            },
            copy: copy.transpose().context(UNWRITABLE)?,
            row_count: 0,
            last_unsure_row: None,
            has_answers: false,
        })
    }

    pub fn add(&mut self, cells: &[Json]) -> Result<()> {
        self.summary.add(cells);
        self.has_answers |= self.assembly.added.is_answered(cells);
        if self.assembly.added.is_unsure(cells) {
            self.last_unsure_row = Some(self.row_count);
        }
        self.row_count += 1;
        let Some(copy) = &mut self.copy else {
            return Ok(());
        };
        copy.write_all(AnswerColumns::to_line(cells).as_bytes())
            .context(UNWRITABLE)
    }

    /// Writes the whole files, and the summary. `is_complete` says that no row is left.
    pub fn finish(mut self, is_complete: bool) -> Result<()> {
        let source = self.assembly.source;
        if self.input_digest.is_some() && source.digest()? != self.input_digest {
            bail!(
                "{} changed during the run; restore it, and add --resume",
                source.name()
            );
        }
        if let Some(unsure) = self.files.unsure {
            self.write_unsure(unsure)?;
        }
        if let Some(out) = self.files.out {
            self.write_out(out, is_complete)?;
        }
        self.summary.lines().for_each(note);
        Ok(())
    }

    fn write_unsure(&mut self, asked: WholeFile) -> Result<()> {
        let Some(copy) = &mut self.copy else {
            return Ok(());
        };
        copy.flush().context(UNWRITABLE)?;
        let file = self.written.unsure_file(asked.path, self.row_count)?;
        let has_rows = self
            .last_unsure_row
            .is_some_and(|row| file.rows.contains(&row));
        let is_beside = file.path != asked.path;
        if (is_beside && !has_rows) || (!self.has_answers && asked.path.exists()) {
            return Ok(());
        }
        let is_wanted = |row: usize, cells: &[Json]| {
            file.rows.contains(&row) && self.assembly.added.is_unsure(cells)
        };
        self.assembly
            .write(&file.path, asked.form, copy.get_ref().path(), is_wanted)?;
        self.written.record_unsure_file(&file)?;
        if is_beside {
            note(format_args!(
                "{} may hold corrections, and stays as it is. The new unsure rows are in {}.",
                asked.path.display(),
                file.path.display()
            ));
        }
        Ok(())
    }

    fn write_out(&self, out: WholeFile, is_complete: bool) -> Result<()> {
        if let Some(kept) = self.written.make_room(out.path)? {
            note(format_args!(
                "The {} that was there is now {}.",
                out.path.display(),
                kept.display()
            ));
        }
        let journal = resume::journal_path(out.path);
        self.assembly
            .write(out.path, out.form, &journal, |_, _| true)?;
        self.written.record_whole_file(out.path)?;
        if is_complete {
            std::fs::remove_file(&journal)
                .with_context(|| format!("cannot remove {}", journal.display()))?;
        }
        Ok(())
    }
}
