//! The flat settings of speculative decoding.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use furcate_core::Result;
use furcate_model_qwen::{DraftHead, LoadOptions};
use furcate_speculative::Speculate;
use serde::Deserialize;

use super::fields::{ANY_COUNT, by_name, check_range};
use crate::options::GenerateOptions;

/// What drafts tokens, and how many. None of it changes a result.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SpeculationSettings {
    /// The policy.
    #[serde(deserialize_with = "by_name")]
    pub speculate: Speculate,
    /// What drafts, by a name that [`LoadOptions::set_drafter`] takes.
    pub drafter: Option<PathBuf>,
    /// The draft tokens in a row.
    pub draft_depth: Option<usize>,
    /// The draft tokens at one position.
    pub draft_branches: Option<usize>,
    /// Lets an MTP head draft among only this many of the lowest ids, and its context's.
    pub draft_vocabulary: Option<usize>,
}

impl SpeculationSettings {
    /// The values of `draft_depth`.
    pub const DEPTHS: RangeInclusive<usize> = 0..=64;
    /// The values of `draft_branches`.
    pub const BRANCHES: RangeInclusive<usize> = 1..=8;

    /// Refuses a setting that is out of range. The error's field is its name.
    pub fn check(&self) -> Result<()> {
        check_range("draft_depth", self.draft_depth, Self::DEPTHS)?;
        check_range("draft_branches", self.draft_branches, Self::BRANCHES)?;
        check_range("draft_vocabulary", self.draft_vocabulary, ANY_COUNT)
    }

    /// Makes `load` load the drafters with the model, unless speculation is off.
    pub fn load_drafters(&self, load: &mut LoadOptions) {
        if self.speculate == Speculate::Off {
            return;
        }
        load.draft_vocabulary = self.draft_vocabulary;
        load.draft_head = DraftHead::Auto;
        if let Some(name) = &self.drafter {
            load.set_drafter(name);
        }
    }

    /// The options for [`Engine::spawn`](crate::Engine::spawn).
    pub fn options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::default();
        options.speculation.policy = self.speculate;
        options.speculation.depth = self.draft_depth;
        options.speculation.branches = self.draft_branches;
        options
    }
}
