//! CSV and its kin. The separator is the one under which the header has the wanted column.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};
use furcate_core::json::{Json, MAX_BYTES};
use furcate_core::{Error, Result};

use crate::error::{bail, read_error};
use crate::formula;
use crate::header::{Line, TITLE_ROWS, find_header, likely_names, missing_header};

/// The first lines of a text, as one separator splits them.
struct Reading {
    separator: u8,
    lines: Vec<Line>,
}

impl Reading {
    /// Whether the line with this index has as many cells as the first, and those are several.
    fn is_regular_up_to(&self, index: usize) -> bool {
        let count = |index: usize| self.lines.get(index).map_or(0, |line| line.cells.len());
        self.lines.first().is_some_and(|first| first.width() > 1) && count(0) == count(index)
    }

    /// How many lines have as many cells as the header.
    fn fitting_lines(&self, header: usize) -> usize {
        let count = self.lines[header].cells.len();
        self.lines[header..]
            .iter()
            .filter(|line| line.cells.len() == count)
            .count()
    }
}

/// The separator, and the lines from the header on.
pub(crate) fn lines<R: Read>(
    head: &[u8],
    whole: R,
    column: &str,
    prefers_tabs: bool,
) -> Result<(u8, std::iter::Skip<Lines<R>>)> {
    let separators = if prefers_tabs { *b"\t,;|" } else { *b",\t;|" };
    let readings = separators.map(|separator| {
        let lines = Lines::new(head, separator)
            .take(TITLE_ROWS)
            .map_while(Result::ok);
        Reading {
            separator,
            lines: lines.collect(),
        }
    });
    let headed = readings.iter().filter_map(|reading| {
        let header = find_header(&reading.lines, column)?;
        // Under the wrong separator, the true header is one cell, and looks like a title.
        let is_row_of_another = |other: &Reading| {
            other.separator != reading.separator && other.is_regular_up_to(header)
        };
        (header == 0 || !readings.iter().any(is_row_of_another)).then_some((reading, header))
    });
    // A lone column's cells may hold any separator but the file's own.
    let fit = |&(reading, header): &(&Reading, usize)| {
        (reading.lines[header].width(), reading.fitting_lines(header))
    };
    if let Some((reading, header)) = headed.rev().max_by_key(fit) {
        return Ok((
            reading.separator,
            Lines::new(whole, reading.separator).skip(header),
        ));
    }
    Lines::new(head, separators[0]).next().transpose()?;
    let likeliest = readings.iter().rev().max_by_key(|reading| {
        (
            reading.is_regular_up_to(1),
            likely_names(&reading.lines).len(),
        )
    });
    Err(missing_header(
        likeliest.map_or(&[], |reading| &reading.lines),
        column,
    ))
}

pub(crate) struct Lines<R> {
    reader: Reader<Recorded<R>>,
    separator: u8,
    line: usize,
}

/// Keeps the bytes that were read, so that a record can be compared with how it was written.
struct Recorded<R> {
    source: R,
    bytes: Vec<u8>,
}

impl<R: Read> Read for Recorded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes.len() > MAX_BYTES {
            return Err(io::Error::other(format!(
                "the row is larger than {} MiB; is a quote left open?",
                MAX_BYTES >> 20
            )));
        }
        let count = self.source.read(buffer)?;
        self.bytes.extend(&buffer[..count]);
        Ok(count)
    }
}

impl<R: Read> Lines<R> {
    fn new(source: R, separator: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        let reader = builder
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(Recorded {
                source,
                bytes: Vec::new(),
            });
        Self {
            reader,
            separator,
            line: 1,
        }
    }

    fn read(&mut self) -> Result<Option<Line>> {
        let start = self.reader.position().byte();
        let Some(record) = self.parse_record()? else {
            return Ok(None);
        };
        let length = (self.reader.position().byte() - start) as usize;
        let raw: Vec<u8> = self.reader.get_mut().bytes.drain(..length).collect();

        // The bytes include the empty lines before the record, and its line end.
        let leading = raw.iter().take_while(|byte| is_line_end(byte)).count();
        let (blank_lines, rest) = raw.split_at(leading);
        let trailing = rest
            .iter()
            .rev()
            .take_while(|byte| is_line_end(byte))
            .count();
        let written = &rest[..rest.len() - trailing];
        let number = self.line + count_byte(blank_lines, b'\n');
        self.line += count_byte(&raw, b'\n');

        // The parser forgives stray quotes, and drops them or swallows rows as it does.
        let cells: Vec<&[u8]> = if is_well_quoted(written, &record) {
            record.iter().collect()
        } else if written.iter().any(is_line_end) || count_byte(written, b'"') % 2 == 1 {
            bail!(
                "line {number}: a cell's opening quote has no closing one at its end; \
                 close it, and double each quote inside"
            );
        } else {
            written.split(|&byte| byte == self.separator).collect()
        };
        let text = |cell| Json::String(formula::unescape(&String::from_utf8_lossy(cell)).into());
        Ok(Some(Line {
            number,
            cells: cells.into_iter().map(text).collect(),
        }))
    }

    fn parse_record(&mut self) -> Result<Option<ByteRecord>> {
        let mut record = ByteRecord::new();
        let error = match self.reader.read_byte_record(&mut record) {
            Ok(has_record) => return Ok(has_record.then_some(record)),
            Err(error) => match error.into_kind() {
                csv::ErrorKind::Io(cause) => read_error(cause),
                other => Error::input(format!("{other:?}")),
            },
        };
        // An error of decoding already names its line.
        if error.detail().is_some() {
            return Err(error);
        }
        Err(error.at(format!("line {}", self.line)))
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub(crate) fn count_byte(bytes: &[u8], wanted: u8) -> usize {
    bytes.iter().filter(|&&byte| byte == wanted).count()
}

/// Whether each cell was written either bare, or in quotes with the quotes inside it doubled.
fn is_well_quoted(mut written: &[u8], record: &ByteRecord) -> bool {
    for cell in record {
        let spelling = if written.starts_with(b"\"") {
            quoted(cell)
        } else {
            cell.to_vec()
        };
        let Some(rest) = written.strip_prefix(&spelling[..]) else {
            return false;
        };
        // A separator follows each cell but the last.
        written = rest.get(1..).unwrap_or_default();
    }
    true
}

fn quoted(cell: &[u8]) -> Vec<u8> {
    let mut spelling = vec![b'"'];
    for &byte in cell {
        if byte == b'"' {
            spelling.push(b'"');
        }
        spelling.push(byte);
    }
    spelling.push(b'"');
    spelling
}

impl<R: Read> Iterator for Lines<R> {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        self.read().transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(text: &[u8]) -> Result<Vec<(usize, Vec<String>)>> {
        let (_, lines) = lines(text, text, "text", false)?;
        lines
            .map(|line| line.map(|line| (line.number, line.texts())))
            .collect()
    }

    #[test]
    fn stray_quotes_stay_or_are_refused_and_never_swallow_rows() {
        let lines = read(b"Title\r\n\r\nid\tText\r\n1\t\"Great\" service, 5\" \"wide\r\n2\t\"a\r\nb\"\r\n3\t\xc3\xa9").unwrap();
        let texts: Vec<_> = lines
            .iter()
            .map(|(line, cells)| (*line, &cells[1][..]))
            .collect();
        assert_eq!(
            texts,
            [
                (3, "Text"),
                (4, "\"Great\" service, 5\" \"wide"),
                (5, "a\r\nb"),
                (7, "é")
            ]
        );
        for text in [
            "text,id\n\"open,1\nnext,2\n\"last\",3",
            "text,id\n\"cut off",
        ] {
            assert!(
                read(text.as_bytes())
                    .unwrap_err()
                    .to_string()
                    .starts_with("line 2: a cell's opening quote")
            );
        }
        assert_eq!(
            read(b"text\nBroken, again\n").unwrap()[1].1,
            ["Broken, again"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_a_writer_wrote_comes_back(rows in vec(vec("[aé,;\t\"\r\n ]{0,5}", 2), 0..5), separator in 0..3usize) {
            let rows = [vec![vec!["id".to_owned(), "text".to_owned()]], rows].concat();
            let mut writer = csv::WriterBuilder::new().delimiter(b",;\t"[separator]).from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            prop_assert_eq!(Vec::from_iter(read(&writer.into_inner().unwrap()).unwrap().into_iter().map(|(_, cells)| cells)), rows);
        }
    }
}
