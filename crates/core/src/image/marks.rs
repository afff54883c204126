//! How an image is written inside a text.
//!
//! A mark is a Unicode noncharacter, the process's secret, the image's digest and a salt, in hex.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use furcate_forest::random::fresh_seed;
use sha2::{Digest, Sha256};

/// It keeps a user's text from passing for a mark. A seed has 32 bits.
static SECRET: LazyLock<String> =
    LazyLock::new(|| format!("{:08x}{:08x}", fresh_seed(), fresh_seed()));
static MARK_START: LazyLock<String> = LazyLock::new(|| format!("\u{fdd3}{}", *SECRET));
/// It ends a mark so that a template's filters, such as `trim`, see no word there.
const MARK_END: char = '\u{fdd4}';
const DIGEST_DIGITS: usize = 64;
/// How many bytes of its digest an image's name has.
const NAME_BYTES: usize = 8;

/// A part of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    /// What lies between marks. It is never empty.
    Text(&'a str),
    /// A mark.
    Image {
        /// The SHA-256 of the image's bytes.
        digest: [u8; 32],
        /// Equal images with different salts share nothing. Zero is no salt.
        salt: u128,
    },
}

/// The segment as it stands in its text.
impl fmt::Display for Segment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Image { digest, salt } => f.write_str(&mark(digest, *salt)),
        }
    }
}

pub(super) fn mark(digest: &[u8; 32], salt: u128) -> String {
    format!("{}{}{salt:x}{MARK_END}", *MARK_START, hex::encode(digest))
}

pub(super) fn name(digest: &[u8; 32]) -> String {
    format!("[image {}]", hex::encode(&digest[..NAME_BYTES]))
}

/// Whether an image stands in `text`.
pub fn has_marks(text: &str) -> bool {
    text.contains(MARK_START.as_str())
}

/// The texts and the images of `text`, in order.
pub fn segments(mut text: &str) -> impl Iterator<Item = Segment<'_>> {
    std::iter::from_fn(move || {
        if let Some((image, rest)) = leading_mark(text) {
            text = rest;
            return Some(image);
        }
        let mut starts = text.match_indices(MARK_START.as_str());
        let next_mark = starts.find(|&(start, _)| start > 0);
        let (words, rest) = text.split_at(next_mark.map_or(text.len(), |(start, _)| start));
        text = rest;
        (!words.is_empty()).then_some(Segment::Text(words))
    })
}

fn leading_mark(text: &str) -> Option<(Segment<'static>, &str)> {
    let (digits, rest) = text
        .strip_prefix(MARK_START.as_str())?
        .split_once(MARK_END)?;
    let (digest_digits, salt_digits) = digits.split_at_checked(DIGEST_DIGITS)?;
    let mut digest = [0; 32];
    hex::decode_to_slice(digest_digits, &mut digest).ok()?;
    let salt = u128::from_str_radix(salt_digits, 16).ok()?;
    Some((Segment::Image { digest, salt }, rest))
}

/// `text` with each mark replaced by what `replacement` makes of its image's digest.
pub fn replace_marks(text: &str, replacement: impl Fn(&[u8; 32]) -> String) -> Cow<'_, str> {
    if !has_marks(text) {
        return Cow::Borrowed(text);
    }
    let replaced = segments(text).map(|segment| match segment {
        Segment::Text(words) => Cow::Borrowed(words),
        Segment::Image { digest, .. } => Cow::Owned(replacement(&digest)),
    });
    Cow::Owned(replaced.collect())
}

/// `text` as it can be shown or stored: each image has its name in place of its mark.
pub fn without_marks(text: &str) -> Cow<'_, str> {
    replace_marks(text, name)
}

/// A message that may go to a client. It can quote a mark with escapes, in which the secret would show.
pub fn without_secret(message: &str) -> String {
    without_marks(message).replace(SECRET.as_str(), "")
}

/// `text`, whose images share their encoding only with those that have the same `salt`. Otherwise
/// the time of a reply would tell what images others have sent.
pub fn with_salt<'a>(text: &'a str, salt: &str) -> Cow<'a, str> {
    if salt.is_empty() {
        return Cow::Borrowed(text);
    }
    let digest = Sha256::digest(salt);
    let (halves, _) = digest.as_chunks();
    let salt = u128::from_le_bytes(halves[0]);
    replace_marks(text, |image| mark(image, salt))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_text_is_cut_at_its_marks_and_at_nothing_that_a_user_can_write() {
        let words = "(a|0|\u{fdd3}|\u{fdd4}|\u{fdd3}[0-9a-f]{81}\u{fdd4}){1,4}";
        let config = ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        };
        proptest!(config, |(before in words, after in words, digest: [u8; 32], salt: u128)| {
            let image = Segment::Image { digest, salt };
            let text = format!("{before}{0}{0}{after}", mark(&digest, salt));
            let expected = [Segment::Text(&before), image, image, Segment::Text(&after)];
            prop_assert_eq!(Vec::from_iter(segments(&text)), expected);
            prop_assert!(!has_marks(&without_marks(&text)));
            let quoted = format!("{text:?}");
            prop_assert!(!without_secret(&quoted).contains(SECRET.as_str()));
        });
    }
}
