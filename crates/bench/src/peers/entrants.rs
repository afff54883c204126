//! The peers that the caller named, each with the models that it reads.

use std::path::{Path, PathBuf};

use furcate_core::{Error, ErrorDetail, Result};

use super::options::PeersOptions;
use super::process::check_program;
use super::{llama_bench, llama_server};

pub(super) struct Entrant<'a> {
    /// A Python, or the folder of llama.cpp's programs.
    pub program: &'a Path,
    pub models: Vec<PathBuf>,
}

pub(super) struct Entrants<'a> {
    pub llama: Option<Entrant<'a>>,
    pub openvino: Option<Entrant<'a>>,
    pub transformers: Option<Entrant<'a>>,
}

impl<'a> Entrants<'a> {
    /// `checkpoint` is where furcate's model lies. Every path is checked here, since a peer that
    /// fails later only gets a warning, and a typing mistake should not cost a whole race.
    pub fn find(options: &'a PeersOptions, checkpoint: Option<&Path>) -> Result<Self> {
        let mut gguf = options.gguf.clone();
        if gguf.is_empty() {
            gguf.extend(checkpoint.filter(|path| path.is_file()).map(PathBuf::from));
        }
        let folder = checkpoint.filter(|path| path.is_dir()).map(PathBuf::from);
        let entrants = Self {
            llama: entrant(
                options.llama.as_deref(),
                gguf.clone(),
                "llama.cpp needs the same weights as a GGUF file; name one",
                &["gguf"],
            )?,
            openvino: entrant(
                options.openvino.as_deref(),
                [&gguf[..], &options.openvino_models].concat(),
                "OpenVINO needs the same weights as a GGUF file or an exported folder; name one",
                &["gguf", "openvino_model"],
            )?,
            transformers: entrant(
                options.python.as_deref(),
                Vec::from_iter(folder),
                "transformers needs a safetensors checkpoint; name one, or no Python",
                &["python"],
            )?,
        };
        check_programs(options)?;
        let drafts = options.speculation.iter().flat_map(|race| &race.draft_gguf);
        for model in gguf.iter().chain(&options.openvino_models).chain(drafts) {
            if let Err(error) = model.metadata() {
                let model = model.display();
                return Err(Error::input(format!(
                    "cannot read {model}: {error}; check the path"
                )));
            }
        }
        Ok(entrants)
    }

    pub fn is_empty(&self) -> bool {
        self.llama.is_none() && self.openvino.is_none() && self.transformers.is_none()
    }
}

/// A peer without a model is an error, with the message `advice` and the `settings` that avoid it.
fn entrant<'a>(
    program: Option<&'a Path>,
    models: Vec<PathBuf>,
    advice: &str,
    settings: &'static [&'static str],
) -> Result<Option<Entrant<'a>>> {
    if program.is_some() && models.is_empty() {
        return Err(Error::input(advice).with_detail(ErrorDetail::Settings(settings)));
    }
    Ok(program.map(|program| Entrant { program, models }))
}

fn check_programs(options: &PeersOptions) -> Result<()> {
    if let Some(folder) = &options.llama {
        if options.speculation.is_some() || options.decisions {
            check_program(&folder.join(llama_server::PROGRAM))?;
        } else {
            check_program(&folder.join(llama_bench::BENCH))?;
            check_program(&folder.join(llama_bench::BATCHED_BENCH))?;
        }
    }
    for python in options.python.iter().chain(&options.openvino) {
        check_program(python)?;
    }
    Ok(())
}
