//! Reads the header of a GGUF model, which may be split into several files.

use std::path::Path;

use furcate_core::Result;
use serde_json::{Map, Value};

use super::reader::Reader;
use crate::files::{GGUF_MAGIC, damaged, in_file};
use crate::settings::unsupported;
use crate::tensors::{Shard, StoredTensor};

/// The alignment of the data in a file that states none.
const DEFAULT_ALIGNMENT: u64 = 32;
/// The digits of each number in `-00001-of-00003.gguf`.
const PART_DIGITS: usize = 5;

/// What a file says before its data.
pub struct Header {
    /// Its settings.
    pub metadata: Map<String, Value>,
    /// Its tensors, by name.
    pub tensors: Vec<(String, StoredTensor)>,
}

impl Header {
    fn number(&self, key: &str) -> Option<u64> {
        self.metadata.get(key)?.as_u64()
    }
}

/// Reads and checks the header, and those of the other parts if the file is one of several.
pub fn read_header(path: &Path) -> Result<Header> {
    let names = part_names(&path.file_name().unwrap_or_default().to_string_lossy());
    let first_path = if names.len() > 1 {
        &path.with_file_name(&names[0])
    } else {
        path
    };
    let mut header = read_part(first_path)?;
    let count = header.number("split.count").unwrap_or(1).max(1);
    if count != names.len() as u64 {
        let cause = format!(
            "it is one of {count} parts; name them as NAME-00001-of-{count:05}.gguf and so on"
        );
        return Err(damaged(first_path, cause));
    }
    for (index, name) in names.iter().enumerate().skip(1) {
        let part_path = path.with_file_name(name);
        let part = read_part(&part_path)?;
        if part.number("split.no") != Some(index as u64) {
            let cause = "it is another part than its name says; fetch it again";
            return Err(damaged(&part_path, cause));
        }
        header.tensors.extend(part.tensors);
    }
    Ok(header)
}

/// The names of all the parts, if `name` ends as `-00001-of-00003.gguf` does, or else just `name`.
pub(crate) fn part_names(name: &str) -> Vec<String> {
    let Some((stem, count)) = stem_and_part_count(name) else {
        return vec![name.to_owned()];
    };
    (1..=count)
        .map(|part| format!("{stem}-{part:05}-of-{count:05}.gguf"))
        .collect()
}

fn stem_and_part_count(name: &str) -> Option<(&str, u32)> {
    let parse = |digits: &str| {
        let number: u32 = digits.parse().ok()?;
        (digits.len() == PART_DIGITS && number > 0).then_some(number)
    };
    let (start, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, part) = start.rsplit_once('-')?;
    parse(part)?;
    Some((stem, parse(count)?))
}

/// Whether the start of a file that is still being downloaded stops within its header.
#[cfg(feature = "hub")]
pub(crate) fn ends_in_header(path: &Path) -> bool {
    let Ok(shard) = Shard::open(path) else {
        return false;
    };
    let Ok(mut reader) = Reader::new(&shard) else {
        return false;
    };
    read_entries(&shard, &mut reader).is_err() && reader.is_cut_off
}

/// Reads one file's header, and checks that the file holds every tensor that it lists.
fn read_part(path: &Path) -> Result<Header> {
    let shard = Shard::open(path)?;
    let mut reader = Reader::new(&shard)?;
    let mut header = read_entries(&shard, &mut reader)?;
    let alignment = match header.metadata.get("general.alignment") {
        Some(alignment) => alignment.as_u64(),
        None => Some(DEFAULT_ALIGNMENT),
    };
    let Some(alignment) = alignment.filter(|alignment| alignment.is_power_of_two()) else {
        return Err(shard.corrupt("general.alignment is no power of two"));
    };
    let data_start = reader.position.next_multiple_of(alignment);
    // The sizes are summed too, so that tensors which overlap cannot claim more than the file has.
    let mut total_bytes = data_start;
    for (_, tensor) in &mut header.tensors {
        tensor.offset = data_start.saturating_add(tensor.offset);
        total_bytes = total_bytes.saturating_add(tensor.bytes as u64);
        let tensor_end = tensor.offset.saturating_add(tensor.bytes as u64);
        shard.require_size(total_bytes.max(tensor_end))?;
    }
    Ok(header)
}

/// Reads the metadata and the list of tensors, whose offsets count from the start of the data.
fn read_entries(shard: &Shard, reader: &mut Reader) -> Result<Header> {
    if reader.array()? != GGUF_MAGIC {
        return Err(shard.corrupt("this is not a GGUF file"));
    }
    let version = reader.u32()?;
    if !(2..=3).contains(&version) {
        let remedy = "use a little-endian file of version 2 or 3";
        let error = unsupported(format_args!("GGUF version {version}"), remedy);
        return Err(in_file(&shard.path)(error));
    }
    let tensor_count = reader.item_count()?;
    let key_count = reader.item_count()?;
    let mut metadata = Map::new();
    for _ in 0..key_count {
        let key = reader.string()?;
        metadata.insert(key, reader.value()?);
    }
    let mut tensors = Vec::new();
    for _ in 0..tensor_count {
        let name = reader.string()?;
        let tensor = reader.tensor(&name)?;
        tensors.push((name, tensor));
    }
    Ok(Header { metadata, tensors })
}
