//! `bench decode`: the rate of generation, alone and in waves. Its file has one line a request.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::{Bar, Chart};
use crate::content::{Content, Metric, value_of};
use crate::run::Run;
use crate::statistics::{grouped, median_of_measured};
use crate::table::{Table, cell, without_blanks};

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

/// One line of the file.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    request: &'a Request,
    #[serde(flatten)]
    run: &'a Run,
}

/// The requests with one tag.
struct Group<'a> {
    tag: &'a str,
    requests: Vec<&'a Request>,
}

/// Picks one figure of a request.
type Figure = fn(&Request) -> Option<f64>;

impl Group<'_> {
    fn median(&self, figure: Figure) -> Option<f64> {
        median_of_measured(&mut self.requests.iter().map(|request| figure(request)))
    }
}

impl DecodeReport {
    fn groups(&self) -> Vec<Group<'_>> {
        let by_tag = grouped(self.requests.iter().map(|request| (&request.tag, request)));
        by_tag
            .into_iter()
            .map(|(tag, requests)| Group { tag, requests })
            .collect()
    }

    /// How many different outputs a prompt gave, over all its repeats and waves. It should be one.
    fn output_count(&self, workload: &str) -> usize {
        let requests = self
            .requests
            .iter()
            .filter(|request| request.workload == workload);
        let hashes: HashSet<_> = requests.map(Request::output_hash).collect();
        hashes.len()
    }

    fn max_output_count(&self, group: &Group) -> usize {
        let counts = group
            .requests
            .iter()
            .map(|request| self.output_count(&request.workload));
        counts.max().unwrap_or(0)
    }

    fn bar_chart(&self, title: &str, figure: Figure) -> Option<Chart> {
        let mut bars = Vec::new();
        for group in self.groups() {
            if let Some(value) = group.median(figure) {
                bars.push(Bar {
                    name: group.tag.to_owned(),
                    value,
                });
            }
        }
        Chart::bars(title, bars)
    }
}

impl Content for DecodeReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        let run = &self.run;
        self.requests
            .iter()
            .map(|request| value_of(&Line { request, run }))
            .collect()
    }

    fn tables(&self) -> Vec<Table> {
        let mut table = Table::new([
            "tag",
            "requests",
            "first token s",
            "tokens/s each",
            "tokens/s in all",
            "outputs a prompt",
        ]);
        for group in self.groups() {
            table.push([
                group.tag.to_owned(),
                group.requests.len().to_string(),
                cell::number(group.median(|request| Some(request.ttft_s)), 2),
                cell::number(group.median(|request| request.decode_tps), 2),
                cell::number(group.median(|request| request.combined_decode_tps), 2),
                self.max_output_count(&group).to_string(),
            ]);
        }
        without_blanks(vec![table])
    }

    fn charts(&self) -> Vec<Chart> {
        let charts = [
            self.bar_chart("Tokens a second, each request", |request| {
                request.decode_tps
            }),
            self.bar_chart("Tokens a second, all together", |request| {
                request.combined_decode_tps
            }),
            self.bar_chart("Seconds to the first token", |request| Some(request.ttft_s)),
        ];
        charts.into_iter().flatten().collect()
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for group in self.groups() {
            let first = group.requests[0];
            let rates = group
                .requests
                .iter()
                .filter_map(|request| request.decode_tps);
            let has_errors = group.requests.iter().any(|request| request.error.is_some());
            metrics.push(Metric {
                name: format!("{}, {} tokens", group.tag, first.max_tokens),
                samples: rates.map(f64::recip).collect(),
                exact: Some(self.max_output_count(&group) == 1 && !has_errors),
                hash: Some(first.output_hash().clone()),
            });
        }
        metrics
    }
}
