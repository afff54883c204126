//! Where results go.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use furcate_core::Error;
use furcate_core::json::Json;
use furcate_engine::{KeyValueType, LoadOptions};
use furcate_records::resume::{self, Earlier, EarlierRun, Found, ResultFile, RunIdentity};
use furcate_records::{Form, Source};

use crate::failure::BadUsage;
use crate::terminal::note;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write one JSON object a line, even to a terminal.
    #[arg(long)]
    pub json: bool,
    /// Write the results to this file, in the format that its extension names.
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Continue an interrupted run into the --out file.
    #[arg(long, requires = "out", conflicts_with = "force")]
    pub resume: bool,
    /// Overwrite the --out file, as soon as a record has succeeded.
    #[arg(long, requires = "out")]
    pub force: bool,
    /// Stop after this many records.
    #[arg(long, value_name = "N", value_parser = crate::model::count())]
    pub limit: Option<usize>,
}

pub enum Output {
    Standard {
        /// Whether a person reads it, and not a program.
        is_readable: bool,
    },
    File(Box<ResultFile>),
}

impl OutputArgs {
    /// Whether the results end up in a file, by --out or by redirection.
    pub fn goes_to_file(&self) -> bool {
        let redirected =
            || same_file::Handle::stdout().and_then(|handle| handle.as_file().metadata());
        self.out.is_some() || redirected().is_ok_and(|metadata| metadata.is_file())
    }

    /// The run that --resume continues.
    pub fn earlier_run(&self) -> Option<EarlierRun> {
        self.out
            .as_deref()
            .filter(|_| self.resume)
            .and_then(EarlierRun::of)
    }

    /// The form that the flags ask for, if they do.
    pub fn form(&self) -> Result<Option<Form>> {
        let by_flag = self.json.then_some(Form::Json);
        let Some(path) = &self.out else {
            return Ok(by_flag);
        };
        let named = Form::named_by(path);
        // A file goes on in the format that it was started in.
        if let Some(run) = self.earlier_run().filter(|run| !run.follows_extension) {
            return Ok(named.ok().flatten().filter(|_| run.has_journal).or(by_flag));
        }
        match named? {
            Some(Form::Delimited(_)) if self.json => {
                let name = path.display();
                bail!(BadUsage(format!(
                    "--json cannot go to {name}; end the name in .jsonl"
                )))
            }
            named => Ok(named.or(by_flag)),
        }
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

    /// The same for results that are JSON records, and no table.
    pub fn check_for_records(&self, source: Option<&Source>) -> Result<()> {
        self.check(source)?;
        match (&self.out, self.form()?) {
            (Some(path), Some(form)) if form != Form::Json => bail!(BadUsage(format!(
                "these results are JSON lines, and {} names a table; end the name in .jsonl",
                path.display()
            ))),
            _ => Ok(()),
        }
    }

    /// A resumed run keeps the type of KV cache that it was started with, unless another is named.
    pub fn keep_settings(&self, load: &mut LoadOptions) {
        let recorded = self.earlier_run().and_then(|run| run.kv?.parse().ok());
        if load.key_values == KeyValueType::Auto {
            load.key_values = recorded.unwrap_or_default();
        }
    }

    pub fn standard_output(&self) -> Output {
        Output::Standard {
            is_readable: !self.json && io::stdout().is_terminal(),
        }
    }

    /// Opens the output for a result for each JSON record of `source`. `earlier` gets those that a
    /// resumed file holds already.
    pub fn open(
        &self,
        source: Option<&Source>,
        run: impl FnOnce() -> Result<RunIdentity>,
        earlier: &mut dyn FnMut(&Json),
    ) -> Result<Output> {
        let Some(path) = &self.out else {
            return Ok(self.standard_output());
        };
        let mut records = source
            .filter(|_| self.resume)
            .map(Source::records)
            .transpose()?;
        self.open_file(path, &run()?, &mut |line| {
            let result = Json::parse(&String::from_utf8_lossy(line))?;
            let record = records.as_mut().and_then(Iterator::next).transpose()?;
            let record = record.ok_or_else(|| Error::input("the input has no record for this"))?;
            let id = record.json.as_ref().ok().and_then(|json| json.get("id"));
            if id != result.get("id").or(result.get("x_id")) {
                let line = record.line;
                return Err(Error::input(format!(
                    "this is not the result for line {line} of the input"
                )));
            }
            earlier(&result);
            Ok(if id.is_some() {
                Found::Identified
            } else {
                Found::Anonymous
            })
        })
    }

    /// Opens `path`, which is the --out file or its journal.
    pub fn open_file(&self, path: &Path, run: &RunIdentity, earlier: Earlier) -> Result<Output> {
        let file = if self.resume {
            ResultFile::resume(path, run, earlier)?
        } else {
            let replaces_output = path.is_file() || self.out.as_deref().is_some_and(Path::is_file);
            ResultFile::create(path, run, replaces_output)?
        };
        if let Some(version) = file.started_by() {
            note(format_args!(
                "warning: furcate {version} started {}, so the bits of the results that follow \
                 may differ from what it would give",
                path.display()
            ));
        }
        Ok(Output::File(Box::new(file)))
    }
}

impl Output {
    pub fn is_readable(&self) -> bool {
        matches!(self, Self::Standard { is_readable: true })
    }

    /// Whether an older output is still there, because no record has succeeded.
    pub fn keeps_old_output(&self) -> bool {
        matches!(self, Self::File(file) if file.is_holding())
    }

    /// Says that a record has succeeded, so that the new results are worth the older ones.
    pub fn commit(&mut self) -> Result<()> {
        if let Self::File(file) = self {
            file.commit()?;
        }
        Ok(())
    }

    /// Writes at once, so that an interruption loses nothing that was due.
    pub fn write(&mut self, text: &str) -> Result<()> {
        if let Self::File(file) = self {
            return Ok(file.write(text)?);
        }
        let mut out = io::stdout();
        let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
        written.context("cannot write to standard output")
    }
}
