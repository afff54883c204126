//! The tables, charts and metrics of `bench peers`.

use serde_json::Value;

use super::{PeersReport, Rate, Stream};
use crate::chart::{Bar, Chart};
use crate::content::{Content, Metric, value_of};
use crate::run::Run;
use crate::statistics::{grouped, highest, lowest, median};
use crate::table::{Table, cell, without_blanks};

const FURCATE: &str = "furcate";

/// The engines that ran one workload, each at its best settings.
struct Standings<'a> {
    workload: &'a str,
    rates: Vec<&'a Rate>,
}

impl Standings<'_> {
    fn furcate_tps(&self) -> Option<f64> {
        let rate = self.rates.iter().find(|rate| rate.is_furcate())?;
        Some(rate.median_tps())
    }

    fn fastest_peer(&self) -> Option<&Rate> {
        let peers = self.rates.iter().copied().filter(|rate| !rate.is_furcate());
        fastest(peers.collect())
    }
}

fn fastest(rates: Vec<&Rate>) -> Option<&Rate> {
    rates
        .into_iter()
        .max_by(|a, b| a.median_tps().total_cmp(&b.median_tps()))
}

impl Rate {
    fn is_furcate(&self) -> bool {
        self.engine == FURCATE
    }

    fn median_tps(&self) -> f64 {
        median(&self.samples_tps)
    }
}

impl Stream {
    fn speculates(&self) -> bool {
        self.drafting != Self::PLAIN
    }

    /// The median over the prompts of how much faster it is than `other`.
    fn speedup_over(&self, other: &Self) -> f64 {
        let pairs = self.samples_tps.iter().zip(&other.samples_tps);
        let ratios: Vec<f64> = pairs.map(|(rate, other_rate)| rate / other_rate).collect();
        median(&ratios)
    }
}

impl PeersReport {
    fn standings(&self) -> Vec<Standings<'_>> {
        let mut standings = Vec::new();
        for (workload, rates) in grouped(self.rates.iter().map(|rate| (&rate.workload, rate))) {
            let by_engine = grouped(rates.into_iter().map(|rate| (&rate.engine, rate)));
            let best_rates = by_engine
                .into_iter()
                .filter_map(|(_, rates)| fastest(rates));
            standings.push(Standings {
                workload,
                rates: best_rates.collect(),
            });
        }
        standings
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
        for standings in self.standings() {
            let Some(peer) = standings.fastest_peer() else {
                continue;
            };
            let furcate_tps = standings.furcate_tps();
            table.push([
                standings.workload.to_owned(),
                cell::number(furcate_tps, 1),
                peer.engine.clone(),
                peer.settings.clone(),
                format!("{:.1}", peer.median_tps()),
                cell::ratio(furcate_tps.map(|tps| tps / peer.median_tps())),
            ]);
        }
        table
    }

    fn engine_table(&self) -> Table {
        let mut table = Table::new([
            "workload",
            "engine",
            "best settings",
            "tokens/s",
            "lowest",
            "highest",
            "furcate is",
        ]);
        for standings in self.standings() {
            for rate in &standings.rates {
                let furcate_tps = standings.furcate_tps().filter(|_| !rate.is_furcate());
                table.push([
                    rate.workload.clone(),
                    rate.engine.clone(),
                    rate.settings.clone(),
                    format!("{:.1}", rate.median_tps()),
                    format!("{:.1}", lowest(&rate.samples_tps)),
                    format!("{:.1}", highest(&rate.samples_tps)),
                    cell::ratio(furcate_tps.map(|tps| tps / rate.median_tps())),
                ]);
            }
        }
        table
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
            let plain = self.plain_counterpart(stream);
            let furcate = self.furcate_counterpart(stream);
            let same_texts = format!("{} of {}", stream.same_texts, stream.samples_tps.len());
            table.push([
                stream.kind.clone(),
                stream.engine.clone(),
                stream.drafting.clone(),
                format!("{:.1}", median(&stream.samples_tps)),
                cell::ratio(plain.map(|plain| stream.speedup_over(plain))),
                cell::text(plain.and(Some(same_texts))),
                cell::ratio(furcate.map(|furcate| furcate.speedup_over(stream))),
            ]);
        }
        table
    }

    /// For a stream that speculates, the same engine's plain decoding of the same prompts.
    fn plain_counterpart(&self, stream: &Stream) -> Option<&Stream> {
        if !stream.speculates() {
            return None;
        }
        let mut same_prompts = self
            .streams
            .iter()
            .filter(|other| other.kind == stream.kind);
        same_prompts.find(|other| other.engine == stream.engine && !other.speculates())
    }

    /// For a peer's stream, furcate's with speculation on the same prompts.
    fn furcate_counterpart(&self, stream: &Stream) -> Option<&Stream> {
        if stream.engine == FURCATE {
            return None;
        }
        let mut same_prompts = self
            .streams
            .iter()
            .filter(|other| other.kind == stream.kind);
        same_prompts.find(|other| other.engine == FURCATE && other.speculates())
    }

    fn furcate_tps(&self, workload: &str) -> Option<f64> {
        let rate = self
            .rates
            .iter()
            .find(|rate| rate.is_furcate() && rate.workload == workload)?;
        Some(rate.median_tps())
    }

    fn bandwidth_remark(&self) -> Option<String> {
        let weights_mb = self.active_weights_mb.unwrap_or(self.run.weights_mb);
        let mb_per_second = self.furcate_tps("one stream")? * weights_mb;
        // A hundred percent of a gigabyte is a thousand megabytes.
        let percent = mb_per_second / self.run.machine.memory_gb_per_s? / 10.0;
        Some(format!(
            "One stream reads the weights at {percent:.0}% of the measured bandwidth."
        ))
    }

    fn step_remark(&self) -> Option<String> {
        if self.serial_shares.is_empty() {
            return None;
        }
        let serial_percent = 100.0 * median(&self.serial_shares);
        let verify_cost = 4.0 * self.furcate_tps("one stream")? / self.furcate_tps("width 4")?;
        Some(format!(
            "One thread works alone for {serial_percent:.1}% of a step. \
             Verifying 4 tokens costs {verify_cost:.2} steps."
        ))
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
        without_blanks(vec![
            self.fastest_peer_table(),
            self.engine_table(),
            self.stream_table(),
        ])
    }

    fn remark(&self) -> Option<String> {
        let mut lines = Vec::new();
        lines.extend(self.bandwidth_remark());
        lines.extend(self.step_remark());
        for (name, value) in self.versions.iter().chain(&self.settings) {
            lines.push(format!("{name}: {value}."));
        }
        lines.extend_from_slice(&self.warnings);
        Some(lines.join("\n"))
    }

    fn charts(&self) -> Vec<Chart> {
        let mut charts = Vec::new();
        for Standings { workload, rates } in self.standings() {
            let bars = rates.iter().map(|rate| Bar {
                name: rate.engine.clone(),
                value: rate.median_tps(),
            });
            charts.extend(Chart::bars(
                &format!("Tokens a second: {workload}"),
                bars.collect(),
            ));
        }
        for (kind, streams) in grouped(self.streams.iter().map(|stream| (&stream.kind, stream))) {
            let bars = streams.iter().map(|stream| Bar {
                name: format!("{}, {}", stream.engine, stream.drafting),
                value: median(&stream.samples_tps),
            });
            charts.extend(Chart::bars(
                &format!("Tokens a second: {kind}"),
                bars.collect(),
            ));
        }
        charts
    }

    /// Only furcate's, because a peer that got slower is no regression.
    fn metrics(&self) -> Vec<Metric> {
        let seconds_per_token = |rates: &[f64]| rates.iter().map(|rate| rate.recip()).collect();
        let mut metrics = Vec::new();
        for rate in self.rates.iter().filter(|rate| rate.is_furcate()) {
            let samples = seconds_per_token(&rate.samples_tps);
            metrics.push(Metric::unchecked(rate.workload.clone(), samples));
        }
        for stream in self
            .streams
            .iter()
            .filter(|stream| stream.engine == FURCATE)
        {
            metrics.push(Metric {
                name: format!("{}, {}", stream.kind, stream.drafting),
                samples: seconds_per_token(&stream.samples_tps),
                exact: Some(stream.same_texts == stream.samples_tps.len()),
                hash: None,
            });
        }
        metrics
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
        for tokens_per_second in [40.0, 500.0, 50.0] {
            report.record("prompt", "transformers", "bf16", tokens_per_second);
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
