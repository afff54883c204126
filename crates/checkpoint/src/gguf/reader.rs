//! Decodes the values in a GGUF header. Every count is checked against the file's size before use.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::sync::Arc;

use furcate_core::{Error, Result};
use serde_json::Value;

use super::types::{SUPPORTED_TYPES, tensor_type, unsupported_type_name};
use crate::files::{in_file, unreadable};
use crate::settings::unsupported;
use crate::tensors::{Shard, StoredTensor};

/// The items of all lists together. It is far above any vocabulary, and still bounds the memory.
const MAX_ITEMS: u64 = 2 << 20;
/// This is far above any chat template.
const MAX_STRING_BYTES: u64 = 32 << 20;
/// ggml's limit on the dimensions of a tensor.
const MAX_RANK: u32 = 4;

/// GGUF's numbers for the types of metadata.
mod value_type {
    pub const U8: u32 = 0;
    pub const I8: u32 = 1;
    pub const U16: u32 = 2;
    pub const I16: u32 = 3;
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
    pub const U64: u32 = 10;
    pub const I64: u32 = 11;
    pub const F64: u32 = 12;
}

pub(super) struct Reader<'a> {
    shard: &'a Arc<Shard>,
    buffered: BufReader<&'a File>,
    /// The bytes that have been read.
    pub position: u64,
    /// The items of all lists so far.
    items: u64,
    /// Whether a read failed because the file ended.
    pub is_cut_off: bool,
}

impl<'a> Reader<'a> {
    /// A reader at the start of the file.
    pub fn new(shard: &'a Arc<Shard>) -> Result<Self> {
        let mut file = &shard.file;
        // On Windows, a read by position moves the file's cursor.
        let rewound = file.rewind();
        rewound.map_err(|error| unreadable(&shard.path, error))?;
        Ok(Self {
            shard,
            buffered: BufReader::new(file),
            position: 0,
            items: 0,
            is_cut_off: false,
        })
    }

    fn damaged(&self, cause: impl Display) -> Error {
        let cause = format!("the header is damaged: {cause}");
        self.shard.corrupt(cause)
    }

    fn require_size(&mut self, size: u64) -> Result<()> {
        let outcome = self.shard.require_size(size);
        self.is_cut_off |= outcome.is_err();
        outcome
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.require_size(self.position)?;
        let outcome = self.buffered.read_exact(bytes);
        outcome.map_err(|error| unreadable(&self.shard.path, error))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Reads a number of things that take at least a byte each.
    fn length(&mut self, max: u64) -> Result<u64> {
        let length = self.u64()?;
        if length > max {
            return Err(self.damaged(format_args!("it has a count of {length}")));
        }
        self.require_size(self.position + length)?;
        Ok(length)
    }

    /// Reads the length of a list.
    pub fn item_count(&mut self) -> Result<u64> {
        let count = self.length(MAX_ITEMS - self.items)?;
        self.items += count;
        Ok(count)
    }

    pub fn string(&mut self) -> Result<String> {
        let mut bytes = vec![0; self.length(MAX_STRING_BYTES)? as usize];
        self.read_exact(&mut bytes)?;
        String::from_utf8(bytes).map_err(|_| self.damaged("a string is not UTF-8"))
    }

    /// Reads a type and then a value of it. Arrays of arrays are refused.
    pub fn value(&mut self) -> Result<Value> {
        let type_id = self.u32()?;
        if type_id != value_type::ARRAY {
            return self.scalar(type_id);
        }
        let item_type = self.u32()?;
        let count = self.item_count()?;
        (0..count).map(|_| self.scalar(item_type)).collect()
    }

    fn scalar(&mut self, type_id: u32) -> Result<Value> {
        Ok(match type_id {
            value_type::U8 => u8::from_le_bytes(self.array()?).into(),
            value_type::I8 => i8::from_le_bytes(self.array()?).into(),
            value_type::U16 => u16::from_le_bytes(self.array()?).into(),
            value_type::I16 => i16::from_le_bytes(self.array()?).into(),
            value_type::U32 => self.u32()?.into(),
            value_type::I32 => i32::from_le_bytes(self.array()?).into(),
            value_type::F32 => f32::from_le_bytes(self.array()?).into(),
            value_type::BOOL => (self.array()? != [0]).into(),
            value_type::STRING => self.string()?.into(),
            value_type::U64 => self.u64()?.into(),
            value_type::I64 => i64::from_le_bytes(self.array()?).into(),
            value_type::F64 => f64::from_le_bytes(self.array()?).into(),
            _ => return Err(self.damaged(format_args!("a value has the type {type_id}"))),
        })
    }

    /// Reads what follows a tensor's name. Its offset counts from the start of the data.
    pub fn tensor(&mut self, name: &str) -> Result<StoredTensor> {
        let impossible_shape =
            |reader: &Self| reader.damaged(format_args!("the shape of {name:?} is impossible"));
        let rank = self.u32()?;
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(impossible_shape(self));
        }
        let mut shape = Vec::new();
        for _ in 0..rank {
            let length = usize::try_from(self.u64()?).map_err(|_| impossible_shape(self))?;
            shape.push(length);
        }
        // GGUF lists the innermost dimension first.
        shape.reverse();

        let type_id = self.u32()?;
        let Some(tensor_type) = tensor_type(type_id) else {
            let what = format!("the type {} of {name}", unsupported_type_name(type_id));
            let remedy = format!("use a file of {SUPPORTED_TYPES}, such as Q4_K_M");
            return Err(in_file(&self.shard.path)(unsupported(what, &remedy)));
        };
        let Some(bytes) = tensor_type.byte_count(&shape) else {
            return Err(impossible_shape(self));
        };
        Ok(StoredTensor {
            shard: self.shard.clone(),
            offset: self.u64()?,
            bytes,
            shape,
            encoding: tensor_type.encoding,
        })
    }
}
