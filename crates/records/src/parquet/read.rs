//! Reads a Parquet file's rows.

use std::fs::File;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use furcate_core::{Error, Result};
use parquet::basic::ConvertedType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::reader::RowIter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::arrow_schema::ArrowSchema;
use super::meaning::Meaning;
use super::value;
use crate::error::io_error;
use crate::form::Form;
use crate::table::{Row, Table};

/// Its index is at its end, so a pipe's `bytes` go through a temporary file.
pub(crate) fn table(path: Option<&Path>, bytes: impl Read) -> Result<Table> {
    let file = path
        .map_or_else(|| temporary_copy(bytes), File::open)
        .map_err(io_error)?;
    let reader =
        SerializedFileReader::new(file.try_clone().map_err(io_error)?).map_err(unreadable)?;
    let metadata = reader.metadata().file_metadata();
    let schema = metadata.schema_descr().root_schema_ptr();
    let arrow_schema = ArrowSchema::of(metadata);
    let arrow_types = arrow_schema
        .as_ref()
        .map(ArrowSchema::leaf_types)
        .unwrap_or_default();
    let meaning = Meaning::of(&schema, &mut arrow_types.into_iter());
    let header: Vec<String> = schema
        .get_fields()
        .iter()
        .map(|field| field.name().into())
        .collect();

    let names = header.clone();
    let rows = records(file, &schema)
        .map_err(unreadable)?
        .zip(1..)
        .map(move |(record, line)| {
            let record = record?;
            let values = record.get_column_iter().enumerate();
            let cells = values.map(|(index, (_, value))| value::cell(value, meaning.part(index)));
            Ok(Row::of_cells(&names, line, cells))
        });
    Ok(Table::new(Form::Parquet, header, rows))
}

fn temporary_copy(mut bytes: impl Read) -> io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut bytes, &mut copy)?;
    Ok(copy)
}

fn records(
    file: File,
    schema: &TypePtr,
) -> Result<impl Iterator<Item = Result<parquet::record::Row>> + use<>, ParquetError> {
    let schema = SchemaDescriptor::new(with_intervals_as_bytes(schema)?);
    let options = ReadOptionsBuilder::new()
        .with_parquet_schema(schema.into())
        .build();
    let reader = SerializedFileReader::new_with_options(file, options)?;
    let mut records = RowIter::from_file_into(Box::new(reader));
    // The library panics on some damaged files.
    Ok(std::iter::from_fn(move || {
        match catch_unwind(AssertUnwindSafe(|| records.next())) {
            Ok(record) => record.map(|record| record.map_err(unreadable)),
            Err(_) => Some(Err(unreadable("a column is damaged"))),
        }
    }))
}

/// The library has no value for an interval, but gives its bytes if it does not know the type.
fn with_intervals_as_bytes(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let changed = match &**node {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields
                .iter()
                .map(with_intervals_as_bytes)
                .collect::<Result<_, _>>()?,
        },
        Type::PrimitiveType {
            basic_info,
            physical_type,
            type_length,
            ..
        } if basic_info.converted_type() == ConvertedType::INTERVAL => {
            let bytes = Type::primitive_type_builder(node.name(), *physical_type);
            bytes
                .with_repetition(basic_info.repetition())
                .with_length(*type_length)
                .build()?
        }
        Type::PrimitiveType { .. } => return Ok(node.clone()),
    };
    Ok(Arc::new(changed))
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "the Parquet file cannot be read ({cause}); write it again"
    ))
}
