//! The slow checks before a release.

use std::process::Command;
use std::time::Instant;

use crate::process::{Result, cargo, repository, succeed};
use crate::{agents, cuda_stand_in, outside, released_examples};

type Part = (&'static str, fn() -> Result<()>);

/// The quick ones come first.
const PARTS: [Part; 8] = [
    ("released-examples", released_examples::check),
    ("agents", || agents::test_agents(&[])),
    ("docs", check_docs),
    ("outside", outside::check),
    ("other-targets", || run_script(".ci/other-targets", &[])),
    ("cuda-wheels", || run_script(".ci/cuda-wheels", &[])),
    ("vulkan", || run_script(".ci/gpu", &["--all"])),
    ("cuda", || cuda_stand_in::test(&[])),
];

/// Runs the parts that are named, or else all.
pub fn check(names: &[String]) -> Result<()> {
    let known = PARTS.map(|(name, _)| name);
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(format!("{name} is no part; there are {}", known.join(", ")).into());
    }
    for (name, run) in PARTS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            let start = Instant::now();
            run()?;
            eprintln!("== {name} passed in {} s", start.elapsed().as_secs());
        }
    }
    Ok(())
}

/// Builds the crates' docs as docs.rs will, so that a broken link shows before it is published.
fn check_docs() -> Result<()> {
    succeed(
        cargo()
            .args(["doc", "--locked", "--workspace", "--no-deps", "--lib"])
            .args(["--exclude", "furcate-python", "--exclude", "furcate-tests"])
            .env("RUSTDOCFLAGS", "-D warnings"),
    )
}

fn run_script(path: &str, flags: &[&str]) -> Result<()> {
    succeed(Command::new(repository().join(path)).args(flags))
}
