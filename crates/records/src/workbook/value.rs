//! A cell's value as text or JSON.

use std::sync::Arc;

use calamine::{Data, ExcelDateTime, ExcelDateTimeType};
use furcate_core::json::Json;

use crate::cell::{
    Cell, DATE_CODE, DATE_TIME_CODE, DAY_SECONDS, DURATION_CODE, Fault, Formatted, TIME_CODE,
};

/// How much later a Mac's old calendar starts.
const DAYS_TO_1904: f64 = 1462.0;

/// `code` is that of its number format, where that is known.
pub(super) fn cell(data: &Data, code: Option<&Arc<str>>) -> Cell {
    // The codes of some countries' built-in formats are not known, and come as this.
    let code = code.filter(|code| !code.eq_ignore_ascii_case("general"));
    match data {
        Data::Int(whole) => number(*whole as f64, code),
        Data::Float(value) => number(*value, code),
        Data::Bool(value) => Cell::plain(Json::Bool(*value)),
        Data::Error(error) => Cell::faulty(error.to_string(), Fault::Failed),
        Data::DateTime(value) => time(value, code),
        Data::DateTimeIso(text) => Cell::text(without_midnight(&text.replace('T', " "))),
        Data::DurationIso(text) => match iso_seconds(text) {
            Some(seconds) => {
                let days = seconds / DAY_SECONDS as f64;
                time(
                    &ExcelDateTime::new(days, ExcelDateTimeType::TimeDelta, false),
                    None,
                )
            }
            None => Cell::text(text.clone()),
        },
        other => Cell::text(other.to_string()),
    }
}

/// A format that pads with zeros, as for a postcode, is applied. Others would round.
fn number(value: f64, code: Option<&Arc<str>>) -> Cell {
    let pads = |code: &&Arc<str>| code.contains("00") && !code.contains(['.', ',', '%', '/', 'E']);
    let padding = code.filter(|_| value.fract() == 0.0).filter(pads);
    let shown = match padding.and_then(|code| ssfmt::format_default(value, code).ok()) {
        Some(text) => Json::String(text),
        None if value.is_finite() => Json::Number(value.to_string()),
        None => Json::String(value.to_string()),
    };
    let formatted = code.map(|code| Formatted {
        number: value,
        code: code.clone(),
    });
    Cell {
        formatted,
        ..Cell::plain(shown)
    }
}

fn time(time: &ExcelDateTime, code: Option<&Arc<str>>) -> Cell {
    let code = code.map(|code| &**code);
    let days = time.as_f64();
    // Other times often have fractions by accident, from a formula's rounding.
    let shows_fraction = time.is_duration() || code.is_some_and(|code| code.contains("s.0"));
    let exact_seconds = days * DAY_SECONDS as f64;
    let milliseconds = if shows_fraction {
        (exact_seconds * 1000.0).round() as i64
    } else {
        exact_seconds.round() as i64 * 1000
    };
    let seconds = milliseconds / 1000;
    if time.is_duration() || seconds < DAY_SECONDS {
        let counts_hours = code.is_some_and(|code| code.contains("[h]"));
        let hour_digits = if counts_hours { 1 } else { 2 };
        let usual_code = if time.is_duration() {
            DURATION_CODE
        } else {
            TIME_CODE
        };
        return Cell::formatted(
            clock(milliseconds, hour_digits),
            Some(days),
            code.unwrap_or(usual_code),
        );
    }
    let kind = ExcelDateTimeType::DateTime;
    let is_1904 = *time == ExcelDateTime::new(days, kind, true);
    let date = ExcelDateTime::new((seconds / DAY_SECONDS) as f64, kind, is_1904);
    let (year, month, day, ..) = date.to_ymd_hms_milli();
    let time_of_day = milliseconds % (DAY_SECONDS * 1000);
    let shown = format!("{year:04}-{month:02}-{day:02} {}", clock(time_of_day, 2));
    let usual_code = if time_of_day == 0 {
        DATE_CODE
    } else {
        DATE_TIME_CODE
    };
    let serial = if is_1904 { days + DAYS_TO_1904 } else { days };
    Cell::formatted(
        without_midnight(&shown),
        Some(serial),
        code.unwrap_or(usual_code),
    )
}

fn clock(milliseconds: i64, hour_digits: usize) -> String {
    let sign = if milliseconds < 0 { "-" } else { "" };
    let total_seconds = milliseconds.unsigned_abs() / 1000;
    let hours = total_seconds / 3600;
    let minutes = total_seconds / 60 % 60;
    let seconds = total_seconds % 60;
    let whole = format!("{sign}{hours:0hour_digits$}:{minutes:02}:{seconds:02}");
    match milliseconds.unsigned_abs() % 1000 {
        0 => whole,
        fraction => format!("{whole}.{fraction:03}"),
    }
}

fn without_midnight(time: &str) -> String {
    time.trim_end_matches(" 00:00:00").to_owned()
}

/// OpenDocument writes a duration as `-PT1H30M00S`.
fn iso_seconds(text: &str) -> Option<f64> {
    let (sign, rest) = text.split_once("PT")?;
    let sign = if sign == "-" { -1.0 } else { 1.0 };
    let (hours, rest) = rest.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    let number = |digits: &str| digits.parse::<f64>().ok();
    Some(sign * (3600.0 * number(hours)? + 60.0 * number(minutes)? + number(seconds)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_a_sheet_shows_them_in_either_calendar() {
        let time = |days, is_1904| {
            Data::DateTime(ExcelDateTime::new(
                days,
                ExcelDateTimeType::DateTime,
                is_1904,
            ))
        };
        let cases = [
            (time(45_356.999_999_9, false), "2024-03-06"),
            (time(43_894.354_166_666_66, true), "2024-03-05 08:30:00"),
            (time(0.354_166_666_66, false), "08:30:00"),
            (Data::DurationIso("-PT01H30M00S".into()), "-01:30:00"),
            (Data::DurationIso("PT00H00M01.25S".into()), "00:00:01.250"),
            (
                Data::DateTimeIso("2024-03-05T08:30:00".into()),
                "2024-03-05 08:30:00",
            ),
        ];
        for (data, shown) in cases {
            assert_eq!(cell(&data, None).shown, Json::String(shown.into()));
        }
        assert_eq!(
            cell(&time(43894.0, true), None).formatted.unwrap().number,
            45356.0
        );
    }
}
