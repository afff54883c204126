//! Writes a table as Parquet.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use chrono::NaiveDate;
use furcate_core::Result;
use furcate_core::json::Json;
use parquet::basic::{Compression, ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FloatType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, KeyValue};
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{
    SerializedColumnWriter, SerializedFileWriter, SerializedRowGroupWriter,
};
use parquet::schema::types::{Type, TypePtr};

use super::arrow_schema::{self, ArrowSchema};
use super::copy::copy;
use super::failed;
use crate::answer_columns::{AnswerColumns, Kind};
use crate::columns::{AnsweredRow, Columns};
use crate::error::io_error;
use crate::header::{cell_text, unique_names};

/// A row group ends at so many rows, or bytes of text.
const GROUP_ROWS: usize = 1 << 15;
const GROUP_BYTES: usize = 32 << 20;
/// It also ends at so many values of vectors.
const GROUP_VECTOR_VALUES: usize = 2 << 20;

type Written<T = ()> = std::result::Result<T, ParquetError>;

/// Other programs' copies of the schema. They would hide the added columns from those programs.
const FOREIGN_SCHEMAS: [&str; 3] = [
    "org.apache.spark.sql.parquet.row.metadata",
    "parquet.avro.schema",
    "avro.schema",
];

/// Some columns of one row group. Only the cells that are there take memory.
struct Group {
    row_count: usize,
    bytes: usize,
    /// For each column, its cells with their rows.
    columns: Vec<Vec<(usize, Json)>>,
}

impl Group {
    fn new(column_count: usize) -> Self {
        Self {
            row_count: 0,
            bytes: 0,
            columns: vec![Vec::new(); column_count],
        }
    }

    /// Adds a row, from its cells with their columns.
    fn push(&mut self, cells: impl Iterator<Item = (usize, Json)>) {
        for (column, cell) in cells.filter(|(_, cell)| *cell != Json::Null) {
            self.bytes += size_of::<Json>() + cell.as_str().map_or(0, str::len);
            self.columns[column].push((self.row_count, cell));
        }
        self.row_count += 1;
    }

    fn is_full(&self, max_rows: usize) -> bool {
        self.row_count >= max_rows || self.bytes >= GROUP_BYTES
    }
}

fn vector_size(added: &AnswerColumns) -> Option<usize> {
    added.kinds.iter().find_map(|kind| match kind {
        Kind::Vector(size) => Some(*size),
        _ => None,
    })
}

fn max_group_rows(added: &AnswerColumns) -> usize {
    let size = vector_size(added).unwrap_or(0).max(1);
    (GROUP_VECTOR_VALUES / size).clamp(1, GROUP_ROWS)
}

/// Writes a table that was not Parquet.
pub(crate) fn write_new(
    out: &mut File,
    columns: &Columns,
    added: &AnswerColumns,
    rows: impl Iterator<Item = Result<AnsweredRow>>,
) -> Result<()> {
    let names = unique_names(columns.names(), &added.names);
    let kinds: Vec<Kind> = columns.kinds().chain(added.kinds.iter().copied()).collect();
    let fields = names.iter().chain(&added.names).zip(&kinds);
    // Parquet itself has only lists of any length.
    let notes = vector_size(added).map(|_| vec![arrow_note(ArrowSchema::new(), fields.clone())]);
    let mut writer = open(out, Vec::new(), fields, notes).map_err(failed)?;
    let mut rows = rows.peekable();
    while rows.peek().is_some() {
        let mut group = Group::new(kinds.len());
        while !group.is_full(max_group_rows(added))
            && let Some(row) = rows.next()
        {
            let AnsweredRow { row, answers } = row?;
            let cells = row.cells.into_iter().enumerate();
            let cells = cells.map(|(index, (name, cell))| (columns.position(index, &name), cell));
            group.push(cells.chain((names.len()..).zip(answers)));
        }
        finish(writer.next_row_group().map_err(failed)?, &kinds, &group).map_err(failed)?;
    }
    writer.close().map_err(failed)?;
    Ok(())
}

/// Writes the rows of a Parquet file that have `answers`, with its own columns as they are.
pub(crate) fn write_copy(
    out: &mut File,
    input: &Path,
    added: &AnswerColumns,
    mut answers: impl Iterator<Item = Result<Option<Vec<Json>>>>,
) -> Result<()> {
    let reader = SerializedFileReader::new(File::open(input).map_err(io_error)?).map_err(failed)?;
    let metadata = reader.metadata().file_metadata();
    let fields = metadata.schema().get_fields().to_vec();
    let new_fields = added.names.iter().zip(&added.kinds);
    let mut writer = open(
        out,
        fields,
        new_fields,
        Some(copied_metadata(metadata, added)),
    )
    .map_err(failed)?;
    for index in 0..reader.num_row_groups() {
        let source = reader.get_row_group(index).map_err(failed)?;
        let columns = (0..source.num_columns()).map(|column| source.get_column_reader(column));
        let mut columns = columns.collect::<Written<Vec<_>>>().map_err(failed)?;
        let mut group_answers = answers
            .by_ref()
            .take(source.metadata().num_rows() as usize)
            .peekable();
        while group_answers.peek().is_some() {
            let rows = group_answers
                .by_ref()
                .take(max_group_rows(added))
                .collect::<Result<Vec<_>>>()?;
            let kept = Vec::from_iter(rows.iter().map(Option::is_some));
            let mut added_cells = Group::new(added.kinds.len());
            for row in rows.into_iter().flatten() {
                added_cells.push(row.into_iter().enumerate());
            }
            let written = writer.next_row_group().and_then(|mut group| {
                for reader in &mut columns {
                    next_column(&mut group, |writer| copy(reader, writer, &kept))?;
                }
                finish(group, &added.kinds, &added_cells)
            });
            written.map_err(failed)?;
        }
    }
    writer.close().map_err(failed)?;
    Ok(())
}

/// The input's metadata, with the added columns in Arrow's schema.
fn copied_metadata(input: &FileMetaData, added: &AnswerColumns) -> Vec<KeyValue> {
    let is_schema = |key: &str| key == arrow_schema::KEY || FOREIGN_SCHEMAS.contains(&key);
    let entries = input.key_value_metadata().into_iter().flatten();
    let mut entries: Vec<_> = entries
        .filter(|entry| !is_schema(&entry.key))
        .cloned()
        .collect();
    let for_vectors = || vector_size(added).and_then(|_| ArrowSchema::of_plain_columns(input));
    if let Some(schema) = ArrowSchema::of(input).or_else(for_vectors) {
        entries.push(arrow_note(schema, added.names.iter().zip(&added.kinds)));
    }
    entries
}

/// The entry of a file's metadata that has `schema`, with further `columns`.
fn arrow_note<'a>(
    mut schema: ArrowSchema,
    columns: impl Iterator<Item = (&'a String, &'a Kind)>,
) -> KeyValue {
    for (name, &kind) in columns {
        schema.add_column(name, kind);
    }
    KeyValue::new(arrow_schema::KEY.to_owned(), schema.encode())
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
    let schema = Type::group_type_builder("schema")
        .with_fields(fields)
        .build()?;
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
        Kind::List => return list_field(name, field("element", Kind::Text)?),
        Kind::Vector(_) => {
            let element = Type::primitive_type_builder("element", Physical::FLOAT).build()?;
            return list_field(name, element.into());
        }
    };
    Type::primitive_type_builder(name, physical)
        .with_logical_type(logical)
        .build()
        .map(Arc::new)
}

fn list_field(name: &str, element: TypePtr) -> Written<TypePtr> {
    let items = Type::group_type_builder("list")
        .with_repetition(Repetition::REPEATED)
        .with_fields(vec![element])
        .build()?;
    Type::group_type_builder(name)
        .with_repetition(Repetition::OPTIONAL)
        .with_converted_type(ConvertedType::LIST)
        .with_logical_type(Some(LogicalType::List))
        .with_fields(vec![items.into()])
        .build()
        .map(Arc::new)
}

fn next_column(
    group: &mut SerializedRowGroupWriter<&mut File>,
    fill: impl FnOnce(&mut SerializedColumnWriter) -> Written,
) -> Written {
    let mut writer = group
        .next_column()?
        .expect("the schema has a field for each column");
    fill(&mut writer).and_then(|()| writer.close())
}

/// Writes a row group's last columns.
fn finish(
    mut writer: SerializedRowGroupWriter<&mut File>,
    kinds: &[Kind],
    group: &Group,
) -> Written {
    for (kind, cells) in kinds.iter().zip(&group.columns) {
        let column = Column {
            row_count: group.row_count,
            cells,
        };
        next_column(&mut writer, |writer| match kind {
            Kind::List => column.write_lists::<ByteArrayType>(writer, |text| text.into()),
            Kind::Vector(_) => {
                column.write_lists::<FloatType>(writer, |text| text.parse().unwrap_or(f32::NAN))
            }
            Kind::Text => column.write::<ByteArrayType>(writer, |text| Some(text.into())),
            Kind::Number => column.write::<DoubleType>(writer, |text| text.parse().ok()),
            Kind::Flag => column.write::<BoolType>(writer, |text| text.parse().ok()),
            Kind::Integer | Kind::LongInteger => {
                column.write::<Int64Type>(writer, |text| text.parse().ok())
            }
            Kind::Date => column.write::<Int32Type>(writer, |text| {
                Some(text.parse::<NaiveDate>().ok()?.to_epoch_days())
            }),
        })?;
    }
    writer.close()?;
    Ok(())
}

struct Column<'a> {
    row_count: usize,
    cells: &'a [(usize, Json)],
}

impl Column<'_> {
    fn write<T: DataType>(
        &self,
        writer: &mut SerializedColumnWriter,
        parse: impl Fn(&str) -> Option<T::T>,
    ) -> Written {
        let mut definition_levels = vec![0; self.row_count];
        let mut values = Vec::new();
        for (row, cell) in self.cells {
            if let Some(value) = parse(&cell_text(cell)) {
                definition_levels[*row] = 1;
                values.push(value);
            }
        }
        writer
            .typed::<T>()
            .write_batch(&values, Some(&definition_levels), None)?;
        Ok(())
    }

    fn write_lists<T: DataType>(
        &self,
        writer: &mut SerializedColumnWriter,
        parse: impl Fn(&str) -> T::T,
    ) -> Written {
        // Parquet's definition levels, for an optional list of optional items.
        const NULL: i16 = 0;
        const EMPTY_LIST: i16 = 1;
        const ITEM: i16 = 3;
        let mut cells = self.cells.iter().peekable();
        let mut values = Vec::new();
        let mut definition_levels = Vec::new();
        let mut repetition_levels = Vec::new();
        for row in 0..self.row_count {
            let list = cells
                .next_if(|(next_row, _)| *next_row == row)
                .map(|(_, list)| list);
            let items = match list {
                Some(Json::Array(items)) => &items[..],
                _ => &[],
            };
            if items.is_empty() {
                definition_levels.push(if list.is_some() { EMPTY_LIST } else { NULL });
                repetition_levels.push(0);
            }
            for (index, item) in items.iter().enumerate() {
                values.push(parse(&cell_text(item)));
                definition_levels.push(ITEM);
                repetition_levels.push(i16::from(index > 0));
            }
        }
        let writer = writer.typed::<T>();
        writer.write_batch(&values, Some(&definition_levels), Some(&repetition_levels))?;
        Ok(())
    }
}
