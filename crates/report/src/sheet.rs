//! A table whose cells keep their numbers. It is shown rounded, and exported whole.

use crate::spread::Spread;
use crate::table::Table;

/// The cell of something that was not measured.
const MISSING: &str = "-";

/// All rows have the same columns.
pub struct Sheet {
    pub title: String,
    pub rows: Vec<Row>,
}

#[derive(Default)]
pub struct Row {
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub column: &'static str,
    pub shown: String,
    pub value: Value,
}

#[derive(Clone, Copy)]
pub enum Value {
    /// The cell says what its row is about.
    Label,
    /// A count, or what derives from medians.
    Single(Option<f64>),
    /// A table follows it with its spread.
    Sampled(Spread),
}

#[derive(Clone, Copy)]
pub enum Format {
    Decimals(usize),
    /// At least three digits, for times and rates of any size.
    Digits,
    Scientific,
    Ratio,
    /// The value is from 0 to 100.
    Percent,
}

impl Format {
    pub fn show(self, value: f64) -> String {
        match self {
            _ if !value.is_finite() => MISSING.to_owned(),
            Self::Decimals(decimals) => format!("{value:.decimals$}"),
            Self::Digits => {
                let decimals = match value {
                    ..0.1 => 4,
                    ..1.0 => 3,
                    ..10.0 => 2,
                    ..100.0 => 1,
                    _ => 0,
                };
                format!("{value:.decimals$}")
            }
            Self::Scientific if value == 0.0 => "0".to_owned(),
            Self::Scientific => format!("{value:.1e}"),
            Self::Ratio => format!("{value:.2}x"),
            Self::Percent => format!("{value:.0}%"),
        }
    }
}

impl Row {
    pub fn label(self, column: &'static str, text: impl ToString) -> Self {
        self.with(column, text.to_string(), Value::Label)
    }

    pub fn figure(self, column: &'static str, value: Option<f64>, format: Format) -> Self {
        self.worded(column, value, format.show(value.unwrap_or(f64::NAN)))
    }

    pub fn count(self, column: &'static str, count: Option<usize>) -> Self {
        self.figure(column, count.map(|count| count as f64), Format::Decimals(0))
    }

    pub fn sampled(self, column: &'static str, spread: Spread, format: Format) -> Self {
        self.with(column, format.show(spread.median), Value::Sampled(spread))
    }

    /// A failed check is in capitals, so that it stands out. It is exported as 0, and a pass as 1.
    pub fn check(self, column: &'static str, passed: Option<bool>) -> Self {
        let shown = passed.map_or(MISSING, |passed| if passed { "yes" } else { "NO" });
        self.worded(column, passed.map(f64::from), shown.to_owned())
    }

    /// A figure that a table shows in its own words.
    pub fn worded(self, column: &'static str, value: Option<f64>, shown: String) -> Self {
        self.with(column, shown, Value::Single(value))
    }

    fn with(mut self, column: &'static str, shown: String, value: Value) -> Self {
        self.cells.push(Cell {
            column,
            shown,
            value,
        });
        self
    }

    /// Each column with its text. A spread follows each median, and the number of samples the last.
    fn shown(&self) -> Vec<(&'static str, String)> {
        let mut shown = Vec::new();
        let mut after_spreads = None;
        let mut samples = 0;
        for cell in &self.cells {
            shown.push((cell.column, cell.shown.clone()));
            if let Value::Sampled(spread) = cell.value {
                let percent = spread.percent().map(|percent| format!("±{percent:.1}%"));
                shown.push(("spread", percent.unwrap_or(MISSING.to_owned())));
                after_spreads = Some(shown.len());
                samples = samples.max(spread.samples);
            }
        }
        if let Some(index) = after_spreads {
            let count = (samples > 0).then(|| samples.to_string());
            shown.insert(index, ("samples", count.unwrap_or(MISSING.to_owned())));
        }
        shown
    }
}

impl Sheet {
    pub fn new(title: &str, rows: Vec<Row>) -> Self {
        let title = title.to_owned();
        Self { title, rows }
    }

    /// The rows as they are shown, without the columns in which nothing was measured.
    pub fn shown(&self) -> Vec<Vec<(&'static str, String)>> {
        let mut rows: Vec<_> = self.rows.iter().map(Row::shown).collect();
        for column in (0..rows.first().map_or(0, Vec::len)).rev() {
            if rows
                .iter()
                .all(|row| ["", MISSING].contains(&&*row[column].1))
            {
                for row in &mut rows {
                    row.remove(column);
                }
            }
        }
        rows
    }

    /// `None` without rows.
    pub fn to_table(&self) -> Option<Table> {
        let rows = self.shown();
        let mut table = Table::new(rows.first()?.iter().map(|(column, _)| *column));
        for row in rows {
            table.push(row.into_iter().map(|(_, text)| text));
        }
        Some(table)
    }
}
