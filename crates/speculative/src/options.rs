//! The settings of speculation.

use furcate_core::named_enum;
use serde::{Deserialize, Serialize};

const ADAPTIVE_DEPTH: usize = 8;
const ADAPTIVE_BRANCHES: usize = 3;
const FORCED_DEPTH: usize = 3;
const FORCED_BRANCHES: usize = 1;

named_enum! {
    /// How many tokens are drafted. All three give the same bits.
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum Speculate {
        /// None.
        Off = "off",
        /// As many as pay, by measured costs and recent acceptance rates.
        #[default]
        Adaptive = "adaptive",
        /// Always the depth, where the drafter has guesses and the output has room.
        Forced = "forced",
    }
}

/// How a [`Speculator`](crate::Speculator) drafts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SpeculateOptions {
    /// The policy.
    pub policy: Speculate,
    /// The guesses in a row: 3 by default when forced, and at most 8 when adaptive.
    pub depth: Option<usize>,
    /// The guesses at one place: 1 by default when forced, and at most 3 a drafter when adaptive.
    pub branches: Option<usize>,
}

impl SpeculateOptions {
    pub(crate) fn max_depth(&self) -> usize {
        match self.policy {
            Speculate::Off => 0,
            Speculate::Adaptive => self.depth.unwrap_or(ADAPTIVE_DEPTH),
            Speculate::Forced => self.depth.unwrap_or(FORCED_DEPTH),
        }
    }

    pub(crate) fn max_branches(&self) -> usize {
        match self.policy {
            Speculate::Off => 1,
            Speculate::Adaptive => self.branches.unwrap_or(ADAPTIVE_BRANCHES).max(1),
            Speculate::Forced => self.branches.unwrap_or(FORCED_BRANCHES).max(1),
        }
    }
}
