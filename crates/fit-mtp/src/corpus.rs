//! The model's continuations with their hidden states, in a file, because they outgrow memory.
//!
//! A line of JSON has the format's version, an id, and what the file was made from. Each record has four
//! u32 (its prompt's index, the prompt's length, the count of tokens, and the milliseconds that it
//! added to the fit), then the tokens as u32 and the hidden rows as bf16, all little-endian. An
//! output that was left out has no tokens.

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

pub(crate) struct Corpus {
    file: File,
    path: PathBuf,
    width: usize,
    end: u64,
    /// Tells it from an earlier one of the same prompts.
    pub id: u64,
    pub records: Vec<Record>,
    /// What making it took.
    pub elapsed: Duration,
}

pub(crate) struct Record {
    pub prompt: usize,
    prompt_tokens: usize,
    tokens: Vec<Token>,
    hidden_at: u64,
}

impl Record {
    pub fn output(&self) -> &[Token] {
        &self.tokens[self.prompt_tokens..]
    }
}

pub(crate) fn unwritable(path: &Path, error: &io::Error) -> Error {
    let remedy = if error.kind() == io::ErrorKind::StorageFull {
        "; free some space, and resume the fit"
    } else {
        ""
    };
    Error::new(
        ErrorKind::Io,
        format!("cannot write to {} ({error}){remedy}", path.display()),
    )
}

impl Corpus {
    /// Starts the file anew, or with `resume` keeps the whole records that were made from `source`.
    pub fn open(path: PathBuf, source: &Value, info: &ModelInfo, resume: bool) -> Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path);
        let file = file.map_err(|error| unwritable(&path, &error))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::input(format!(
                "another fit is writing to {}; let it end first",
                path.display()
            )));
        }
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let mut corpus = Self {
            file,
            path,
            width: info.hidden_size,
            end: 0,
            id: RandomState::new().hash_one(()),
            records: Vec::new(),
            elapsed: Duration::ZERO,
        };
        if resume && length > 0 {
            corpus.read(source, length, info)?;
        }
        if length > corpus.end {
            corpus
                .file
                .set_len(corpus.end)
                .map_err(|error| unwritable(&corpus.path, &error))?;
        }
        if corpus.end == 0 {
            corpus.write(
                format!(
                    "{}\n",
                    json!({"version": VERSION, "id": corpus.id, "source": source})
                )
                .as_bytes(),
            )?;
        }
        Ok(corpus)
    }

    fn read(&mut self, source: &Value, length: u64, info: &ModelInfo) -> Result<()> {
        let refusal = |cause: &str| {
            Error::input(format!(
                "cannot resume from {}: {cause}; restore that, or start again",
                self.path.display()
            ))
        };
        let mut line = Vec::new();
        BufReader::new((&self.file).take(4096))
            .read_until(b'\n', &mut line)
            .map_err(|error| self.unreadable(&error))?;
        let header: Value =
            serde_json::from_slice(&line).map_err(|_| refusal("its first line has changed"))?;
        if header["version"] != VERSION {
            return Err(refusal("the version of furcate has changed"));
        } else if let Some(part) = ["model", "prompts"]
            .into_iter()
            .find(|&part| header["source"][part] != source[part])
        {
            return Err(refusal(&format!("the {part} changed since it was started")));
        }
        (self.end, self.id) = (line.len() as u64, header["id"].as_u64().unwrap_or(0));
        // What is left over is the record that an interruption tore.
        while self.end + 16 <= length {
            let head = self.words(self.end, 4)?;
            let [prompt, prompt_tokens, count] = [0, 1, 2].map(|at| head[at] as usize);
            let hidden_at = self.end + 16 + 4 * count as u64;
            let end = hidden_at + self.hidden_bytes(count) as u64;
            if end > length
                || (count, prompt_tokens) != (0, 0)
                    && !(1..count.saturating_sub(1)).contains(&prompt_tokens)
            {
                break;
            }
            let tokens = self.words(self.end + 16, count)?;
            if info.check_tokens(tokens.iter().copied()).is_err() {
                break;
            }
            self.records.push(Record {
                prompt,
                prompt_tokens,
                tokens,
                hidden_at,
            });
            (self.end, self.elapsed) = (end, self.elapsed + Duration::from_millis(head[3].into()));
        }
        Ok(())
    }

    /// Adds a prompt's continuation, or notes that it was left out.
    pub fn push(
        &mut self,
        prompt: usize,
        sequence: Option<Sequence>,
        took: Duration,
    ) -> Result<()> {
        let (tokens, prompt_tokens, hidden) = sequence
            .map(|own| (own.tokens, own.prompt_tokens, own.hidden))
            .unwrap_or_default();
        let head = [
            prompt,
            prompt_tokens,
            tokens.len(),
            took.as_millis() as usize,
        ]
        .map(|word| word as u32);
        let mut bytes = Vec::from_iter(
            head.iter()
                .chain(&tokens)
                .flat_map(|word| word.to_le_bytes()),
        );
        let hidden_at = self.end + bytes.len() as u64;
        bytes.extend(
            hidden
                .into_iter()
                .flat_map(|value| bf16::from_f32(value).to_le_bytes()),
        );
        self.write(&bytes)?;
        self.records.push(Record {
            prompt,
            prompt_tokens,
            tokens,
            hidden_at,
        });
        self.elapsed += took;
        Ok(())
    }

    pub fn sequence(&self, record: &Record) -> Result<Sequence> {
        let bytes = self.bytes(record.hidden_at, self.hidden_bytes(record.tokens.len()))?;
        let hidden = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&half| bf16::from_le_bytes(half).to_f32());
        Ok(Sequence {
            tokens: record.tokens.clone(),
            prompt_tokens: record.prompt_tokens,
            hidden: hidden.collect(),
        })
    }

    fn hidden_bytes(&self, tokens: usize) -> usize {
        tokens.saturating_sub(1) * self.width * size_of::<bf16>()
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self
            .file
            .seek(SeekFrom::Start(self.end))
            .and_then(|_| self.file.write_all(bytes));
        self.end += bytes.len() as u64;
        written.map_err(|error| unwritable(&self.path, &error))
    }

    fn bytes(&self, at: u64, count: usize) -> Result<Vec<u8>> {
        let (mut file, mut bytes) = (&self.file, vec![0; count]);
        let read = file
            .seek(SeekFrom::Start(at))
            .and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes)
            .map_err(|error| self.unreadable(&error))
    }

    fn words(&self, at: u64, count: usize) -> Result<Vec<u32>> {
        Ok(self
            .bytes(at, 4 * count)?
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word))
            .collect())
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        Error::new(
            ErrorKind::Io,
            format!("cannot read {} ({error})", self.path.display()),
        )
    }
}
