//! `bench peers`: furcate, llama.cpp, OpenVINO and transformers on the same weights and threads.

mod content;
mod terms;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::run::Run;

/// The report of `bench peers`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeersReport {
    /// What ran.
    #[serde(flatten)]
    pub run: Run,
    /// The version of each peer.
    pub versions: BTreeMap<String, String>,
    /// Why the comparison may mislead, and how peers failed.
    pub warnings: Vec<String>,
    /// One for each workload, engine and settings.
    pub rates: Vec<Rate>,
    /// For each sample of furcate's one stream, the share of its time that only one thread had work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serial_shares: Vec<f64>,
    /// The weights that one token is multiplied by, if those are not all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_weights_mb: Option<f64>,
    /// The race of speculation: one for each kind of prompt, engine and way of drafting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<Stream>,
    /// What that race ran with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

/// One engine's single stream, on the prompts of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stream {
    /// `prose`, `math`, `code` or `schema`.
    pub kind: String,
    /// `furcate` or `llama.cpp`.
    pub engine: String,
    /// What drafts.
    pub drafting: String,
    /// The generated tokens a second, for each prompt.
    pub samples_tps: Vec<f64>,
    /// How many of the texts equal those of the same engine's plain decoding.
    pub same_texts: usize,
}

impl Stream {
    /// The `drafting` of plain decoding.
    #[doc(hidden)]
    pub const PLAIN: &str = "none";

    /// Adds a prompt's result.
    #[doc(hidden)]
    pub fn record(&mut self, tokens_per_second: f64, is_same_text: bool) {
        self.samples_tps.push(tokens_per_second);
        self.same_texts += usize::from(is_same_text);
    }
}

/// One engine on one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// The workload's name.
    pub workload: String,
    /// `furcate`, `llama.cpp`, `OpenVINO` or `transformers`.
    pub engine: String,
    /// What it ran with. Tables show each engine's best.
    pub settings: String,
    /// Every sample, in the workload's tokens a second.
    pub samples_tps: Vec<f64>,
}

impl PeersReport {
    /// Adds a sample.
    pub fn record(&mut self, workload: &str, engine: &str, settings: &str, tokens_per_second: f64) {
        for rate in &mut self.rates {
            if rate.workload == workload && rate.engine == engine && rate.settings == settings {
                rate.samples_tps.push(tokens_per_second);
                return;
            }
        }
        self.rates.push(Rate {
            workload: workload.to_owned(),
            engine: engine.to_owned(),
            settings: settings.to_owned(),
            samples_tps: vec![tokens_per_second],
        });
    }

    /// The stream of a kind of prompt, an engine and a way of drafting. It is added if it is new.
    #[doc(hidden)]
    pub fn stream_mut(&mut self, kind: &str, engine: &str, drafting: &str) -> &mut Stream {
        let is_wanted = |stream: &Stream| {
            stream.kind == kind && stream.engine == engine && stream.drafting == drafting
        };
        match self.streams.iter().position(is_wanted) {
            Some(index) => &mut self.streams[index],
            None => {
                self.streams.push(Stream {
                    kind: kind.to_owned(),
                    engine: engine.to_owned(),
                    drafting: drafting.to_owned(),
                    ..Stream::default()
                });
                self.streams.last_mut().expect("it was just added")
            }
        }
    }
}
