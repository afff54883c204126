//! `bench batching`: tasks run one example at a time, and in batches.

mod content;

use serde::{Deserialize, Serialize};

use crate::run::Run;
use crate::statistics::median;

/// The report of `bench batching`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BatchingReport {
    /// What ran.
    #[serde(flatten)]
    pub run: Run,
    /// The results.
    pub data: Data,
}

/// The results for each model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Data {
    /// How they were measured.
    pub method: String,
    /// furcate measures one model a run.
    pub reports: Vec<ModelReport>,
}

/// The results for one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelReport {
    /// Its name.
    pub model: String,
    /// Its commit.
    pub revision: Option<String>,
    /// When the run started, in seconds since 1970.
    pub measured_at: u64,
    /// The GPU's name, if it is known.
    pub gpu: Option<String>,
    /// The grid.
    pub config: Config,
    /// One for each task, strategy and batch size.
    pub comparisons: Vec<Comparison>,
}

/// The grid of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Config {
    pub choice_tasks: Vec<String>,
    pub choice_batch_sizes: Vec<usize>,
    pub choice_repeats: usize,
    pub generation_tasks: Vec<String>,
    pub generation_batch_sizes: Vec<usize>,
}

/// One batched arm against the serial one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The task's name.
    pub task: String,
    /// `choice` or `generation`.
    pub kind: String,
    /// `padded`, `shared` or `continuous`.
    #[serde(default = "padded")]
    pub strategy: String,
    /// The rows of a padded batch, or the examples that run together.
    pub batch_size: usize,
    /// The number of examples.
    pub examples: usize,
    /// A hash of the examples.
    pub scope: String,
    /// The number of samples of each arm.
    pub repeats: Option<usize>,
    /// The median of `serial_repeats`.
    pub serial_seconds: f64,
    /// Every serial sample.
    #[serde(default)]
    pub serial_repeats: Vec<f64>,
    /// The median of `batched_repeats`.
    pub batched_seconds: f64,
    /// Every batched sample.
    #[serde(default)]
    pub batched_repeats: Vec<f64>,
    /// `serial_seconds` over `batched_seconds`.
    pub speedup: f64,
    /// The examples whose choice or output differed from the serial one, in any sample.
    pub changed_predictions: usize,
    /// The largest difference of any token's log-probability from the serial one.
    pub max_logprob_delta: Option<f64>,
    /// The examples that became right or wrong, where the task has right answers.
    pub changed_item_scores: Option<usize>,
    /// The serial arm's accuracy.
    pub serial_score: Option<f64>,
    /// The batched arm's accuracy.
    pub batched_score: Option<f64>,
    /// The tokens that the serial arm computed.
    pub serial_tokens: Option<usize>,
    /// The tokens that the batched arm computed, padding included.
    pub batched_tokens: Option<usize>,
    /// The share of those that was padding.
    pub padding_share: Option<f64>,
    /// The process's peak resident memory in the batched arm, in megabytes.
    pub peak_mem_mb: Option<f64>,
    /// The GPU's peak memory by the end of the task, if one ran.
    pub peak_gpu_bytes: Option<u64>,
}

impl Comparison {
    /// Sets the samples, in seconds, and what derives from them.
    pub fn set_samples(&mut self, serial: Vec<f64>, batched: Vec<f64>) {
        self.serial_seconds = median(&serial);
        self.batched_seconds = median(&batched);
        self.speedup = self.serial_seconds / self.batched_seconds;
        self.repeats = Some(batched.len());
        self.serial_repeats = serial;
        self.batched_repeats = batched;
    }

    fn is_exact(&self) -> bool {
        self.changed_predictions == 0 && self.max_logprob_delta.unwrap_or(0.0) == 0.0
    }
}

/// The only strategy of the published runs, which do not name it.
fn padded() -> String {
    "padded".to_owned()
}
