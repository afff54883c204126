//! Keeps a resumed run from overwriting a person's corrections in the files that it writes whole.

use std::ops::Range;
use std::path::{Path, PathBuf};

use furcate_core::Result;

use super::note::{Entry, Note, NoteWriter, UnsureRecord};
use crate::error::{At, bail};
use crate::source::file_digest;

/// What earlier stretches of a run have written whole, as its note says.
pub struct WholeOutputs {
    /// The file of results or the journal. A run to standard output has neither.
    results: Option<PathBuf>,
    is_resumed: bool,
    whole_file: Option<String>,
    unsure: Option<UnsureRecord>,
}

/// Where some unsure rows go.
pub struct UnsureFile {
    /// The file that was asked for or, if that has been corrected, the next of its series.
    pub path: PathBuf,
    /// The rows of the table that it covers.
    pub rows: Range<usize>,
    part: usize,
}

impl WholeOutputs {
    /// For a run that starts anew, and may replace whatever is there.
    pub fn new(results: Option<&Path>) -> Self {
        let results = results.map(Path::to_owned);
        Self {
            results,
            is_resumed: false,
            whole_file: None,
            unsure: None,
        }
    }

    /// For a run that continues `results`.
    pub fn resumed(results: &Path) -> Self {
        let note = Note::read(results).unwrap_or_default();
        Self {
            results: Some(results.to_owned()),
            is_resumed: true,
            whole_file: note.whole_file,
            unsure: note.unsure,
        }
    }

    /// Refuses to write `path` again if it was changed since this run wrote it.
    pub fn check_unchanged(&self, path: &Path) -> Result<()> {
        if self.whole_file.is_some() && path.is_file() && digest(path)? != self.whole_file {
            bail!(
                "{} was changed since the run wrote it, and would be written anew; \
                 move it away, and resume again",
                path.display()
            );
        }
        Ok(())
    }

    /// Moves a file of unknown origin out of the way, and returns where it is now.
    pub fn make_room(&self, path: &Path) -> Result<Option<PathBuf>> {
        self.check_unchanged(path)?;
        if !self.is_resumed || self.whole_file.is_some() || !path.is_file() {
            return Ok(None);
        }
        let kept = numbered(path, first_free_part(path));
        std::fs::rename(path, &kept).at(|| format!("cannot move {}", path.display()))?;
        Ok(Some(kept))
    }

    /// Notes that the run has written `path`.
    pub fn record_whole_file(&self, path: &Path) -> Result<()> {
        digest(path)?.map_or(Ok(()), |digest| self.append(&Entry::WholeFile(digest)))
    }

    /// Where the unsure ones among `row_count` rows go. A file that someone may have corrected
    /// stays, and the rows that it does not cover go to `NAME-2` and so on.
    pub fn unsure_file(&self, path: &Path, row_count: usize) -> Result<UnsureFile> {
        let file = |part: usize, first_row: usize| UnsureFile {
            path: numbered(path, part),
            rows: first_row.min(row_count)..row_count,
            part,
        };
        if !self.is_resumed || !path.is_file() {
            return Ok(file(1, 0));
        }
        let Some(last) = &self.unsure else {
            return Ok(file(first_free_part(path), 0));
        };
        let last_path = numbered(path, last.part);
        if digest(&last_path)?.is_none_or(|digest| digest == last.digest) {
            return Ok(file(last.part, last.rows.start));
        }
        Ok(file(first_free_part(path), last.rows.end))
    }

    /// Notes that the run has written `file`.
    pub fn record_unsure_file(&self, file: &UnsureFile) -> Result<()> {
        let Some(digest) = digest(&file.path)? else {
            return Ok(());
        };
        let record = UnsureRecord {
            part: file.part,
            rows: file.rows.clone(),
            digest,
        };
        self.append(&Entry::Unsure(record))
    }

    fn append(&self, entry: &Entry) -> Result<()> {
        match self.results.as_deref().filter(|results| results.is_file()) {
            Some(results) => NoteWriter::open(results)?.append(entry),
            None => Ok(()),
        }
    }
}

/// `None` if there is no such file.
fn digest(path: &Path) -> Result<Option<String>> {
    let digest = path.is_file().then(|| file_digest(path)).transpose();
    digest.at(|| format!("cannot read {}", path.display()))
}

/// `check.csv`, then `check-2.csv` and so on.
fn numbered(path: &Path, part: usize) -> PathBuf {
    if part == 1 {
        return path.to_owned();
    }
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{part}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

fn first_free_part(path: &Path) -> usize {
    (2..)
        .find(|&part| !numbered(path, part).exists())
        .expect("a folder holds finitely many files")
}
