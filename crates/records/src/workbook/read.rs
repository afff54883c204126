//! Finds the sheet that holds a table.

use std::io::{Cursor, Read};

use furcate_core::{Error, Result};

use super::sheet::Sheet;
use super::{excel, open_document};
use crate::error::{bail, io_error, refusal};
use crate::header::{find_header, missing_header, same_name};
use crate::table::Table;

/// The one sheet that has `column`.
pub(crate) fn table(mut source: impl Read, column: &str, sheet: Option<&str>) -> Result<Table> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map_err(io_error)?;
    let mut names = Vec::new();
    let mut is_wanted = |name: &str| {
        names.push(name.to_owned());
        sheet.is_none_or(|wanted| same_name(name, wanted))
    };
    let sheets = read_sheets(&bytes, &mut is_wanted).map_err(unreadable)?;

    let mut found: Option<(Sheet, usize)> = None;
    let mut first_error = None;
    for sheet in sheets {
        let lines = sheet.first_lines();
        match (find_header(&lines, column), &found) {
            (Some(header), None) => found = Some((sheet, header)),
            (Some(_), Some((other, _))) => {
                let message = format!(
                    "the sheets {:?} and {:?} both have the column {column:?}; name one",
                    other.name, sheet.name
                );
                return Err(refusal(message, &["sheet"]));
            }
            (None, _) => first_error = first_error.or_else(|| Some(missing_header(&lines, column))),
        }
    }
    match (found, first_error) {
        (Some((sheet, header)), _) => Ok(sheet.into_table(header)),
        (None, Some(error)) => Err(error),
        (None, None) => bail!("there is no such sheet; the workbook has {names:?}"),
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

fn read_sheets(bytes: &[u8], is_wanted: &mut dyn FnMut(&str) -> bool) -> Result<Vec<Sheet>, Cause> {
    if let Ok(mut archive) = zip::ZipArchive::new(Cursor::new(bytes))
        && let Ok(content) = archive.by_name(open_document::CONTENT)
    {
        return open_document::read_sheets(content, is_wanted);
    }
    Ok(excel::read_sheets(bytes, is_wanted)?)
}

/// An error of our own says more than that.
fn unreadable(cause: Cause) -> Error {
    let message = "the workbook is damaged or has a password; save it again, or as CSV";
    cause.downcast().map_or_else(
        |cause| Error::input(message).with_source(cause),
        |error| *error,
    )
}
