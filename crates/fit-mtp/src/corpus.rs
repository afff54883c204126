//! The model's continuations with their hidden states. They outgrow memory, so they are in a file.
//!
//! The file starts with a line of JSON: the format's version, an id, and what it was made from.
//! Each record then has a [`RecordHeader`], its tokens as u32, and its hidden rows as bf16, all
//! little-endian. The record of an output that was left out has no tokens.

use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use furcate_core::{Error, ErrorKind, ModelInfo, Result, Token};
use furcate_model_qwen::training::Sequence;
use half::bf16;
use serde_json::{Value, json};

const VERSION: u64 = 1;
/// The first line is never longer, so a file of another kind is not read whole.
const MAX_FIRST_LINE_BYTES: u64 = 4096;
/// One prompt in this many is held out, up to a limit that keeps evaluation quick.
const HELD_OUT_EVERY: usize = 8;
const MAX_HELD_OUT: usize = 64;

pub(crate) struct Corpus {
    file: File,
    path: PathBuf,
    hidden_size: usize,
    /// Where the last whole record ends.
    end_offset: u64,
    /// Tells this corpus from an earlier one of the same prompts.
    pub id: u64,
    pub records: Vec<Record>,
    /// The time that generating it took.
    pub elapsed: Duration,
}

/// One continuation. Its hidden rows stay in the file.
pub(crate) struct Record {
    pub prompt_index: usize,
    prompt_tokens: usize,
    tokens: Vec<Token>,
    hidden_offset: u64,
}

/// Four u32 in the file, in this order.
struct RecordHeader {
    prompt_index: usize,
    prompt_tokens: usize,
    total_tokens: usize,
    /// What the record added to the fit's time.
    milliseconds: usize,
}

/// Whether a prompt's continuation is used for evaluation, and not for training.
pub(crate) fn is_held_out(prompt_index: usize) -> bool {
    prompt_index.is_multiple_of(HELD_OUT_EVERY) && prompt_index < HELD_OUT_EVERY * MAX_HELD_OUT
}

impl Record {
    pub fn output(&self) -> &[Token] {
        &self.tokens[self.prompt_tokens..]
    }

    pub fn is_for_training(&self) -> bool {
        !self.output().is_empty() && !is_held_out(self.prompt_index)
    }

    pub fn is_for_evaluation(&self) -> bool {
        !self.output().is_empty() && is_held_out(self.prompt_index)
    }
}

impl RecordHeader {
    const WORDS: usize = 4;
    const BYTES: u64 = (Self::WORDS * size_of::<u32>()) as u64;

    fn from_words(words: &[u32]) -> Self {
        Self {
            prompt_index: words[0] as usize,
            prompt_tokens: words[1] as usize,
            total_tokens: words[2] as usize,
            milliseconds: words[3] as usize,
        }
    }

    fn to_words(&self) -> [u32; Self::WORDS] {
        [
            self.prompt_index,
            self.prompt_tokens,
            self.total_tokens,
            self.milliseconds,
        ]
        .map(|word| word as u32)
    }

    /// A record is empty, or has a prompt and at least two tokens of output.
    fn is_plausible(&self) -> bool {
        let is_empty = self.total_tokens == 0 && self.prompt_tokens == 0;
        is_empty || (1..self.total_tokens.saturating_sub(1)).contains(&self.prompt_tokens)
    }
}

impl Corpus {
    /// Starts the file anew, or with `resume` keeps the whole records that were made from `source`.
    pub fn open(path: PathBuf, source: &Value, info: &ModelInfo, resume: bool) -> Result<Self> {
        let file = open_locked(&path)?;
        let file_bytes = file.metadata().map_or(0, |metadata| metadata.len());
        let mut corpus = Self {
            file,
            path,
            hidden_size: info.hidden_size,
            end_offset: 0,
            id: RandomState::new().hash_one(()),
            records: Vec::new(),
            elapsed: Duration::ZERO,
        };
        if resume && file_bytes > 0 {
            corpus.read_first_line(source)?;
            corpus.read_records(file_bytes, info)?;
        }
        if file_bytes > corpus.end_offset {
            let truncated = corpus.file.set_len(corpus.end_offset);
            truncated.map_err(|error| write_error(&corpus.path, &error))?;
        }
        if corpus.end_offset == 0 {
            let first_line = json!({"version": VERSION, "id": corpus.id, "source": source});
            corpus.append(format!("{first_line}\n").as_bytes())?;
        }
        Ok(corpus)
    }

    /// Adds a prompt's continuation, or with `None` notes that it was left out.
    pub fn push(
        &mut self,
        prompt_index: usize,
        sequence: Option<Sequence>,
        took: Duration,
    ) -> Result<()> {
        let sequence = sequence.unwrap_or(Sequence {
            tokens: Vec::new(),
            prompt_tokens: 0,
            hidden: Vec::new(),
        });
        let header = RecordHeader {
            prompt_index,
            prompt_tokens: sequence.prompt_tokens,
            total_tokens: sequence.tokens.len(),
            milliseconds: took.as_millis() as usize,
        };
        let mut bytes = Vec::new();
        for word in header.to_words().iter().chain(&sequence.tokens) {
            bytes.extend(word.to_le_bytes());
        }
        let hidden_offset = self.end_offset + bytes.len() as u64;
        for &value in &sequence.hidden {
            bytes.extend(bf16::from_f32(value).to_le_bytes());
        }
        self.append(&bytes)?;
        self.records.push(Record {
            prompt_index,
            prompt_tokens: sequence.prompt_tokens,
            tokens: sequence.tokens,
            hidden_offset,
        });
        self.elapsed += took;
        Ok(())
    }

    /// A record with its hidden rows.
    pub fn load(&self, record: &Record) -> Result<Sequence> {
        let bytes =
            self.read_bytes(record.hidden_offset, self.hidden_bytes(record.tokens.len()))?;
        let (halves, _) = bytes.as_chunks();
        let hidden = halves
            .iter()
            .map(|&half| bf16::from_le_bytes(half).to_f32());
        Ok(Sequence {
            tokens: record.tokens.clone(),
            prompt_tokens: record.prompt_tokens,
            hidden: hidden.collect(),
        })
    }

    fn read_first_line(&mut self, source: &Value) -> Result<()> {
        let refusal = |cause: &str| {
            let path = self.path.display();
            Error::input(format!(
                "cannot resume from {path}: {cause}; restore that, or start again"
            ))
        };
        let mut line = Vec::new();
        BufReader::new((&self.file).take(MAX_FIRST_LINE_BYTES))
            .read_until(b'\n', &mut line)
            .map_err(|error| self.read_error(&error))?;
        let Ok(stored) = serde_json::from_slice::<Value>(&line) else {
            return Err(refusal("its first line has changed"));
        };
        if stored["version"] != VERSION {
            return Err(refusal("the version of furcate has changed"));
        }
        for part in ["model", "prompts"] {
            if stored["source"][part] != source[part] {
                return Err(refusal(&format!("the {part} changed since it was started")));
            }
        }
        self.id = stored["id"].as_u64().unwrap_or(0);
        self.end_offset = line.len() as u64;
        Ok(())
    }

    /// Stops at the first record that is incomplete or damaged, as an interruption leaves one.
    fn read_records(&mut self, file_bytes: u64, info: &ModelInfo) -> Result<()> {
        while self.end_offset + RecordHeader::BYTES <= file_bytes {
            let words = self.read_words(self.end_offset, RecordHeader::WORDS)?;
            let header = RecordHeader::from_words(&words);
            let tokens_offset = self.end_offset + RecordHeader::BYTES;
            let hidden_offset = tokens_offset + (header.total_tokens * size_of::<u32>()) as u64;
            let end_offset = hidden_offset + self.hidden_bytes(header.total_tokens) as u64;
            if end_offset > file_bytes || !header.is_plausible() {
                break;
            }
            let tokens = self.read_words(tokens_offset, header.total_tokens)?;
            if info.check_tokens(tokens.iter().copied()).is_err() {
                break;
            }
            self.records.push(Record {
                prompt_index: header.prompt_index,
                prompt_tokens: header.prompt_tokens,
                tokens,
                hidden_offset,
            });
            self.end_offset = end_offset;
            self.elapsed += Duration::from_millis(header.milliseconds as u64);
        }
        Ok(())
    }

    /// The last token never goes through the model, so it has no row.
    fn hidden_bytes(&self, tokens: usize) -> usize {
        tokens.saturating_sub(1) * self.hidden_size * size_of::<bf16>()
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file
            .seek(SeekFrom::Start(self.end_offset))
            .and_then(|_| self.file.write_all(bytes))
            .map_err(|error| write_error(&self.path, &error))?;
        self.end_offset += bytes.len() as u64;
        Ok(())
    }

    fn read_bytes(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        let mut file = &self.file;
        let mut bytes = vec![0; count];
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(|error| self.read_error(&error))?;
        Ok(bytes)
    }

    fn read_words(&self, offset: u64, count: usize) -> Result<Vec<u32>> {
        let bytes = self.read_bytes(offset, count * size_of::<u32>())?;
        let (words, _) = bytes.as_chunks();
        Ok(words.iter().map(|&word| u32::from_le_bytes(word)).collect())
    }

    fn read_error(&self, error: &io::Error) -> Error {
        let message = format!("cannot read {} ({error})", self.path.display());
        Error::new(ErrorKind::Io, message)
    }
}

/// Opens or creates the file without truncating it, because another fit may be writing to it.
fn open_locked(path: &Path) -> Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .map_err(|error| write_error(path, &error))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        let message = format!(
            "another fit is writing to {}; let it end first",
            path.display()
        );
        return Err(Error::input(message));
    }
    Ok(file)
}

pub(crate) fn write_error(path: &Path, error: &io::Error) -> Error {
    let mut message = format!("cannot write to {} ({error})", path.display());
    if error.kind() == io::ErrorKind::StorageFull {
        message += "; free some space, and resume the fit";
    }
    Error::new(ErrorKind::Io, message)
}
