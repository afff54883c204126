//! Reads the sheets of an `.ods` file.
//!
//! calamine would fill in the whole rectangle around a sheet's cells, which takes gigabytes when
//! one stray cell lies far away.

use std::error::Error;
use std::io::{BufRead, BufReader, Read};

use calamine::{CellErrorType, Data};
use furcate_core::json::Json;
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use rust_xlsxwriter::utility::row_col_to_cell;

use super::sheet::{Position, Sheet};
use super::value;
use crate::cell::{Cell, Fault};
use crate::header::{cell_text, is_blank};

/// The file in the archive that has all the sheets.
pub(super) const CONTENT: &str = "content.xml";
/// A few bytes can repeat a cell over a whole sheet, so what repeating adds is bounded.
const MAX_REPEATED_BYTES: usize = 512 << 20;
const MAX_SPACES: u32 = 32_767;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The same cell in neighbouring columns.
struct Run {
    first_column: u32,
    count: u32,
    cell: Cell,
}

struct Parser<R> {
    xml: Reader<R>,
    repeated_bytes: usize,
}

pub(super) fn read_sheets(
    content: impl Read,
    is_wanted: &mut dyn FnMut(&str) -> bool,
) -> Result<Vec<Sheet>> {
    let mut xml = Reader::from_reader(BufReader::new(content));
    xml.config_mut().expand_empty_elements = true;
    let mut parser = Parser {
        xml,
        repeated_bytes: 0,
    };
    let mut sheets = Vec::new();
    loop {
        match parser.xml.read_event_into(&mut Vec::new())? {
            Event::Start(tag) if tag.name().as_ref() == "table:table" => {
                let name = attribute(&tag, "table:name")?.unwrap_or_default();
                if is_wanted(&name) {
                    sheets.push(parser.sheet(name)?);
                }
            }
            Event::Eof => return Ok(sheets),
            _ => {}
        }
    }
}

impl<R: BufRead> Parser<R> {
    /// The next event inside an element that is open.
    fn event<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<Event<'a>> {
        buffer.clear();
        match self.xml.read_event_into(buffer)? {
            Event::Eof => Err("the sheet is cut off".into()),
            event => Ok(event),
        }
    }

    fn sheet(&mut self, name: String) -> Result<Sheet> {
        let mut sheet = Sheet::new(name);
        let mut row = 0u32;
        let mut buffer = Vec::new();
        loop {
            match self.event(&mut buffer)? {
                Event::Start(tag) if tag.name().as_ref() == "table:table-row" => {
                    let row_count = repeats(&tag, "table:number-rows-repeated")?;
                    for run in self.row()? {
                        self.fill(&mut sheet, (row, run.first_column), row_count, &run)?;
                    }
                    row = row.saturating_add(row_count);
                }
                Event::End(tag) if tag.name().as_ref() == "table:table" => return Ok(sheet),
                _ => {}
            }
        }
    }

    fn fill(
        &mut self,
        sheet: &mut Sheet,
        corner: Position,
        row_count: u32,
        run: &Run,
    ) -> Result<()> {
        let (top, left) = corner;
        let copies = (row_count as usize)
            .saturating_mul(run.count as usize)
            .saturating_sub(1);
        let cell_bytes = size_of::<Cell>() + cell_text(&run.cell.shown).len();
        self.repeated_bytes = self
            .repeated_bytes
            .saturating_add(copies.saturating_mul(cell_bytes));
        if self.repeated_bytes > MAX_REPEATED_BYTES {
            let cell = row_col_to_cell(
                top.min(u32::MAX - 1),
                left.min(u32::from(u16::MAX) - 1) as u16,
            );
            let message = format!(
                "the cell {cell} of the sheet {:?} is repeated over too large an area; \
                 delete that, or save the sheet as CSV",
                sheet.name
            );
            return Err(furcate_core::Error::limit(message).into());
        }
        for row in top..top.saturating_add(row_count) {
            for column in left..left.saturating_add(run.count) {
                sheet.add((row, column), run.cell.clone());
            }
        }
        Ok(())
    }

    /// The cells of a row that are not blank.
    fn row(&mut self) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        let mut column = 0u32;
        let mut buffer = Vec::new();
        loop {
            match self.event(&mut buffer)? {
                // A cell, or one that a merged cell covers.
                Event::Start(tag) => {
                    let count = repeats(&tag, "table:number-columns-repeated")?;
                    let cell = typed_cell(&tag, &self.paragraphs()?)?;
                    if !is_blank(&cell.shown) {
                        runs.push(Run {
                            first_column: column,
                            count,
                            cell,
                        });
                    }
                    column = column.saturating_add(count);
                }
                Event::End(_) => return Ok(runs),
                _ => {}
            }
        }
    }

    /// The text that a cell shows. Comments and drawings are no part of it.
    fn paragraphs(&mut self) -> Result<Vec<String>> {
        let mut paragraphs = Vec::new();
        let mut buffer = Vec::new();
        loop {
            match self.event(&mut buffer)? {
                Event::Start(tag) if tag.name().as_ref() == "text:p" => {
                    paragraphs.push(self.paragraph()?);
                }
                Event::Start(tag) => {
                    self.xml.read_to_end_into(tag.name(), &mut Vec::new())?;
                }
                Event::End(_) => return Ok(paragraphs),
                _ => {}
            }
        }
    }

    fn paragraph(&mut self) -> Result<String> {
        let mut text = String::new();
        let mut spaces_left = MAX_SPACES;
        let mut buffer = Vec::new();
        loop {
            match self.event(&mut buffer)? {
                Event::Text(part) => text += &part.xml10_content(),
                Event::GeneralRef(entity) => text += &unescape(&format!("&{};", entity.as_ref()))?,
                Event::Start(tag) => match tag.name().as_ref() {
                    "text:tab" => text.push('\t'),
                    "text:line-break" => text.push('\n'),
                    "text:s" => {
                        let count = repeats(&tag, "text:c")?.min(spaces_left);
                        spaces_left -= count;
                        text += &" ".repeat(count as usize);
                    }
                    _ => {}
                },
                Event::End(tag) if tag.name().as_ref() == "text:p" => return Ok(text),
                _ => {}
            }
        }
    }
}

/// A cell from its attributes, which have its type and its value, and the text that it shows.
fn typed_cell(tag: &BytesStart, paragraphs: &[String]) -> Result<Cell> {
    let shown = paragraphs.join("\n");
    let value_type = attribute(tag, "office:value-type")?;
    let has_failed = value_type.as_deref() == Some("error")
        || attribute(tag, "calcext:value-type")?.as_deref() == Some("error");
    let data = if has_failed {
        Data::Error(CellErrorType::Other(shown))
    } else if let Some(number) = attribute(tag, "office:value")? {
        let number: f64 = number.parse()?;
        // A postcode's zeros are only in what the cell shows.
        if shown.len() > 1
            && shown.starts_with('0')
            && shown.parse::<u64>() == Ok(number as u64)
            && number.fract() == 0.0
        {
            return Ok(Cell::plain(Json::String(shown)));
        }
        Data::Float(number)
    } else if let Some(date) = attribute(tag, "office:date-value")? {
        Data::DateTimeIso(date)
    } else if let Some(time) = attribute(tag, "office:time-value")? {
        Data::DurationIso(time)
    } else if let Some(truth) = attribute(tag, "office:boolean-value")? {
        Data::Bool(truth.eq_ignore_ascii_case("true"))
    } else if let Some(formula) = attribute(tag, "table:formula")?
        && paragraphs.is_empty()
        && attribute(tag, "office:string-value")?.is_none()
    {
        let formula = formula.strip_prefix("of:").unwrap_or(&formula);
        return Ok(Cell::faulty(formula.to_owned(), Fault::NotComputed));
    } else {
        Data::String(attribute(tag, "office:string-value")?.unwrap_or(shown))
    };
    Ok(value::cell(&data, None))
}

fn attribute(tag: &BytesStart, name: &str) -> Result<Option<String>> {
    let Some(attribute) = tag.try_get_attribute(name)? else {
        return Ok(None);
    };
    Ok(Some(unescape(&attribute.value)?.into_owned()))
}

fn repeats(tag: &BytesStart, name: &str) -> Result<u32> {
    Ok(attribute(tag, name)?.map_or(Ok(1), |count| count.parse())?)
}
