//! The settings of a fit, and its progress.

use std::path::{Path, PathBuf};
use std::time::Duration;

use furcate_core::{Error, Result};

/// How a head is fitted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FitOptions {
    /// The time for the whole fit, including the runs that it resumes. Up to half of it goes into
    /// continuing the prompts.
    pub budget: Duration,
    /// The most times that training goes through the continuations.
    pub epochs: usize,
    /// The most tokens of a continuation.
    pub max_tokens: usize,
    /// How many of the output's commonest tokens the head chooses among.
    pub vocabulary: usize,
    /// The drafts in a row that it learns. Each adds as much time as the first takes.
    pub depth: usize,
    /// The peak learning rate. It falls to zero over the last part of training.
    pub learning_rate: f32,
    /// The tokens that one step learns from.
    pub batch_tokens: usize,
    /// Whether to go on from the files of an earlier run, instead of replacing them.
    pub resume: bool,
}

/// How far a fit has come.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct FitStatus {
    /// The time that it has taken, including the runs that it resumes.
    pub elapsed: Duration,
    /// The prompts that the model has continued.
    pub prompts: usize,
    /// The tokens that it generated, without the outputs that only repeat themselves.
    pub generated_tokens: usize,
    /// The tokens that the head has learned from, counted again in each epoch.
    pub trained_tokens: usize,
    /// On the last batch, the head's mean cross-entropy against the model's likeliest token, in nats.
    pub loss: Option<f32>,
    /// The share of right first drafts on the held-out prompts, when the head was last saved.
    pub acceptance: Option<f64>,
    /// The number of those drafts.
    pub held_out_tokens: usize,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self {
            budget: Duration::from_secs(3600),
            epochs: 8,
            max_tokens: 160,
            vocabulary: 8192,
            depth: 2,
            learning_rate: 0.02,
            batch_tokens: 3072,
            resume: false,
        }
    }
}

impl FitOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let rules = [
            ("budget", !self.budget.is_zero(), "above 0"),
            ("epochs", self.epochs > 0, "1 or more"),
            ("max_tokens", self.max_tokens > 1, "2 or more"),
            ("vocabulary", self.vocabulary > 0, "1 or more"),
            ("depth", (1..=8).contains(&self.depth), "from 1 to 8"),
            ("learning_rate", self.learning_rate > 0.0, "above 0"),
            ("batch_tokens", self.batch_tokens > 0, "1 or more"),
        ];
        for (setting, is_valid, range) in rules {
            if !is_valid {
                return Err(Error::input(format!("must be {range}")).within(setting));
            }
        }
        Ok(())
    }
}

/// The file beside `head` that holds the continuations. Only resuming needs it.
pub fn corpus_path(head: &Path) -> PathBuf {
    let mut name = head.as_os_str().to_owned();
    name.push(".corpus");
    name.into()
}
