//! Reports as one HTML page.

use crate::escape::escape_html;
use crate::report::Report;
use crate::term::Term;
use crate::view::View;

/// One page with the charts and tables of named reports. It has no scripts, and loads nothing.
pub fn to_html(reports: &[(&str, &dyn Report)]) -> String {
    let mut sections = String::new();
    for &(name, report) in reports {
        sections += &section(name, report);
    }
    page("Benchmark reports", &sections)
}

fn section(name: &str, report: &dyn Report) -> String {
    let view = View::of(report);
    let mut html = format!("<h2>{}</h2>", escape_html(&view.title));
    if let Some(headline) = &view.headline {
        html += &format!(r#"<p class="headline">{}</p>"#, escape_html(headline));
    }
    for line in view.circumstances.iter().map(String::as_str).chain([name]) {
        html += &format!(r#"<p class="circumstances">{}</p>"#, escape_html(line));
    }
    // Each chart has the version and the date, so that a screenshot of it has them too.
    let origin = report.run().describe_version_and_date();
    html += r#"<div class="charts">"#;
    for chart in report.charts() {
        html += &chart.to_html(&[&chart.describe_samples(), &origin]);
    }
    html += "</div>\n";
    html += &term_list("Arms", &view.glossary.arms);
    for (title, table) in &view.tables {
        html += &format!("<h3>{}</h3>{}", escape_html(title), table.to_html());
    }
    for remark in &view.remarks {
        html += &format!("<p>{}</p>", escape_html(remark));
    }
    html += &term_list("Columns", &view.glossary.columns);
    format!("<section>{html}</section>\n")
}

fn term_list(heading: &str, terms: &[Term]) -> String {
    if terms.is_empty() {
        return String::new();
    }
    let mut items = String::new();
    for term in terms {
        let name = escape_html(&term.name);
        items += &format!("<dt>{name}</dt><dd>{}</dd>", escape_html(&term.meaning));
    }
    format!(r#"<h3>{heading}</h3><dl class="terms">{items}</dl>"#)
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
