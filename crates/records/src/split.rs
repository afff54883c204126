//! Cuts a stream into JSON objects: one a line, pretty-printed, or the items of an array.
//!
//! It follows brackets and strings only, so that a malformed record ends where the next begins.

use std::io::{self, BufRead};

use furcate_core::Error;
use furcate_core::json::{Json, MAX_BYTES, too_large};

/// One record, or why it could not be read.
pub struct Record {
    /// The line that it starts on.
    pub line: usize,
    /// Its content.
    pub json: furcate_core::Result<Json>,
}

pub(crate) struct Splitter<R> {
    bytes: R,
    line: usize,
    in_array: bool,
    /// The record so far. It stops growing one byte past the limit.
    record: Vec<u8>,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(bytes: R) -> Self {
        Self {
            bytes,
            line: 1,
            in_array: false,
            record: Vec::new(),
        }
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.bytes.fill_buf()?.first().copied())
    }

    fn advance(&mut self) -> io::Result<Option<u8>> {
        let Some(byte) = self.peek()? else {
            return Ok(None);
        };
        self.bytes.consume(1);
        if byte == b'\n' {
            self.line += 1;
        }
        if self.record.len() <= MAX_BYTES {
            self.record.push(byte);
        }
        Ok(Some(byte))
    }

    /// Passes white space, commas, and what editors leave: byte-order marks and DOS's end mark.
    fn skip_between(&mut self) -> io::Result<Option<u8>> {
        while let Some(b' ' | b'\t' | b'\r' | b'\n' | b',' | 0x1a | 0xef | 0xbb | 0xbf) =
            self.peek()?
        {
            self.advance()?;
        }
        self.peek()
    }

    fn next_record(&mut self) -> io::Result<Option<Record>> {
        loop {
            let first = self.skip_between()?;
            let line = self.line;
            self.record.clear();
            let failed = |message| {
                Ok(Some(Record {
                    line,
                    json: Err(Error::input(message)),
                }))
            };
            match first {
                None if std::mem::take(&mut self.in_array) => {
                    return failed("the array is cut off; its ] is missing");
                }
                None => return Ok(None),
                Some(b'{') => {
                    self.read_object()?;
                    let json = if self.record.len() > MAX_BYTES {
                        Err(too_large())
                    } else {
                        Json::parse(String::from_utf8_lossy(&self.record).trim_ascii_end())
                    };
                    return Ok(Some(Record { line, json }));
                }
                Some(bracket @ (b'[' | b']')) if self.in_array == (bracket == b']') => {
                    self.advance()?;
                    self.in_array =
                        bracket == b'[' && matches!(self.skip_between()?, Some(b'{' | b']'));
                    if self.in_array || bracket == b']' {
                        continue;
                    }
                }
                Some(_) => {}
            }
            while self.line == line && self.advance()?.is_some() {}
            return failed("malformed JSON: a record is an object, and starts with {");
        }
    }

    fn read_object(&mut self) -> io::Result<()> {
        let first_line = self.line;
        let mut depth = 0usize;
        let mut in_string = false;
        let mut escaped = false;
        // The last byte that was no white space, and its line.
        let mut last_byte = b' ';
        let mut last_line = first_line;
        while let Some(byte) = self.advance()? {
            match byte {
                b'\n' => {
                    // A brace at the margin starts a new record, unless one of many lines needs it.
                    let one_line = last_line == first_line;
                    let needs_value = !one_line && !in_string && b"[,:".contains(&last_byte);
                    if (in_string && one_line) || (self.peek()? == Some(b'{') && !needs_value) {
                        break;
                    }
                    in_string = false;
                    escaped = false;
                }
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string && depth == 1 => break,
                b'}' | b']' if !in_string => depth -= 1,
                _ => {}
            }
            if !byte.is_ascii_whitespace() {
                last_byte = byte;
                last_line = self.line;
            }
        }
        Ok(())
    }
}

impl<R: BufRead> Iterator for Splitter<R> {
    type Item = io::Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const RECORD: &str = r#"{"a": ["}\"{\\", {"b": "é"}], "c": 1}"#;

    fn split(text: impl AsRef<[u8]>) -> Vec<(usize, Option<String>)> {
        let records = Splitter::new(text.as_ref()).map(Result::unwrap);
        records
            .map(|record| (record.line, record.json.ok().map(|json| json.to_string())))
            .collect()
    }

    #[test]
    fn every_arrangement_gives_the_same_records() {
        let pretty = serde_json::to_string_pretty(
            &serde_json::from_str::<serde_json::Value>(RECORD).unwrap(),
        )
        .unwrap();
        let unindented = pretty
            .lines()
            .map(str::trim)
            .collect::<Vec<_>>()
            .join("\r\n");
        for one in [RECORD, &pretty, &unindented] {
            for text in [
                format!("{one}\n{one}"),
                format!("\n\u{feff}{one}\r\n\r\n{one}\n\n"),
                format!("[{one},\n{one}]\n"),
            ] {
                let records: Vec<_> = split(&text).into_iter().map(|(_, json)| json).collect();
                assert_eq!(
                    records,
                    [Some(RECORD.to_owned()), Some(RECORD.to_owned())],
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn a_line_cut_anywhere_fails_alone() {
        for cut in 1..RECORD.len() {
            let text = [
                RECORD.as_bytes(),
                b"\n",
                &RECORD.as_bytes()[..cut],
                b"\n\n",
                RECORD.as_bytes(),
            ]
            .concat();
            assert_eq!(
                split(text),
                [
                    (1, Some(RECORD.into())),
                    (2, None),
                    (4, Some(RECORD.into()))
                ],
                "{cut}"
            );
        }
    }

    #[test]
    fn other_lines_an_open_array_and_a_giant_are_errors() {
        let empty = || Some("{}".to_owned());
        assert_eq!(
            split("text\n[1, 2]\n{}\n"),
            [(1, None), (2, None), (3, empty())]
        );
        assert_eq!(split("[{},\n"), [(1, empty()), (2, None)]);
        assert_eq!(
            split(format!("{{\"a\": \"{}\"}}\n{{}}", "x".repeat(MAX_BYTES))),
            [(1, None), (2, empty())]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_ends_in_ordered_records(text in "[\\[\\]{}\",:\\\\\n a1é]{0,40}") {
            let records = split(&text);
            prop_assert!(records.len() <= text.len() && records.is_sorted_by_key(|(line, _)| *line));
        }
    }
}
