//! Packs the command and a script that tests it, for a machine with a GPU but no network or Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::process::{Result, cargo, repository, succeed, target_folder};

const NAME: &str = "furcate-gpu-kit";
const MAX_MEGABYTES: f64 = 35.0;

pub fn build() -> Result<()> {
    succeed(
        cargo()
            .current_dir(repository())
            .args(["build", "--release", "--locked"])
            .args(["--package", "furcate-cli", "--features", "cuda,wgpu"]),
    )?;
    let target = target_folder();
    let megabytes = pack(&target.join("release/furcate"), &target)?;
    let archive = target.join(format!("{NAME}.tar.gz"));
    let size = format!("{} has {megabytes:.1} MB", archive.display());
    if megabytes >= MAX_MEGABYTES {
        return Err(format!("{size}, and must stay under {MAX_MEGABYTES}").into());
    }
    println!("{size}. On the machine with the GPU:\n  tar -xzf {NAME}.tar.gz && {NAME}/run");
    Ok(())
}

/// Writes the archive into `destination`, and returns its megabytes.
fn pack(program: &Path, destination: &Path) -> Result<f64> {
    let kit = destination.join(NAME);
    if kit.exists() {
        fs::remove_dir_all(&kit)?;
    }
    fs::create_dir(&kit)?;
    for entry in fs::read_dir(repository().join("scripts/gpu-kit"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), kit.join(entry.file_name()))?;
        }
    }
    succeed(
        Command::new("strip")
            .arg(program)
            .arg("-o")
            .arg(kit.join("furcate")),
    )?;
    // xz would be smaller, but a bare container often lacks it.
    let archive = format!("{NAME}.tar.gz");
    succeed(Command::new("tar").current_dir(destination).args([
        "--use-compress-program=gzip -9",
        "-cf",
        &archive,
        NAME,
    ]))?;
    fs::remove_dir_all(&kit)?;
    Ok(fs::metadata(destination.join(archive))?.len() as f64 / 1e6)
}
