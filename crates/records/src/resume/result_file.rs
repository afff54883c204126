//! Opens a file of results, new or continued, and appends to it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use furcate_core::Result;
use tempfile::SpooledTempFile;

use super::earlier_results::{Earlier, read_results};
use super::identity::RunIdentity;
use super::note::{Entry, Note, NoteWriter, checksum, note_path};
use crate::error::{At, bail};

/// Results that are held back go to a temporary file once they are larger than this.
const HELD_IN_MEMORY: usize = 1 << 20;

/// A file of results, locked and ready for the next one.
pub struct ResultFile {
    path: PathBuf,
    file: File,
    state: State,
    /// Whether it did not exist before. Then it goes again if nothing is written.
    is_new: bool,
    started_by: Option<String>,
}

enum State {
    /// An older output is still whole. Until a record succeeds, the new results wait here.
    Holding {
        results: SpooledTempFile,
        note: Box<Note>,
    },
    Writing(NoteWriter),
    /// A device or a pipe has no note.
    Streaming,
}

impl ResultFile {
    /// Starts the file anew. If it `replaces_output`, nothing changes before [`commit`](Self::commit).
    pub fn create(path: &Path, run: &RunIdentity, replaces_output: bool) -> Result<Self> {
        let is_new = !path.exists();
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path);
        let file = file.at(|| unwritable(path))?;
        let mut state = State::Streaming;
        if path.is_file() {
            lock(&file, path)?;
            let results = SpooledTempFile::new(HELD_IN_MEMORY);
            state = State::Holding {
                results,
                note: Box::new(run.new_note()),
            };
        }
        let mut created = Self {
            path: path.to_owned(),
            file,
            state,
            is_new,
            started_by: None,
        };
        if !replaces_output {
            created.commit()?;
        }
        Ok(created)
    }

    /// Continues the file after its whole results, which `earlier` gets. It may be missing.
    pub fn resume(path: &Path, run: &RunIdentity, earlier: Earlier) -> Result<Self> {
        let has_results = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        let checked = Note::read(path).and_then(|note| run.check_same(&note, path).map(|()| note));
        let mut note = match checked {
            Ok(note) if path.is_file() => note,
            Err(error) if has_results => return Err(error),
            _ => return Self::create(path, run, false),
        };
        let file = File::options().read(true).write(true).open(path);
        let mut file = file.at(|| unwritable(path))?;
        lock(&file, path)?;
        let kept = read_results(&file, path, &mut note, earlier)?;
        file.set_len(kept.bytes).at(|| unwritable(path))?;
        file.seek(SeekFrom::End(0)).at(|| unwritable(path))?;
        if kept.lacks_line_end {
            file.write_all(b"\n").at(|| unwritable(path))?;
        }
        let started_by = run.other_version(&note);
        run.upgrade(&mut note);
        let state = State::Writing(note.write(path)?);
        Ok(Self {
            path: path.to_owned(),
            file,
            state,
            is_new: false,
            started_by,
        })
    }

    /// The version of furcate that started it, if that is another.
    pub fn started_by(&self) -> Option<&str> {
        self.started_by.as_deref()
    }

    /// Whether the older output is still whole, because nothing was committed.
    pub fn is_holding(&self) -> bool {
        matches!(self.state, State::Holding { .. })
    }

    /// Gives up the older output, for the results so far and those that follow.
    pub fn commit(&mut self) -> Result<()> {
        let State::Holding { results, note } = &mut self.state else {
            return Ok(());
        };
        let path = &self.path;
        self.file.set_len(0).at(|| unwritable(path))?;
        let writer = note.write(path)?;
        results.rewind().at(|| unwritable(path))?;
        io::copy(results, &mut self.file).at(|| unwritable(path))?;
        self.state = State::Writing(writer);
        Ok(())
    }

    /// Appends one result, or a header.
    pub fn write(&mut self, result: &str) -> Result<()> {
        let bytes = result.as_bytes();
        let path = &self.path;
        match &mut self.state {
            State::Holding { results, note } => {
                note.checksums.push(checksum(bytes));
                results
                    .write_all(bytes)
                    .at(|| "cannot write to a temporary file")
            }
            State::Writing(note) => {
                self.file.write_all(bytes).at(|| unwritable(path))?;
                note.append(&Entry::Result(checksum(bytes)))
            }
            State::Streaming => self.file.write_all(bytes).at(|| unwritable(path)),
        }
    }
}

impl Drop for ResultFile {
    fn drop(&mut self) {
        let is_empty = self
            .file
            .metadata()
            .is_ok_and(|metadata| metadata.len() == 0);
        if self.is_new && is_empty {
            fs::remove_file(&self.path).ok();
            if !self.is_holding() {
                fs::remove_file(note_path(&self.path)).ok();
            }
        }
    }
}

fn lock(file: &File, path: &Path) -> Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another run is writing to {}; let it end first",
                path.display()
            )
        }
        // Some file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write to {}", path.display())
}
