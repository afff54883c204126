//! The command that a user would run next, ready to paste.

use std::fmt::{self, Display};
use std::path::Path;

use furcate_engine::Coverage;

/// Stands for the user's own table of rows without labels.
pub const NEW_ROWS: &str = "NEW.csv";

/// The words after `furcate`.
pub struct NextCommand(Vec<String>);

impl NextCommand {
    pub fn new<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self(words.into_iter().map(str::to_owned).collect())
    }

    pub fn flag(&mut self, name: &str, value: impl Display) {
        let value = value.to_string();
        // After a space, such a value would be taken for another flag.
        if value.starts_with('-') {
            self.0.push(format!("--{name}={value}"));
        } else {
            self.0.extend([format!("--{name}"), value]);
        }
    }

    pub fn optional(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.flag(name, value);
        }
    }

    pub fn optional_path(&mut self, name: &str, path: Option<&Path>) {
        self.optional(name, path.map(Path::display));
    }

    /// Names a file to write that does not exist yet: `STEM.EXTENSION`, or else `STEM-2.EXTENSION`.
    pub fn new_file(&mut self, name: &str, stem: &str, extension: &str) {
        let mut file = format!("{stem}.{extension}");
        let mut number = 1;
        while Path::new(&file).exists() {
            number += 1;
            file = format!("{stem}-{number}.{extension}");
        }
        self.flag(name, file);
    }

    /// Ends a `decide` with its outputs, and with the supported thresholds by question id. Tags have
    /// one threshold among them, which is the highest that any needs.
    pub fn thresholds_and_outputs<'a>(
        &mut self,
        supported: impl IntoIterator<Item = (&'a str, Coverage)>,
    ) {
        let mut highest = std::collections::BTreeMap::new();
        for (id, coverage) in supported {
            if coverage.answered < 1.0 {
                let threshold = highest.entry(id).or_insert(0.0);
                *threshold = coverage.min_probability.max(*threshold);
            }
        }
        for (id, threshold) in &highest {
            self.flag("min-probability", format_args!("{id}={threshold}"));
        }
        self.new_file("out", "answered", "xlsx");
        if !highest.is_empty() {
            self.new_file("unsure", "check", "xlsx");
        }
    }
}

impl Display for NextCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = self.0.iter().map(String::as_str);
        let line = shlex::Quoter::new().allow_nul(true).join(words);
        write!(f, "furcate {}", line.map_err(|_| fmt::Error)?)
    }
}
