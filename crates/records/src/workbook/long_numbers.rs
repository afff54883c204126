//! The digits of whole numbers that no float holds. calamine gives only the float.

use std::collections::HashMap;
use std::error::Error;
use std::io::{BufReader, Cursor};

use calamine::Data;
use quick_xml::events::Event;
use rust_xlsxwriter::utility::row_col_to_cell;

/// From here on, floats skip whole numbers.
const FIRST_GAP: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// By a cell's name and its float's bits. Sheets that disagree about one leave none.
type Digits = HashMap<(String, u64), Option<String>>;

pub(super) struct LongNumbers<'a> {
    workbook: &'a [u8],
    /// Read when the first is met.
    digits: Option<Digits>,
}

impl<'a> LongNumbers<'a> {
    pub fn new(workbook: &'a [u8]) -> Self {
        Self {
            workbook,
            digits: None,
        }
    }

    pub fn digits(&mut self, (row, column): (u32, u32), data: &Data) -> Option<String> {
        let &Data::Float(value) = data else {
            return None;
        };
        if value.abs() < FIRST_GAP {
            return None;
        }
        let all = self
            .digits
            .get_or_insert_with(|| read(self.workbook).unwrap_or_default());
        all.get(&(
            row_col_to_cell(row, column.try_into().ok()?),
            value.to_bits(),
        ))?
        .clone()
    }
}

fn read(workbook: &[u8]) -> Result<Digits, Box<dyn Error>> {
    let (mut archive, mut all) = (zip::ZipArchive::new(Cursor::new(workbook))?, Digits::new());
    for index in 0..archive.len() {
        let file = archive.by_index(index)?;
        if !file
            .enclosed_name()
            .is_some_and(|name| name.starts_with("xl/worksheets"))
        {
            continue;
        }
        let mut xml = quick_xml::Reader::from_reader(BufReader::new(file));
        let (mut buffer, mut cell) = (Vec::new(), String::new());
        loop {
            buffer.clear();
            match xml.read_event_into(&mut buffer)? {
                Event::Start(tag) if tag.local_name().as_ref() == "c" => {
                    cell = tag
                        .try_get_attribute("r")?
                        .map(|own| own.value.into())
                        .unwrap_or_default();
                }
                Event::Text(text) => {
                    let whole = text
                        .parse::<i128>()
                        .ok()
                        .filter(|&own| (own as f64).abs() >= FIRST_GAP);
                    if let Some(whole) = whole {
                        let (key, own) =
                            ((cell.clone(), (whole as f64).to_bits()), whole.to_string());
                        all.entry(key)
                            .or_insert(Some(own.clone()))
                            .take_if(|known| *known != own);
                    }
                }
                Event::Eof => break,
                _ => {}
            }
        }
    }
    Ok(all)
}
