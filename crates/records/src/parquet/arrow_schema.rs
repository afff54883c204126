//! Arrow's schema, which pyarrow, pandas and Polars keep in a Parquet file's metadata.
//!
//! Only it knows durations, categories, time zones and the size of a vector. It is a message of
//! Arrow's IPC format, in base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parquet::basic::{ConvertedType, Repetition, Type as Physical};
use parquet::file::metadata::FileMetaData;
use polars_arrow_format::ipc::planus::{Builder, ReadAsRoot};
use polars_arrow_format::ipc::{self, Field, Message, MessageHeader, MessageRef, Type};

use crate::answer_columns::Kind;

pub(super) const KEY: &str = "ARROW:schema";
/// A message starts with this, and then with its length in four bytes.
const MARKER: [u8; 4] = [0xff; 4];
const MESSAGE_ALIGNMENT: usize = 8;

pub(super) struct ArrowSchema {
    version: ipc::MetadataVersion,
    schema: Box<ipc::Schema>,
}

impl ArrowSchema {
    pub fn new() -> Self {
        Self {
            version: ipc::MetadataVersion::V5,
            schema: Box::default(),
        }
    }

    /// For a file that has none. It is `None` unless all columns are texts, numbers and flags.
    pub fn of_plain_columns(file: &FileMetaData) -> Option<Self> {
        let mut schema = Self::new();
        for column in file.schema().get_fields() {
            let info = column.get_basic_info();
            if !column.is_primitive() || info.repetition() == Repetition::REPEATED {
                return None;
            }
            // A logical type without an older name, such as a time in nanoseconds, is not plain.
            let is_bare = info.logical_type_ref().is_none();
            let mut field = field(column.name(), Kind::Text);
            field.type_ = Some(match (column.get_physical_type(), info.converted_type()) {
                (Physical::BYTE_ARRAY, ConvertedType::UTF8) => Type::Utf8(Box::default()),
                (Physical::BOOLEAN, _) => Type::Bool(Box::default()),
                (Physical::FLOAT, _) => float(ipc::Precision::Single),
                (Physical::DOUBLE, _) => float(ipc::Precision::Double),
                (Physical::INT32, ConvertedType::DATE) => day(),
                (Physical::INT32, ConvertedType::INT_32) => integer(32),
                (Physical::INT64, ConvertedType::INT_64) => integer(64),
                (Physical::INT32, ConvertedType::NONE) if is_bare => integer(32),
                (Physical::INT64, ConvertedType::NONE) if is_bare => integer(64),
                _ => return None,
            });
            field.nullable = info.repetition() == Repetition::OPTIONAL;
            schema.schema.fields.get_or_insert_default().push(field);
        }
        Some(schema)
    }

    /// `None` if the file has none, or one that does not describe its columns.
    pub fn of(file: &FileMetaData) -> Option<Self> {
        let entry = file
            .key_value_metadata()?
            .iter()
            .find(|entry| entry.key == KEY)?;
        let bytes = BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?;
        let message = bytes
            .strip_prefix(&MARKER)
            .unwrap_or(&bytes)
            .get(size_of::<u32>()..)?;
        let message = Message::try_from(MessageRef::read_as_root(message).ok()?).ok()?;
        let MessageHeader::Schema(schema) = message.header? else {
            return None;
        };
        let fits = schema.fields.as_ref()?.len() == file.schema().get_fields().len();
        fits.then_some(Self {
            version: message.version,
            schema,
        })
    }

    /// The type of each field that has no children. They match Parquet's columns, in order.
    pub fn leaf_types(&self) -> Vec<Option<&Type>> {
        let mut leaves = Vec::new();
        let mut pending: Vec<&Field> = self.schema.fields.iter().flatten().rev().collect();
        while let Some(field) = pending.pop() {
            match field.children.as_deref() {
                None | Some([]) => leaves.push(field.type_.as_ref()),
                Some(children) => pending.extend(children.iter().rev()),
            }
        }
        leaves
    }

    pub fn add_column(&mut self, name: &str, kind: Kind) {
        self.schema
            .fields
            .get_or_insert_default()
            .push(field(name, kind));
    }

    pub fn encode(self) -> String {
        let message = Message {
            version: self.version,
            header: Some(MessageHeader::Schema(self.schema)),
            body_length: 0,
            custom_metadata: None,
        };
        let mut body = Builder::new().finish(&message, None).to_vec();
        body.resize(body.len().next_multiple_of(MESSAGE_ALIGNMENT), 0);
        let length = (body.len() as u32).to_le_bytes();
        BASE64_STANDARD.encode([&MARKER[..], &length, &body].concat())
    }
}

fn field(name: &str, kind: Kind) -> Field {
    let arrow_type = match kind {
        Kind::Text => Type::Utf8(Box::default()),
        Kind::List => Type::List(Box::default()),
        Kind::Flag => Type::Bool(Box::default()),
        Kind::Vector(size) => Type::FixedSizeList(Box::new(ipc::FixedSizeList {
            list_size: size as i32,
        })),
        Kind::Date => day(),
        Kind::Number => float(ipc::Precision::Double),
        Kind::Integer | Kind::LongInteger => integer(64),
    };
    let children = match kind {
        Kind::List => Some(field("element", Kind::Text)),
        Kind::Vector(_) => Some(Field {
            type_: Some(float(ipc::Precision::Single)),
            ..field("element", Kind::Number)
        }),
        _ => None,
    };
    Field {
        name: Some(name.to_owned()),
        nullable: true,
        type_: Some(arrow_type),
        dictionary: None,
        children: Some(children.into_iter().collect()),
        custom_metadata: None,
    }
}

fn day() -> Type {
    let unit = ipc::DateUnit::Day;
    Type::Date(Box::new(ipc::Date { unit }))
}

fn float(precision: ipc::Precision) -> Type {
    Type::FloatingPoint(Box::new(ipc::FloatingPoint { precision }))
}

fn integer(bit_width: i32) -> Type {
    let is_signed = true;
    Type::Int(Box::new(ipc::Int {
        bit_width,
        is_signed,
    }))
}
