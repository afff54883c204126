//! Excel's and OpenDocument's workbooks. A sheet is held in memory whole.

use std::io::{Cursor, Read};

use calamine::{Data, Reader, open_workbook_auto_from_rs};
use furcate_core::json::Json;
use furcate_core::{Error, Result};

use crate::error::{bail, io_error, refusal};
use crate::header::{Line, find_header, likely_names, missing_column, same_name};

/// The lines from the header on, of the one sheet that has `column`.
pub(crate) fn lines(mut source: impl Read, column: &str, sheet: Option<&str>) -> Result<Vec<Line>> {
    let unreadable = |cause: calamine::Error| {
        let message = "the workbook is damaged or has a password; save it again, or as CSV";
        Error::input(message).with_source(cause)
    };
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map_err(io_error)?;
    let mut workbook = open_workbook_auto_from_rs(Cursor::new(&bytes[..])).map_err(unreadable)?;
    let (all, mut found, mut names) = (workbook.sheet_names(), Vec::new(), None);
    for name in all.iter().filter(|name| sheet.is_none_or(|wanted| same_name(name, wanted))) {
        let range = workbook.worksheet_range(name).map_err(unreadable)?;
        let numbers = range.start().map_or(0, |(row, _)| row as usize) + 1..;
        let mut lines: Vec<Line> =
            numbers.zip(range.rows().map(|row| row.iter().map(cell).collect())).collect();
        names.get_or_insert_with(|| likely_names(&lines));
        found.extend(find_header(&lines, column).map(|(index, _)| (name, lines.split_off(index))));
    }
    match (&found[..], names) {
        ([_], _) => Ok(found.remove(0).1),
        ([], Some(names)) => Err(missing_column(column, &names)),
        ([], None) => bail!("there is no such sheet; the workbook has {all:?}"),
        ([(first, _), (second, _), ..], _) => {
            let both =
                format!("the sheets {first:?} and {second:?} both have the column {column:?}");
            Err(refusal(format!("{both}; name one"), &["sheet"]))
        }
    }
}

fn cell(data: &Data) -> Json {
    match data {
        Data::Int(_) | Data::Float(_) => {
            Json::parse(&data.to_string()).unwrap_or_else(|_| Json::String(data.to_string()))
        }
        Data::Bool(value) => Json::Bool(*value),
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as u64;
            Json::String(format!(
                "{:02}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            ))
        }
        Data::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let text = format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}");
            Json::String(text.trim_end_matches(" 00:00:00").to_owned())
        }
        other => Json::String(other.to_string()),
    }
}
