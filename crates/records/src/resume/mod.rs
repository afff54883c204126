//! A file of results that a later run can continue.
//!
//! `FILE.resume`, the *note*, lies beside it. That says which run the file belongs to, and has a
//! checksum of each result, so that a file whose rows were deleted or moved is not continued.

mod earlier_results;
mod identity;
mod note;
mod result_file;
mod whole_outputs;

use std::path::{Path, PathBuf};

use furcate_core::Result;
use same_file::Handle;

pub use self::earlier_results::{Earlier, Found};
pub use self::identity::{ModelIdentity, RunIdentity, file_stamps};
pub(crate) use self::note::cannot_resume;
use self::note::{Note, note_path};
pub use self::result_file::ResultFile;
pub use self::whole_outputs::{UnsureFile, WholeOutputs};
use crate::error::{At, refusal};
use crate::source::Source;
use crate::whole_file::beside;

/// Refuses a place for results before the work that fills it.
pub fn check(path: &Path, source: Option<&Source>, may_exist: bool) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let name = path.display();
    let open = |source: &Source| {
        source
            .file()
            .map_or_else(Handle::stdin, Handle::from_path)
            .ok()
    };
    let input = source.and_then(open);
    if input.is_some() && Handle::from_path(path).ok() == input {
        let message = format!("{name} is the input; give the output another name");
        return Err(refusal(message, &["output"]));
    }
    if !may_exist {
        let message = format!("{name} exists; continue it, or overwrite it");
        return Err(refusal(message, &["resume", "overwrite"]));
    }
    Ok(())
}

/// The journal of a file that is written whole, once its rows are done: their added cells, a line
/// each. It is continued as any file of results is, and removed when the file is complete.
pub fn journal_path(path: &Path) -> PathBuf {
    beside(path, ".rows")
}

/// Whether a run has left its note beside `results`. A finished run on a table leaves none.
pub fn has_note(results: &Path) -> bool {
    note_path(results).exists()
}

/// Removes the note of a run that has finished. A device or a pipe has none.
pub fn remove_note(results: &Path) -> Result<()> {
    let path = note_path(results);
    if !path.exists() {
        return Ok(());
    }
    std::fs::remove_file(&path).at(|| format!("cannot remove {}", path.display()))
}

/// Whether this run has completed the file that has a journal. One of another run is refused.
pub fn is_complete(path: &Path, run: &RunIdentity) -> Result<bool> {
    let journal = journal_path(path);
    if !path.exists() || journal.exists() {
        return Ok(false);
    }
    run.check_same(&Note::read(&journal)?, &journal)?;
    Ok(true)
}

/// How the run that wrote a file of results was started.
#[derive(Clone, Debug)]
pub struct EarlierRun {
    /// The version of furcate.
    pub version: String,
    /// The type of its KV cache.
    pub kv: Option<String>,
    /// Whether the file's extension chose its format. Up to 0.2.0, only `.xlsx` and `.parquet` did.
    pub follows_extension: bool,
    /// Whether the file is written whole, from a journal.
    pub has_journal: bool,
}

impl EarlierRun {
    /// Reads the note of `path`, or of its journal.
    pub fn of(path: &Path) -> Option<Self> {
        let of_journal = Note::read(&journal_path(path));
        let has_journal = of_journal.is_ok();
        let note = of_journal.or_else(|_| Note::read(path)).ok()?;
        Some(Self {
            has_journal,
            version: note.run["furcate"].as_str()?.to_owned(),
            kv: note.run["model"]["kv"].as_str().map(str::to_owned),
            follows_extension: note.run["follows_extension"] == true,
        })
    }
}
