//! Which files a run on a table writes, and in what form.

use std::path::{self, Path, PathBuf};

use furcate_core::{ErrorDetail, Result};
use furcate_records::{Form, check_new_file, resume};

use super::options::AnswerOptions;
use crate::conflict::Conflict;

/// A file that is written in one step, when the run ends.
pub(super) struct WholeFile {
    pub path: PathBuf,
    pub form: Form,
}

pub(super) struct Files {
    /// The file that gets a line for each row: the output itself, or its journal.
    pub results: Option<PathBuf>,
    /// The output, if it is written whole from its journal.
    pub whole_output: Option<WholeFile>,
    pub unsure: Option<WholeFile>,
    pub is_resumed: bool,
}

impl Files {
    /// Refuses files that would replace an input, each other, or a file that is not to be replaced.
    pub fn check_places(input: &Path, options: &AnswerOptions) -> Result<()> {
        let output = &options.output;
        let mut inputs = options.prompts.files();
        inputs.push(input.to_owned());
        if let Some(out) = &output.out {
            // `OutputOptions::check` has said whether it may.
            let may_exist = true;
            check_new_file(out, &inputs, may_exist)?;
        }
        let Some(unsure) = &options.unsure else {
            return Ok(());
        };
        let absolute = |file: &PathBuf| path::absolute(file).ok();
        if output.out.as_ref().and_then(absolute) == absolute(unsure) {
            return Err(Conflict::MisplacedUnsure.into());
        }
        Form::named_by(unsure)?;
        check_new_file(unsure, &inputs, output.force || output.resume).map_err(|error| match error
            .detail()
        {
            Some(ErrorDetail::Settings(["output"])) => {
                error.with_detail(ErrorDetail::Settings(&["unsure"]))
            }
            _ => error,
        })
    }

    pub fn new(options: &AnswerOptions, input_form: Form, output_form: Form) -> Result<Self> {
        let mut files = Self {
            results: options.output.out.clone(),
            whole_output: None,
            unsure: None,
            is_resumed: options.output.resume,
        };
        if let Some(out) = &options.output.out
            && output_form.is_written_whole(input_form)
        {
            files.results = Some(resume::journal_path(out));
            files.whole_output = Some(WholeFile {
                path: out.clone(),
                form: output_form,
            });
        }
        if let Some(unsure) = &options.unsure {
            let json = options.output.json.then_some(Form::Json);
            files.unsure = Some(WholeFile {
                path: unsure.clone(),
                form: input_form.written_as(Form::named_by(unsure)?.or(json)),
            });
        }
        Ok(files)
    }

    /// The output, if the run resumes one that has no note, as a finished run leaves it.
    pub fn output_without_note(&self) -> Option<&Path> {
        let results = self.results.as_deref().filter(|_| self.is_resumed)?;
        let output = match &self.whole_output {
            Some(_) if results.exists() => return None,
            Some(output) => &output.path,
            None => results,
        };
        let has_rows = output.metadata().is_ok_and(|metadata| metadata.len() > 0);
        (has_rows && !resume::has_note(results)).then_some(output)
    }

    /// The forms of the files that are written whole, for which the input is read again.
    pub fn whole_forms(&self) -> Vec<Form> {
        let whole_files = self.whole_output.iter().chain(&self.unsure);
        whole_files.map(|file| file.form).collect()
    }
}
