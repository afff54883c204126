//! Reports as one HTML page.

use crate::chart::Chart;
use crate::content::Report;
use crate::escape::escape_html;
use crate::table::Table;

/// One page with the charts and tables of named reports. It has no scripts, and loads nothing.
pub fn to_html(reports: &[(&str, &dyn Report)]) -> String {
    let mut sections = String::new();
    for &(name, report) in reports {
        sections += &section(name, report);
    }
    page("Benchmark reports", &sections)
}

fn section(name: &str, report: &dyn Report) -> String {
    let name = escape_html(name);
    let mut paragraphs = String::new();
    for line in report.run().lines().into_iter().chain(report.remark()) {
        paragraphs += &format!("<p>{}</p>", escape_html(&line));
    }
    let charts = chart_grid(&report.charts());
    let tables: String = report.tables().iter().map(Table::to_html).collect();
    format!("<section><h2>{name}</h2>{paragraphs}\n{charts}{tables}</section>\n")
}

pub(crate) fn chart_grid(charts: &[Chart]) -> String {
    let figures: String = charts.iter().map(Chart::to_html).collect();
    format!(r#"<div class="charts">{figures}</div>"#)
}

/// Both arguments are markup, and are not escaped.
pub(crate) fn page(title: &str, sections: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{}</style></head>
<body><h1>{title}</h1>
{sections}</body></html>
"#,
        include_str!("page.css"),
    )
}
