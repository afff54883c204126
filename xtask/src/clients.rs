use crate::venv::Venv;
use crate::{Result, repository, succeed};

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
