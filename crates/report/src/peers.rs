//! `bench peers`: furcate, llama.cpp and transformers on the same weights and threads.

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
    /// Why the comparison may mislead.
    pub warnings: Vec<String>,
    /// One for each workload, engine and settings.
    pub rates: Vec<Rate>,
    /// For each sample of furcate's one stream, the share of its time that only one thread had work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serial_shares: Vec<f64>,
}

/// One engine on one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// The workload's name.
    pub workload: String,
    /// `furcate`, `llama.cpp` or `transformers`.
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

    /// For each workload, each engine at its best settings, with its median.
    fn best(&self) -> Vec<(&String, Vec<(&Rate, f64)>)> {
        let engines = grouped(
            self.rates
                .iter()
                .map(|rate| ((&rate.workload, &rate.engine), (rate, median(&rate.samples_tps)))),
        );
        grouped(engines.into_iter().filter_map(|((workload, _), all)| {
            Some((workload, all.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?))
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
        table.measured().into_iter().collect()
    }

    fn remark(&self) -> Option<String> {
        let ours = |workload: &str| {
            let mut rates = self.rates.iter().filter(|rate| rate.engine == "furcate");
            rates.find(|rate| rate.workload == workload).map(|rate| median(&rate.samples_tps))
        };
        let share =
            ours("one stream").zip(self.run.machine.memory_gb_per_s).map(|(one, bandwidth)| {
                format!(
                    "One stream reads the weights at {:.0}% of the measured bandwidth.",
                    one * self.run.weights_mb / bandwidth / 10.0
                )
            });
        let step =
            ours("one stream").zip(ours("width 4")).filter(|_| !self.serial_shares.is_empty());
        let step = step.map(|(one, four)| {
            format!(
                "One thread works alone for {:.1}% of a step. Verifying 4 tokens costs {:.2} steps.",
                100.0 * median(&self.serial_shares),
                4.0 * one / four
            )
        });
        let versions =
            self.versions.iter().map(|(engine, version)| format!("{engine}: {version}."));
        Some(
            Vec::from_iter(
                share.into_iter().chain(step).chain(versions).chain(self.warnings.iter().cloned()),
            )
            .join("\n"),
        )
    }

    fn charts(&self) -> Vec<Chart> {
        let charts = self.best().into_iter().flat_map(|(workload, engines)| {
            Chart::bars(
                &format!("Tokens a second: {workload}"),
                engines.into_iter().map(|(rate, middle)| (rate.engine.clone(), middle)),
            )
        });
        charts.collect()
    }

    /// A peer that got slower is no regression of furcate's.
    fn metrics(&self) -> Vec<Metric> {
        let metrics =
            self.rates.iter().filter(|rate| rate.engine == "furcate").map(|rate| Metric {
                name: rate.workload.clone(),
                samples: rate.samples_tps.iter().map(|rate| 1.0 / rate).collect(),
                exact: None,
                hash: None,
            });
        metrics.collect()
    }
}
