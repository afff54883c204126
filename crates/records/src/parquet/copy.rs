//! Copies rows of a column by their levels, which keeps any type and any nesting.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::Result;
use parquet::file::writer::SerializedColumnWriter;

const BATCH_ROWS: usize = 1024;

/// Reads one row for each entry of `kept`, and writes the row if that entry is true.
pub(super) fn copy(
    reader: &mut ColumnReader,
    writer: &mut SerializedColumnWriter,
    kept: &[bool],
) -> Result<()> {
    match reader {
        ColumnReader::BoolColumnReader(reader) => copy_typed(reader, writer, kept),
        ColumnReader::Int32ColumnReader(reader) => copy_typed(reader, writer, kept),
        ColumnReader::Int64ColumnReader(reader) => copy_typed(reader, writer, kept),
        ColumnReader::Int96ColumnReader(reader) => copy_typed(reader, writer, kept),
        ColumnReader::FloatColumnReader(reader) => copy_typed(reader, writer, kept),
        ColumnReader::DoubleColumnReader(reader) => copy_typed(reader, writer, kept),
        ColumnReader::ByteArrayColumnReader(reader) => copy_typed(reader, writer, kept),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => copy_typed(reader, writer, kept),
    }
}

fn copy_typed<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    writer: &mut SerializedColumnWriter,
    kept: &[bool],
) -> Result<()> {
    let writer = writer.typed::<T>();
    let column = writer.get_descriptor().clone();
    let runs = kept.chunk_by(|left, right| left == right);
    for batch in runs.flat_map(|run| run.chunks(BATCH_ROWS)) {
        let mut values = Vec::new();
        let mut definition_levels = Vec::new();
        let mut repetition_levels = Vec::new();
        reader.read_records(
            batch.len(),
            Some(&mut definition_levels),
            Some(&mut repetition_levels),
            &mut values,
        )?;
        let is_kept = batch[0];
        if is_kept {
            let definition_levels = (column.max_def_level() > 0).then_some(&definition_levels[..]);
            let repetition_levels = (column.max_rep_level() > 0).then_some(&repetition_levels[..]);
            writer.write_batch(&values, definition_levels, repetition_levels)?;
        }
    }
    Ok(())
}
