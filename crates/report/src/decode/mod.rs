//! `bench decode`: the rate of generation, alone and in waves. Its file has one line a request.

mod content;

use serde::{Deserialize, Serialize};

use crate::run::Run;

/// The report of `bench decode`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct DecodeReport {
    /// What ran. The file repeats it on each line.
    pub run: Run,
    /// The requests, in the order that they ran.
    pub requests: Vec<Request>,
}

/// One generation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// `c1-WORKLOAD` for a request that ran alone, and `cN` in a wave of N.
    pub tag: String,
    /// The prompt's name.
    pub workload: String,
    /// The tokens that were asked for.
    pub max_tokens: usize,
    /// `stop` or `length`.
    pub finish: String,
    /// The tokens that were generated.
    pub completion_tokens: usize,
    /// The prompt's length.
    pub prompt_tokens: usize,
    /// Seconds to the first token.
    pub ttft_s: f64,
    /// Seconds to the last.
    pub total_s: f64,
    /// Why it failed, if it did.
    pub error: Option<String>,
    /// The start of the text.
    pub text_head: String,
    /// A hash of the text.
    pub text_sha: String,
    /// A hash of the tokens and of the bits of their log-probabilities.
    pub output_sha: Option<String>,
    /// (`completion_tokens` - 1) / (`total_s` - `ttft_s`). Null for a single token.
    pub decode_tps: Option<f64>,
    /// `completion_tokens` / `total_s`.
    pub e2e_tps: f64,
    /// The tokens a second of all requests that ran together, once each had its first.
    pub combined_decode_tps: Option<f64>,
    /// The policy of speculation.
    pub policy: Option<String>,
    /// The drafted tokens that were verified. Null without speculation.
    pub drafted_tokens: Option<usize>,
    /// Those that were right.
    pub accepted_tokens: Option<usize>,
    /// Which repeat this is, for a request that ran alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rep: Option<usize>,
    /// Which wave it was in, otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<usize>,
}

impl Request {
    /// Sets the times, and the rates that derive from them and `completion_tokens`.
    pub fn set_times(&mut self, ttft_s: f64, total_s: f64) {
        let tokens = self.completion_tokens as f64;
        self.ttft_s = ttft_s;
        self.total_s = total_s;
        self.e2e_tps = tokens / total_s;
        let has_decoded = tokens > 1.0 && total_s > ttft_s;
        self.decode_tps = has_decoded.then(|| (tokens - 1.0) / (total_s - ttft_s));
    }

    /// A run against a server has only the text's hash.
    fn output_hash(&self) -> &String {
        self.output_sha.as_ref().unwrap_or(&self.text_sha)
    }
}
