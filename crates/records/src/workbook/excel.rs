//! Reads the sheets of `.xlsx`, `.xlsb` and `.xls`.

use std::io::{Cursor, read_to_string};
use std::sync::Arc;

use calamine::{Data, DataRef, Reader, Sheets, Xlsx, XlsxError, open_workbook_auto_from_rs};
use furcate_core::json::Json;

use super::long_numbers::LongNumbers;
use super::sheet::Sheet;
use super::value::cell;
use crate::cell::{Cell, Fault};

pub(super) fn read_sheets(
    bytes: &[u8],
    is_wanted: &mut dyn FnMut(&str) -> bool,
) -> Result<Vec<Sheet>, calamine::Error> {
    let mut workbook = open_workbook_auto_from_rs(Cursor::new(bytes))?;
    let mut long_numbers = LongNumbers::new(bytes);
    let has_placeholders = asks_for_recalculation(bytes).unwrap_or(false);
    let mut sheets = Vec::new();
    for name in workbook
        .sheet_names()
        .into_iter()
        .filter(|name| is_wanted(name))
    {
        let mut sheet = Sheet::new(name.clone());
        match &mut workbook {
            Sheets::Xlsx(workbook) => {
                match read_xlsx(workbook, &mut sheet, &mut long_numbers, has_placeholders) {
                    Err(XlsxError::NotAWorksheet(_)) => {}
                    other => other?,
                }
            }
            Sheets::Xlsb(workbook) => {
                let mut cells = workbook.worksheet_cells_reader(&name)?;
                while let Some(found) = cells.next_cell()? {
                    sheet.add(
                        found.get_position(),
                        cell(&found.get_value().clone().into(), None),
                    );
                }
            }
            other => {
                let range = other.worksheet_range(&name)?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, data) in range.used_cells() {
                    sheet.add((top + row as u32, left + column as u32), cell(data, None));
                }
            }
        }
        sheets.push(sheet);
    }
    Ok(sheets)
}

/// Programs that compute no formula set this flag. XlsxWriter then stores 0 as each one's value.
fn asks_for_recalculation(bytes: &[u8]) -> Option<bool> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).ok()?;
    let settings = read_to_string(archive.by_name("xl/workbook.xml").ok()?).ok()?;
    Some(settings.contains(r#"fullCalcOnLoad="1""#))
}

fn read_xlsx(
    workbook: &mut Xlsx<Cursor<&[u8]>>,
    sheet: &mut Sheet,
    long_numbers: &mut LongNumbers,
    has_placeholders: bool,
) -> Result<(), XlsxError> {
    let lacks_value = |value: &DataRef| match value {
        DataRef::Empty => true,
        DataRef::Float(number) => has_placeholders && *number == 0.0,
        _ => false,
    };
    let mut cells = workbook.worksheet_cells_reader(&sheet.name)?;
    let codes = cells.styles().iter().map(|style| {
        let format = style.number_format.as_ref()?;
        Some(Arc::from(format.format_code.as_str()))
    });
    let codes: Vec<Option<Arc<str>>> = codes.collect();
    let mut may_lack_values = false;
    while let Some((found, style)) = cells.next_cell_with_style_id()? {
        may_lack_values |= lacks_value(found.get_value());
        let position = found.get_position();
        let data = Data::from(found.get_value().clone());
        let code = codes.get(style).and_then(Option::as_ref);
        match long_numbers.digits(position, &data) {
            Some(digits) => sheet.add(position, Cell::plain(Json::Number(digits))),
            None => sheet.add(position, cell(&data, code)),
        }
    }
    drop(cells);

    // The library gives a cell's style or its formula, so formulas take a second pass.
    if may_lack_values {
        let mut cells = workbook.worksheet_cells_reader(&sheet.name)?;
        while let Some(found) = cells.next_cell_with_formula()? {
            if let Some(formula) = found.formula.filter(|_| lacks_value(&found.value)) {
                sheet.add(
                    found.pos,
                    Cell::faulty(format!("={formula}"), Fault::NotComputed),
                );
            }
        }
    }
    Ok(())
}
