//! Names each thing that the server ignores, once.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use furcate_engine::TaskContext;

// The names come from clients, so their number and their length are bounded.
const MAX_NAMES: usize = 256;
const MAX_NAME_BYTES: usize = 64;

pub(crate) struct IgnoredLog {
    context: TaskContext,
    warnings: Mutex<HashSet<String>>,
}

impl IgnoredLog {
    pub fn new(context: TaskContext) -> Self {
        Self {
            context,
            warnings: Mutex::default(),
        }
    }

    /// `kind` says what `name` is, such as "the parameter".
    pub fn note(&self, kind: &str, name: &str) {
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        let warning = format!("{kind} {name:?} is not implemented, and is ignored");
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if warnings.len() < MAX_NAMES && warnings.insert(warning.clone()) {
            self.context.warn(&warning);
        }
    }
}
