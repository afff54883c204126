//! Checks that programs which follow the last release's READMEs still compile and run.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::process::{Result, cargo, repository, succeed};

/// The commit of 0.2.0.
const RELEASE: &str = "9af95c3";
/// Those that promised stability.
const CRATES: [&str; 13] = [
    "batching",
    "bench",
    "core",
    "decide",
    "engine",
    "fit-mtp",
    "heads",
    "model-qwen",
    "report",
    "server",
    "speculative",
    "state-cache",
    "structured",
];
const MANIFEST: &str = r#"[workspace]

[package]
name = "released-examples"
edition = "2024"

[profile.dev]
debug = false
package.furcate-kernels = { opt-level = 3, debug-assertions = false }

[dependencies]
axum = { version = "0.8", default-features = false, features = ["http1", "tokio"] }
insta = "1"
tempfile = "3"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
"#;

/// The old READMEs become the docs of a project that depends on today's crates.
pub fn check() -> Result<()> {
    let target = repository().join("target");
    let project = target.join("released-examples");
    fs::create_dir_all(project.join("src"))?;
    let mut manifest = MANIFEST.to_owned();
    let mut library = String::new();
    for name in CRATES {
        let path = repository().join("crates").join(name);
        manifest += &format!("furcate-{name} = {{ path = {path:?} }}\n");
        let module = name.replace('-', "_");
        library += &format!("#[doc = include_str!(\"{name}.md\")]\npub mod {module} {{}}\n");
        write_released_readme(name, &project.join(format!("src/{name}.md")))?;
    }
    fs::write(project.join("Cargo.toml"), manifest)?;
    fs::write(project.join("src/lib.rs"), library)?;
    fs::copy(repository().join("Cargo.lock"), project.join("Cargo.lock"))?;
    succeed(
        cargo()
            .args(["test", "--doc", "--target-dir"])
            .arg(target)
            .current_dir(project),
    )
}

fn write_released_readme(name: &str, destination: &Path) -> Result<()> {
    let mut git = Command::new("git");
    git.args(["show", &format!("{RELEASE}:crates/{name}/README.md")]);
    succeed(
        git.current_dir(repository())
            .stdout(fs::File::create(destination)?),
    )
}
