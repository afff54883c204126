//! The tables, charts and metrics of `bench peers`.

use serde_json::Value;

use super::terms::{ARMS, COLUMNS};
use super::{PeersReport, Rate, Stream};
use crate::chart::{Bar, Chart};
use crate::content::{Content, Metric, value_of};
use crate::run::Run;
use crate::sheet::{Format, Row, Sheet};
use crate::spread::{Spread, paired_ratios};
use crate::statistics::{grouped, median};
use crate::term::{Term, terms};

const FURCATE: &str = "furcate";
const RATE: Format = Format::Decimals(1);

/// The engines that ran one workload, each at its best settings.
struct Standings<'a> {
    workload: &'a str,
    rates: Vec<&'a Rate>,
}

impl Standings<'_> {
    fn furcate(&self) -> Option<&Rate> {
        self.rates.iter().copied().find(|rate| rate.is_furcate())
    }

    /// How many times as fast furcate is, if `rate` is a peer's.
    fn lead_over(&self, rate: &Rate) -> Option<f64> {
        let furcate = self.furcate().filter(|_| !rate.is_furcate())?;
        Some(furcate.median_tps() / rate.median_tps())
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
        median(&paired_ratios(&self.samples_tps, &other.samples_tps))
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
    fn fastest_peer_sheet(&self) -> Sheet {
        let row = |standings: &Standings| {
            let peer = standings.fastest_peer()?;
            let furcate_tps = standings
                .furcate()
                .map_or(&[][..], |rate| &rate.samples_tps);
            let row = Row::default()
                .label("workload", standings.workload)
                .sampled("furcate tokens/s", Spread::of(furcate_tps), RATE)
                .label("fastest peer", &peer.engine)
                .label("its settings", &peer.settings)
                .sampled("its tokens/s", Spread::of(&peer.samples_tps), RATE)
                .figure("furcate is", standings.lead_over(peer), Format::Ratio);
            Some(row)
        };
        let rows = self.standings().iter().filter_map(row).collect();
        Sheet::new("furcate against the fastest peer", rows)
    }

    fn engine_sheet(&self) -> Sheet {
        let mut rows = Vec::new();
        for standings in self.standings() {
            rows.extend(standings.rates.iter().map(|rate| {
                Row::default()
                    .label("workload", &rate.workload)
                    .label("engine", &rate.engine)
                    .label("best settings", &rate.settings)
                    .sampled("tokens/s", Spread::of(&rate.samples_tps), RATE)
                    .figure("furcate is", standings.lead_over(rate), Format::Ratio)
            }));
        }
        Sheet::new("Every engine at its best settings", rows)
    }

    fn stream_sheet(&self) -> Sheet {
        let row = |stream: &Stream| {
            let plain = self.plain_counterpart(stream);
            let furcate = self.furcate_counterpart(stream);
            let speedup = plain.map(|plain| stream.speedup_over(plain));
            let lead = furcate.map(|furcate| furcate.speedup_over(stream));
            Row::default()
                .label("prompts", &stream.kind)
                .label("engine", &stream.engine)
                .label("drafting", &stream.drafting)
                .sampled("tokens/s", Spread::of(&stream.samples_tps), RATE)
                .figure("speed-up", speedup, Format::Ratio)
                .count("same text", plain.and(Some(stream.same_texts)))
                .figure("furcate is", lead, Format::Ratio)
        };
        let rows = self.streams.iter().map(row).collect();
        Sheet::new("One stream, with a sample for each prompt", rows)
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

    fn sheets(&self) -> Vec<Sheet> {
        vec![
            self.fastest_peer_sheet(),
            self.engine_sheet(),
            self.stream_sheet(),
        ]
    }

    fn arms(&self) -> Vec<Term> {
        terms(&ARMS)
    }

    fn columns(&self) -> Vec<Term> {
        terms(&COLUMNS)
    }

    fn remarks(&self) -> Vec<String> {
        let mut lines = Vec::new();
        lines.extend(self.bandwidth_remark());
        lines.extend(self.step_remark());
        for (name, value) in self.versions.iter().chain(&self.settings) {
            lines.push(format!("{name}: {value}."));
        }
        lines.extend_from_slice(&self.warnings);
        lines
    }

    fn charts(&self) -> Vec<Chart> {
        let mut charts = Vec::new();
        for Standings { workload, rates } in self.standings() {
            let bars = rates.iter().map(|rate| Bar {
                name: rate.engine.clone(),
                value: Spread::of(&rate.samples_tps),
            });
            charts.extend(Chart::bars(
                &format!("Tokens a second: {workload}"),
                bars.collect(),
            ));
        }
        for (kind, streams) in grouped(self.streams.iter().map(|stream| (&stream.kind, stream))) {
            let bars = streams.iter().map(|stream| Bar {
                name: format!("{}, {}", stream.engine, stream.drafting),
                value: Spread::of(&stream.samples_tps),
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
workload      furcate tokens/s  fastest peer  its settings  its tokens/s  samples  furcate is
prompt                   120.0  OpenVINO      SDPA                  80.0        1       1.50x
one stream                 9.0  llama.cpp     flash                 10.0        1       0.90x
prompt of 99                 -  OpenVINO      SDPA                  30.0        1           -
";
        assert_eq!(report.sheets()[0].to_table().unwrap().to_string(), wanted);
    }
}
