//! Names this version of the GPU kernels' source, so that kernels on disk are never taken for another.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, fs, io};

fn hash_files(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut children = Vec::new();
    for entry in fs::read_dir(path)? {
        children.push(entry?.path());
    }
    children.sort();
    for child in children {
        hash_files(&child, hasher)?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUBECL").is_some() {
        println!("cargo::rerun-if-changed=src");
        let mut hasher = DefaultHasher::new();
        hash_files(Path::new("src"), &mut hasher)?;
        println!("cargo::rustc-env=SOURCE_DIGEST={:016x}", hasher.finish());
    }
    Ok(())
}
