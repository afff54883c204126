//! `bench decode`: the rate of generation, alone and in waves. Its file has one line a request.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::table::optional;
use crate::{Report, Run, Table, median};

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
    pub output_sha: String,
    /// (`completion_tokens` - 1) / (`total_s` - `ttft_s`). Null for a single token.
    pub decode_tps: Option<f64>,
    /// `completion_tokens` / `total_s`.
    pub e2e_tps: f64,
    /// The tokens a second of all requests that ran together, once each had its first.
    pub combined_decode_tps: Option<f64>,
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
        (self.ttft_s, self.total_s, self.e2e_tps) = (ttft_s, total_s, tokens / total_s);
        self.decode_tps = (tokens > 1.0).then(|| (tokens - 1.0) / (total_s - ttft_s));
    }
}

impl DecodeReport {
    /// How many different outputs a workload gave, over all its repeats and waves.
    fn outputs(&self, workload: &str) -> usize {
        let same = self.requests.iter().filter(|request| request.workload == workload);
        same.map(|request| &request.output_sha).collect::<HashSet<_>>().len()
    }
}

impl Report for DecodeReport {
    fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            request: &'a Request,
            #[serde(flatten)]
            run: &'a Run,
        }
        let lines = self.requests.iter().map(|request| Line { request, run: &self.run });
        lines
            .map(|line| serde_json::to_string(&line).expect("a report is plain data") + "\n")
            .collect()
    }

    fn to_text(&self) -> String {
        let mut table = Table::new([
            "tag",
            "requests",
            "first token s",
            "tokens/s each",
            "tokens/s in all",
            "outputs a prompt",
        ]);
        let mut seen = HashSet::new();
        for tag in self.requests.iter().map(|request| &request.tag).filter(|tag| seen.insert(*tag))
        {
            let group: Vec<_> =
                self.requests.iter().filter(|request| request.tag == *tag).collect();
            let middle = |of: fn(&Request) -> Option<f64>| {
                let samples: Vec<f64> = group.iter().filter_map(|request| of(request)).collect();
                optional((!samples.is_empty()).then(|| median(&samples)), |value| {
                    format!("{value:.2}")
                })
            };
            table.push([
                tag.clone(),
                group.len().to_string(),
                middle(|request| Some(request.ttft_s)),
                middle(|request| request.decode_tps),
                middle(|request| request.combined_decode_tps),
                group
                    .iter()
                    .map(|request| self.outputs(&request.workload))
                    .max()
                    .unwrap_or(0)
                    .to_string(),
            ]);
        }
        format!("{}\n{table}", self.run)
    }

    fn is_exact(&self) -> bool {
        self.requests
            .iter()
            .all(|request| request.error.is_none() && self.outputs(&request.workload) == 1)
    }
}
