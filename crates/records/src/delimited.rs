//! CSV and its kin. The separator is the one under which the header has the wanted column.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};
use furcate_core::Result;
use furcate_core::json::{Json, MAX_BYTES};

use crate::error::{At, bail, read_error};
use crate::header::{Line, TITLE_ROWS, find_header, likely_names, missing_column};

/// The separator, and the lines from the header on.
pub(crate) fn lines<R: Read>(
    head: &[u8],
    whole: R,
    column: &str,
    prefers_tabs: bool,
) -> Result<(u8, std::iter::Skip<Lines<R>>)> {
    let separators = if prefers_tabs { *b"\t,;|" } else { *b",\t;|" };
    let readings = separators.map(|separator| {
        (
            separator,
            Vec::from_iter(Lines::new(head, separator).take(TITLE_ROWS).map_while(Result::ok)),
        )
    });
    let headed = readings.iter().filter_map(|(separator, lines)| {
        let (index, width) = find_header(lines, column)?;
        // A lone column's cells may hold any separator but the file's own.
        let fitting =
            lines[index..].iter().filter(|(_, cells)| cells.len() == lines[index].1.len()).count();
        Some(((width, fitting), *separator, index))
    });
    match headed.rev().max_by_key(|&(fit, ..)| fit) {
        Some((_, separator, index)) => Ok((separator, Lines::new(whole, separator).skip(index))),
        None => {
            let names =
                readings.iter().map(|(_, lines)| likely_names(lines)).rev().max_by_key(Vec::len);
            Lines::new(head, separators[0]).next().transpose()?;
            Err(missing_column(column, &names.unwrap_or_default()))
        }
    }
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
            .from_reader(Recorded { source, bytes: Vec::new() });
        Self { reader, separator, line: 1 }
    }

    fn read(&mut self) -> Result<Option<Line>> {
        let (start, mut record) = (self.reader.position().byte(), ByteRecord::new());
        let read =
            self.reader.read_byte_record(&mut record).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(cause) => read_error(cause),
                other => furcate_core::Error::input(format!("{other:?}")),
            });
        // An error of decoding has its own line.
        let has_line = read.as_ref().is_err_and(|error| error.detail().is_some());
        if !if has_line { read? } else { read.at(|| format!("line {}", self.line))? } {
            return Ok(None);
        }
        let len = (self.reader.position().byte() - start) as usize;
        let raw: Vec<u8> = self.reader.get_mut().bytes.drain(..len).collect();
        let is_end = |byte: &u8| b"\r\n".contains(byte);
        let feeds = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'\n').count();
        let (blank, written) = raw.split_at(raw.iter().take_while(|byte| is_end(byte)).count());
        let written = &written
            [..written.len() - written.iter().rev().take_while(|byte| is_end(byte)).count()];
        let line = self.line + feeds(blank);
        self.line += feeds(&raw);

        // The parser forgives stray quotes, and drops them or swallows rows as it does.
        let cells: Vec<&[u8]> = if is_well_quoted(written, &record) {
            record.iter().collect()
        } else if written.iter().any(is_end)
            || written.iter().filter(|&&byte| byte == b'"').count() % 2 == 1
        {
            bail!(
                "line {line}: a cell's opening quote has no closing one at its end; \
                 close it, and double each quote inside"
            );
        } else {
            written.split(|&byte| byte == self.separator).collect()
        };
        let cells =
            cells.into_iter().map(|cell| Json::String(String::from_utf8_lossy(cell).into()));
        Ok(Some((line, cells.collect())))
    }
}

/// Whether each cell was written either bare, or in quotes with its own doubled.
fn is_well_quoted(mut written: &[u8], record: &ByteRecord) -> bool {
    record.iter().all(|cell| {
        let spelled = match written.first() {
            Some(b'"') => [
                &b"\""[..],
                &Vec::from_iter(cell.split(|&byte| byte == b'"')).join(&b"\"\""[..]),
                b"\"",
            ]
            .concat(),
            _ => cell.to_vec(),
        };
        written
            .strip_prefix(&spelled[..])
            .map(|rest| written = rest.get(1..).unwrap_or_default())
            .is_some()
    })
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
        let cells =
            |cells: Vec<Json>| cells.iter().map(|cell| cell.as_str().unwrap().to_owned()).collect();
        lines(text, text, "text", false)?
            .1
            .map(|line| line.map(|(line, own)| (line, cells(own))))
            .collect()
    }

    #[test]
    fn stray_quotes_stay_or_are_refused_and_never_swallow_rows() {
        let lines = read(b"Title\r\n\r\nid\tText\r\n1\t\"Great\" service, 5\" \"wide\r\n2\t\"a\r\nb\"\r\n3\t\xc3\xa9").unwrap();
        let texts: Vec<_> = lines.iter().map(|(line, cells)| (*line, &cells[1][..])).collect();
        assert_eq!(
            texts,
            [(3, "Text"), (4, "\"Great\" service, 5\" \"wide"), (5, "a\r\nb"), (7, "é")]
        );
        for text in ["text,id\n\"open,1\nnext,2\n\"last\",3", "text,id\n\"cut off"] {
            assert!(
                read(text.as_bytes())
                    .unwrap_err()
                    .to_string()
                    .starts_with("line 2: a cell's opening quote")
            );
        }
        assert_eq!(read(b"text\nBroken, again\n").unwrap()[1].1, ["Broken, again"]);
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
