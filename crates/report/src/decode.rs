//! `bench decode`: the rate of generation, alone and in waves. Its file has one line a request.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use serde_json::Value;

use crate::chart::Chart;
use crate::content::{Content, Metric, value_of};
use crate::statistics::{grouped, middle};
use crate::table::optional;
use crate::{Run, Table};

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
        (self.ttft_s, self.total_s, self.e2e_tps) = (ttft_s, total_s, tokens / total_s);
        self.decode_tps =
            (tokens > 1.0 && total_s > ttft_s).then(|| (tokens - 1.0) / (total_s - ttft_s));
    }
}

impl Request {
    fn hash(&self) -> &String {
        self.output_sha.as_ref().unwrap_or(&self.text_sha)
    }
}

impl DecodeReport {
    /// The most outputs that a workload of `group` gave, over all its repeats and waves.
    fn outputs(&self, group: &[&Request]) -> usize {
        let outputs = group.iter().map(|own| {
            let same = self
                .requests
                .iter()
                .filter(|request| request.workload == own.workload);
            same.map(Request::hash).collect::<HashSet<_>>().len()
        });
        outputs.max().unwrap_or(0)
    }

    fn by_tag(&self) -> Vec<(&String, Vec<&Request>)> {
        grouped(self.requests.iter().map(|request| (&request.tag, request)))
    }
}

impl Content for DecodeReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            request: &'a Request,
            #[serde(flatten)]
            run: &'a Run,
        }
        self.requests
            .iter()
            .map(|request| {
                value_of(&Line {
                    request,
                    run: &self.run,
                })
            })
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
        for (tag, group) in self.by_tag() {
            let cell = |of: fn(&&Request) -> Option<f64>| {
                optional(middle(group.iter().map(of)), |value| format!("{value:.2}"))
            };
            table.push([
                tag.clone(),
                group.len().to_string(),
                cell(|request| Some(request.ttft_s)),
                cell(|request| request.decode_tps),
                cell(|request| request.combined_decode_tps),
                self.outputs(&group).to_string(),
            ]);
        }
        table.measured().into_iter().collect()
    }

    fn charts(&self) -> Vec<Chart> {
        let bars = |title, of: fn(&&Request) -> Option<f64>| {
            let groups = self.by_tag().into_iter();
            Chart::bars(
                title,
                groups
                    .filter_map(|(tag, group)| Some((tag.clone(), middle(group.iter().map(of))?))),
            )
        };
        let charts = [
            bars("Tokens a second, each request", |request| {
                request.decode_tps
            }),
            bars("Tokens a second, all together", |request| {
                request.combined_decode_tps
            }),
            bars("Seconds to the first token", |request| Some(request.ttft_s)),
        ];
        charts.into_iter().flatten().collect()
    }

    fn metrics(&self) -> Vec<Metric> {
        let metrics = self.by_tag().into_iter().map(|(tag, group)| Metric {
            name: format!("{tag}, {} tokens", group[0].max_tokens),
            samples: group
                .iter()
                .filter_map(|request| Some(1.0 / request.decode_tps?))
                .collect(),
            exact: Some(
                self.outputs(&group) == 1 && group.iter().all(|request| request.error.is_none()),
            ),
            hash: Some(group[0].hash().clone()),
        });
        metrics.collect()
    }
}
