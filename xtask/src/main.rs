//! Repository chores.

mod bench;
mod clients;
mod python;
mod release;
mod venv;

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: cargo xtask TASK

  bench-NAME [FLAGS]  Builds for release and runs `furcate bench NAME`; try --help after the name
  clients [FLAGS]     Tests the server with real clients from PyPI, and HAProxy; FLAGS go to pytest
  python [FLAGS]      Installs the wheel outside the repository and tests it, also on Ray; FLAGS go to pytest
  release-check       Packages and installs the last commit, and builds outside projects against it";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let task = arguments.first().map_or("", String::as_str);
    let outcome = match (task, task.strip_prefix("bench-")) {
        (_, Some(name)) => bench::run(name, &arguments[1..]),
        ("clients", _) => clients::test(&arguments[1..]).map(|()| ExitCode::SUCCESS),
        ("python", _) => python::test(&arguments[1..]).map(|()| ExitCode::SUCCESS),
        ("release-check", _) => release::check().map(|()| ExitCode::SUCCESS),
        _ => {
            eprintln!("{USAGE}");
            Ok(ExitCode::from(
                if ["--help", "-h", "help"].contains(&task) {
                    0
                } else {
                    2
                },
            ))
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is in the repository")
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

fn succeed(command: &mut Command) -> Result<()> {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} ended with {status}").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}").into()),
    }
}
