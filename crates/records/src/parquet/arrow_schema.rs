//! Arrow's schema, which pyarrow, pandas and Polars keep in a Parquet file's metadata.
//!
//! Only it knows durations, categories and time zones. It is a message of Arrow's IPC format, in
//! base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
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
        Kind::Date => Type::Date(Box::new(ipc::Date {
            unit: ipc::DateUnit::Day,
        })),
        Kind::Number => Type::FloatingPoint(Box::new(ipc::FloatingPoint {
            precision: ipc::Precision::Double,
        })),
        Kind::Integer | Kind::LongInteger => Type::Int(Box::new(ipc::Int {
            bit_width: 64,
            is_signed: true,
        })),
    };
    let children = (kind == Kind::List).then(|| field("element", Kind::Text));
    Field {
        name: Some(name.to_owned()),
        nullable: true,
        type_: Some(arrow_type),
        dictionary: None,
        children: Some(children.into_iter().collect()),
        custom_metadata: None,
    }
}
