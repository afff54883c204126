//! Tests the Python package, from its wheel.

use std::{env, fs, process};

use crate::process::{Result, repository, succeed};
use crate::venv::Venv;

pub fn test(flags: &[String]) -> Result<()> {
    let folder = env::temp_dir().join(format!("furcate-python-{}", process::id()));
    let tested = install_and_test(&Venv::new(&folder)?, flags);
    fs::remove_dir_all(folder)?;
    tested
}

fn install_and_test(venv: &Venv, flags: &[String]) -> Result<()> {
    let tests = repository().join("tests/python");
    let pins = tests.join("requirements.txt");
    // Unoptimised, it shares the tests' compiled dependencies.
    let mut install = venv.pip_install();
    install.env("MATURIN_PEP517_ARGS", "--profile dev");
    succeed(install.arg(repository()).arg("--constraint").arg(&pins))?;
    // The wheel must work before any extra is there.
    succeed(venv.python().arg(tests.join("plain_wheel.py")))?;
    succeed(
        venv.pip_install()
            .args(["furcate[daft,lm-eval,ray]", "-r"])
            .arg(pins),
    )?;
    venv.pytest(&tests, flags)
}
