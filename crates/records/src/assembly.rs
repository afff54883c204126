//! Puts a table and the journal of its answers together, as a whole file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use furcate_core::Result;
use furcate_core::json::Json;

use crate::error::{At, io_error};
use crate::header::unique_names;
use crate::parquet::{self, Inferred};
use crate::source::Source;
use crate::table::{Form, Row, Table};
use crate::table_writer::TableWriter;
use crate::whole_file::fill_whole;
use crate::workbook;

/// What is put together. The source must be a file, or have been kept.
pub struct Assembly<'a> {
    /// The table.
    pub source: &'a Source,
    /// Its text column and its sheet.
    pub selection: (&'a str, Option<&'a str>),
    /// The added columns, and the form of a file that is neither a workbook nor Parquet.
    pub writer: &'a TableWriter,
}

impl Assembly<'_> {
    /// Refuses the row with this index if a file at `path` could not hold it.
    pub fn check_fits(&self, path: &Path, index: usize, row: &Row) -> Result<()> {
        if Form::whole(path) != Some(Form::Workbook) {
            return Ok(());
        }
        workbook::check_fits(index, row, self.writer.added.names.len()).at(|| self.source.name())
    }

    /// Replaces `path` in one step. Each line of `journal` has the added cells of the next row, and
    /// the row is written if those are `wanted`.
    pub fn write(
        &self,
        path: &Path,
        journal: &Path,
        wanted: impl Fn(&[Json]) -> bool,
    ) -> Result<()> {
        let lines = File::open(journal).at(|| format!("cannot read {}", journal.display()))?;
        let (table, added) = (self.table()?, &self.writer.added);
        let answers = BufReader::new(lines).split(b'\n').map(|line| {
            Ok(Some(added.from_line(&line.map_err(io_error)?)?).filter(|cells| wanted(cells)))
        });
        if let (Some(Form::Parquet), Form::Parquet, Some(input)) =
            (Form::whole(path), table.form, self.source.file())
        {
            return fill_whole(path, |out| parquet::write_copy(out, input, added, answers));
        }
        let rows =
            answers.zip(table.rows).map(|(answers, row): (Result<_>, _)| Ok((row?, answers?)));
        let rows = rows.filter_map(|both| both.map(|(row, own)| Some((row, own?))).transpose());
        let Some(form) = Form::whole(path) else {
            return fill_whole(path, |out| {
                let mut out = BufWriter::new(out);
                let lines =
                    rows.map(|both| both.and_then(|(row, own)| self.writer.row(&row, &own)));
                for line in [self.writer.header(true)].into_iter().chain(lines) {
                    out.write_all(line?.as_bytes()).map_err(io_error)?;
                }
                out.flush().map_err(io_error)
            });
        };
        let (names, kinds) = self.columns()?;
        let rows = rows.map(|both| {
            both.map(|(row, own)| {
                (if table.form == Form::Json { aligned(row, &names) } else { row }, own)
            })
        });
        fill_whole(path, |out| match form {
            Form::Workbook => {
                out.write_all(&workbook::write(&names, added, rows)?).map_err(io_error)
            }
            _ => {
                let columns = unique_names(&names, &added.names).into_iter().zip(kinds);
                parquet::write_new(out, &Vec::from_iter(columns), added, rows)
            }
        })
    }

    fn table(&self) -> Result<Table> {
        self.source.table(self.selection.0, self.selection.1)
    }

    /// The name and the kind of each column. Any row of JSON may bring new ones.
    fn columns(&self) -> Result<(Vec<String>, Vec<Inferred>)> {
        let Table { form, header: mut names, rows, .. } = self.table()?;
        let mut places: HashMap<_, _> = names.iter().cloned().zip(0..).collect();
        let mut kinds = vec![Inferred::default(); names.len()];
        for row in rows {
            for (mut index, (name, cell)) in row?.cells.into_iter().enumerate() {
                if form == Form::Json {
                    index = *places.entry(name.clone()).or_insert(names.len());
                    names.extend((index == names.len()).then_some(name));
                    kinds.resize(names.len(), Inferred::default());
                }
                kinds[index].add(&cell);
            }
        }
        Ok((names, kinds))
    }
}

/// A row of JSON with a cell for each of `names`, in their order.
fn aligned(row: Row, names: &[String]) -> Row {
    let mut own: HashMap<_, _> = row.cells.into_iter().collect();
    let cells = names.iter().map(|name| (name.clone(), own.remove(name).unwrap_or(Json::Null)));
    Row { cells: cells.collect(), ..row }
}
