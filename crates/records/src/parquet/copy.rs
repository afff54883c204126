//! Copies rows of a column by their levels, which keeps any type and any nesting.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::Result;
use parquet::file::writer::SerializedColumnWriter;

/// Reads a row for each of `kept`, and writes those that are.
pub(super) fn copy(
    reader: &mut ColumnReader,
    writer: &mut SerializedColumnWriter,
    kept: &[bool],
) -> Result<()> {
    match reader {
        ColumnReader::BoolColumnReader(own) => typed(own, writer, kept),
        ColumnReader::Int32ColumnReader(own) => typed(own, writer, kept),
        ColumnReader::Int64ColumnReader(own) => typed(own, writer, kept),
        ColumnReader::Int96ColumnReader(own) => typed(own, writer, kept),
        ColumnReader::FloatColumnReader(own) => typed(own, writer, kept),
        ColumnReader::DoubleColumnReader(own) => typed(own, writer, kept),
        ColumnReader::ByteArrayColumnReader(own) => typed(own, writer, kept),
        ColumnReader::FixedLenByteArrayColumnReader(own) => typed(own, writer, kept),
    }
}

fn typed<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    writer: &mut SerializedColumnWriter,
    kept: &[bool],
) -> Result<()> {
    let writer = writer.typed::<T>();
    let column = writer.get_descriptor().clone();
    for run in kept
        .chunk_by(|a, b| a == b)
        .flat_map(|run| run.chunks(1024))
    {
        let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
        reader.read_records(
            run.len(),
            Some(&mut defined),
            Some(&mut repeated),
            &mut values,
        )?;
        if run[0] {
            let defined = (column.max_def_level() > 0).then_some(&defined[..]);
            let repeated = (column.max_rep_level() > 0).then_some(&repeated[..]);
            writer.write_batch(&values, defined, repeated)?;
        }
    }
    Ok(())
}
