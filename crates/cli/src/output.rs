//! Where results go.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use furcate_core::json::Json;
use furcate_engine::{KeyValueType, LoadOptions};
use furcate_records::Source;
use furcate_records::resume::{self, Earlier};
use serde_json::Value;

use crate::failure::BadUsage;
use crate::terminal::note;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write one JSON object a line, even to a terminal.
    #[arg(long)]
    pub json: bool,
    /// Write the results to this file.
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Continue an interrupted run into the --out file.
    #[arg(long, requires = "out", conflicts_with = "force")]
    pub resume: bool,
    /// Overwrite the --out file.
    #[arg(long, requires = "out")]
    pub force: bool,
    /// Stop after this many records.
    #[arg(long, value_name = "N", value_parser = crate::model::count())]
    pub limit: Option<usize>,
}

pub struct Output {
    writer: Box<dyn Write>,
    name: String,
    /// Whether a person reads it, and not a program.
    pub readable: bool,
}

impl OutputArgs {
    /// Whether the results end up in a file, by --out or by redirection.
    pub fn goes_to_file(&self) -> bool {
        let redirected =
            || same_file::Handle::stdout().and_then(|handle| handle.as_file().metadata());
        self.out.is_some() || redirected().is_ok_and(|metadata| metadata.is_file())
    }

    /// Refuses what can be refused before a model is loaded.
    pub fn check(&self, source: Option<&Source>) -> Result<()> {
        let Some(path) = &self.out else { return Ok(()) };
        resume::check(path, source, self.resume || self.force)?;
        if self.resume && source.and_then(Source::file).is_none() {
            let cause = "--resume needs the input as a file, to check that it has not changed";
            bail!(BadUsage(cause.into()));
        }
        Ok(())
    }

    /// A resumed run keeps the type of KV cache that it was started with, unless another is named.
    pub fn keep_settings(&self, load: &mut LoadOptions) {
        let resumed = self.out.as_deref().filter(|_| self.resume);
        let recorded = resumed.and_then(|path| resume::model_setting(path, "kv")?.parse().ok());
        if load.key_values == KeyValueType::Auto {
            load.key_values = recorded.unwrap_or_default();
        }
    }

    /// Opens the output. `earlier` gets each result that a resumed file holds already.
    pub fn open(
        &self,
        source: Option<&Source>,
        job: Value,
        earlier: &mut dyn FnMut(&Json),
    ) -> Result<Output> {
        self.open_with(source, job, &mut |line| {
            earlier(&Json::parse(&String::from_utf8_lossy(line))?);
            Ok(true)
        })
    }

    /// As [`open`](Self::open), where a result may take several lines. `earlier` gets the lines
    /// since the last result, and says whether they make a whole one.
    pub fn open_with(
        &self,
        source: Option<&Source>,
        job: Value,
        earlier: Earlier,
    ) -> Result<Output> {
        let Some(path) = &self.out else {
            let readable = !self.json && io::stdout().is_terminal();
            return Ok(Output {
                writer: Box::new(io::stdout()),
                name: "standard output".into(),
                readable,
            });
        };
        self.open_file(path, source, job, earlier)
    }

    /// The same for results that go to `path`, whatever --out says.
    pub fn open_file(
        &self,
        path: &Path,
        source: Option<&Source>,
        job: Value,
        earlier: Earlier,
    ) -> Result<Output> {
        let opened = resume::open(path, source, job, self.resume.then_some(earlier))?;
        let name = path.display().to_string();
        if let Some(version) = opened.started_by {
            note(format_args!(
                "warning: furcate {version} started {name}, so the bits of the results that follow \
                 may differ from what it would give"
            ));
        }
        Ok(Output { writer: Box::new(opened.file), name, readable: false })
    }
}

impl Output {
    /// Writes at once, so that an interruption loses nothing that was due.
    pub fn write(&mut self, text: &str) -> Result<()> {
        let written = self.writer.write_all(text.as_bytes()).and_then(|()| self.writer.flush());
        written.with_context(|| format!("cannot write to {}", self.name))
    }
}
