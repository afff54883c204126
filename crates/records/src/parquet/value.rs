//! A Parquet value as a cell.

use chrono::{DateTime, NaiveDate, NaiveTime};
use furcate_core::json::Json;
use hex::encode as hex;
use parquet::record::Field;

use super::meaning::{MICROSECONDS, MILLISECONDS, Meaning, NANOSECONDS};
use crate::cell::{
    Cell, DATE_CODE, DATE_TIME_CODE, DAY_SECONDS, DURATION_CODE, TIME_CODE, serial_day,
};
use crate::header::cell_text;

pub(super) fn cell(value: &Field, meaning: &Meaning) -> Cell {
    match (value, meaning) {
        (Field::Date(days), _) => date(*days),
        (Field::TimestampMillis(count), _) => timestamp(*count, MILLISECONDS),
        (Field::TimestampMicros(count), _) => timestamp(*count, MICROSECONDS),
        (Field::TimeMillis(count), _) => time_of_day((*count).into(), MILLISECONDS),
        (Field::TimeMicros(count), _) => time_of_day(*count, MICROSECONDS),
        (Field::Int(count), Meaning::TimeOfDay(ticks)) => time_of_day((*count).into(), *ticks),
        (Field::Long(count), Meaning::TimeOfDay(ticks)) => time_of_day(*count, *ticks),
        (Field::Long(count), Meaning::Timestamp(ticks)) => timestamp(*count, *ticks),
        (Field::Long(count), Meaning::Duration(ticks)) => duration(*count, *ticks),
        (Field::Bytes(bytes), Meaning::Interval) => interval(bytes.data()),
        (Field::Bytes(bytes), Meaning::Uuid) => Cell::text(uuid(bytes.data())),
        (Field::Bytes(bytes), Meaning::Binary) => Cell::text(hex(bytes.data())),
        // Old writers do not mark their strings.
        (Field::Bytes(bytes), _) => Cell::text(
            bytes
                .as_utf8()
                .map_or_else(|_| hex(bytes.data()), str::to_owned),
        ),
        _ => Cell::plain(json(value, meaning)),
    }
}

fn json(value: &Field, meaning: &Meaning) -> Json {
    match value {
        Field::Null => Json::Null,
        Field::Str(text) => Json::String(text.clone()),
        Field::Float16(number) => float(format!("{:?}", number.to_f32())),
        Field::Float(number) => float(format!("{number:?}")),
        Field::Double(number) => float(format!("{number:?}")),
        Field::ListInternal(list) => Json::Array(
            list.elements()
                .iter()
                .map(|item| cell(item, meaning).shown)
                .collect(),
        ),
        Field::Group(group) => {
            let fields = group
                .get_column_iter()
                .enumerate()
                .map(|(index, (name, field))| {
                    (name.clone(), cell(field, meaning.part(index)).shown)
                });
            Json::Object(fields.collect())
        }
        Field::MapInternal(map) => {
            let entries = map.entries().iter().map(|(key, value)| {
                (
                    cell_text(&cell(key, meaning.part(0)).shown),
                    cell(value, meaning.part(1)).shown,
                )
            });
            Json::Object(entries.collect())
        }
        // Booleans, whole numbers and decimals.
        other => {
            let text = other.to_string();
            Json::parse(text.trim_end_matches('.')).unwrap_or(Json::String(text))
        }
    }
}

/// pandas writes a missing number as NaN. JSON has no infinity, so that stays a word.
fn float(text: String) -> Json {
    match text.as_str() {
        "NaN" => Json::Null,
        "inf" | "-inf" => Json::String(text),
        _ => Json::Number(text),
    }
}

fn date(days: i32) -> Cell {
    let Some(date) = NaiveDate::from_epoch_days(days) else {
        return outside_calendar(days.into(), i32::MAX.into());
    };
    Cell::formatted(date.to_string(), serial_day(date), DATE_CODE)
}

fn timestamp(count: i64, ticks: i64) -> Cell {
    let nanoseconds = count.rem_euclid(ticks) * (NANOSECONDS / ticks);
    let time = DateTime::from_timestamp(count.div_euclid(ticks), nanoseconds as u32);
    let Some(time) = time.filter(|_| count.saturating_abs() < i64::MAX) else {
        return outside_calendar(count, i64::MAX);
    };
    let time = time.naive_utc();
    let part_of_day = (time.time() - NaiveTime::MIN).as_seconds_f64() / DAY_SECONDS as f64;
    let serial = serial_day(time.date()).map(|day| day + part_of_day);
    Cell::formatted(time.to_string(), serial, DATE_TIME_CODE)
}

/// PostgreSQL and DuckDB store an infinite time as the `largest` number.
fn outside_calendar(count: i64, largest: i64) -> Cell {
    match count {
        _ if count == largest => Cell::text("infinity".to_owned()),
        _ if count <= -largest => Cell::text("-infinity".to_owned()),
        _ => Cell::plain(Json::Number(count.to_string())),
    }
}

fn time_of_day(count: i64, ticks: i64) -> Cell {
    Cell::formatted(
        format!("{:0>8}", clock(count, ticks)) + &fraction(count, ticks),
        Some(days(count, ticks)),
        TIME_CODE,
    )
}

fn duration(count: i64, ticks: i64) -> Cell {
    // A workbook cannot show a negative duration.
    let serial = Some(days(count, ticks)).filter(|&days| days >= 0.0);
    Cell::formatted(
        clock(count, ticks) + &fraction(count, ticks),
        serial,
        DURATION_CODE,
    )
}

fn interval(bytes: &[u8]) -> Cell {
    let &[months, days, milliseconds] = bytes.as_chunks::<4>().0 else {
        return Cell::text(hex(bytes));
    };
    let [months, days, milliseconds] =
        [months, days, milliseconds].map(|part| i64::from(u32::from_le_bytes(part)));
    let time = duration(
        days * DAY_SECONDS * MILLISECONDS + milliseconds,
        MILLISECONDS,
    );
    if months == 0 {
        return time;
    }
    Cell::text(format!("{months} months {}", cell_text(&time.shown)))
}

fn days(count: i64, ticks: i64) -> f64 {
    count as f64 / ticks as f64 / DAY_SECONDS as f64
}

/// Hours, minutes and whole seconds, as `-1:30:00`.
fn clock(count: i64, ticks: i64) -> String {
    let sign = if count < 0 { "-" } else { "" };
    let seconds = count.unsigned_abs() / ticks.unsigned_abs();
    format!(
        "{sign}{}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    )
}

/// What follows the whole seconds, as `.250`.
fn fraction(count: i64, ticks: i64) -> String {
    let nanoseconds = (count % ticks).abs() * (NANOSECONDS / ticks);
    let digits = format!("{nanoseconds:09}");
    match digits.trim_end_matches("000") {
        "" => String::new(),
        digits => format!(".{digits}"),
    }
}

fn uuid(bytes: &[u8]) -> String {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    groups
        .map(|group| hex(bytes.get(group).unwrap_or_default()))
        .join("-")
}
