//! A text and its state in one file, which a person can keep or send.
//!
//! Its sections are the text, its tokens as 32-bit numbers, a hash of the model's key, and then the
//! state's parts. A release that cannot use the state still has the text and the tokens.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use furcate_core::{Error, ErrorKind, Model, Result, State, StateCodec, Token};
use sha2::{Digest, Sha256};

use crate::memory::Hold;
use crate::parts::{run_count, write_part};
use crate::sections::{Format, damage, is_damage, read_section, write_section};

const FORMAT: Format = Format {
    magic: *b"FURCTEXT",
    version: 1,
};

/// An open file of a text and its state.
pub struct SavedText {
    text: String,
    tokens: Vec<Token>,
    path: PathBuf,
    /// It is read up to the key.
    file: BufReader<File>,
}

fn failure(path: &Path, error: &io::Error) -> Error {
    match is_damage(error) {
        true => Error::input("this saved text is damaged or cut short"),
        false => Error::new(ErrorKind::Io, error.to_string()),
    }
    .at(path.display())
}

fn hash_of_key<S>(codec: &dyn StateCodec<S>) -> Result<[u8; 32]> {
    Ok(Sha256::digest(codec.key()?).into())
}

impl SavedText {
    /// Writes `text` with the state that `model` has for it. Only its owner can read the file.
    ///
    /// It replaces an earlier saved text, in one step, but no other kind of file.
    pub fn write<M: Model + ?Sized>(
        path: &Path,
        model: &M,
        text: &str,
        hold: &Hold<M::State>,
    ) -> Result<()> {
        let failed = |error: io::Error| failure(path, &error);
        if path.exists() && !is_replaceable(path).map_err(failed)? {
            let message = "this file exists and is no saved text; delete it, or take another name";
            return Err(Error::input(message).at(path.display()));
        }
        let folder = std::path::absolute(path).map_err(failed)?;
        let folder = folder.parent().unwrap_or(&folder);
        let partial =
            tempfile::NamedTempFile::new_in(folder).map_err(|error| failed(error.kind().into()))?;
        let mut file = BufWriter::new(partial.as_file());
        FORMAT.write_header(&mut file).map_err(failed)?;
        let mut add = |bytes: &[u8]| write_section(&mut file, bytes).map_err(failed);
        add(text.as_bytes())?;
        add(&Vec::from_iter(
            hold.tokens().iter().flat_map(|token| token.to_le_bytes()),
        ))?;
        match model.codec() {
            Some(codec) => {
                add(&hash_of_key(codec)?)?;
                for index in 0..=run_count(hold.state().len()) {
                    add(&write_part(codec, hold.state(), index)?)?;
                }
            }
            None => add(&[])?,
        }
        let file = file
            .into_inner()
            .map_err(|error| failed(error.into_error()))?;
        file.sync_all().map_err(failed)?;
        partial.persist(path).map_err(|error| failed(error.error))?;
        Ok(())
    }

    /// Reads the text and the tokens.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error: io::Error| failure(path, &error);
        let refused = |message: &str| Err(Error::input(message).at(path.display()));
        let mut file = BufReader::new(File::open(path).map_err(failed)?);
        match FORMAT.read_version(&mut file).map_err(failed)? {
            None => return refused("this is no text that furcate saved"),
            Some(version) if version == FORMAT.version => {}
            Some(version) => {
                return refused(&format!(
                    "this saved text has version {version}, and needs a later furcate"
                ));
            }
        }
        let mut text = Vec::new();
        read_section(&mut file, &mut text).map_err(failed)?;
        let mut tokens = Vec::new();
        read_section(&mut file, &mut tokens).map_err(failed)?;
        let tokens = tokens.as_chunks().0.iter().copied();
        Ok(Self {
            text: String::from_utf8(text).map_err(|_| failed(damage()))?,
            tokens: tokens.map(Token::from_le_bytes).collect(),
            path: path.to_owned(),
            file,
        })
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The tokens that its state has read, with those of the prompt before the text.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The state, or `None` if `model` would compute other bits for those tokens.
    pub fn into_state<M: Model + ?Sized>(mut self, model: &M) -> Result<Option<M::State>> {
        let Some(codec) = model.codec() else {
            return Ok(None);
        };
        let failed = |error: io::Error| failure(&self.path, &error);
        let buffer = &mut Vec::new();
        if read_section(&mut self.file, buffer).map_err(failed)? != hash_of_key(codec)? {
            return Ok(None);
        }
        let mut reader = codec.reader();
        for _ in 0..run_count(self.tokens.len()) {
            reader.read_run(read_section(&mut self.file, buffer).map_err(failed)?)?;
        }
        let end = read_section(&mut self.file, buffer).map_err(failed)?;
        let state = reader.finish(Some(end))?;
        if state.len() != self.tokens.len() {
            return Err(failed(damage()));
        }
        Ok(Some(state))
    }
}

/// An empty file is what a program gets that asks the system for a temporary one.
fn is_replaceable(path: &Path) -> io::Result<bool> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Ok(false);
    }
    Ok(metadata.len() == 0 || FORMAT.read_version(&mut File::open(path)?)?.is_some())
}

impl fmt::Debug for SavedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedText")
            .field("path", &self.path)
            .field("tokens", &self.tokens.len())
            .finish_non_exhaustive()
    }
}
