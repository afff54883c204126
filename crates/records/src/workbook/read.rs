use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read};
use std::sync::Arc;

use calamine::{Data, Reader, Sheets, open_workbook_auto_from_rs};
use furcate_core::json::Json;
use furcate_core::{Error, Result};

use super::cell::Cell;
use super::long_numbers::LongNumbers;
use crate::error::{bail, io_error, refusal};
use crate::header::{
    Line, TITLE_ROWS, cell_text, find_header, is_blank, likely_names, missing_column, same_name,
};
use crate::table::{Form, Row, Table};

/// More empty columns in a row than this are left out: what follows them is a stray cell.
const WIDEST_GAP: u32 = 16;

/// Only the cells that exist, by row and column.
struct Sheet {
    rows: BTreeMap<u32, Vec<(u32, Cell)>>,
    columns: Vec<u32>,
}

/// The one sheet that has `column`.
pub(crate) fn table(mut source: impl Read, column: &str, sheet: Option<&str>) -> Result<Table> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map_err(io_error)?;
    let mut workbook = open_workbook_auto_from_rs(Cursor::new(&bytes[..])).map_err(unreadable)?;
    let (all, mut found, mut names) = (workbook.sheet_names(), Vec::new(), None);
    let mut long_numbers = LongNumbers::new(&bytes);
    for name in all.iter().filter(|name| sheet.is_none_or(|wanted| same_name(name, wanted))) {
        let own = Sheet::read(&mut workbook, name, &mut long_numbers).map_err(unreadable)?;
        let first = own.rows.iter().take(TITLE_ROWS);
        let first = Vec::from_iter(first.map(|(&row, cells)| line(&own.columns, row, cells)));
        names.get_or_insert_with(|| likely_names(&first));
        found.extend(find_header(&first, column).map(|(index, _)| (name, own, index)));
    }
    match (&found[..], names) {
        ([_], _) => {
            let (_, sheet, header) = found.remove(0);
            Ok(sheet.into_table(header))
        }
        ([], Some(names)) => Err(missing_column(column, &names)),
        ([], None) => bail!("there is no such sheet; the workbook has {all:?}"),
        ([(first, ..), (second, ..), ..], _) => {
            let both =
                format!("the sheets {first:?} and {second:?} both have the column {column:?}");
            Err(refusal(format!("{both}; name one"), &["sheet"]))
        }
    }
}

fn unreadable(cause: calamine::Error) -> Error {
    let message = match cause.to_string() {
        text if text.contains("Cell limit") => {
            "a cell lies too far from the table; delete it, or save the workbook as .xlsx"
        }
        _ => "the workbook is damaged or has a password; save it again, or as CSV",
    };
    Error::input(message).with_source(cause)
}

impl Sheet {
    fn read(
        workbook: &mut Sheets<Cursor<&[u8]>>,
        name: &str,
        long_numbers: &mut LongNumbers,
    ) -> Result<Self, calamine::Error> {
        let (mut rows, mut used) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        let mut add = |(row, column): (u32, u32), cell: Cell| {
            if !is_blank(&cell.shown) {
                used.insert(column);
                rows.entry(row).or_default().push((column, cell));
            }
        };
        if let Sheets::Xlsx(workbook) = workbook {
            let mut cells = match workbook.worksheet_cells_reader(name) {
                Err(calamine::XlsxError::NotAWorksheet(_)) => None,
                other => Some(other?),
            };
            let styles = cells.iter().flat_map(|cells| cells.styles());
            let codes =
                styles.map(|own| Some(Arc::from(&own.number_format.as_ref()?.format_code[..])));
            let codes: Vec<Option<Arc<str>>> = codes.collect();
            while let Some((cell, style)) =
                cells.as_mut().map_or(Ok(None), |own| own.next_cell_with_style_id())?
            {
                let (place, data) = (cell.get_position(), Data::from(cell.get_value().clone()));
                let own = match long_numbers.digits(place, &data) {
                    Some(digits) => Cell { shown: Json::Number(digits), formatted: None },
                    None => Cell::new(&data, codes.get(style).and_then(Option::as_ref)),
                };
                add(place, own);
            }
        } else {
            let range = workbook.worksheet_range(name)?;
            let (top, left) = range.start().unwrap_or_default();
            for (row, column, data) in range.used_cells() {
                add((top + row as u32, left + column as u32), Cell::new(data, None));
            }
        }
        let mut columns = Vec::new();
        for column in used {
            let near =
                columns.last().map(|last| last + 1).filter(|next| column - next <= WIDEST_GAP);
            columns.extend(near.unwrap_or(column)..=column);
        }
        Ok(Self { rows, columns })
    }

    /// The row with the index `header`, among those that exist, has the names.
    fn into_table(self, header: usize) -> Table {
        let (columns, mut rows) = (self.columns, self.rows.into_iter().skip(header));
        let first = rows.next().map(|(row, cells)| line(&columns, row, &cells).1);
        let names = Vec::from_iter(first.iter().flatten().map(cell_text));
        let header = names.clone();
        let rows = rows.map(move |(row, cells)| {
            let mut own = Row::under(&names, line(&columns, row, &cells));
            let formatted = cells.into_iter().filter_map(|(column, cell)| {
                Some((columns.partition_point(|&other| other < column), cell.formatted?))
            });
            own.formatted = formatted.collect();
            Ok(own)
        });
        Table::new(Form::Workbook, header, rows)
    }
}

fn line(columns: &[u32], row: u32, cells: &[(u32, Cell)]) -> Line {
    let mut all = vec![Json::String(String::new()); columns.len()];
    for (column, cell) in cells {
        all[columns.partition_point(|other| other < column)] = cell.shown.clone();
    }
    (row as usize + 1, all)
}
