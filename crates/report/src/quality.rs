//! The page of `furcate eval`. It promises no stability.

use crate::chart::{Bar, Chart, Series};
use crate::escape::escape_html;
use crate::html::{chart_grid, page};
use crate::statistics::grouped;
use crate::table::Table;

/// How one readout answered one question. All shares are in percent.
pub struct Measured {
    /// The question's id.
    pub question: String,
    /// The readout's name.
    pub readout: String,
    /// The commonest mistakes, with their counts.
    pub confusions: Vec<(String, f64)>,
    /// The accuracy in each bin of probability, by its middle.
    pub calibration: Vec<(usize, f64)>,
    /// The accuracy of the surest answers, by their share.
    pub coverage: Vec<(usize, f64)>,
}

/// One page with the table, and each question's charts. It has no scripts, and loads nothing.
pub fn to_html(table: &Table, measured: &[Measured]) -> String {
    let mut sections = table.to_html();
    for (question, readouts) in grouped(measured.iter().map(|readout| (&readout.question, readout)))
    {
        let question = escape_html(question);
        let charts = chart_grid(&charts(&readouts));
        sections += &format!("<section><h2>{question}</h2>{charts}</section>\n");
    }
    page("Quality of the answers", &sections)
}

/// The charts of one question.
fn charts(readouts: &[&Measured]) -> Vec<Chart> {
    let mut coverage = Vec::new();
    let mut calibration = Vec::new();
    let mut confusions = Vec::new();
    for measured in readouts {
        let name = &measured.readout;
        coverage.push(Series {
            name: name.clone(),
            points: measured.coverage.clone(),
        });
        calibration.push(Series {
            name: name.clone(),
            points: measured.calibration.clone(),
        });
        let mistakes = measured.confusions.iter().cloned();
        let bars = mistakes.map(|(name, value)| Bar { name, value });
        confusions.extend(Chart::bars(&format!("Confusions: {name}"), bars.collect()));
    }
    let bin_middles = (5..100).step_by(10);
    calibration.push(Series {
        name: "perfect".to_owned(),
        points: bin_middles
            .map(|percent| (percent, percent as f64))
            .collect(),
    });
    let mut charts = vec![
        Chart::Lines {
            title: "Accuracy of the surest answers, %".to_owned(),
            x_axis: "answered, %",
            series: coverage,
        },
        Chart::Lines {
            title: "Calibration: accuracy, %".to_owned(),
            x_axis: "probability, %",
            series: calibration,
        },
    ];
    charts.extend(confusions);
    charts
}
