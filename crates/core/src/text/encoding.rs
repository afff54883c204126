//! Decodes the bytes of a text file.

use encoding_rs::UTF_8;
use furcate_forest::{Error, Result};

/// Reads UTF-8, or what a byte-order mark says. Other bytes are refused, with their line.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let (text, encoding, has_errors) = UTF_8.decode(bytes);
    if !has_errors {
        return Ok(text.into_owned());
    }
    let valid = text
        .chars()
        .take_while(|&c| c != char::REPLACEMENT_CHARACTER);
    let line = 1 + valid.filter(|&c| c == '\n').count();
    let name = encoding.name();
    Err(Error::input(format!(
        "line {line} is not valid {name}; save the file as UTF-8"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_byte_order_mark_changes_the_encoding() {
        let saved: [&[u8]; 3] = [b"{\xc3\xa9", b"\xef\xbb\xbf{\xc3\xa9", b"\xff\xfe{\0\xe9\0"];
        for bytes in saved {
            assert_eq!(decode_text(bytes).unwrap(), "{é");
        }
        assert_eq!(decode_text(b"a\0b").unwrap(), "a\0b");
        let error = decode_text(b"a\n\xe9").unwrap_err();
        assert!(error.to_string().starts_with("line 2 is not"));
    }
}
