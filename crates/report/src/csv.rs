//! Reports as one CSV table, with a row for each figure of their tables.

use crate::escape::escape_formula;
use crate::report::Report;
use crate::sheet::{Cell, Row, Value};

/// The columns before those that say what a figure is about, which depend on the benchmark.
const RUN_COLUMNS: [&str; 7] = [
    "report",
    "benchmark",
    "model",
    "hardware",
    "version",
    "date",
    "table",
];
const FIGURE_COLUMNS: [&str; 5] = ["figure", "value", "lowest", "highest", "samples"];

/// Pairs of a column and its text. Of two with one column, the later counts.
type Fields = Vec<(&'static str, String)>;

/// Every figure in the tables of named reports, unrounded, one a row. What was not measured has no
/// row. A text that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn to_csv(reports: &[(&str, &dyn Report)]) -> String {
    let mut columns = RUN_COLUMNS.to_vec();
    let mut lines = Vec::new();
    for &(name, report) in reports {
        let run = report.run();
        for sheet in report.sheets() {
            let run_texts = [
                name.to_owned(),
                run.kind.clone(),
                run.describe_model(),
                run.describe_hardware(),
                run.furcate.clone(),
                run.date("%Y-%m-%dT%H:%M:%SZ").unwrap_or_default(),
                sheet.title,
            ];
            for row in &sheet.rows {
                let mut about: Fields = RUN_COLUMNS.into_iter().zip(run_texts.clone()).collect();
                about.extend(labels(row));
                for (column, text) in &mut about {
                    *text = escape_formula(text);
                    if !columns.contains(column) {
                        columns.push(column);
                    }
                }
                for figure in row.cells.iter().filter_map(figure) {
                    lines.push([about.clone(), figure].concat());
                }
            }
        }
    }
    columns.extend(FIGURE_COLUMNS);
    write(&columns, &lines).expect("writing to memory cannot fail")
}

fn labels(row: &Row) -> impl Iterator<Item = (&'static str, String)> {
    let is_label = |cell: &&Cell| matches!(cell.value, Value::Label) && !cell.shown.is_empty();
    let labels = row.cells.iter().filter(is_label);
    labels.map(|cell| (cell.column, cell.shown.clone()))
}

fn figure(cell: &Cell) -> Option<Fields> {
    let spread = match cell.value {
        Value::Label => return None,
        Value::Single(value) => value?.into(),
        Value::Sampled(spread) => spread,
    };
    let mut texts = vec![cell.column.to_owned(), spread.median.to_string()];
    if spread.samples > 0 {
        texts.push(spread.lowest.to_string());
        texts.push(spread.highest.to_string());
        texts.push(spread.samples.to_string());
    }
    let fields = FIGURE_COLUMNS.into_iter().zip(texts);
    spread.median.is_finite().then(|| fields.collect())
}

fn write(columns: &[&str], lines: &[Fields]) -> csv::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns)?;
    for fields in lines {
        writer.write_record(columns.iter().map(|column| {
            let field = fields.iter().rfind(|(name, _)| name == column);
            field.map_or("", |(_, text)| text)
        }))?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}
