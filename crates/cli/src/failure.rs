//! How errors are shown. Libraries name no flag, so the flags that avoid an error are added here.

use std::error::Error as _;
use std::{fmt, io};

use furcate_core::Error;
use furcate_engine::settings;
use furcate_tables::internal::Conflict;

use crate::likely_command;
use crate::terminal::note;

const FAILURE_STATUS: u8 = 1;
/// clap exits with the same.
const BAD_USAGE_STATUS: u8 = 2;

/// A mistake in the arguments that their parser cannot see.
#[derive(Debug)]
pub struct BadUsage(pub String);

impl BadUsage {
    /// For an error whose field is a setting.
    pub fn of_setting(error: &Error) -> Self {
        let setting = settings::setting_name(&error.field().concat());
        Self(format!("{}: {}", flag(&setting), error.message()))
    }
}

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}

/// The flag of a library's setting.
pub fn flag(setting: &str) -> String {
    format!("--{}", setting.replace('_', "-"))
}

/// An error's message, and the flags that avoid it.
pub fn explain(error: &Error) -> String {
    match error.source().and_then(|cause| cause.downcast_ref()) {
        Some(conflict) => Conflict::describe(conflict, flag),
        None => settings::explain(error, flag),
    }
}

/// Prints the error that ended a command, and returns the exit status.
pub fn report(error: &anyhow::Error, arguments: &[String]) -> u8 {
    let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref());
    if io_errors.any(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe) {
        // Whoever was reading has seen enough.
        return 0;
    }
    let mut messages = Vec::new();
    for cause in error.chain() {
        if let Some(library_error) = cause.downcast_ref() {
            // Its message already says what its sources say.
            messages.push(explain(library_error));
            break;
        }
        messages.push(cause.to_string());
    }
    note(format_args!("error: {}", messages.join(": ")));
    let library_error = error.chain().find_map(|cause| cause.downcast_ref());
    if let Some(likely) =
        library_error.and_then(|error| likely_command::after_error(arguments, error))
    {
        note(format_args!("Try: {likely}"));
    }
    if error.is::<BadUsage>() || error.chain().any(|cause| cause.is::<Conflict>()) {
        BAD_USAGE_STATUS
    } else {
        FAILURE_STATUS
    }
}
