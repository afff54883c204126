//! An input: its bytes, its text and its JSON records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Decoder, Encoding, UTF_8};
use encoding_rs_rw::{DecodingReader, MalformedError};
use furcate_core::Result;
use furcate_core::json::Json;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::delimited::count_byte;
use crate::error::{At, bail, refusal};
use crate::images::{FILE_COLUMN, ImageColumn, list_folder};
use crate::split::{Record, Splitter};

/// A file, or standard input.
pub struct Source {
    path: Option<PathBuf>,
    pub(crate) encoding: &'static Encoding,
    copy: Option<NamedTempFile>,
    pub(crate) image_column: Option<Arc<ImageColumn>>,
}

/// Text that is being decoded, and the line that it has come to.
struct Decoded<R> {
    text: DecodingReader<BufReader<R>>,
    line: usize,
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The first bytes can change the encoding, and at the end the decoder is gone.
        let before = self.text.decoder_ref().map_or(UTF_8, Decoder::encoding);
        let count = self.text.read(buffer).map_err(|error| {
            if MalformedError::wrapped_in(&error).is_none() {
                return error;
            }
            let encoding = self
                .text
                .decoder_ref()
                .map_or(before, Decoder::encoding)
                .name();
            let message = format!(
                "line {} is not valid {encoding}; name the encoding, such as windows-1252 for \
                 Excel's Western files",
                self.line
            );
            io::Error::other(refusal(message, &["encoding"]))
        })?;
        self.line += count_byte(&buffer[..count], b'\n');
        Ok(count)
    }
}

impl Source {
    /// Checks that `path` can be read. `-` is standard input. Its text is in the encoding of its
    /// byte-order mark, else in `encoding`, else in UTF-8.
    pub fn new(path: &Path, encoding: Option<&'static Encoding>) -> Result<Self> {
        let path = (path != Path::new("-")).then(|| path.to_owned());
        if let Some(path) = &path
            && path
                .metadata()
                .at(|| format!("cannot read {}", path.display()))?
                .is_dir()
        {
            bail!(
                "{} is a folder; name a file, or - for standard input",
                path.display()
            );
        }
        Ok(Self {
            path,
            encoding: encoding.unwrap_or(UTF_8),
            copy: None,
            image_column: None,
        })
    }

    /// A table with a row for each image below `folder`. `with_labels`, it has their subfolders too.
    pub fn of_images(folder: &Path, with_labels: bool) -> Result<Self> {
        let column = ImageColumn {
            name: FILE_COLUMN.to_owned(),
            folder: folder.to_owned(),
        };
        Ok(Self {
            path: Some(folder.to_owned()),
            encoding: UTF_8,
            copy: Some(list_folder(folder, with_labels)?),
            image_column: Some(Arc::new(column)),
        })
    }

    /// Makes the cells of a column images. Their paths are relative to the table's folder.
    pub fn set_image_column(&mut self, name: &str) {
        let folder = self.file().and_then(Path::parent).unwrap_or(Path::new(""));
        self.image_column = Some(Arc::new(ImageColumn {
            name: name.to_owned(),
            folder: folder.to_owned(),
        }));
    }

    /// The name of the column whose cells are images, if there is one.
    pub fn image_column(&self) -> Option<&str> {
        Some(&self.image_column.as_ref()?.name)
    }

    /// Copies a pipe to a temporary file, so that it can be read more than once.
    pub fn keep(&mut self) -> Result<()> {
        if self.file().is_none() {
            let mut copy = NamedTempFile::new().at(|| "cannot make a temporary file")?;
            io::copy(&mut self.bytes()?, &mut copy)
                .at(|| format!("cannot copy {}", self.name()))?;
            self.copy = Some(copy);
        }
        Ok(())
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        self.path
            .as_ref()
            .map_or("standard input".into(), |path| path.display().to_string())
    }

    /// Its path, if it can be read more than once.
    pub fn file(&self) -> Option<&Path> {
        let copy = self.copy.as_ref().map(NamedTempFile::path);
        copy.or(self.path.as_deref()).filter(|path| path.is_file())
    }

    pub(crate) fn unreadable(&self) -> String {
        format!("cannot read {}", self.name())
    }

    pub(crate) fn bytes(&self) -> Result<Box<dyn Read + Send>> {
        Ok(match self.file().or(self.path.as_deref()) {
            Some(path) => Box::new(File::open(path).at(|| self.unreadable())?),
            None => Box::new(io::stdin()),
        })
    }

    /// Its `bytes` as UTF-8.
    pub(crate) fn decoded<R: Read + Send>(&self, bytes: R) -> impl BufRead + Send + use<R> {
        let text = DecodingReader::new(BufReader::new(bytes), self.encoding.new_decoder());
        BufReader::new(Decoded { text, line: 1 })
    }

    /// Its JSON records.
    pub fn records(&self) -> Result<impl Iterator<Item = Result<Record>> + Send + use<>> {
        let unreadable = self.unreadable();
        Ok(Splitter::new(self.decoded(self.bytes()?))
            .map(move |record| record.at(|| unreadable.clone())))
    }

    /// The number of records in a file.
    pub fn count(&self) -> Result<Option<usize>> {
        let count = |_| {
            self.records()?
                .try_fold(0, |count, record| record.map(|_| count + 1))
        };
        self.file().map(count).transpose()
    }

    /// A hash of a file's bytes.
    pub fn digest(&self) -> Result<Option<String>> {
        self.file()
            .map(file_digest)
            .transpose()
            .at(|| self.unreadable())
    }

    /// Its first records, with their lines. It must have one, and a bad one is an error.
    pub fn parse_records<T>(
        &self,
        limit: usize,
        parse: impl Fn(&Json) -> Result<T>,
    ) -> Result<Vec<(usize, T)>> {
        let mut records = Vec::new();
        for record in self.records()?.take(limit) {
            let Record { line, json } = record?;
            let parsed = json.and_then(|json| parse(&json));
            records.push((line, parsed.at(|| format!("{}, line {line}", self.name()))?));
        }
        if records.is_empty() {
            bail!("{} has no records", self.name());
        }
        Ok(records)
    }
}

pub(crate) fn file_digest(path: &Path) -> io::Result<String> {
    let mut digest = Sha256::new();
    io::copy(&mut File::open(path)?, &mut digest)?;
    Ok(format!("{:x}", digest.finalize()))
}

/// A small file of settings as text. `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let source = Source::new(path, None)?;
    let mut bytes = Vec::new();
    source
        .bytes()?
        .read_to_end(&mut bytes)
        .at(|| source.unreadable())?;
    furcate_core::decode_text(&bytes).at(|| source.name())
}
