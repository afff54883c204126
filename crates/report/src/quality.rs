//! The page of `furcate eval`. It promises no stability.

use crate::Table;
use crate::chart::Chart;
use crate::escape::escaped;
use crate::html::page;
use crate::statistics::grouped;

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
    let by_question = grouped(measured.iter().map(|own| (&own.question, own)));
    let sections = by_question.into_iter().map(|(question, all)| {
        let series = |of: fn(&Measured) -> &Vec<(usize, f64)>| {
            Vec::from_iter(all.iter().map(|own| (own.readout.clone(), of(own).clone())))
        };
        let mut calibration = series(|own| &own.calibration);
        calibration.push((
            "perfect".into(),
            (5..100).step_by(10).map(|x| (x, x as f64)).collect(),
        ));
        let coverage = series(|own| &own.coverage);
        let mut charts = vec![
            Chart::Lines(
                "Accuracy of the surest answers, %".into(),
                "answered, %",
                coverage,
            ),
            Chart::Lines(
                "Calibration: accuracy, %".into(),
                "probability, %",
                calibration,
            ),
        ];
        for Measured {
            readout,
            confusions,
            ..
        } in &all
        {
            charts.extend(Chart::bars(
                &format!("Confusions: {readout}"),
                confusions.clone(),
            ));
        }
        let charts: String = charts.iter().map(Chart::to_html).collect();
        format!(
            "<section><h2>{}</h2><div class=\"charts\">{charts}</div></section>\n",
            escaped(question)
        )
    });
    page(
        "Quality of the answers",
        &(table.to_html() + &sections.collect::<String>()),
    )
}
