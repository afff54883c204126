//! The container. Every count and offset is checked against the file's size before it is used.

use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use furcate_core::Result;
use serde_json::{Map, Value};

use super::types::{SUPPORTED, tensor_type};
use crate::files::{damaged, in_file, unreadable};
use crate::settings::unsupported;
use crate::tensors::{Shard, Stored};

/// Far above any vocabulary or template, and low enough to bound the memory.
const MOST_ITEMS: u64 = 2 << 20;
const LONGEST_STRING: u64 = 32 << 20;

/// What a file says before its data.
pub struct Header {
    /// Its settings.
    pub metadata: Map<String, Value>,
    /// Its tensors, by name.
    pub tensors: Vec<(String, Stored)>,
}

struct Reader<'a> {
    shard: &'a Arc<Shard>,
    bytes: BufReader<&'a std::fs::File>,
    at: u64,
    items: u64,
    is_cut_off: bool,
}

/// Reads and checks the header, and those of the other parts if the file is one of several.
pub fn read_header(path: &Path) -> Result<Header> {
    let names = parts(&path.file_name().unwrap_or_default().to_string_lossy());
    let first = if names.len() > 1 {
        &path.with_file_name(&names[0])
    } else {
        path
    };
    let mut header = read_part(first)?;
    let number = |header: &Header, key| header.metadata.get(key).and_then(Value::as_u64);
    let count = number(&header, "split.count").unwrap_or(1).max(1);
    if count != names.len() as u64 {
        let cause = format!(
            "it is one of {count} parts; name them as NAME-00001-of-{count:05}.gguf and so on"
        );
        return Err(damaged(first, cause));
    }
    for (index, name) in (1..).zip(&names[1..]) {
        let path = path.with_file_name(name);
        let part = read_part(&path)?;
        if number(&part, "split.no") != Some(index) {
            return Err(damaged(
                &path,
                "it is another part than its name says; fetch it again",
            ));
        }
        header.tensors.extend(part.tensors);
    }
    Ok(header)
}

/// The names of all the parts, if `name` ends as `-00001-of-00003.gguf` does, or else itself.
pub(crate) fn parts(name: &str) -> Vec<String> {
    let split = || {
        let (start, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, own) = start.rsplit_once('-')?;
        let number = |digits: &str| {
            digits
                .parse::<u32>()
                .ok()
                .filter(|&own| digits.len() == 5 && own > 0)
        };
        let count = number(own).and(number(count))?;
        Some(
            (1..=count)
                .map(|part| format!("{stem}-{part:05}-of-{count:05}.gguf"))
                .collect(),
        )
    };
    split().unwrap_or_else(|| vec![name.to_owned()])
}

/// Whether the start of a file that is still being fetched stops within its header.
#[cfg(feature = "hub")]
pub(crate) fn ends_in_header(path: &Path) -> bool {
    Shard::open(path).is_ok_and(|shard| {
        let mut reader = Reader::new(&shard);
        read_lists(&mut reader).is_err() && reader.is_cut_off
    })
}

/// The tensors' offsets are still from the start of the data.
fn read_lists(reader: &mut Reader) -> Result<Header> {
    let (shard, path) = (reader.shard, &reader.shard.path);
    std::io::Seek::rewind(&mut &shard.file).map_err(|error| unreadable(path, error))?;
    if &reader.array()? != b"GGUF" {
        return Err(shard.broken("this is not a GGUF file"));
    }
    let version = reader.small()?;
    if !(2..=3).contains(&version) {
        return Err(in_file(path)(unsupported(
            format_args!("GGUF version {version}"),
            "use a little-endian file of version 2 or 3",
        )));
    }
    let (tensor_count, key_count) = (reader.count()?, reader.count()?);
    let mut metadata = Map::new();
    for _ in 0..key_count {
        let (key, kind) = (reader.string()?, reader.small()?);
        metadata.insert(key, reader.value(kind, true)?);
    }
    let tensors = (0..tensor_count)
        .map(|_| reader.tensor())
        .collect::<Result<_>>()?;
    Ok(Header { metadata, tensors })
}

fn read_part(path: &Path) -> Result<Header> {
    let shard = Shard::open(path)?;
    let mut reader = Reader::new(&shard);
    let Header {
        metadata,
        mut tensors,
    } = read_lists(&mut reader)?;
    let alignment = metadata
        .get("general.alignment")
        .map_or(Some(32), Value::as_u64)
        .filter(|alignment| alignment.is_power_of_two());
    let start = reader.at.next_multiple_of(
        alignment.ok_or_else(|| shard.broken("general.alignment is no power of two"))?,
    );
    let mut total = start;
    for (_, tensor) in &mut tensors {
        (tensor.offset, total) = (
            start.saturating_add(tensor.offset),
            total.saturating_add(tensor.bytes as u64),
        );
        shard.require(total.max(tensor.offset.saturating_add(tensor.bytes as u64)))?;
    }
    Ok(Header { metadata, tensors })
}

impl<'a> Reader<'a> {
    fn new(shard: &'a Arc<Shard>) -> Self {
        Self {
            shard,
            bytes: BufReader::new(&shard.file),
            at: 0,
            items: 0,
            is_cut_off: false,
        }
    }

    fn require(&mut self, end: u64) -> Result<()> {
        self.shard
            .require(end)
            .inspect_err(|_| self.is_cut_off = true)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.at += bytes.len() as u64;
        self.require(self.at)?;
        self.bytes
            .read_exact(bytes)
            .map_err(|error| unreadable(&self.shard.path, error))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn small(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// A number of things that take at least a byte each.
    fn length(&mut self, most: u64) -> Result<u64> {
        let len = u64::from_le_bytes(self.array()?);
        if len > most {
            return Err(self.shard.broken(format_args!(
                "the header is damaged: it has a count of {len}"
            )));
        }
        self.require(self.at + len).map(|()| len)
    }

    fn count(&mut self) -> Result<u64> {
        let count = self.length(MOST_ITEMS - self.items)?;
        self.items += count;
        Ok(count)
    }

    fn string(&mut self) -> Result<String> {
        let mut bytes = vec![0; self.length(LONGEST_STRING)? as usize];
        self.fill(&mut bytes)?;
        String::from_utf8(bytes).map_err(|_| {
            self.shard
                .broken("the header is damaged: a string is not UTF-8")
        })
    }

    fn value(&mut self, kind: u32, may_be_array: bool) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.array()?).into(),
            1 => i8::from_le_bytes(self.array()?).into(),
            2 => u16::from_le_bytes(self.array()?).into(),
            3 => i16::from_le_bytes(self.array()?).into(),
            4 => self.small()?.into(),
            5 => i32::from_le_bytes(self.array()?).into(),
            6 => f32::from_le_bytes(self.array()?).into(),
            7 => (self.array()? != [0]).into(),
            8 => self.string()?.into(),
            9 if may_be_array => {
                let (kind, count) = (self.small()?, self.count()?);
                (0..count)
                    .map(|_| self.value(kind, false))
                    .collect::<Result<_>>()?
            }
            10 => u64::from_le_bytes(self.array()?).into(),
            11 => i64::from_le_bytes(self.array()?).into(),
            12 => f64::from_le_bytes(self.array()?).into(),
            _ => {
                return Err(self.shard.broken(format_args!(
                    "the header is damaged: a value has the type {kind}"
                )));
            }
        })
    }

    /// Its offset is still from the start of the data.
    fn tensor(&mut self) -> Result<(String, Stored)> {
        let (name, rank, shard) = (self.string()?, self.small()?, self.shard);
        let wrong = || {
            shard.broken(format_args!(
                "the header is damaged: the shape of {name:?} is impossible"
            ))
        };
        if !(1..=4).contains(&rank) {
            return Err(wrong());
        }
        let lengths = (0..rank)
            .map(|_| usize::try_from(u64::from_le_bytes(self.array()?)).map_err(|_| wrong()));
        let mut shape = lengths.collect::<Result<Vec<_>>>()?;
        let (encoding, values, bytes) = tensor_type(self.small()?).map_err(|kind| {
            in_file(&shard.path)(unsupported(
                format_args!("the type {kind} of {name}"),
                &format!("use a file of {SUPPORTED}, such as Q4_K_M"),
            ))
        })?;
        let count = shape
            .iter()
            .try_fold(1usize, |count, &len| count.checked_mul(len))
            .filter(|&count| count > 0 && shape[0].is_multiple_of(values));
        let bytes = count
            .and_then(|count| (count / values).checked_mul(bytes))
            .ok_or_else(wrong)?;
        shape.reverse();
        Ok((
            name,
            Stored {
                shard: shard.clone(),
                offset: u64::from_le_bytes(self.array()?),
                bytes,
                shape,
                encoding,
            },
        ))
    }
}
