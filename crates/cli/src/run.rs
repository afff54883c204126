//! One pass over a command's records: reads them ahead, and writes a result or an error for each.

use std::io;
use std::time::Instant;

use anyhow::{Result, bail};
use furcate_core::ErrorKind;
use furcate_core::json::Json;
use furcate_engine::Engine;
use furcate_records::{ReadAhead, Record, Source};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::failure::explain;
use crate::output::Output;
use crate::terminal::{bar, note, plural};

pub struct Run<R = Record> {
    pub records: ReadAhead<R>,
    source: String,
    output: Output,
    bar: ProgressBar,
    tally: Tally,
    started: Instant,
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

pub fn parse<T>(
    record: Record,
    parse: impl FnOnce(&Json) -> furcate_core::Result<T>,
) -> (Origin, furcate_core::Result<T>) {
    let id = record
        .json
        .as_ref()
        .ok()
        .and_then(|json| json.get("id"))
        .cloned();
    (
        Origin {
            line: record.line,
            id,
        },
        record.json.and_then(|json| parse(&json)),
    )
}

impl Run {
    /// Starts after the records that `earlier` counts.
    pub fn new(
        source: &Source,
        output: Output,
        earlier: Tally,
        limit: Option<usize>,
    ) -> Result<Self> {
        Self::counted(
            source.records()?,
            source.count()?,
            source.name(),
            output,
            earlier,
            limit,
        )
    }
}

impl<R: Send + 'static> Run<R> {
    /// As [`Run::new`], over any records. `total` is their number, if that is known.
    pub fn counted(
        records: impl Iterator<Item = furcate_core::Result<R>> + Send + 'static,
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
        records: impl Iterator<Item = furcate_core::Result<R>> + Send + 'static,
        source: String,
        output: Output,
    ) -> Self {
        let (records, bar) = (ReadAhead::new(records), ProgressBar::hidden());
        Self {
            records,
            source,
            output,
            bar,
            tally: Tally::default(),
            started: Instant::now(),
        }
    }

    pub fn is_readable(&self) -> bool {
        self.output.is_readable()
    }

    /// Writes a record's result, as JSON or as `readable` shows it, or its error.
    pub fn emit<T: Serialize>(
        &mut self,
        origin: &Origin,
        result: furcate_core::Result<T>,
        readable: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let result = match result {
            Ok(result) => result,
            Err(error) => return self.emit_failure(origin, &error, None),
        };
        self.commit()?;
        if self.is_readable() {
            return self.done(&readable(&result));
        }
        self.done(&(serde_json::to_string(&result)? + "\n"))
    }

    /// Writes a record's error, with any text that was generated before it.
    pub fn emit_failure(
        &mut self,
        origin: &Origin,
        error: &furcate_core::Error,
        partial_text: Option<&str>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Failed<'a> {
            id: &'a Option<Json>,
            error: Failure<'a>,
        }
        #[derive(Serialize)]
        struct Failure<'a> {
            message: String,
            #[serde(skip_serializing_if = "Option::is_none")]
            partial_text: Option<&'a str>,
        }
        let message = self.fail(origin.line, error)?;
        if self.is_readable() {
            return self.done("");
        }
        let failed = Failed {
            id: &origin.id,
            error: Failure {
                message,
                partial_text,
            },
        };
        self.done(&(serde_json::to_string(&failed)? + "\n"))
    }

    /// Counts and shows a record's error, and returns its message. One that is not the record's
    /// fault, because the model's files can no longer be read, stops the run.
    pub fn fail(&mut self, line: usize, error: &furcate_core::Error) -> Result<String> {
        let is_from_disk =
            std::error::Error::source(error).is_some_and(|cause| cause.is::<io::Error>());
        if error.kind() == ErrorKind::Checkpoint && is_from_disk {
            return Err(error.clone().into());
        }
        let mut message = explain(error);
        if line > 0 {
            message = format!("{}, line {line}: {message}", self.source);
        }
        self.tally.failed += 1;
        self.note(format_args!("error: {message}"));
        Ok(message)
    }

    /// Says that a record has succeeded: see [`Output::commit`].
    pub fn commit(&mut self) -> Result<()> {
        self.output.commit()
    }

    pub fn keeps_old_output(&self) -> bool {
        self.output.keeps_old_output()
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

    pub fn clear_bar(&self) {
        self.bar.finish_and_clear();
    }

    /// Prints the summary, and fails if any record did.
    pub fn finish(self, engine: &Engine, work: &str) -> Result<()> {
        self.clear_bar();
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
            note(format_args!(
                "{} in {seconds:.1} s; {work}{reused}",
                plural(records, "record")
            ));
        }
        match (records, failed) {
            (0, _) => bail!("{} has no records", self.source),
            _ if self.keeps_old_output() => {
                bail!("no record got a result, so the old output is left as it was")
            }
            (_, 0) => Ok(()),
            _ => bail!("{failed} of {} failed", plural(records, "record")),
        }
    }
}
