//! Python environments, and pytest in them.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{Result, cargo, repository, succeed};

/// A Python environment.
pub struct Venv(PathBuf);

impl Venv {
    pub fn new(folder: &Path) -> Result<Self> {
        let (system_python, own_python) = match cfg!(windows) {
            true => ("python", "Scripts/python.exe"),
            false => ("python3", "bin/python"),
        };
        succeed(Command::new(system_python).args(["-m", "venv"]).arg(folder))?;
        Ok(Self(folder.join(own_python)))
    }

    pub fn python(&self) -> Command {
        Command::new(&self.0)
    }

    pub fn pip_install(&self) -> Command {
        let mut pip = self.python();
        pip.args(["-m", "pip", "install", "-q"]);
        pip
    }

    /// Runs the tests in a folder of the repository, which get the command as `FURCATE_BINARY`.
    pub fn pytest(&self, tests: &Path, flags: &[String]) -> Result<()> {
        self.pytest_through(&[], tests, flags)
    }

    /// The same, with pytest's command line after that of a `wrapper`.
    pub fn pytest_through(&self, wrapper: &[&str], tests: &Path, flags: &[String]) -> Result<()> {
        let target = repository().join("target");
        // This builds the command as the workspace's tests do, so neither has to build it again.
        let build = ["test", "--workspace", "--no-run", "--quiet", "--target-dir"];
        succeed(cargo().args(build).arg(&target))?;
        let mut pytest = self.python();
        if let Some((program, arguments)) = wrapper.split_first() {
            pytest = Command::new(program);
            pytest.args(arguments).arg(&self.0);
        }
        pytest
            .args(["-m", "pytest", "-p", "no:cacheprovider"])
            .args(flags)
            .current_dir(tests);
        succeed(pytest.env("FURCATE_BINARY", target.join("debug/furcate")))
    }
}
