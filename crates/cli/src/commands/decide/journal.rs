//! The added cells of the rows so far, for the summary and for the files that are written whole.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result, bail};
use furcate_core::json::Json;
use furcate_engine::Question;
use furcate_records::{AnswerColumns, Assembly, Summary, resume};
use tempfile::NamedTempFile;

use super::Args;
use crate::terminal::note;

const UNWRITABLE: &str = "cannot write to a temporary file";

pub struct Journal<'a> {
    args: &'a Args,
    assembly: &'a Assembly<'a>,
    summary: Summary,
    /// The input is read again at the end, and must still be this.
    input_digest: Option<String>,
    /// For the unsure rows.
    copy: Option<BufWriter<NamedTempFile>>,
}

impl<'a> Journal<'a> {
    pub fn new(args: &'a Args, assembly: &'a Assembly, questions: &[Question]) -> Result<Self> {
        let assembles = args.whole_out().or(args.unsure.as_deref());
        let copy = args.unsure.as_ref().map(|_| NamedTempFile::new().map(BufWriter::new));
        Ok(Self {
            args,
            assembly,
            summary: Summary::new(questions, &assembly.writer.added),
            input_digest: assembles.map_or(Ok(None), |_| assembly.source.digest())?,
            copy: copy.transpose().context(UNWRITABLE)?,
        })
    }

    pub fn add(&mut self, cells: &[Json]) -> Result<()> {
        self.summary.add(cells);
        let Some(copy) = &mut self.copy else { return Ok(()) };
        copy.write_all(AnswerColumns::to_line(cells).as_bytes()).context(UNWRITABLE)
    }

    /// Writes the whole files, and the summary. `has_all` says that no row is left.
    pub fn finish(self, has_all: bool, has_new_rows: bool) -> Result<()> {
        let Assembly { source, writer, .. } = self.assembly;
        if self.input_digest.is_some() && source.digest()? != self.input_digest {
            bail!("{} changed during the run; restore it, and add --resume", source.name());
        }
        // Someone may have corrected the file since a run that had the same rows wrote it.
        let unsure = self.args.unsure.as_ref().filter(|path| has_new_rows || !path.exists());
        if let Some((path, mut copy)) = unsure.zip(self.copy) {
            copy.flush().context(UNWRITABLE)?;
            self.assembly.write(path, copy.get_ref().path(), |own| writer.added.is_unsure(own))?;
        }
        if let Some(out) = self.args.whole_out() {
            let journal = resume::journal_path(out);
            self.assembly.write(out, &journal, |_| true)?;
            if has_all {
                std::fs::remove_file(&journal)
                    .with_context(|| format!("cannot remove {}", journal.display()))?;
            }
        }
        self.summary.lines().for_each(note);
        Ok(())
    }
}
