//! The format of `FILE.resume`.
//!
//! It starts with one JSON object, which has the format's `version` and the `run`. In version 2,
//! an [`Entry`] a line follows as the run goes on.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use furcate_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use crate::error::{At, refusal};
use crate::whole_file::{beside, write_whole};

const VERSION: u64 = 2;

#[derive(Default)]
pub(super) struct Note {
    /// The version of the format that it was read from.
    pub version: u64,
    pub run: Value,
    /// Of each result, in order. A run that was killed may lack the last.
    pub checksums: Vec<u64>,
    /// The digest of the file that the journal was last put together as.
    pub whole_file: Option<String>,
    pub unsure: Option<UnsureRecord>,
}

/// The file of unsure rows that was written last.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct UnsureRecord {
    /// Which of the files `check.csv`, `check-2.csv` and so on it is.
    pub part: usize,
    /// The rows of the table that it covers.
    pub rows: std::ops::Range<usize>,
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Result(u64),
    WholeFile(String),
    Unsure(UnsureRecord),
}

/// Leaves out the line's end, which editors change.
pub(super) fn checksum(result: &[u8]) -> u64 {
    XxHash3_64::oneshot(result.trim_ascii_end())
}

pub(super) fn note_path(results: &Path) -> PathBuf {
    beside(results, ".resume")
}

pub(crate) fn cannot_resume(results: &Path, cause: &str) -> Error {
    let name = results.display();
    let message = format!("cannot resume {name}: {cause}; overwrite it, or name another file");
    refusal(message, &["overwrite"])
}

impl Note {
    /// Reads the note beside `results`. A torn last entry is left out.
    pub fn read(results: &Path) -> Result<Self> {
        let path = note_path(results);
        let damaged = || {
            cannot_resume(
                results,
                &format!("{} is missing or damaged", path.display()),
            )
        };
        let reader = BufReader::new(File::open(&path).map_err(|_| damaged())?);
        let mut values = serde_json::Deserializer::from_reader(reader).into_iter::<Value>();
        let mut start = values
            .next()
            .and_then(Result::ok)
            .filter(Value::is_object)
            .ok_or_else(damaged)?;
        let version = start["version"].as_u64().ok_or_else(damaged)?;
        if version > VERSION {
            return Err(cannot_resume(results, "a newer furcate wrote it"));
        }
        let mut note = Self {
            version,
            run: start["run"].take(),
            ..Self::default()
        };
        for entry in values.map_while(|value| serde_json::from_value(value.ok()?).ok()) {
            match entry {
                Entry::Result(checksum) => note.checksums.push(checksum),
                Entry::WholeFile(digest) => note.whole_file = Some(digest),
                Entry::Unsure(record) => note.unsure = Some(record),
            }
        }
        Ok(note)
    }

    /// Replaces the note beside `results`, in today's version.
    pub fn write(&self, results: &Path) -> Result<NoteWriter> {
        let mut text = format!("{:#}\n", json!({"version": VERSION, "run": self.run}));
        let whole_file = self.whole_file.clone().map(Entry::WholeFile);
        let unsure = self.unsure.clone().map(Entry::Unsure);
        let checksums = self.checksums.iter().copied().map(Entry::Result);
        text.extend(
            whole_file
                .into_iter()
                .chain(unsure)
                .chain(checksums)
                .map(|entry| entry.line()),
        );
        write_whole(&note_path(results), text)?;
        NoteWriter::open(results)
    }
}

impl Entry {
    fn line(&self) -> String {
        format!("{}\n", json!(self))
    }
}

/// Appends to a note.
pub(super) struct NoteWriter {
    file: File,
    path: PathBuf,
}

impl NoteWriter {
    pub fn open(results: &Path) -> Result<Self> {
        let path = note_path(results);
        let file = File::options().append(true).open(&path);
        let file = file.at(|| format!("cannot write to {}", path.display()))?;
        Ok(Self { file, path })
    }

    pub fn append(&mut self, entry: &Entry) -> Result<()> {
        let written = self.file.write_all(entry.line().as_bytes());
        written.at(|| format!("cannot write to {}", self.path.display()))
    }
}
