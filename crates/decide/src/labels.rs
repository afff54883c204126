//! The labels that options are listed under.

/// How many labels are a single letter.
pub(crate) const LETTER_COUNT: usize = 26;

/// A to Z, and then AA to ZZ.
pub(crate) fn letter_labels() -> impl Iterator<Item = String> {
    let letters = || 'A'..='Z';
    let pairs_from = move |first| letters().map(move |second| format!("{first}{second}"));
    let singles = letters().map(String::from);
    singles.chain(letters().flat_map(pairs_from))
}
