//! Tests the server with real clients.

use crate::process::{Result, repository, succeed};
use crate::venv::Venv;

pub fn test(flags: &[String]) -> Result<()> {
    let tests = repository().join("tests/clients");
    let venv = Venv::new(&repository().join("target/clients"))?;
    succeed(
        venv.pip_install()
            .arg("-r")
            .arg(tests.join("requirements.txt")),
    )?;
    venv.pytest(&tests, flags)
}
