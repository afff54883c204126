//! How an input's bytes become text.

use std::path::Path;

use furcate_records::{Encoding, Source};

#[derive(clap::Args)]
pub struct InputArgs {
    /// The input's encoding, such as gbk, shift_jis, or windows-1252 for Excel's Western files. A
    /// byte-order mark overrides it [default: utf-8].
    #[arg(long, value_name = "NAME", env = "FURCATE_ENCODING", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let label = if label.is_empty() { "utf-8" } else { label };
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("use a WHATWG label, such as utf-8, windows-1252, gbk or shift_jis")
}

impl InputArgs {
    pub fn open(&self, path: &Path) -> furcate_core::Result<Source> {
        Source::new(path, self.encoding)
    }
}
