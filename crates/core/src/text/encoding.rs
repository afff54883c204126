use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::{Error, Result};

/// Reads text as people save it: UTF-8 or UTF-16, with or without a byte-order mark, or
/// Windows-1252. A mix of encodings is refused, because any guess would garble a part of it.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let unmarked = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ if bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) => UTF_8,
        _ => WINDOWS_1252,
    };
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((unmarked, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    text.map(String::from).ok_or_else(|| {
        Error::input(format!(
            "the text is not valid {} throughout; save it as UTF-8",
            encoding.name()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_encodings_give_the_same_text() {
        let saved: [&[u8]; 5] =
            [b"{\xc3\xa9", b"\xef\xbb\xbf{\xc3\xa9", b"\xff\xfe{\0\xe9\0", b"\0{\0\xe9", b"{\xe9"];
        for bytes in saved {
            assert_eq!(decode_text(bytes).unwrap(), "{é");
        }
        assert!(decode_text(b"\xc3\xa9 and \xe9").is_err());
    }
}
