//! A comparison for a terminal, and as Markdown.

use std::fmt;

use super::{Change, Comparison, Verdict};
use crate::glossary::Glossary;
use crate::sheet::{Format, Row, Sheet};
use crate::term::terms;
use crate::view::View;

const COLUMNS: [(&str, &str); 3] = [
    (
        "speed-up",
        "The new speed over the old, by medians. Below 1x is slower.",
    ),
    (
        "lowest, highest",
        "The same for the two samples that are furthest apart each way.",
    ),
    (
        "noise",
        "The factor by which two runs of the same code may differ.",
    ),
];

impl Change {
    fn row(&self) -> Row {
        let mut verdict = match self.verdict {
            Verdict::Faster => "faster",
            Verdict::Slower => "SLOWER",
            Verdict::Same => "same",
            Verdict::Noise => "within noise",
            Verdict::Machine if self.speedup < 1.0 => "machine was slower",
            Verdict::Machine => "machine was faster",
        }
        .to_owned();
        if self.is_unstable() {
            verdict += ", unstable";
        }
        Row::default()
            .label("timing", &self.name)
            .figure("speed-up", Some(self.speedup), Format::Ratio)
            .figure("lowest", Some(self.min_speedup), Format::Ratio)
            .figure("highest", Some(self.max_speedup), Format::Ratio)
            .count("old samples", Some(self.samples[0]))
            .count("new samples", Some(self.samples[1]))
            .figure("noise", Some(self.noise), Format::Ratio)
            .label("verdict", verdict)
    }
}

impl Comparison {
    /// As it is displayed, in Markdown.
    pub fn to_markdown(&self) -> String {
        self.view().to_markdown()
    }

    fn headline(&self) -> String {
        let count = |verdict| {
            self.changes
                .iter()
                .filter(|change| change.verdict == verdict)
                .count()
        };
        let some = |verdict| format!("{} of {} timings", count(verdict), self.changes.len());
        let overall = |verdict| {
            self.overall
                .as_ref()
                .filter(|change| change.verdict == verdict)
        };
        let looks_slower = |verdict| {
            let mut all = self.changes.iter().chain(&self.overall);
            all.any(|change| change.verdict == verdict && change.speedup < 1.0)
        };
        if !self.lost_parity.is_empty() {
            "Regression: results are no longer exact.".to_owned()
        } else if let Some(overall) = overall(Verdict::Slower) {
            format!(
                "Regression: the median timing runs at {:.2}x its old speed.",
                overall.speedup
            )
        } else if count(Verdict::Slower) > 0 {
            format!("Regression: slower in {}.", some(Verdict::Slower))
        } else if looks_slower(Verdict::Machine) {
            format!(
                "Cannot tell: timings are slower, but the machine itself measured up to {:.2}x slower. \
                 Measure again when it is idle.",
                self.machine.max_slowdown()
            )
        } else if looks_slower(Verdict::Noise) {
            "Nothing is slower by more than the noise. More samples or an idle machine would lower it.".to_owned()
        } else if count(Verdict::Faster) > 0 {
            format!("No regression: faster in {}.", some(Verdict::Faster))
        } else {
            "No regression.".to_owned()
        }
    }

    fn view(&self) -> View {
        let timings = self.changes.iter().chain(&self.overall).map(Change::row);
        let readings = self.machine.readings.iter().map(|reading| {
            Row::default()
                .label("measurement", reading.name)
                .figure("old", Some(reading.old), Format::Digits)
                .figure("new", Some(reading.new), Format::Digits)
                .figure("speed-up", Some(reading.speedup), Format::Ratio)
        });
        let sheets = vec![
            Sheet::new("Timings", timings.collect()),
            Sheet::new("The machine itself", readings.collect()),
        ];
        let [old, new] = &self.runs;
        let lost_parity = self
            .lost_parity
            .iter()
            .map(|name| format!("LOST PARITY: {name}"));
        View {
            title: new.title(),
            circumstances: vec![
                new.describe_hardware(),
                format!("Old: {}", old.describe_version_and_date()),
                format!("New: {}", new.describe_version_and_date()),
            ],
            headline: Some(self.headline()),
            tables: View::tables(sheets),
            remarks: self.warnings.iter().cloned().chain(lost_parity).collect(),
            glossary: Glossary {
                arms: Vec::new(),
                columns: terms(&COLUMNS),
            },
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.view().to_text())
    }
}
