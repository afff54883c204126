//! Runs a peer's program, and says how it failed.

use std::collections::VecDeque;
use std::env;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};

use furcate_core::{Error, Result};
use serde_json::Value;

/// How much of a failed program's standard error is quoted.
const QUOTED_LINES: usize = 4;
const QUOTED_LINE_CHARS: usize = 300;

/// Refuses a program that does not exist. A bare name is looked up in `PATH`, as a shell does.
pub(super) fn check_program(program: &Path) -> Result<()> {
    let exists = |path: &Path| {
        path.is_file()
            || path
                .with_added_extension(env::consts::EXE_EXTENSION)
                .is_file()
    };
    let found = if program.components().count() > 1 {
        exists(program)
    } else {
        let folders = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&folders).any(|folder| exists(&folder.join(program)))
    };
    if found {
        return Ok(());
    }
    let program = program.display();
    Err(Error::input(format!(
        "cannot run {program}: there is no such program; check the path"
    )))
}

/// A running program. Dropping it ends the program.
pub(super) struct Process {
    child: Child,
    /// Drains standard error, since a full pipe would block the program.
    stderr_reader: Option<JoinHandle<Vec<String>>>,
}

impl Process {
    pub fn start(command: &mut Command) -> std::io::Result<Self> {
        let mut child = command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let stderr = child.stderr.take().expect("it is piped");
        let stderr_reader = Some(thread::spawn(|| last_useful_lines(stderr)));
        Ok(Self {
            child,
            stderr_reader,
        })
    }

    /// The lines of JSON on a piped standard output, each as soon as it is printed.
    pub fn json_lines(&mut self) -> impl Iterator<Item = Value> + use<> {
        let lines = self.child.stdout.take().into_iter().flat_map(text_lines);
        // A logger may put a prefix before the JSON.
        lines.filter_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok())
    }

    pub fn wait(&mut self) -> std::io::Result<ExitStatus> {
        self.child.wait()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// How the program ended, and what it said last.
    pub fn describe_end(&mut self, status: ExitStatus) -> String {
        let mut description = format!("it ended with {status}{}", likely_cause(status));
        let lines = self
            .stderr_reader
            .take()
            .and_then(|reader| reader.join().ok());
        if let Some(lines) = lines.filter(|lines| !lines.is_empty()) {
            description += &format!(", after saying: {}", lines.join(" | "));
        }
        description
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            self.child.wait().ok();
        }
    }
}

#[cfg(unix)]
fn likely_cause(status: ExitStatus) -> &'static str {
    use std::os::unix::process::ExitStatusExt;

    // These two have the same number on every Unix.
    const SIGILL: i32 = 4;
    const SIGKILL: i32 = 9;
    match status.signal() {
        Some(SIGILL) => ", probably built for another processor",
        Some(SIGKILL) => ", probably out of memory",
        _ => "",
    }
}

#[cfg(not(unix))]
fn likely_cause(_status: ExitStatus) -> &'static str {
    ""
}

/// Bytes that are not UTF-8 do not end it: llama.cpp logs parts of tokens.
fn text_lines(pipe: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(pipe)
        .split(b'\n')
        .map_while(std::io::Result::ok);
    lines.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn last_useful_lines(stderr: impl Read) -> Vec<String> {
    let mut kept = VecDeque::new();
    for line in text_lines(stderr) {
        // A progress bar redraws itself after each carriage return.
        let line = line.trim_end().rsplit('\r').next().unwrap_or_default();
        if !line.chars().any(char::is_alphabetic) || is_stack_trace(line) {
            continue;
        }
        if kept.len() == QUOTED_LINES {
            kept.pop_front();
        }
        kept.push_back(line.trim_start().chars().take(QUOTED_LINE_CHARS).collect());
    }
    kept.into()
}

/// A stack trace is long, and would push out the message that says what went wrong.
fn is_stack_trace(line: &str) -> bool {
    let from_python = ["Traceback (", "  File \"", "    "]
        .iter()
        .any(|start| line.starts_with(start));
    let from_gdb = line.starts_with('#');
    let from_libc = line.contains("[0x");
    from_python || from_gdb || from_libc
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stack_traces_and_progress_bars_do_not_hide_the_message() {
        let stderr = b"too early\n\xff loading\n10%\rloaded\r\n....\n\
            Traceback (most recent call last):\n  File \"<string>\", line 1\n    load()\n\
            RuntimeError: no\n\n  what():  bad_alloc\n#0 abort ()\nlibggml.so(+0x1)[0x7f]\n";
        let wanted = [
            "\u{fffd} loading",
            "loaded",
            "RuntimeError: no",
            "what():  bad_alloc",
        ];
        assert_eq!(last_useful_lines(&stderr[..]), wanted);
    }
}
