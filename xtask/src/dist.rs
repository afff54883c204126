//! Builds what a release offers for this platform: an archive of the command, and a wheel.

use std::collections::BTreeSet;
use std::env::{self, consts};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{Result, cargo, repository, succeed, target_folder};
use crate::venv::Venv;

/// Each shell, with the name that it expects its completions under.
const COMPLETIONS: [(&str, &str); 4] = [
    ("bash", "furcate.bash"),
    ("fish", "furcate.fish"),
    ("powershell", "_furcate.ps1"),
    ("zsh", "_furcate"),
];
const FILES: [&str; 4] = ["README.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT"];
/// The manual, and what its commands use.
const MANUAL: [&str; 6] = [
    "crates/*/README.md",
    "deploy",
    "docs",
    "examples",
    "heads",
    "scripts/mtp_prompts.py",
];

/// `flags`, such as `--features cuda,wgpu`, go to both builds.
pub fn build(flags: &[String]) -> Result<()> {
    let dist = target_folder().join("dist");
    let name = format!(
        "furcate-{}-{}-{}",
        env!("CARGO_PKG_VERSION"),
        consts::ARCH,
        consts::OS
    );
    let folder = dist.join(&name);
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(folder.join("completions"))?;

    let package = ["--locked", "--package", "furcate-cli"];
    succeed(
        cargo()
            .current_dir(repository())
            .args(["build", "--release"])
            .args(package)
            .args(flags),
    )?;
    let program_name = format!("furcate{}", consts::EXE_SUFFIX);
    let program = folder.join(&program_name);
    fs::copy(target_folder().join("release").join(program_name), &program)?;
    // On Windows, the symbols are in a file of their own already.
    if !cfg!(windows) {
        succeed(Command::new("strip").arg(&program))?;
    }
    for (shell, file) in COMPLETIONS {
        let script = output(Command::new(&program).args(["completions", shell]))?;
        fs::write(folder.join("completions").join(file), script)?;
    }
    let tracked = output(
        Command::new("git")
            .current_dir(repository())
            .arg("ls-files")
            .args(MANUAL),
    )?;
    for file in FILES.into_iter().chain(tracked.lines()) {
        let copy = folder.join(file);
        fs::create_dir_all(copy.parent().unwrap_or(&folder))?;
        fs::copy(repository().join(file), copy)?;
    }
    let tree = [
        "tree", "--edges", "normal", "--prefix", "none", "--format", "{p} {l}",
    ];
    let crates = output(
        cargo()
            .current_dir(repository())
            .args(tree)
            .args(package)
            .args(flags),
    )?;
    fs::write(folder.join("THIRD-PARTY-LICENSES"), licences(&crates)?)?;

    let archive = format!("{name}.tar.gz");
    succeed(
        Command::new("tar")
            .current_dir(&dist)
            .args(["-czf", &archive, &name]),
    )?;
    fs::remove_dir_all(&folder)?;
    build_wheel(&dist, flags)?;
    println!("The archive and the wheel are in {}", dist.display());
    Ok(())
}

fn build_wheel(dist: &Path, flags: &[String]) -> Result<()> {
    let venv = Venv::new(&target_folder().join("dist-tools"))?;
    succeed(venv.pip_install().arg("maturin>=1.9.4,<2"))?;
    let mut maturin = venv.python();
    maturin.current_dir(repository()).args([
        "-m",
        "maturin",
        "build",
        "--release",
        "--strip",
        "--out",
    ]);
    succeed(maturin.arg(dist).args(flags))
}

/// The licence of each crate that `cargo tree` lists, with the texts that it comes with.
fn licences(tree: &str) -> Result<String> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or(env::home_dir().map(|home| home.join(".cargo")));
    let registries = entries(&home.ok_or("Cargo has no home")?.join("registry/src"));
    let crates = BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)")));

    let mut text = String::new();
    for line in crates
        .into_iter()
        .filter(|line| !line.starts_with("furcate-"))
    {
        text += &format!("==== {line} ====\n\n");
        let folder_name = Vec::from_iter(line.split(' ').take(2))
            .join(" ")
            .replace(" v", "-");
        let files = registries
            .iter()
            .flat_map(|registry| entries(&registry.join(&folder_name)));
        for file in files.filter(|file| is_licence(file)) {
            text += &String::from_utf8_lossy(&fs::read(file)?);
            text += "\n\n";
        }
    }
    Ok(text)
}

fn is_licence(file: &Path) -> bool {
    let name = file
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_uppercase();
    file.is_file()
        && ["LICENSE", "LICENCE", "COPYING", "NOTICE"]
            .iter()
            .any(|start| name.starts_with(start))
}

fn entries(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!(
            "{command:?} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        )
        .into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
