//! One pass over a command's records: reads them ahead, and writes a result or an error for each.

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use furcate_core::json::Json;
use furcate_engine::Engine;
use indicatif::ProgressBar;
use serde::Serialize;

use crate::input::{Record, Source};
use crate::output::Output;
use crate::terminal::{bar, note, plural};

/// How long a pipe may be silent before the records so far are run without waiting for more.
const PATIENCE: Duration = Duration::from_millis(20);

pub struct Run<R = Record> {
    records: Receiver<Result<R>>,
    source: String,
    output: Output,
    bar: ProgressBar,
    tally: Tally,
    started: Instant,
    /// A pipe that was silent last time is not waited for again.
    silent: bool,
}

/// The results so far.
#[derive(Default)]
pub struct Tally {
    pub records: usize,
    pub failed: usize,
}

/// Where a record came from, and what it calls itself.
pub struct Origin {
    pub line: usize,
    pub id: Option<Json>,
}

impl Tally {
    /// Counts a result of an earlier run.
    pub fn count(&mut self, result: &Json) {
        self.add(result.get("error").is_some());
    }

    pub fn add(&mut self, failed: bool) {
        (self.records, self.failed) = (self.records + 1, self.failed + usize::from(failed));
    }
}

impl Record {
    pub fn parse<T>(
        self,
        parse: impl FnOnce(&Json) -> furcate_core::Result<T>,
    ) -> (Origin, furcate_core::Result<T>) {
        let id = self.json.as_ref().ok().and_then(|json| json.get("id")).cloned();
        (Origin { line: self.line, id }, self.json.and_then(|json| parse(&json)))
    }
}

impl Run {
    /// Starts after the records that `earlier` counts.
    pub fn new(
        source: &Source,
        output: Output,
        earlier: Tally,
        limit: Option<usize>,
    ) -> Result<Self> {
        Self::counted(source.records()?, source.count()?, source.name(), output, earlier, limit)
    }
}

impl<R: Send + 'static> Run<R> {
    /// As [`Run::new`], over any records. `total` is their number, if that is known.
    pub fn counted(
        records: impl Iterator<Item = Result<R>> + Send + 'static,
        total: Option<usize>,
        source: String,
        output: Output,
        earlier: Tally,
        limit: Option<usize>,
    ) -> Result<Self> {
        let limit = limit.unwrap_or(usize::MAX);
        let total = total.map(|count| count.min(limit));
        if total == Some(0) {
            bail!("{source} has no records");
        }
        let mut run = Self::over(records.take(limit).skip(earlier.records), source, output);
        run.bar = match total {
            Some(total) => bar(Some(total as u64), "{wide_bar} {pos} of {len}, {eta} left"),
            None => bar(None, "{pos} done"),
        };
        run.bar.set_position(earlier.records as u64);
        run.bar.reset_eta();
        run.tally = earlier;
        Ok(run)
    }

    /// A run without a progress bar.
    pub fn over(
        records: impl Iterator<Item = Result<R>> + Send + 'static,
        source: String,
        output: Output,
    ) -> Self {
        // A thread reads, so that a slow pipe never holds up results that are due.
        let (sender, receiver) = sync_channel(4);
        std::thread::spawn(move || {
            records.into_iter().try_for_each(|record| sender.send(record).ok())
        });
        let (bar, tally) = (ProgressBar::hidden(), Tally::default());
        Self {
            records: receiver,
            source,
            output,
            bar,
            tally,
            started: Instant::now(),
            silent: false,
        }
    }

    pub fn is_readable(&self) -> bool {
        self.output.readable
    }

    /// The next record. Unless it may `wait`, `None` also means that none has come yet.
    pub fn next(&mut self, wait: bool) -> Result<Option<R>> {
        if wait {
            self.silent = false;
            return self.records.recv().ok().transpose();
        }
        let record = self.records.recv_timeout(if self.silent { Duration::ZERO } else { PATIENCE });
        self.silent = matches!(record, Err(RecvTimeoutError::Timeout));
        record.ok().transpose()
    }

    /// Writes a record's result, as JSON or as `readable` shows it, or its error.
    pub fn emit<T: Serialize>(
        &mut self,
        origin: &Origin,
        result: furcate_core::Result<T>,
        readable: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Failure<'a> {
            id: &'a Option<Json>,
            error: serde_json::Value,
        }
        let text = match result {
            Ok(result) if self.output.readable => readable(&result),
            Ok(result) => serde_json::to_string(&result)? + "\n",
            Err(error) => {
                let message = self.fail(origin.line, &error);
                let failure =
                    Failure { id: &origin.id, error: serde_json::json!({"message": message}) };
                if self.output.readable {
                    String::new()
                } else {
                    serde_json::to_string(&failure)? + "\n"
                }
            }
        };
        self.done(&text)
    }

    /// Counts and shows a record's error, and returns its message.
    pub fn fail(&mut self, line: usize, error: &furcate_core::Error) -> String {
        let message = if line == 0 {
            error.to_string()
        } else {
            format!("{}, line {line}: {error}", self.source)
        };
        self.tally.failed += 1;
        self.note(format_args!("error: {message}"));
        message
    }

    /// Counts a record, and writes its result.
    pub fn done(&mut self, text: &str) -> Result<()> {
        self.tally.records += 1;
        self.bar.inc(1);
        self.write(text)
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        self.bar.suspend(|| self.output.write(text))
    }

    pub fn note(&self, message: impl std::fmt::Display) {
        self.bar.suspend(|| note(message));
    }

    /// Prints the summary, and fails if any record did.
    pub fn finish(self, engine: &Engine, work: &str) -> Result<()> {
        self.bar.finish_and_clear();
        let Tally { records, failed } = self.tally;
        let (cache, seconds) = (engine.cache_stats(), self.started.elapsed().as_secs_f64());
        let reused = match cache.hits {
            0 => String::new(),
            hits => format!(
                "; {} saved {}",
                plural(hits, "cache hit"),
                plural(cache.reused_tokens, "token")
            ),
        };
        if failed < records {
            note(format_args!("{} in {seconds:.1} s; {work}{reused}", plural(records, "record")));
        }
        match (records, failed) {
            (0, _) => bail!("{} has no records", self.source),
            (_, 0) => Ok(()),
            _ => bail!("{failed} of {} failed", plural(records, "record")),
        }
    }
}
