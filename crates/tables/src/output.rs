//! Where results go, and how an interrupted run goes on there.

use std::path::{Path, PathBuf};

use furcate_core::Result;
use furcate_engine::{KeyValueType, LoadOptions};
use furcate_records::resume::{self, Earlier, EarlierRun, ResultFile, RunIdentity};
use furcate_records::{Form, Source};
use serde::Deserialize;

use crate::conflict::Conflict;
use crate::observer::Observer;

/// Where a run's results go.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OutputOptions {
    /// The file, whose extension names its format. Without one, only the observer gets results.
    pub out: Option<PathBuf>,
    /// Writes a table's rows as JSON lines.
    pub json: bool,
    /// Continues the run that started the file. The input, model and settings must be the same.
    pub resume: bool,
    /// Overwrites the file, as soon as a record has succeeded.
    pub force: bool,
    /// Stops after this many records.
    pub limit: Option<usize>,
}

impl OutputOptions {
    /// Gives a resumed run the type of KV cache that it was started with, unless `load` names
    /// another. Call it before the model is loaded.
    #[doc(hidden)]
    pub fn restore_kv_type(&self, load: &mut LoadOptions) {
        if load.key_values == KeyValueType::Auto {
            let recorded = self.earlier_run().and_then(|run| run.kv?.parse().ok());
            load.key_values = recorded.unwrap_or_default();
        }
    }

    /// The run that this one resumes.
    pub(crate) fn earlier_run(&self) -> Option<EarlierRun> {
        if !self.resume {
            return None;
        }
        EarlierRun::of(self.out.as_deref()?)
    }

    pub(crate) fn max_records(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    /// The form that the options ask for, if they do.
    pub(crate) fn form(&self) -> Result<Option<Form>> {
        let json = self.json.then_some(Form::Json);
        let Some(out) = &self.out else {
            return Ok(json);
        };
        let by_extension = Form::named_by(out);
        // A file goes on in the form that it was started in. Up to 0.2.0, the extension counted
        // only for the files that have a journal.
        if let Some(earlier) = self.earlier_run()
            && !earlier.follows_extension
        {
            return match by_extension {
                Ok(Some(form)) if earlier.has_journal => Ok(Some(form)),
                _ => Ok(json),
            };
        }
        match by_extension? {
            Some(Form::Delimited(_)) if self.json => {
                Err(Conflict::JsonToDelimited(out.clone()).into())
            }
            form => Ok(form.or(json)),
        }
    }

    /// Refuses what can be refused before a model is loaded.
    pub(crate) fn check(&self, source: Option<&Source>) -> Result<()> {
        let Some(out) = &self.out else {
            return Ok(());
        };
        let may_exist = self.resume || self.force;
        resume::check(out, source, may_exist)?;
        if self.resume && source.and_then(Source::file).is_none() {
            return Err(Conflict::ResumeFromPipe.into());
        }
        Ok(())
    }

    /// As [`check`](Self::check), for results that are JSON records and no table.
    pub(crate) fn check_for_records(&self, source: Option<&Source>) -> Result<()> {
        self.check(source)?;
        match (&self.out, self.form()?) {
            (Some(out), Some(form)) if form != Form::Json => {
                Err(Conflict::RecordsToTable(out.clone()).into())
            }
            _ => Ok(()),
        }
    }

    /// Opens `path`, which is the output file or its journal. `read_earlier` gets the results that
    /// a resumed file holds already.
    pub(crate) fn open(
        &self,
        path: &Path,
        identity: &RunIdentity,
        read_earlier: Earlier,
        observer: &mut dyn Observer,
    ) -> Result<ResultFile> {
        let file = if self.resume {
            ResultFile::resume(path, identity, read_earlier)?
        } else {
            let replaces_output = path.is_file() || self.out.as_deref().is_some_and(Path::is_file);
            ResultFile::create(path, identity, replaces_output)?
        };
        if let Some(version) = file.started_by() {
            observer.warning(&format!(
                "furcate {version} started {}, so the bits of the results that follow \
                 may differ from what it would give",
                path.display()
            ));
        }
        Ok(file)
    }
}
