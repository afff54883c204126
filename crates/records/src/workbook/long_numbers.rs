//! The digits of whole numbers that no float holds. calamine gives only the float.

use std::collections::HashMap;
use std::error::Error;
use std::io::{BufReader, Cursor, Read};

use calamine::Data;
use quick_xml::events::Event;
use rust_xlsxwriter::utility::row_col_to_cell;

/// From here on, floats skip whole numbers.
const FIRST_GAP: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// A cell, told from those of other sheets by its value.
#[derive(PartialEq, Eq, Hash)]
struct CellKey {
    /// Such as `B7`.
    reference: String,
    float_bits: u64,
}

/// A cell about which two sheets disagree has no digits.
type Digits = HashMap<CellKey, Option<String>>;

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
        let key = CellKey {
            reference: row_col_to_cell(row, column.try_into().ok()?),
            float_bits: value.to_bits(),
        };
        let digits = self
            .digits
            .get_or_insert_with(|| read_workbook(self.workbook).unwrap_or_default());
        digits.get(&key)?.clone()
    }
}

fn read_workbook(workbook: &[u8]) -> Result<Digits, Box<dyn Error>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(workbook))?;
    let mut digits = Digits::new();
    for index in 0..archive.len() {
        let file = archive.by_index(index)?;
        if file
            .enclosed_name()
            .is_some_and(|name| name.starts_with("xl/worksheets"))
        {
            read_sheet(file, &mut digits)?;
        }
    }
    Ok(digits)
}

fn read_sheet(sheet: impl Read, digits: &mut Digits) -> Result<(), Box<dyn Error>> {
    let mut xml = quick_xml::Reader::from_reader(BufReader::new(sheet));
    let mut buffer = Vec::new();
    let mut reference = String::new();
    loop {
        buffer.clear();
        match xml.read_event_into(&mut buffer)? {
            Event::Start(tag) if tag.local_name().as_ref() == "c" => {
                let attribute = tag.try_get_attribute("r")?;
                reference = attribute
                    .map(|attribute| attribute.value.into())
                    .unwrap_or_default();
            }
            Event::Text(text) => {
                if let Ok(number) = text.parse::<i128>() {
                    add_if_long(digits, &reference, number);
                }
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

fn add_if_long(digits: &mut Digits, reference: &str, number: i128) {
    let float = number as f64;
    if float.abs() < FIRST_GAP {
        return;
    }
    let key = CellKey {
        reference: reference.to_owned(),
        float_bits: float.to_bits(),
    };
    let written = Some(number.to_string());
    let known = digits.entry(key).or_insert(written.clone());
    if *known != written {
        *known = None;
    }
}
