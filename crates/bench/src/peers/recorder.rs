//! The growing report, which the caller gets after every change, so that it can save it.

use furcate_core::Result;
use furcate_engine::Engine;
use furcate_report::peers::PeersReport;

use super::peer_run::Measurement;
use crate::machine;
use crate::progress::{Observer, Progress};

pub(super) struct Recorder<'a> {
    pub engine: &'a Engine,
    pub report: PeersReport,
    pub observer: Observer<'a>,
}

impl Recorder<'_> {
    pub fn record_furcate(&mut self, row: &str, tokens_per_second: f64) -> Result<()> {
        self.report.record(row, "furcate", "", tokens_per_second);
        machine::observe(self.engine, &mut self.report.run);
        self.save()
    }

    pub fn record_peer(&mut self, peer: &str, measurement: Measurement) -> Result<()> {
        let Measurement {
            row,
            settings,
            tokens_per_second,
            version,
        } = measurement;
        self.report.record(&row, peer, &settings, tokens_per_second);
        if let Some(version) = version {
            self.report.versions.insert(peer.to_owned(), version);
        }
        self.save()
    }

    pub fn warn(&mut self, warning: &str) -> Result<()> {
        self.report.warnings.push(warning.to_owned());
        (self.observer)(Progress::Warning(warning))?;
        self.save()
    }

    fn save(&mut self) -> Result<()> {
        (self.observer)(Progress::Partial(&self.report))
    }
}
