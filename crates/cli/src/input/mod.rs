//! Reads JSON records from a file or standard input, however it was saved.

mod delimited;
mod split;
mod table;
mod workbook;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use furcate_core::json::Json;
use furcate_engine::GenerateRequest;
use sha2::{Digest, Sha256};

use self::split::Splitter;
pub use self::table::{Form, Row, Table, same_name};

/// One record, or why it could not be read.
pub struct Record {
    /// The line that it starts on.
    pub line: usize,
    pub json: furcate_core::Result<Json>,
}

/// A file, or standard input.
pub struct Source(Option<PathBuf>);

impl Source {
    /// Checks that `path` can be read. `-` is standard input.
    pub fn new(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self(None));
        } else if path
            .metadata()
            .with_context(|| format!("cannot read {}", path.display()))?
            .is_dir()
        {
            bail!("{} is a folder; name a file, or - for standard input", path.display());
        }
        Ok(Self(Some(path.to_owned())))
    }

    pub fn name(&self) -> String {
        self.0.as_ref().map_or("standard input".into(), |path| path.display().to_string())
    }

    /// Its path, if it can be read more than once.
    pub fn file(&self) -> Option<&Path> {
        self.0.as_deref().filter(|path| path.is_file())
    }

    fn unreadable(&self) -> String {
        format!("cannot read {}", self.name())
    }

    /// Its bytes, with UTF-16 turned into UTF-8.
    fn bytes(&self) -> Result<impl BufRead + Send + use<>> {
        let bytes: Box<dyn Read + Send> = match &self.0 {
            Some(path) => Box::new(File::open(path).with_context(|| self.unreadable())?),
            None => Box::new(io::stdin()),
        };
        Ok(BufReader::new(without_utf16(bytes).with_context(|| self.unreadable())?))
    }

    pub fn records(&self) -> Result<impl Iterator<Item = Result<Record>> + Send + use<>> {
        let unreadable = self.unreadable();
        Ok(Splitter::new(self.bytes()?)
            .map(move |record| record.with_context(|| unreadable.clone())))
    }

    /// The number of records in a file.
    pub fn count(&self) -> Result<Option<usize>> {
        let count = |_| self.records()?.try_fold(0, |count, record| record.map(|_| count + 1));
        self.file().map(count).transpose()
    }

    /// A hash of a file's bytes.
    pub fn digest(&self) -> Result<Option<String>> {
        let digest = |path| -> io::Result<String> {
            let mut digest = Sha256::new();
            io::copy(&mut File::open(path)?, &mut digest)?;
            Ok(format!("{:x}", digest.finalize()))
        };
        self.file().map(digest).transpose().with_context(|| self.unreadable())
    }
}

/// Turns UTF-16 into UTF-8. Other encodings keep ASCII as it is, so they are decoded by record.
fn without_utf16(mut bytes: impl Read) -> io::Result<impl Read> {
    let mut start = Vec::new();
    bytes.by_ref().take(2).read_to_end(&mut start)?;
    let encoding = match start[..] {
        [0xff, 0xfe] | [1..=255, 0] => Some(UTF_16LE),
        [0xfe, 0xff] | [0, 1..=255] => Some(UTF_16BE),
        _ => None,
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(decoder
        .encoding(encoding)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(io::Cursor::new(start).chain(bytes)))
}

/// A small file as text. `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let (source, mut bytes) = (Source::new(path)?, Vec::new());
    source.bytes()?.read_to_end(&mut bytes).with_context(|| source.unreadable())?;
    furcate_core::decode_text(&bytes).with_context(|| source.name())
}

pub fn generate_request(json: &Json) -> furcate_core::Result<GenerateRequest> {
    GenerateRequest::from_json(json, &GenerateRequest::prompt(""))
}

/// A file's first records, with their lines. It must have one, and a bad one is an error.
pub fn read_records<T>(
    path: &Path,
    limit: usize,
    parse: impl Fn(&Json) -> furcate_core::Result<T>,
) -> Result<Vec<(usize, T)>> {
    let records = Source::new(path)?.records()?.take(limit).map(|record| {
        let Record { line, json } = record?;
        Ok((
            line,
            json.and_then(|json| parse(&json))
                .with_context(|| format!("{}, line {line}", path.display()))?,
        ))
    });
    Some(records.collect::<Result<Vec<_>>>()?)
        .filter(|records| !records.is_empty())
        .with_context(|| format!("{} has no records", path.display()))
}
