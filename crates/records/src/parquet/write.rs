use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use chrono::NaiveDate;
use furcate_core::Result;
use furcate_core::json::Json;
use parquet::basic::{Compression, ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{
    SerializedColumnWriter, SerializedFileWriter, SerializedRowGroupWriter,
};
use parquet::schema::types::{Type, TypePtr};

use super::copy::copy;
use super::failed;
use crate::answer_columns::{AnswerColumns, Kind};
use crate::error::io_error;
use crate::header::{cell_text, is_blank};
use crate::table::Row;

/// A row group ends at so many rows, or bytes of text.
const GROUP_ROWS: usize = 1 << 15;
const GROUP_BYTES: usize = 32 << 20;

type Written<T = ()> = std::result::Result<T, ParquetError>;

/// The narrowest kind that holds all the cells of a column so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Inferred(Option<Kind>);

impl Inferred {
    pub fn add(&mut self, cell: &Json) {
        let own = match cell {
            _ if is_blank(cell) => return,
            Json::Bool(_) => Kind::Flag,
            Json::Number(digits) if digits.contains(['.', 'e', 'E']) => Kind::Number,
            Json::Number(digits) if digits.len() <= 15 => Kind::Integer,
            Json::Number(digits) if digits.parse::<i64>().is_ok() => Kind::LongInteger,
            _ => Kind::Text,
        };
        self.0 = Some(match (self.0.unwrap_or(own), own) {
            (before, own) if before == own => own,
            (Kind::Integer, wider @ (Kind::Number | Kind::LongInteger))
            | (wider @ (Kind::Number | Kind::LongInteger), Kind::Integer) => wider,
            _ => Kind::Text,
        });
    }
}

/// Writes a table that was not Parquet. Each row has a cell for each of `columns`.
pub(crate) fn write_new(
    out: &mut File,
    columns: &[(String, Inferred)],
    added: &AnswerColumns,
    rows: impl Iterator<Item = Result<(Row, Vec<Json>)>>,
) -> Result<()> {
    let own = columns.iter().map(|(name, kind)| (name, kind.0.unwrap_or(Kind::Text)));
    let (names, kinds): (Vec<_>, Vec<_>) =
        own.chain(added.names.iter().zip(added.kinds.clone())).unzip();
    let mut writer = open(out, Vec::new(), names.into_iter().zip(&kinds), None).map_err(failed)?;
    let mut rows = rows.peekable();
    while rows.peek().is_some() {
        let (mut cells, mut bytes) = (Vec::new(), 0);
        while cells.len() < GROUP_ROWS
            && bytes < GROUP_BYTES
            && let Some(row) = rows.next()
        {
            let (row, answers) = row?;
            let own = Vec::from_iter(row.cells.into_iter().map(|(_, cell)| cell).chain(answers));
            bytes += size_of_val(&own[..])
                + own.iter().flat_map(Json::as_str).map(str::len).sum::<usize>();
            cells.push(own);
        }
        let group = writer.next_row_group();
        group.and_then(|group| finish(group, &kinds, &cells)).map_err(failed)?;
    }
    writer.close().map(drop).map_err(failed)
}

/// Writes the rows of a Parquet file that have `answers`, with its own columns as they are.
pub(crate) fn write_copy(
    out: &mut File,
    input: &Path,
    added: &AnswerColumns,
    mut answers: impl Iterator<Item = Result<Option<Vec<Json>>>>,
) -> Result<()> {
    let reader = SerializedFileReader::new(File::open(input).map_err(io_error)?).map_err(failed)?;
    let about = reader.metadata().file_metadata();
    // Arrow's copy of the schema would lack the added columns.
    let notes = about.key_value_metadata().into_iter().flatten();
    let notes = notes.filter(|note| note.key != "ARROW:schema").cloned().collect();
    let (fields, new) =
        (about.schema().get_fields().to_vec(), added.names.iter().zip(&added.kinds));
    let mut writer = open(out, fields, new, Some(notes)).map_err(failed)?;
    for index in 0..reader.num_row_groups() {
        let source = reader.get_row_group(index).map_err(failed)?;
        let columns = (0..source.num_columns()).map(|column| source.get_column_reader(column));
        let mut columns = columns.collect::<Written<Vec<_>>>().map_err(failed)?;
        let mut own = answers.by_ref().take(source.metadata().num_rows() as usize).peekable();
        while own.peek().is_some() {
            let rows = own.by_ref().take(GROUP_ROWS).collect::<Result<Vec<_>>>()?;
            let kept = Vec::from_iter(rows.iter().map(Option::is_some));
            let written = writer.next_row_group().and_then(|mut group| {
                for reader in &mut columns {
                    next_column(&mut group, |writer| copy(reader, writer, &kept))?;
                }
                finish(group, &added.kinds, &Vec::from_iter(rows.into_iter().flatten()))
            });
            written.map_err(failed)?;
        }
    }
    writer.close().map(drop).map_err(failed)
}

fn open<'a, 'b>(
    out: &'a mut File,
    mut fields: Vec<TypePtr>,
    new: impl Iterator<Item = (&'b String, &'b Kind)>,
    notes: Option<Vec<KeyValue>>,
) -> Written<SerializedFileWriter<&'a mut File>> {
    for (name, &kind) in new {
        fields.push(field(name, kind)?);
    }
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let settings = WriterProperties::builder().set_compression(Compression::SNAPPY);
    SerializedFileWriter::new(
        out,
        schema.into(),
        settings.set_key_value_metadata(notes).build().into(),
    )
}

fn field(name: &str, kind: Kind) -> Written<TypePtr> {
    let (physical, logical) = match kind {
        Kind::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Number => (Physical::DOUBLE, None),
        Kind::Integer | Kind::LongInteger => (Physical::INT64, None),
        Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
        Kind::Flag => (Physical::BOOLEAN, None),
        Kind::List => {
            let items = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
            let items = items.with_fields(vec![field("element", Kind::Text)?]).build()?;
            let list = Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
            let list =
                list.with_converted_type(ConvertedType::LIST).with_fields(vec![items.into()]);
            return list.with_logical_type(Some(LogicalType::List)).build().map(Arc::new);
        }
    };
    Type::primitive_type_builder(name, physical).with_logical_type(logical).build().map(Arc::new)
}

fn next_column(
    group: &mut SerializedRowGroupWriter<&mut File>,
    fill: impl FnOnce(&mut SerializedColumnWriter) -> Written,
) -> Written {
    let mut writer = group.next_column()?.expect("the schema has a field for each column");
    fill(&mut writer).and_then(|()| writer.close())
}

/// Writes a group's last columns.
fn finish(
    mut group: SerializedRowGroupWriter<&mut File>,
    kinds: &[Kind],
    rows: &[Vec<Json>],
) -> Written {
    for (index, kind) in kinds.iter().enumerate() {
        let cells = rows.iter().map(|row| &row[index]);
        next_column(&mut group, |writer| match kind {
            Kind::List => lists(writer, cells),
            Kind::Text => optional::<ByteArrayType>(writer, cells, |text| Some(text.into())),
            Kind::Number => optional::<DoubleType>(writer, cells, |text| text.parse().ok()),
            Kind::Flag => optional::<BoolType>(writer, cells, |text| text.parse().ok()),
            Kind::Integer | Kind::LongInteger => {
                optional::<Int64Type>(writer, cells, |text| text.parse().ok())
            }
            Kind::Date => optional::<Int32Type>(writer, cells, |text| {
                Some((text.parse::<NaiveDate>().ok()? - NaiveDate::default()).num_days() as i32)
            }),
        })?;
    }
    group.close().map(drop)
}

fn optional<'a, T: DataType>(
    writer: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = &'a Json>,
    parse: impl Fn(&str) -> Option<T::T>,
) -> Written {
    let cells = cells.map(|cell| (*cell != Json::Null).then(|| parse(&cell_text(cell))).flatten());
    let (defined, values): (Vec<_>, Vec<_>) =
        cells.map(|own| (i16::from(own.is_some()), own)).unzip();
    let values = Vec::from_iter(values.into_iter().flatten());
    writer.typed::<T>().write_batch(&values, Some(&defined), None).map(drop)
}

/// The levels of definition are 0 for null, 1 for an empty list and 3 for an item.
fn lists<'a>(
    writer: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = &'a Json>,
) -> Written {
    let (mut values, mut levels) = (Vec::new(), Vec::new());
    for cell in cells {
        let items = cell.each(Json::as_str).unwrap_or_default();
        levels.extend(items.is_empty().then_some((i16::from(*cell != Json::Null), 0)));
        levels.extend((0..items.len()).map(|nth| (3, i16::from(nth > 0))));
        values.extend(items.into_iter().map(Into::into));
    }
    let (defined, repeated): (Vec<_>, Vec<_>) = levels.into_iter().unzip();
    writer.typed::<ByteArrayType>().write_batch(&values, Some(&defined), Some(&repeated)).map(drop)
}
