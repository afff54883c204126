use crate::chart::Chart;
use crate::escape::escaped;
use crate::{Report, Table};

/// One page with the charts and tables of named reports. It has no scripts, and loads nothing.
pub fn to_html(reports: &[(&str, &dyn Report)]) -> String {
    let sections = reports.iter().map(|(name, report)| {
        let lines = report.run().lines().into_iter().chain(report.remark());
        format!(
            "<section><h2>{}</h2>{}\n<div class=\"charts\">{}</div>{}</section>\n",
            escaped(name),
            lines
                .map(|line| format!("<p>{}</p>", escaped(&line)))
                .collect::<String>(),
            report
                .charts()
                .iter()
                .map(Chart::to_html)
                .collect::<String>(),
            report
                .tables()
                .iter()
                .map(Table::to_html)
                .collect::<String>(),
        )
    });
    page("Benchmark reports", &sections.collect::<String>())
}

/// `title` is markup.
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
