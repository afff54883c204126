//! Prints the progress, the results and the summary of a run on a table or on records.

pub mod readable;

use std::io::{self, Write};

use furcate_core::{Error, ErrorKind, Result};
use furcate_engine::Engine;
use furcate_report::printable;
use furcate_tables::internal::plural;
use furcate_tables::{Observer, Outcome, OutputOptions, RunSummary};
use indicatif::ProgressBar;

use crate::failure::flag;
use crate::terminal::{bar, is_readable, note};

/// What standard output gets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// The results go to a file.
    Nothing,
    /// The lines that a file would hold, for a program.
    Lines,
    /// Text for a person.
    Readable,
}

pub struct Printer {
    mode: Mode,
    bar: ProgressBar,
    /// What a person sees above the first result.
    pub heading: String,
    /// Whether a person sees text as it is generated.
    pub streams: bool,
    is_mid_line: bool,
}

impl Printer {
    pub fn new(output: &OutputOptions) -> Self {
        let mode = match output.out {
            Some(_) => Mode::Nothing,
            None if is_readable(output.json) => Mode::Readable,
            None => Mode::Lines,
        };
        Self {
            mode,
            bar: ProgressBar::hidden(),
            heading: String::new(),
            streams: false,
            is_mid_line: false,
        }
    }

    /// Prints the summary, and fails if any record did. The tokens were `verb`, such as `computed`.
    pub fn finish(self, summary: &RunSummary, engine: &Engine, verb: &str) -> anyhow::Result<()> {
        self.bar.finish_and_clear();
        summary.answer_counts.iter().for_each(note);
        if summary.accuracy.graded > 0 {
            note(readable::accuracy(&summary.accuracy));
        }
        if summary.failed < summary.records && !summary.was_complete {
            let records = plural(summary.records, "record");
            let seconds = summary.elapsed.as_secs_f64();
            let tokens = plural(summary.tokens, "token");
            let mut line = format!("{records} in {seconds:.1} s; {tokens} {verb}");
            if summary.padding_tokens > 0 {
                line += &format!(", {} of them padding", summary.padding_tokens);
            }
            let cache = engine.cache_stats();
            if cache.hits > 0 {
                let hits = plural(cache.hits, "cache hit");
                line += &format!("; {hits} saved {}", plural(cache.reused_tokens, "token"));
            }
            note(line);
        }
        Ok(summary.check()?)
    }

    /// Flushes at once, so that whoever reads a pipe gets each result when it is due.
    fn print(&self, text: &str) -> Result<()> {
        let mut out = io::stdout();
        let write = || out.write_all(text.as_bytes()).and_then(|()| out.flush());
        self.bar.suspend(write).map_err(|cause| {
            let message = format!("cannot write to standard output: {cause}");
            Error::new(ErrorKind::Io, message).with_source(cause)
        })
    }
}

impl Observer for Printer {
    fn started(&mut self, done: usize, total: Option<usize>) {
        if self.mode == Mode::Readable {
            // If that fails, so does the first result.
            self.print(&self.heading).ok();
        }
        self.bar = match total {
            Some(total) => bar(Some(total as u64), "{wide_bar} {pos} of {len}, {eta} left"),
            None => bar(None, "{pos} done"),
        };
        self.bar.set_position(done as u64);
        self.bar.reset_eta();
    }

    fn header(&mut self, line: &str) -> Result<()> {
        match self.mode {
            // Excel needs a byte-order mark to take a file for UTF-8.
            Mode::Lines if is_redirected_to_file() => self.print(&format!("\u{feff}{line}")),
            Mode::Lines => self.print(line),
            _ => Ok(()),
        }
    }

    fn piece(&mut self, text: &str) -> Result<()> {
        if self.streams && self.mode == Mode::Readable {
            self.is_mid_line = true;
            self.print(&printable(text))?;
        }
        Ok(())
    }

    fn finished(&mut self, line: &str, outcome: Outcome) -> Result<()> {
        self.bar.inc(1);
        match self.mode {
            Mode::Nothing => Ok(()),
            Mode::Lines => self.print(line),
            Mode::Readable => self.print(&readable::outcome(outcome, self.streams)),
        }
    }

    fn failure(&mut self, message: &str) {
        if self.is_mid_line {
            self.print("\n").ok();
        }
        self.remark(&format!("error: {message}"));
    }

    fn warning(&mut self, message: &str) {
        self.remark(&format!("warning: {message}"));
    }

    fn remark(&mut self, message: &str) {
        self.bar.suspend(|| note(message));
    }

    fn spell(&self, option: &str) -> String {
        flag(option)
    }
}

fn is_redirected_to_file() -> bool {
    let metadata = same_file::Handle::stdout().and_then(|handle| handle.as_file().metadata());
    metadata.is_ok_and(|metadata| metadata.is_file())
}
