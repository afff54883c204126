//! Tests the server with the SDKs of the three chat formats, and with coding agents.
//!
//! They run in a network namespace that has only loopback, so these tasks need Linux.

use std::fs;
use std::process::Command;

use crate::process::{Result, repository, succeed};
use crate::venv::Venv;

const ONLY_LOOPBACK: [&str; 7] = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    r#"ip link set lo up && exec "$@""#,
    "sh",
];

/// The quick ones, which come from PyPI.
pub fn test_sdks(flags: &[String]) -> Result<()> {
    test("not npm", flags)
}

/// Those that come from npm.
pub fn test_agents(flags: &[String]) -> Result<()> {
    let folder = repository().join("target/agents");
    fs::create_dir_all(&folder)?;
    let manifest = repository().join("tests/agents/package.json");
    fs::copy(manifest, folder.join("package.json"))?;
    let install = ["install", "--no-audit", "--no-fund"];
    succeed(Command::new("npm").args(install).current_dir(folder))?;
    test("npm", flags)
}

fn test(marker: &str, flags: &[String]) -> Result<()> {
    let tests = repository().join("tests/agents");
    // Each folder of tests has its own environment, so that none relies on what another installed.
    let venv = Venv::new(&repository().join("target/sdks"))?;
    succeed(
        venv.pip_install()
            .arg("-r")
            .arg(tests.join("requirements.txt")),
    )?;
    let flags = [&["-m".to_owned(), marker.to_owned()], flags].concat();
    venv.pytest_through(&ONLY_LOOPBACK, &tests, &flags)
}
