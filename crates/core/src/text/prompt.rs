use std::fmt;

/// Breaks up an added token inside users' text. It is made of noncharacters, passes through
/// templates like any text, and is removed by the tokenizer after added tokens are matched.
pub(super) const BREAK: &str = "\u{fdd0}\u{fdd1}";
/// A text's own copies of this are broken too, so that they never form a [`BREAK`].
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

/// The prompt as the model reads it.
impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.split(BREAK).try_for_each(|part| f.write_str(part))
    }
}
