//! A cell of a workbook or of Parquet, which has a type beside its text.

use std::sync::Arc;

use chrono::NaiveDate;
use furcate_core::json::Json;

pub(crate) const DAY_SECONDS: i64 = 86_400;
/// The codes of the number formats that workbooks get.
pub(crate) const DATE_CODE: &str = "yyyy-mm-dd";
pub(crate) const DATE_TIME_CODE: &str = "yyyy-mm-dd hh:mm:ss";
pub(crate) const TIME_CODE: &str = "hh:mm:ss";
pub(crate) const DURATION_CODE: &str = "[h]:mm:ss";

#[derive(Clone)]
pub(crate) struct Cell {
    pub shown: Json,
    pub formatted: Option<Formatted>,
    /// Why what is shown is not the cell's value.
    pub fault: Option<Fault>,
}

/// A cell as a workbook holds it.
#[derive(Clone)]
pub(crate) struct Formatted {
    pub number: f64,
    /// The code of the format that shows it.
    pub code: Arc<str>,
}

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// A program wrote the formula, and no spreadsheet has computed it yet.
    NotComputed,
    /// The formula gave an error, such as `#N/A`.
    Failed,
}

impl Cell {
    pub fn plain(shown: Json) -> Self {
        Self {
            shown,
            formatted: None,
            fault: None,
        }
    }

    pub fn text(text: String) -> Self {
        Self::plain(Json::String(text))
    }

    /// A time, which a workbook holds as `number` if it can.
    pub fn formatted(text: String, number: Option<f64>, code: &str) -> Self {
        let formatted = number.map(|number| Formatted {
            number,
            code: code.into(),
        });
        Self {
            formatted,
            ..Self::text(text)
        }
    }

    pub fn faulty(text: String, fault: Fault) -> Self {
        Self {
            fault: Some(fault),
            ..Self::text(text)
        }
    }
}

/// A day as workbooks count it. They are wrong before March 1900, and end with the year 9999.
pub(crate) fn serial_day(date: NaiveDate) -> Option<f64> {
    const DAYS: std::ops::RangeInclusive<i64> = 61..=2_958_465;
    let days = date
        .signed_duration_since(NaiveDate::from_ymd_opt(1899, 12, 30)?)
        .num_days();
    DAYS.contains(&days).then_some(days as f64)
}
