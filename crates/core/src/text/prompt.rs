//! A prompt that keeps users' text from being tokenized as control tokens.
//!
//! Where a user writes `<|im_end|>`, the prompt holds a [`BREAK`] after the `<`. The tokenizer then
//! finds no added token there, removes the break, and tokenizes the characters as ordinary text.

use std::fmt;

use crate::image::without_marks;

/// Breaks up an added token inside users' text. It is made of Unicode noncharacters, and passes
/// through templates like any text.
pub(super) const BREAK: &str = "\u{fdd0}\u{fdd1}";
/// Where a text has this character itself, a break follows, so that the text cannot form one.
pub(super) const BREAK_START: char = '\u{fdd0}';

/// A string to be tokenized that knows which of its parts are markup and which are users' text.
///
/// Added tokens such as `<|im_end|>` are matched in markup only. Text comes from
/// [`Tokenizer::text`](crate::Tokenizer::text) and from templates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt(pub(super) String);

impl Prompt {
    /// The caller's own markup, to be tokenized as written.
    pub fn markup(markup: &str) -> Self {
        Self(markup.replace(BREAK_START, &format!("{BREAK_START}{BREAK}")))
    }

    /// The string as it is held, with its breaks.
    #[doc(hidden)]
    pub fn as_raw(&self) -> &str {
        &self.0
    }

    /// A prompt made of pieces of [`as_raw`](Self::as_raw). Users' text must never come in this way.
    #[doc(hidden)]
    pub fn from_raw(raw: String) -> Self {
        Self(raw)
    }

    /// No user's text has this character in [`as_raw`](Self::as_raw) without a break after it, so
    /// another crate can start sentinels of its own with it.
    #[doc(hidden)]
    pub const ESCAPE: char = BREAK_START;

    /// This prompt followed by `more`.
    #[must_use]
    pub fn join(&self, more: &Self) -> Self {
        Self([self.0.as_str(), &more.0].concat())
    }

    /// Without white space at its start.
    #[must_use]
    pub fn trim_start(&self) -> Self {
        Self(self.0.trim_start().to_owned())
    }

    /// Without white space at its end.
    #[must_use]
    pub fn trim_end(&self) -> Self {
        Self(self.0.trim_end().to_owned())
    }
}

/// The prompt as the model reads it, without the breaks, and with its images by name.
impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = without_marks(&self.0);
        text.split(BREAK).try_for_each(|part| f.write_str(part))
    }
}
