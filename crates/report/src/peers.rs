//! `bench peers`: furcate, llama.cpp, OpenVINO and transformers on the same weights and threads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chart::Chart;
use crate::content::{Content, Metric, value_of};
use crate::statistics::grouped;
use crate::table::optional;
use crate::{Run, Table, median};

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

    /// The median over the prompts of how much faster it is than `other`.
    fn over(&self, other: &Self) -> f64 {
        median(&Vec::from_iter(
            self.samples_tps
                .iter()
                .zip(&other.samples_tps)
                .map(|(own, other)| own / other),
        ))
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
    pub fn record(&mut self, workload: &str, engine: &str, settings: &str, tokens_a_second: f64) {
        match self.rates.iter_mut().find(|rate| {
            [&rate.workload, &rate.engine, &rate.settings] == [workload, engine, settings]
        }) {
            Some(rate) => rate.samples_tps.push(tokens_a_second),
            None => {
                let [workload, engine, settings] = [workload, engine, settings].map(str::to_owned);
                self.rates.push(Rate {
                    workload,
                    engine,
                    settings,
                    samples_tps: vec![tokens_a_second],
                });
            }
        }
    }

    /// Adds a prompt's result to the stream of a kind, an engine and a way of drafting.
    #[doc(hidden)]
    pub fn record_stream(&mut self, names: [&str; 3], tokens_a_second: f64, is_same_text: bool) {
        let found = self
            .streams
            .iter()
            .position(|own| [&own.kind, &own.engine, &own.drafting] == names);
        let at = found.unwrap_or_else(|| {
            let [kind, engine, drafting] = names.map(str::to_owned);
            self.streams.push(Stream {
                kind,
                engine,
                drafting,
                ..Stream::default()
            });
            self.streams.len() - 1
        });
        self.streams[at].samples_tps.push(tokens_a_second);
        self.streams[at].same_texts += usize::from(is_same_text);
    }

    fn stream_table(&self) -> Table {
        let mut table = Table::new([
            "prompts",
            "engine",
            "drafting",
            "tokens/s",
            "speed-up",
            "same text",
            "furcate is",
        ]);
        for stream in &self.streams {
            let of_kind = || self.streams.iter().filter(|own| own.kind == stream.kind);
            let is_plain = |own: &Stream| own.drafting == Stream::PLAIN;
            let plain = of_kind().find(|own| own.engine == stream.engine && is_plain(own));
            let plain = plain.filter(|_| !is_plain(stream));
            let ours = of_kind().find(|own| own.engine == "furcate" && !is_plain(own));
            table.push([
                stream.kind.clone(),
                stream.engine.clone(),
                stream.drafting.clone(),
                format!("{:.1}", median(&stream.samples_tps)),
                optional(plain, |plain| format!("{:.2}x", stream.over(plain))),
                optional(plain, |_| {
                    format!("{} of {}", stream.same_texts, stream.samples_tps.len())
                }),
                optional(ours.filter(|_| stream.engine != "furcate"), |ours| {
                    format!("{:.2}x", ours.over(stream))
                }),
            ]);
        }
        table
    }

    /// furcate against the fastest peer, for each workload that a peer ran.
    fn fastest_peer_table(&self) -> Table {
        let mut table = Table::new([
            "workload",
            "furcate tokens/s",
            "fastest peer",
            "its settings",
            "its tokens/s",
            "furcate is",
        ]);
        for (workload, engines) in self.best() {
            let (ours, peers): (Vec<_>, Vec<_>) = engines
                .into_iter()
                .partition(|(rate, _)| rate.engine == "furcate");
            let fastest = peers
                .into_iter()
                .max_by(|(_, left), (_, right)| left.total_cmp(right));
            let Some((peer, peer_tps)) = fastest else {
                continue;
            };
            let our_tps = ours.first().map(|(_, tps)| *tps);
            table.push([
                workload.clone(),
                optional(our_tps, |tps| format!("{tps:.1}")),
                peer.engine.clone(),
                peer.settings.clone(),
                format!("{peer_tps:.1}"),
                optional(our_tps, |tps| format!("{:.2}x", tps / peer_tps)),
            ]);
        }
        table
    }

    /// For each workload, each engine at its best settings, with its median.
    fn best(&self) -> Vec<(&String, Vec<(&Rate, f64)>)> {
        let engines = grouped(self.rates.iter().map(|rate| {
            (
                (&rate.workload, &rate.engine),
                (rate, median(&rate.samples_tps)),
            )
        }));
        grouped(engines.into_iter().filter_map(|((workload, _), all)| {
            Some((
                workload,
                all.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?,
            ))
        }))
    }
}

impl Content for PeersReport {
    fn run(&self) -> &Run {
        &self.run
    }

    fn value(&self) -> Value {
        value_of(self)
    }

    fn tables(&self) -> Vec<Table> {
        let mut table = Table::new([
            "workload",
            "engine",
            "best settings",
            "tokens/s",
            "lowest",
            "highest",
            "furcate is",
        ]);
        for (workload, engines) in self.best() {
            let ours = engines
                .iter()
                .find(|(rate, _)| rate.engine == "furcate")
                .map(|(_, middle)| *middle);
            for (rate, middle) in engines {
                let ends = [f64::min, f64::max]
                    .map(|pick| rate.samples_tps.iter().copied().fold(f64::NAN, pick));
                let ratio = optional(ours.filter(|_| rate.engine != "furcate"), |ours| {
                    format!("{:.2}x", ours / middle)
                });
                let figures = [middle, ends[0], ends[1]].map(|figure| format!("{figure:.1}"));
                table.push(
                    [workload, &rate.engine, &rate.settings]
                        .map(String::clone)
                        .into_iter()
                        .chain(figures)
                        .chain([ratio]),
                );
            }
        }
        let tables = [self.fastest_peer_table(), table, self.stream_table()];
        tables.into_iter().filter_map(Table::measured).collect()
    }

    fn remark(&self) -> Option<String> {
        let ours = |workload: &str| {
            let mut rates = self.rates.iter().filter(|rate| rate.engine == "furcate");
            rates
                .find(|rate| rate.workload == workload)
                .map(|rate| median(&rate.samples_tps))
        };
        let share = ours("one stream")
            .zip(self.run.machine.memory_gb_per_s)
            .map(|(one, bandwidth)| {
                format!(
                    "One stream reads the weights at {:.0}% of the measured bandwidth.",
                    one * self.active_weights_mb.unwrap_or(self.run.weights_mb) / bandwidth / 10.0
                )
            });
        let step = ours("one stream")
            .zip(ours("width 4"))
            .filter(|_| !self.serial_shares.is_empty());
        let step = step.map(|(one, four)| {
            format!(
                "One thread works alone for {:.1}% of a step. Verifying 4 tokens costs {:.2} steps.",
                100.0 * median(&self.serial_shares),
                4.0 * one / four
            )
        });
        let versions = self
            .versions
            .iter()
            .chain(&self.settings)
            .map(|(name, value)| format!("{name}: {value}."));
        Some(
            Vec::from_iter(
                share
                    .into_iter()
                    .chain(step)
                    .chain(versions)
                    .chain(self.warnings.iter().cloned()),
            )
            .join("\n"),
        )
    }

    fn charts(&self) -> Vec<Chart> {
        let charts = self.best().into_iter().flat_map(|(workload, engines)| {
            Chart::bars(
                &format!("Tokens a second: {workload}"),
                engines
                    .into_iter()
                    .map(|(rate, middle)| (rate.engine.clone(), middle)),
            )
        });
        let by_kind = grouped(self.streams.iter().map(|stream| (&stream.kind, stream)));
        let streams = by_kind.into_iter().flat_map(|(kind, streams)| {
            let bar = |own: &Stream| {
                (
                    format!("{}, {}", own.engine, own.drafting),
                    median(&own.samples_tps),
                )
            };
            Chart::bars(
                &format!("Tokens a second: {kind}"),
                streams.into_iter().map(bar),
            )
        });
        charts.chain(streams).collect()
    }

    /// A peer that got slower is no regression of furcate's.
    fn metrics(&self) -> Vec<Metric> {
        let metrics = self
            .rates
            .iter()
            .filter(|rate| rate.engine == "furcate")
            .map(|rate| Metric {
                name: rate.workload.clone(),
                samples: rate.samples_tps.iter().map(|rate| 1.0 / rate).collect(),
                exact: None,
                hash: None,
            });
        let streams = self
            .streams
            .iter()
            .filter(|own| own.engine == "furcate")
            .map(|own| Metric {
                name: format!("{}, {}", own.kind, own.drafting),
                samples: own.samples_tps.iter().map(|rate| 1.0 / rate).collect(),
                exact: Some(own.same_texts == own.samples_tps.len()),
                hash: None,
            });
        metrics.chain(streams).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_furcate_against_its_fastest_peer() {
        let mut report = PeersReport::default();
        report.record("prompt", "furcate", "", 120.0);
        report.record("prompt", "llama.cpp", "flash", 60.0);
        report.record("prompt", "OpenVINO", "paged", 70.0);
        report.record("prompt", "OpenVINO", "SDPA", 80.0);
        // The median counts, and not one lucky sample.
        for tokens_a_second in [40.0, 500.0, 50.0] {
            report.record("prompt", "transformers", "bf16", tokens_a_second);
        }
        report.record("one stream", "furcate", "", 9.0);
        report.record("one stream", "llama.cpp", "flash", 10.0);
        report.record("one stream", "OpenVINO", "SDPA", 4.0);
        report.record("eight callers", "furcate", "", 50.0);
        report.record("prompt of 99", "OpenVINO", "SDPA", 30.0);
        let wanted = "\
workload      furcate tokens/s  fastest peer  its settings  its tokens/s  furcate is
prompt                   120.0  OpenVINO      SDPA                  80.0       1.50x
one stream                 9.0  llama.cpp     flash                 10.0       0.90x
prompt of 99                 -  OpenVINO      SDPA                  30.0           -
";
        assert_eq!(report.tables()[0].to_string(), wanted);
    }
}
