use std::process::Command;

use crate::{Result, cargo, repository, succeed};

pub fn test(flags: &[String]) -> Result<()> {
    let (target, tests) = (repository().join("target"), repository().join("tests/clients"));
    // This builds the command as the workspace's tests do, so neither has to build it again.
    succeed(
        cargo().args(["test", "--workspace", "--no-run", "--quiet", "--target-dir"]).arg(&target),
    )?;
    let python = target.join("clients/bin/python");
    succeed(Command::new("python3").args(["-m", "venv"]).arg(target.join("clients")))?;
    succeed(
        Command::new(&python)
            .args(["-m", "pip", "install", "-q", "-r"])
            .arg(tests.join("requirements.txt")),
    )?;
    let mut pytest = Command::new(python);
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]).args(flags).current_dir(tests);
    succeed(pytest.env("FURCATE_BINARY", target.join("debug/furcate")))
}
