//! The framing of both kinds of file: eight bytes of magic, a version, and then sections.
//!
//! A section is its length, its bytes and their XXH3-128 checksum. Numbers are little-endian.

use std::io::{self, Read, Write};

use twox_hash::XxHash3_128;

#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub magic: [u8; 8],
    pub version: u32,
}

impl Format {
    pub fn write_header(self, file: &mut impl Write) -> io::Result<()> {
        file.write_all(&self.magic)?;
        file.write_all(&self.version.to_le_bytes())
    }

    /// The file's version, or `None` if it is of another kind.
    pub fn read_version(self, file: &mut impl Read) -> io::Result<Option<u32>> {
        match read_array(file) {
            Ok(magic) if magic == self.magic => Ok(Some(u32::from_le_bytes(read_array(file)?))),
            Err(error) if !is_damage(&error) => Err(error),
            _ => Ok(None),
        }
    }
}

pub(crate) fn write_section(file: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    file.write_all(&(bytes.len() as u64).to_le_bytes())?;
    file.write_all(bytes)?;
    file.write_all(&XxHash3_128::oneshot(bytes).to_le_bytes())
}

/// Reads the next section into `buffer`. A damaged length takes no more memory than the file's size.
pub(crate) fn read_section<'a>(
    file: &mut impl Read,
    buffer: &'a mut Vec<u8>,
) -> io::Result<&'a [u8]> {
    let len = u64::from_le_bytes(read_array(file)?);
    buffer.clear();
    file.by_ref().take(len).read_to_end(buffer)?;
    if u128::from_le_bytes(read_array(file)?) != XxHash3_128::oneshot(buffer) {
        return Err(damage());
    }
    Ok(buffer)
}

fn read_array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn damage() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Whether the file's content is at fault, and not the disk or a permission.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof
    )
}
