//! Finds, reads and writes one model's states in a folder.

use std::io;
use std::mem::discriminant;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use furcate_core::{Error, ErrorKind, Model, Result, State, StateCodec, Token};

use super::budget::Budget;
use super::folder::{Folder, space_for};
use super::names::Name;
use super::options::{DiskOptions, Observer};
use crate::footprint::bytes_alone;
use crate::parts::{RUN_TOKENS, run_count, write_part};
use crate::sections::is_damage;
use crate::sync::lock;

pub(super) struct Store<S> {
    model: Box<dyn Model<State = S>>,
    key: String,
    pub folder: Folder,
    dir: PathBuf,
    observer: Option<Observer>,
    reported: Mutex<Vec<Problem>>,
}

/// The files of the longest stored prefix of a sequence.
pub(super) struct Found {
    runs: Vec<Name>,
    end: Option<Name>,
    pub len: usize,
    pub bytes: u64,
}

/// Why a state was not read.
pub(super) enum Unread {
    /// A file is gone or damaged. A state of at most this many tokens does not need it.
    Beyond(usize),
    Failed(Error),
}

/// Each kind is reported once.
pub(super) enum Problem {
    Unusable(io::Error),
    NotWritten(Error),
    NotRead(Error),
    Damaged,
    TooLarge,
}

pub(super) fn io_error(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, error.to_string())
}

/// Later parts count as older, so that a state is evicted from its end, and its start stays useful.
fn last_use_of(part: usize, now: SystemTime) -> SystemTime {
    now - Duration::from_micros(part as u64)
}

impl<S: State> Store<S> {
    pub fn new(model: Box<dyn Model<State = S>>, options: &DiskOptions) -> Result<Self> {
        let Some(codec) = model.codec() else {
            let message = "this model's states cannot be kept on disk, because it has no codec";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let dir = std::path::absolute(&options.dir);
        let dir = dir.map_err(|error| io_error(error).within("cache_dir"))?;
        Ok(Self {
            key: codec.key()?,
            model,
            folder: Folder::within(&dir),
            dir,
            observer: options.observer.clone(),
            reported: Mutex::default(),
        })
    }

    fn codec(&self) -> &dyn StateCodec<S> {
        self.model
            .codec()
            .expect("it had one when the store was made")
    }

    /// The longest stored prefix of `tokens`, if that has at least `min_len` of them.
    pub fn find(&self, salt: &str, tokens: &[Token], min_len: usize) -> Option<Found> {
        if tokens.len() < min_len {
            return None;
        }
        let names = Name::root(&self.key, salt).runs(tokens);
        let present = names.map_while(|name| Some((name, self.folder.size_of(name)?)));
        let (runs, sizes): (Vec<Name>, Vec<u64>) = present.unzip();
        let found = |len: usize, end: Option<Name>, end_bytes: u64| Found {
            runs: runs[..run_count(len)].to_vec(),
            end,
            len,
            bytes: sizes[..run_count(len)].iter().sum::<u64>() + end_bytes,
        };

        // Each length that is tried in vain is a token to compute, which costs far more.
        let runs_end = runs.len() * RUN_TOKENS;
        let longest = tokens.len().min(runs_end + RUN_TOKENS - 1);
        for len in (min_len.max(RUN_TOKENS)..=longest).rev() {
            let end = runs[run_count(len) - 1].end(&tokens[..len]);
            if let Some(end_bytes) = self.folder.size_of(end) {
                return Some(found(len, Some(end), end_bytes));
            }
            if len == runs_end && self.codec().runs_suffice() {
                return Some(found(len, None, 0));
            }
        }
        None
    }

    pub fn read(&self, found: &Found) -> Result<S, Unread> {
        let now = SystemTime::now();
        let mut buffer = Vec::new();
        let mut reader = self.codec().reader();
        for (index, &name) in found.runs.iter().enumerate() {
            let Some(run) = self.read_file(name, last_use_of(index, now), &mut buffer) else {
                // A crash tears many files at once. Reading the others removes those, so that one
                // computation restores them all.
                for &later in found.runs[index + 1..].iter().chain(&found.end) {
                    self.read_file(later, last_use_of(found.runs.len(), now), &mut buffer);
                }
                return Err(Unread::Beyond((index + 1) * RUN_TOKENS - 1));
            };
            reader.read_run(run).map_err(Unread::Failed)?;
        }
        let mut end = None;
        if let Some(name) = found.end {
            let bytes = self.read_file(name, last_use_of(found.runs.len(), now), &mut buffer);
            end = Some(bytes.ok_or(Unread::Beyond(found.len - 1))?);
        }
        reader.finish(end).map_err(Unread::Failed)
    }

    fn read_file<'a>(
        &self,
        name: Name,
        last_use: SystemTime,
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        // A read-only folder refuses both the touch and the removal.
        match self.folder.read(name, buffer) {
            Ok(bytes) => {
                self.folder.touch(name, last_use).ok();
                return Some(bytes);
            }
            Err(error) if is_damage(&error) => {
                self.folder.remove(name).ok();
                self.report(Problem::Damaged);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.report(Problem::NotRead(io_error(error))),
        }
        None
    }

    /// Writes the parts of a state that are not there yet, and returns their size.
    pub fn write(
        &self,
        salt: &str,
        tokens: &[Token],
        state: &S,
        budget: &mut Budget,
    ) -> Result<u64> {
        if bytes_alone(state) as u64 > budget.largest_state() {
            self.report(Problem::TooLarge);
            return Ok(0);
        }
        let mut names = Vec::from_iter(Name::root(&self.key, salt).runs(tokens));
        let last_run = *names.last().expect("a shorter state is not offered");
        names.push(last_run.end(tokens));

        // The parts that are there are touched first, so that making room does not evict them.
        let now = SystemTime::now();
        let is_missing = |&index: &usize| {
            let touched = self.folder.touch(names[index], last_use_of(index, now));
            touched.is_err() && self.folder.size_of(names[index]).is_none()
        };
        let missing = Vec::from_iter((0..names.len()).filter(is_missing));
        let mut written_bytes = 0;
        for index in missing {
            let part = write_part(self.codec(), state, index)?;
            let bytes = space_for(&part);
            budget.reserve(&self.folder, bytes).map_err(io_error)?;
            let last_use = last_use_of(index, now);
            self.folder
                .write(names[index], &part, last_use)
                .map_err(io_error)?;
            written_bytes += bytes;
        }
        Ok(written_bytes)
    }

    pub fn report(&self, problem: Problem) {
        let what = match &problem {
            Problem::Unusable(error) => format!("cannot be used: {error}"),
            Problem::NotWritten(error) => format!("could not store a state: {error}"),
            Problem::NotRead(error) => format!("could not load a state: {error}"),
            Problem::Damaged => "had a damaged file, so that state is computed again".to_owned(),
            Problem::TooLarge => "is too small for a state; raise its bound".to_owned(),
        };
        let mut reported = lock(&self.reported);
        if reported
            .iter()
            .any(|known| discriminant(known) == discriminant(&problem))
        {
            return;
        }
        reported.push(problem);
        drop(reported);
        if let Some(observer) = &self.observer {
            observer(&format!("the cache in {} {what}", self.dir.display()));
        }
    }
}
