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
    pub adapter: Option<PathBuf>,
    pub mtp_head: Option<PathBuf>,
}

/// The key is made when it is first needed, because that reads all the files again.
pub(crate) struct StateKey {
    files: WeightFiles,
    /// When each file of weights had last changed, as the model was loaded.
    changed_at: Vec<SystemTime>,
    settings: String,
    key: OnceLock<Result<String>>,
}

impl StateKey {
    pub fn new(files: WeightFiles, settings: String) -> Self {
        Self {
            changed_at: files.changed_at(),
            files,
            settings,
            key: OnceLock::new(),
        }
    }

    /// `describe_arithmetic` is called only once.
    pub fn get(&self, describe_arithmetic: impl FnOnce() -> Result<String>) -> Result<String> {
        let compute = || {
            Ok(format!(
                "{}, {}",
                self.describe_files()?,
                describe_arithmetic()?
            ))
        };
        self.key.get_or_init(compute).clone()
    }

    fn describe_files(&self) -> Result<String> {
        let files = &self.files;
        let model = files.model.as_deref().map(digest::of_model).transpose()?;
        let adapter = files
            .adapter
            .as_deref()
            .map(digest::of_adapter)
            .transpose()?;
        let mtp_head = digest::of_files(files.mtp_head.clone())?;
        // Otherwise the states of the weights in memory would pass for those of the new files.
        if files.changed_at() != self.changed_at {
            let message = "the model's files have changed since it was loaded; load it again";
            return Err(Error::new(ErrorKind::Checkpoint, message));
        }
        let model = model.unwrap_or_default();
        let adapter = adapter.unwrap_or_default();
        Ok(format!(
            "furcate {VERSION}, weights {model}, adapter {adapter}, head {mtp_head}, {}",
            self.settings
        ))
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
        let paths = [&self.model, &self.adapter, &self.mtp_head];
        let files = paths
            .into_iter()
            .flatten()
            .flat_map(|path| weight_files(path));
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
