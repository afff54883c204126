//! The table, charts and metrics of `bench decode`.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;

use super::{DecodeReport, Request};
use crate::chart::{Bar, Chart};
use crate::content::{Content, Metric, value_of};
use crate::run::Run;
use crate::sheet::{Format, Row, Sheet};
use crate::spread::Spread;
use crate::statistics::{grouped, median};
use crate::term::{Term, terms};

const COLUMNS: [(&str, &str); 4] = [
    ("first token s", "The time to the first token."),
    ("tokens/s each", "One request's rate after its first token."),
    (
        "tokens/s in all",
        "The rate of all requests together, once each has its first token.",
    ),
    (
        "outputs a prompt",
        "How many different outputs one prompt gave. It should be 1.",
    ),
];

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
    /// The requests of a wave share their passes, so each wave is one sample: their median.
    fn samples(&self, figure: Figure) -> Vec<f64> {
        let mut measured = Vec::new();
        for (index, request) in self.requests.iter().enumerate() {
            measured.extend(figure(request).map(|value| (request.wave.ok_or(index), value)));
        }
        let waves = grouped(measured);
        waves.iter().map(|(_, values)| median(values)).collect()
    }

    fn spread(&self, figure: Figure) -> Spread {
        Spread::of(&self.samples(figure))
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
        let bar = |group: &Group| Bar {
            name: group.tag.to_owned(),
            value: group.spread(figure),
        };
        Chart::bars(title, self.groups().iter().map(bar).collect())
    }
}

impl Content for DecodeReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        let mut run = self.run.clone();
        let mut lines = Vec::new();
        for request in &self.requests {
            lines.push(value_of(&Line { request, run: &run }));
            // They grow with the lines, so only the first has them.
            run.machine.probe_samples_ms.clear();
        }
        Value::Array(lines)
    }

    fn sheets(&self) -> Vec<Sheet> {
        let row = |group: &Group| {
            let first_token = group.spread(|request| Some(request.ttft_s));
            let each = group.spread(|request| request.decode_tps);
            let together = group.spread(|request| request.combined_decode_tps);
            Row::default()
                .label("arm", group.tag)
                .count("requests", Some(group.requests.len()))
                .sampled("first token s", first_token, Format::Digits)
                .sampled("tokens/s each", each, Format::Digits)
                .sampled("tokens/s in all", together, Format::Digits)
                .count("outputs a prompt", Some(self.max_output_count(group)))
        };
        let rows = self.groups().iter().map(row).collect();
        vec![Sheet::new("Generation", rows)]
    }

    fn arms(&self) -> Vec<Term> {
        let mut arms = terms(&[("c1-…", "One request alone, with the prompt that is named.")]);
        for Group { tag, .. } in self.groups() {
            if let Some(Ok(size)) = tag.strip_prefix('c').map(str::parse::<usize>) {
                let meaning = format!(
                    "A wave of {size} requests that start together. Each wave is one sample."
                );
                arms.extend(terms(&[(tag, &meaning)]));
            }
        }
        arms
    }

    fn columns(&self) -> Vec<Term> {
        terms(&COLUMNS)
    }

    fn charts(&self) -> Vec<Chart> {
        let charts = [
            self.bar_chart("Tokens a second, each request", |request| {
                request.decode_tps
            }),
            self.bar_chart("Tokens a second, all together", |request| {
                request.combined_decode_tps
            }),
            self.bar_chart("Time to the first token, ms", |request| {
                Some(1e3 * request.ttft_s)
            }),
        ];
        charts.into_iter().flatten().collect()
    }

    fn metrics(&self) -> Vec<Metric> {
        let mut metrics = Vec::new();
        for group in self.groups() {
            let first = group.requests[0];
            let rates = group.samples(|request| request.decode_tps);
            let has_errors = group.requests.iter().any(|request| request.error.is_some());
            metrics.push(Metric {
                name: format!("{}, {} tokens", group.tag, first.max_tokens),
                samples: rates.into_iter().map(f64::recip).collect(),
                exact: Some(self.max_output_count(&group) == 1 && !has_errors),
                hash: Some(first.output_hash().clone()),
            });
        }
        metrics
    }
}
