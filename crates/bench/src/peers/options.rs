//! The options of `bench peers`.

use std::path::PathBuf;

use furcate_core::{Error, ErrorDetail, Result};
use furcate_engine::GenerateOptions;

use super::workload::{Grid, PeerWorkload};

/// The peers and the grid of [`peers`](crate::peers).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeersOptions {
    /// The folder of `llama-bench`, `llama-batched-bench` and `llama-server`.
    pub llama: Option<PathBuf>,
    /// The same weights for llama.cpp and OpenVINO, of which the fastest counts. By default the
    /// model itself.
    pub gguf: Vec<PathBuf>,
    /// A Python with torch and transformers.
    pub python: Option<PathBuf>,
    /// A Python with openvino-genai.
    pub openvino: Option<PathBuf>,
    /// The same weights in folders of OpenVINO's format, which it runs beside the GGUF files.
    pub openvino_models: Vec<PathBuf>,
    /// Also times a prompt of this length, and one stream after a quarter and after all of it.
    pub context: Option<usize>,
    /// Limits every engine to these. By default all run, but the long prompt only with a `context`
    /// and the questions only with transformers.
    pub workloads: Vec<PeerWorkload>,
    /// The rounds.
    pub samples: usize,
    /// Races one stream with and without speculation, instead of the other workloads.
    pub speculation: Option<SpeculationRace>,
    /// Races a decision model's answers over HTTP, instead of the other workloads.
    pub decisions: bool,
}

impl Default for PeersOptions {
    fn default() -> Self {
        Self {
            llama: None,
            gguf: Vec::new(),
            python: None,
            openvino: None,
            openvino_models: Vec::new(),
            context: None,
            workloads: Vec::new(),
            samples: 3,
            speculation: None,
            decisions: false,
        }
    }
}

impl PeersOptions {
    /// With a context of 4,096 tokens, and more rounds.
    pub fn full() -> Self {
        Self {
            context: Some(4096),
            samples: 5,
            ..Self::default()
        }
    }

    pub(super) fn grid(&self, threads: usize) -> Result<Grid> {
        let mut workloads = self.workloads.clone();
        if workloads.is_empty() {
            workloads.extend(PeerWorkload::ALL);
            workloads.retain(|workload| match workload {
                PeerWorkload::Context => self.context.is_some(),
                PeerWorkload::Questions => self.python.is_some(),
                _ => true,
            });
        }
        let context = if workloads.contains(&PeerWorkload::Context) {
            self.context.ok_or_else(|| {
                let error = Error::input("the long prompt needs a length; name one");
                error.with_detail(ErrorDetail::Settings(&["context"]))
            })?
        } else {
            0
        };
        Ok(Grid {
            workloads,
            context,
            threads,
        })
    }
}

/// The race of speculation in [`peers`](crate::peers).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SpeculationRace {
    /// The draft model for llama.cpp, of which the fastest counts.
    pub draft_gguf: Vec<PathBuf>,
    /// The limit on the tokens to generate for each prompt. An end token stops it sooner.
    pub max_tokens: usize,
    /// Fills a JSON schema of ten short fields, instead of writing prose, math and code.
    pub schema: bool,
    /// Zero is greedy.
    pub temperature: f32,
    /// How furcate speculates.
    pub generate: GenerateOptions,
}

impl Default for SpeculationRace {
    fn default() -> Self {
        Self {
            draft_gguf: Vec::new(),
            max_tokens: 96,
            schema: false,
            temperature: 0.0,
            generate: GenerateOptions::default(),
        }
    }
}

/// Temperatures are compared by their bits, so that the type can be `Eq`.
impl PartialEq for SpeculationRace {
    fn eq(&self, other: &Self) -> bool {
        self.draft_gguf == other.draft_gguf
            && self.max_tokens == other.max_tokens
            && self.schema == other.schema
            && self.temperature.to_bits() == other.temperature.to_bits()
            && self.generate == other.generate
    }
}

impl Eq for SpeculationRace {}
