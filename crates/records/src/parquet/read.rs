use std::fs::File;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use chrono::{DateTime, NaiveDateTime, NaiveTime, TimeDelta};
use furcate_core::json::Json;
use furcate_core::{Error, Result};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;

use crate::error::io_error;
use crate::header::cell_text;
use crate::table::{Form, Formatted, Row, Table};
use crate::workbook::serial_day;

/// Its index is at its end, so a pipe's `bytes` go through a temporary file.
pub(crate) fn table(path: Option<&Path>, mut bytes: impl Read) -> Result<Table> {
    let copy =
        || tempfile::tempfile().and_then(|mut own| io::copy(&mut bytes, &mut own).map(|_| own));
    let file = path.map_or_else(copy, File::open).map_err(io_error)?;
    let reader = SerializedFileReader::new(file).map_err(unreadable)?;
    let fields = reader.metadata().file_metadata().schema().get_fields().to_vec();
    let names = Vec::from_iter(fields.iter().map(|field| field.name().to_owned()));
    let (header, mut records) = (names.clone(), RowIter::from_file_into(Box::new(reader)));
    // The library panics on the few types that it has no value for.
    let records =
        std::iter::from_fn(move || match catch_unwind(AssertUnwindSafe(|| records.next())) {
            Ok(record) => record.map(|record| record.map_err(unreadable)),
            Err(_) => Some(Err(unreadable("a column has a type that is not implemented"))),
        });
    let rows = (1..).zip(records).map(move |(number, record)| {
        let (mut cells, mut formatted) = (Vec::new(), Vec::new());
        for (index, ((_, value), field)) in record?.get_column_iter().zip(&fields).enumerate() {
            let time = time(value, field.get_basic_info().logical_type_ref());
            formatted
                .extend(time.and_then(|time| in_workbook(value, time)).map(|own| (index, own)));
            cells.push(time.map_or_else(|| json(value), |time| shown_time(value, time)));
        }
        Ok(Row { formatted, ..Row::under(&names, (number, cells)) })
    });
    Ok(Table::new(Form::Parquet, header, rows))
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("the Parquet file cannot be read ({cause}); write it again"))
}

fn time(value: &Field, logical: Option<&LogicalType>) -> Option<NaiveDateTime> {
    let time = match (value, logical) {
        (Field::Date(days), _) => DateTime::from_timestamp(i64::from(*days) * 86_400, 0),
        (Field::TimestampMillis(count), _) => DateTime::from_timestamp_millis(*count),
        (Field::TimestampMicros(count), _) => DateTime::from_timestamp_micros(*count),
        (Field::Long(count), Some(LogicalType::Timestamp(own))) => match own.unit {
            TimeUnit::MILLIS => DateTime::from_timestamp_millis(*count),
            TimeUnit::MICROS => DateTime::from_timestamp_micros(*count),
            TimeUnit::NANOS => Some(DateTime::from_timestamp_nanos(*count)),
        },
        _ => None,
    };
    time.map(|time| time.naive_utc())
}

fn shown_time(value: &Field, time: NaiveDateTime) -> Json {
    Json::String(if let Field::Date(_) = value {
        time.date().to_string()
    } else {
        time.to_string()
    })
}

fn in_workbook(value: &Field, time: NaiveDateTime) -> Option<Formatted> {
    let part = (time.time() - NaiveTime::MIN).as_seconds_f64() / 86_400.0;
    let code = if let Field::Date(_) = value { "yyyy-mm-dd" } else { "yyyy-mm-dd hh:mm:ss" };
    Some((serial_day(time.date())? + part, code.into()))
}

fn json(value: &Field) -> Json {
    let clock = |since: TimeDelta| Json::String((NaiveTime::MIN + since).to_string());
    let float = |text: String| Json::parse(&text).unwrap_or(Json::Null);
    if let Some(time) = time(value, None) {
        return shown_time(value, time);
    }
    match value {
        Field::Null => Json::Null,
        Field::Str(text) => Json::String(text.clone()),
        Field::Bytes(bytes) => match bytes.as_utf8() {
            Ok(text) => Json::String(text.to_owned()),
            Err(_) => Json::String(bytes.data().iter().map(|byte| format!("{byte:02x}")).collect()),
        },
        Field::Float(number) => float(format!("{number:?}")),
        Field::Double(number) => float(format!("{number:?}")),
        Field::TimeMillis(count) => clock(TimeDelta::milliseconds((*count).into())),
        Field::TimeMicros(count) => clock(TimeDelta::microseconds(*count)),
        Field::Group(row) => Json::Object(
            row.get_column_iter().map(|(name, own)| (name.clone(), json(own))).collect(),
        ),
        Field::ListInternal(list) => Json::Array(list.elements().iter().map(json).collect()),
        Field::MapInternal(map) => {
            let entries = map.entries().iter().map(|(key, own)| (cell_text(&json(key)), json(own)));
            Json::Object(entries.collect())
        }
        // Booleans, whole numbers and decimals.
        other => {
            let text = other.to_string();
            Json::parse(text.trim_end_matches('.')).unwrap_or(Json::String(text))
        }
    }
}
