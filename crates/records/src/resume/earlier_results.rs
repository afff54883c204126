//! Reads back the results of an earlier run, and decides how much of its file stays.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use furcate_core::json::Json;
use furcate_core::{Error, ErrorDetail, Result};

use super::note::{Note, checksum};
use crate::error::At;

/// What some lines of an earlier run's file are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The start of a result.
    Part,
    /// A result that says which record it is for, and that is the right one. It may be edited.
    Identified,
    /// A result that only its checksum ties to a record.
    Anonymous,
}

/// Gets the lines since the last result of an earlier run. It refuses those of another record.
pub type Earlier<'a> = &'a mut dyn FnMut(&[u8]) -> Result<Found>;

/// The start of the file, which holds whole results. What follows was torn by an interruption.
pub(super) struct Kept {
    pub bytes: u64,
    /// Some editors save a file without its last line break.
    pub lacks_line_end: bool,
}

/// Checks the whole results against the note's checksums, and replaces those with their own.
pub(super) fn read_results(
    file: &File,
    path: &Path,
    note: &mut Note,
    earlier: Earlier,
) -> Result<Kept> {
    let recorded = std::mem::take(&mut note.checksums);
    let recorded_anywhere: HashSet<u64> = recorded.iter().copied().collect();
    let mut reader = BufReader::new(file);
    let mut kept = Kept {
        bytes: 0,
        lacks_line_end: false,
    };
    let mut is_delimited = false;
    let mut lines = Vec::new();
    let mut first_line = 1;
    for line in 1.. {
        let count = reader.read_until(b'\n', &mut lines);
        if count.at(|| format!("cannot read {}", path.display()))? == 0 {
            break;
        }
        // A checksum is noted after its result, so a result that has one was once whole.
        let expected = recorded.get(note.checksums.len()).copied();
        let has_line_end = lines.ends_with(b"\n");
        let may_be_whole =
            has_line_end || (expected.is_some() && (is_delimited || is_json(&lines)));
        if !may_be_whole {
            break;
        }
        let found = earlier(&lines).map_err(|cause| out_of_step(path, first_line, cause))?;
        if found == Found::Part {
            continue;
        }
        let actual = checksum(&lines);
        let was_edited = found == Found::Identified && !recorded_anywhere.contains(&actual);
        if expected.is_some_and(|expected| expected != actual) && !was_edited {
            let cause = Error::input("this is not the result that the run wrote there");
            return Err(out_of_step(path, first_line, cause));
        }
        if note.checksums.is_empty() {
            is_delimited = !is_json(&lines);
        }
        note.checksums.push(actual);
        kept.bytes += lines.len() as u64;
        kept.lacks_line_end = !has_line_end;
        lines.clear();
        first_line = line + 1;
    }
    Ok(kept)
}

fn is_json(lines: &[u8]) -> bool {
    Json::parse(&String::from_utf8_lossy(lines)).is_ok()
}

fn out_of_step(path: &Path, line: usize, cause: Error) -> Error {
    let message = format!(
        "cannot resume {}, line {line}: {cause}. If rows were deleted, added or moved, \
         delete the lines from there on, or overwrite the file",
        path.display()
    );
    Error::new(cause.kind(), message).with_detail(ErrorDetail::Settings(&["overwrite"]))
}
