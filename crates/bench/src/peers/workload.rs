//! The rows of the race, and their sizes.

use std::str::FromStr;

use furcate_core::{Error, Result};

pub(super) const PROMPT_TOKENS: usize = 256;
pub(super) const DECODE_STEPS: usize = 32;
pub(super) const STREAMS: usize = 8;
/// What each of several streams has read before it is timed.
pub(super) const STREAM_PROMPT_TOKENS: usize = 8;
/// The tokens of a pass that verifies a draft.
pub(super) const VERIFY_WIDTH: usize = 4;
pub(super) const QUESTIONS: usize = 32;
pub(super) const QUESTION_TOKENS: usize = 34;

/// What [`peers`](crate::peers) can time. It parses from names such as `one-stream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerWorkload {
    /// The prefill of 256 tokens.
    Prompt,
    /// Decoding one sequence.
    OneStream,
    /// Decoding a batch of eight.
    EightStreams,
    /// The same eight as requests from eight threads. Only furcate runs it.
    EightCallers,
    /// Passes of 4 tokens, as in verifying a draft.
    Width4,
    /// The prefill of a long prompt, and decoding after it.
    Context,
    /// 32 questions about one text.
    Questions,
}

impl PeerWorkload {
    pub(super) const ALL: [Self; 7] = [
        Self::Prompt,
        Self::OneStream,
        Self::EightStreams,
        Self::EightCallers,
        Self::Width4,
        Self::Context,
        Self::Questions,
    ];

    /// Its name in a report. `Context` has rows of its own there: [`prefill_row`] and [`decode_row`].
    pub(super) fn row(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::OneStream => "one stream",
            Self::EightStreams => "eight streams",
            Self::EightCallers => "eight callers",
            Self::Width4 => "width 4",
            Self::Context => "context",
            Self::Questions => "questions",
        }
    }

    fn name(self) -> String {
        self.row().replace(' ', "-")
    }
}

impl FromStr for PeerWorkload {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        for workload in Self::ALL {
            if workload.name() == name {
                return Ok(workload);
            }
        }
        let names = Self::ALL.map(Self::name).join(", ");
        let message = format!("there is no workload {name:?}; name some of {names}");
        Err(Error::input(message))
    }
}

pub(super) fn prefill_row(context: usize) -> String {
    format!("prompt of {context}")
}

pub(super) fn decode_row(context: usize) -> String {
    format!("one stream at {context}")
}

/// What every engine is asked to do.
pub(super) struct Grid {
    pub workloads: Vec<PeerWorkload>,
    /// The length of the long prompt, or zero if that is not timed.
    pub context: usize,
    pub threads: usize,
}

impl Grid {
    /// Those of `candidates` that are asked for.
    pub fn among(&self, candidates: &[PeerWorkload]) -> Vec<PeerWorkload> {
        candidates
            .iter()
            .copied()
            .filter(|workload| self.workloads.contains(workload))
            .collect()
    }
}
