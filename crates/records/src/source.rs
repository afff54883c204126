//! Reads JSON records from a file or standard input, however it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use furcate_core::Result;
use furcate_core::json::Json;
use sha2::{Digest, Sha256};

use crate::error::{At, bail};
use crate::split::{Record, Splitter};

/// A file, or standard input.
pub struct Source(Option<PathBuf>);

impl Source {
    /// Checks that `path` can be read. `-` is standard input.
    pub fn new(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self(None));
        }
        let metadata = path.metadata().at(|| format!("cannot read {}", path.display()))?;
        if metadata.is_dir() {
            bail!("{} is a folder; name a file, or - for standard input", path.display());
        }
        Ok(Self(Some(path.to_owned())))
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        self.0.as_ref().map_or("standard input".into(), |path| path.display().to_string())
    }

    /// Its path, if it can be read more than once.
    pub fn file(&self) -> Option<&Path> {
        self.0.as_deref().filter(|path| path.is_file())
    }

    pub(crate) fn unreadable(&self) -> String {
        format!("cannot read {}", self.name())
    }

    /// Its bytes, with UTF-16 turned into UTF-8.
    pub(crate) fn bytes(&self) -> Result<impl BufRead + Send + use<>> {
        let bytes: Box<dyn Read + Send> = match &self.0 {
            Some(path) => Box::new(File::open(path).at(|| self.unreadable())?),
            None => Box::new(io::stdin()),
        };
        Ok(BufReader::new(without_utf16(bytes).at(|| self.unreadable())?))
    }

    /// Its JSON records.
    pub fn records(&self) -> Result<impl Iterator<Item = Result<Record>> + Send + use<>> {
        let unreadable = self.unreadable();
        Ok(Splitter::new(self.bytes()?).map(move |record| record.at(|| unreadable.clone())))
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
        self.file().map(digest).transpose().at(|| self.unreadable())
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
    source.bytes()?.read_to_end(&mut bytes).at(|| source.unreadable())?;
    furcate_core::decode_text(&bytes).at(|| source.name())
}

/// A file's first records, with their lines. It must have one, and a bad one is an error.
pub fn read_records<T>(
    path: &Path,
    limit: usize,
    parse: impl Fn(&Json) -> Result<T>,
) -> Result<Vec<(usize, T)>> {
    let mut records = Vec::new();
    for record in Source::new(path)?.records()?.take(limit) {
        let Record { line, json } = record?;
        let parsed = json.and_then(|json| parse(&json));
        records.push((line, parsed.at(|| format!("{}, line {line}", path.display()))?));
    }
    if records.is_empty() {
        bail!("{} has no records", path.display());
    }
    Ok(records)
}
