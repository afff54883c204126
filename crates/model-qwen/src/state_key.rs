//! Names everything that changes a bit of a model's states.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use furcate_checkpoint::digest;
use furcate_core::{Error, ErrorKind, Forest, Model, Read, Result, Token};

/// Exactness holds within one version of furcate.
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SAMPLE_TOKENS: [Token; 4] = [1, 2, 3, 4];
const WEIGHT_EXTENSIONS: [&str; 2] = ["safetensors", "gguf"];

/// The files that a model was loaded from.
pub(crate) struct WeightFiles {
    /// Random weights have none.
    pub model: Option<PathBuf>,
    pub adapters: Vec<PathBuf>,
    /// The number of the adapter that an MTP head has, whichever a state has.
    pub default_adapter: Option<usize>,
    pub mtp_head: Option<PathBuf>,
}

/// The key is made when it is first needed, because that reads all the files again.
pub(crate) struct StateKey {
    files: WeightFiles,
    /// When each file of weights had last changed, as the model was loaded.
    changed_at: Vec<SystemTime>,
    settings: String,
    /// What all adapters' keys have in common.
    model_digests: OnceLock<Result<String>>,
}

impl StateKey {
    pub fn new(files: WeightFiles, settings: String) -> Self {
        Self {
            changed_at: files.changed_at(),
            files,
            settings,
            model_digests: OnceLock::new(),
        }
    }

    /// Describes the files and the settings behind the states of one adapter, or of none.
    pub fn describe(&self, adapter: Option<usize>) -> Result<String> {
        let model = self
            .model_digests
            .get_or_init(|| self.describe_model())
            .clone()?;
        let adapter = self.adapter_digest(adapter)?;
        // Otherwise the states of the weights in memory would pass for those of the new files.
        if self.files.changed_at() != self.changed_at {
            let message = "the model's files have changed since it was loaded; load it again";
            return Err(Error::new(ErrorKind::Checkpoint, message));
        }
        Ok(format!(
            "furcate {VERSION}, {model}, adapter {adapter}, {}",
            self.settings
        ))
    }

    fn describe_model(&self) -> Result<String> {
        let files = &self.files;
        let model = files.model.as_deref().map(digest::of_model).transpose()?;
        let mtp_head = digest::of_files(files.mtp_head.clone())?;
        let head_adapter = self.adapter_digest(files.default_adapter)?;
        Ok(format!(
            "weights {}, head {mtp_head} {head_adapter}",
            model.unwrap_or_default()
        ))
    }

    fn adapter_digest(&self, adapter: Option<usize>) -> Result<String> {
        match adapter {
            Some(number) => digest::of_adapter(&self.files.adapters[number]),
            None => Ok(String::new()),
        }
    }
}

/// The bits that a model computes for a few tokens. They tell apart what no name does, such as two
/// builds of one version.
pub(crate) fn sample_of_arithmetic(model: &impl Model) -> Result<String> {
    let info = model.info();
    let mut forest = Forest::new();
    let root = forest.root(model.empty_state());
    let sample = forest.extend(root, &SAMPLE_TOKENS);
    let hidden = forest.read_last(sample, Read::Hidden(info.layers));
    let output = model.forward(forest)?;
    let values = output.reading(hidden).values.iter();
    Ok(values
        .map(|value| format!("{:08x}", value.to_bits()))
        .collect())
}

impl WeightFiles {
    fn changed_at(&self) -> Vec<SystemTime> {
        let paths = self
            .model
            .iter()
            .chain(&self.adapters)
            .chain(&self.mtp_head);
        let files = paths.flat_map(|path| weight_files(path));
        let times =
            files.filter_map(|file| fs::metadata(file).and_then(|file| file.modified()).ok());
        let mut times = Vec::from_iter(times);
        times.sort();
        times
    }
}

/// `path` itself, or the files of weights in it if it is a folder.
fn weight_files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        return vec![path.to_owned()];
    };
    let has_weights = |file: &PathBuf| {
        let extension = file.extension().unwrap_or_default();
        WEIGHT_EXTENSIONS.iter().any(|&known| extension == known)
    };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(has_weights)
        .collect()
}
